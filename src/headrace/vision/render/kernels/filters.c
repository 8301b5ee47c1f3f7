/* Blurring and sharpening. A row is taken as bytes, whose neighbours are three apart. */
#include "kernels.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A level times 256, times a weight out of 65536. */
INLINE uint16_t weighed(uint16_t value, uint16_t weight) { return (uint16_t)((uint32_t)value * weight >> 16); }

INLINE int reflected(int at, int length) {
    while (length > 1 && (at < 0 || at >= length)) at = at < 0 ? -at : 2 * (length - 1) - at;
    return length > 1 ? at : 0;
}

/* `line` has room for the radius at both ends. Neighbours are averaged, so their weights are doubled. */
INLINE void blur_rows(const Image *source, const uint16_t *weights, int radius, uint16_t *restrict line, uint16_t *restrict sums,
                      const Image *out) {
    const int length = 3 * source->width;
    for (int y = 0; y < source->height; y++) {
        const uint8_t *row = source->pixels + y * source->stride;
        for (int i = 0; i < length; i++) line[i] = weighed((uint16_t)(row[i] << 8), weights[0]);
        for (int k = 1; k <= radius; k++) {
            const uint8_t *above = source->pixels + reflected(y - k, source->height) * source->stride;
            const uint8_t *below = source->pixels + reflected(y + k, source->height) * source->stride;
            for (int i = 0; i < length; i++) line[i] += weighed((uint16_t)((above[i] + below[i]) << 7), weights[k]);
        }
        for (int k = 1; k <= radius; k++) {
            memcpy(line - 3 * k, line + 3 * reflected(-k, source->width), 3 * sizeof *line);
            memcpy(line + length + 3 * (k - 1), line + 3 * reflected(source->width - 1 + k, source->width), 3 * sizeof *line);
        }
        for (int i = 0; i < length; i++) sums[i] = (uint16_t)(weighed(line[i], weights[0]) + 129 + radius);
        for (int k = 1; k <= radius; k++)
            for (int i = 0; i < length; i++) sums[i] += weighed((uint16_t)((line[i - 3 * k] + line[i + 3 * k] + 1) >> 1), weights[k]);
        uint8_t *restrict target = out->pixels + y * out->stride;
        for (int i = 0; i < length; i++) target[i] = (uint8_t)(sums[i] >> 8);
    }
}

VECTORISED(blur_rows, (const Image *source, const uint16_t *weights, int radius, uint16_t *line, uint16_t *sums, const Image *out),
           (source, weights, radius, line, sums, out))

int headrace_blur(const Image *source, double sigma, int radius, const Image *out) {
    double exact[LONGEST_BLUR + 1], total = 0;
    uint16_t weights[LONGEST_BLUR + 1];
    for (int k = 0; k <= radius; k++) total += exact[k] = (k ? 2 : 1) * exp(-0.5 * k * k / (sigma * sigma));
    while (radius && exact[radius] < total / 4096) total -= exact[radius--];
    for (int k = 0; k <= radius; k++) weights[k] = (uint16_t)(65535 * exact[k] / total + 0.5);
    size_t length = 3 * (size_t)source->width, margin = 3 * (size_t)radius;
    uint16_t *memory = malloc(2 * (length + margin) * sizeof *memory);
    if (!memory) return -1;
    headrace_blur_rows(source, weights, radius, memory + margin, memory + length + 2 * margin, out);
    free(memory);
    return 0;
}

/* Away from the mean of its neighbours and five times itself, as in Pillow. The rim stays. */
INLINE void sharpen(const Image *source, float amount, const Image *out) {
    const int length = 3 * source->width;
    for (int y = 0; y < source->height; y++) {
        const uint8_t *row = source->pixels + y * source->stride;
        uint8_t *restrict target = out->pixels + y * out->stride;
        memcpy(target, row, (size_t)length);
        if (y == 0 || y == source->height - 1) continue;
        const uint8_t *above = row - source->stride, *below = row + source->stride;
        for (int i = 3; i < length - 3; i++) {
            uint16_t sum = (uint16_t)(above[i - 3] + above[i] + above[i + 3] + row[i - 3] + 5 * row[i] + row[i + 3] + below[i - 3] +
                                      below[i] + below[i + 3] + 6);
            float smooth = (uint16_t)(sum / 13), value = smooth + amount * (row[i] - smooth) + 0.5f;
            target[i] = (uint8_t)(int)(value < 0 ? 0 : value > 255 ? 255 : value);
        }
    }
}

VECTORISED(sharpen, (const Image *source, float amount, const Image *out), (source, amount, out))
