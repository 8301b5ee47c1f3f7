/* Doubles chroma, as libjpeg does. The compiler vectorises it. */
#include "decode.h"

#ifdef HAVE_VECTORS
/* Each new sample is 3/4 of the nearest and 1/4 of the next. Rounding alternates, so that it has no bias. */
VECTORS void samples_widen(const uint8_t *near, const uint8_t *far, int count, uint16_t *restrict sums, uint8_t *restrict out) {
    const uint16_t left = far ? 8 : 4, right = far ? 7 : 8;
    far = far ? far : near;
    for (int i = 0; i < count; i++) sums[i + 1] = (uint16_t)(3 * near[i] + far[i]);
    sums[0] = sums[1], sums[count + 1] = sums[count];
    for (int i = 0; i < count; i++) {
        out[2 * i] = (uint8_t)((uint16_t)(3 * sums[i + 1] + sums[i] + left) >> 4);
        out[2 * i + 1] = (uint8_t)((uint16_t)(3 * sums[i + 1] + sums[i + 2] + right) >> 4);
    }
}
#endif
