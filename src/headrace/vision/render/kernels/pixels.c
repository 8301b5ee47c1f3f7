/* Rotation and colour. These are plain loops, which the compiler vectorises for each instruction set. */
#include "kernels.h"

#include <math.h>
#include <string.h>

#define FRACTION 32

void headrace_warp(const Image *source, const double m[6], const Image *out) {
    const double one = (double)((int64_t)1 << FRACTION);
    const int64_t half = (int64_t)1 << (FRACTION - 1), du = llround(m[0] * one), dv = llround(m[3] * one);
    const int width = source->width, height = source->height;
    const ptrdiff_t stride = source->stride;
    for (int y = 0; y < out->height; y++) {
        uint8_t *target = out->pixels + y * out->stride;
        int64_t u = llround((m[0] * 0.5 + m[1] * (y + 0.5) + m[2]) * one);
        int64_t v = llround((m[3] * 0.5 + m[4] * (y + 0.5) + m[5]) * one);
        for (int x = 0; x < out->width; x++, target += 3, u += du, v += dv) {
            if (u < 0 || v < 0 || u >> FRACTION >= width || v >> FRACTION >= height) {
                memset(target, 0, 3);
                continue;
            }
            int64_t from_left = u > half ? u - half : 0, from_top = v > half ? v - half : 0;
            int left = (int)(from_left >> FRACTION), top = (int)(from_top >> FRACTION);
            int fx = (int)(from_left >> (FRACTION - 11)) & 2047, fy = (int)(from_top >> (FRACTION - 11)) & 2047;
            const uint8_t *above = source->pixels + top * stride + 3 * (ptrdiff_t)left;
            const uint8_t *below = top + 1 < height ? above + stride : above;
            int right = left + 1 < width ? 3 : 0;
            for (int c = 0; c < 3; c++) {
                int upper = (above[c] << 11) + (above[right + c] - above[c]) * fx;
                int lower = (below[c] << 11) + (below[right + c] - below[c]) * fx;
                target[c] = (uint8_t)(((upper << 11) + (lower - upper) * fy + (1 << 21)) >> 22);
            }
        }
    }
}

INLINE float least(float a, float b) { return a < b ? a : b; }
INLINE float greatest(float a, float b) { return a > b ? a : b; }
INLINE float grey_of(float r, float g, float b) { return 0.299f * r + 0.587f * g + 0.114f * b; }
INLINE uint8_t rounded(float value) { return (uint8_t)(int)(least(greatest(value, 0), 255) + 0.5f); }

INLINE double mean_grey(const uint8_t *p, size_t count) {
    uint64_t r = 0, g = 0, b = 0;
    for (size_t i = 0; i < count; i++) r += p[3 * i], g += p[3 * i + 1], b += p[3 * i + 2];
    return (0.299 * r + 0.587 * g + 0.114 * b) / count;
}

INLINE void blend(uint8_t *p, size_t count, float own, float grey, float offset) {
    for (size_t i = 0; i < count; i++) {
        float r = p[3 * i], g = p[3 * i + 1], b = p[3 * i + 2], base = grey * grey_of(r, g, b) + offset;
        p[3 * i] = rounded(own * r + base);
        p[3 * i + 1] = rounded(own * g + base);
        p[3 * i + 2] = rounded(own * b + base);
    }
}

/* How far a channel lies below the brightest, as a share of the chroma. `sector` is positive. */
INLINE float dimming(float sector) {
    sector -= 6 * (float)(int)(sector * (1.0f / 6));
    return least(greatest(least(sector, 4 - sector), 0), 1);
}

INLINE void shift_hue(uint8_t *p, size_t count, float turns) {
    for (size_t i = 0; i < count; i++) {
        float r = p[3 * i], g = p[3 * i + 1], b = p[3 * i + 2];
        float top = greatest(r, greatest(g, b)), chroma = top - least(r, least(g, b));
        float rise = top == r ? g - b : top == g ? b - r + 2 * chroma : r - g + 4 * chroma;
        float sector = rise / greatest(chroma, 1) + 6 * turns + 6;
        p[3 * i] = rounded(top - chroma * dimming(sector + 5));
        p[3 * i + 1] = rounded(top - chroma * dimming(sector + 3));
        p[3 * i + 2] = rounded(top - chroma * dimming(sector + 1));
    }
}

#ifdef HAVE_AVX2
AVX2 static double mean_grey_avx2(const uint8_t *p, size_t count) { return mean_grey(p, count); }
AVX2 static void blend_avx2(uint8_t *p, size_t count, float a, float b, float c) { blend(p, count, a, b, c); }
AVX2 static void shift_hue_avx2(uint8_t *p, size_t count, float turns) { shift_hue(p, count, turns); }
#define CALL(kernel, ...) (headrace_use_avx2 ? kernel##_avx2(__VA_ARGS__) : kernel(__VA_ARGS__))
#else
#define CALL(kernel, ...) kernel(__VA_ARGS__)
#endif

double headrace_mean_grey(const uint8_t *pixels, size_t count) { return CALL(mean_grey, pixels, count); }

void headrace_blend(uint8_t *pixels, size_t count, float own, float grey, float offset) {
    CALL(blend, pixels, count, own, grey, offset);
}

void headrace_shift_hue(uint8_t *pixels, size_t count, float turns) { CALL(shift_hue, pixels, count, turns); }
