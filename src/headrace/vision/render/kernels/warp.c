/* Affine warps, with Pillow's filters: no antialiasing, and a bicubic whose parameter is -1. */
#include "kernels.h"

#include <math.h>
#include <string.h>

#define FRACTION 32
#define HALF ((int64_t)1 << (FRACTION - 1))
#define PHASE_BITS 9
#define WEIGHT_BITS 12
/* Between the two passes a value keeps five of its twelve fractional bits, and so fits 16 bits. */
#define DROPPED 7

typedef int16_t Weights[4];

static void make_weights(Weights *table) {
    for (int phase = 0; phase < 1 << PHASE_BITS; phase++) {
        double t = (double)phase / (1 << PHASE_BITS), unit = 1 << WEIGHT_BITS;
        int16_t *w = table[phase];
        w[0] = (int16_t)-(int)(unit * t * (1 - t) * (1 - t) + 0.5), w[3] = (int16_t)-(int)(unit * t * t * (1 - t) + 0.5);
        w[2] = (int16_t)(unit * t * (1 + t - t * t) + 0.5), w[1] = (int16_t)(unit - w[0] - w[2] - w[3]);
    }
}

INLINE int within(int at, int length) { return at < 0 ? 0 : at >= length ? length - 1 : at; }

static void bicubic(const Image *source, int left, int top, const int16_t *across, const int16_t *down, uint8_t *target) {
    for (int c = 0; c < 3; c++) {
        int total = 1 << (2 * WEIGHT_BITS - DROPPED - 1);
        for (int j = 0; j < 4; j++) {
            const uint8_t *row = source->pixels + within(top + j, source->height) * source->stride + c;
            int sum = 0;
            for (int i = 0; i < 4; i++) sum += across[i] * row[3 * (ptrdiff_t)within(left + i, source->width)];
            total += down[j] * (sum >> DROPPED);
        }
        target[c] = (uint8_t)within(total >> (2 * WEIGHT_BITS - DROPPED), 256);
    }
}

#ifdef HAVE_AVX2
/* Rows 0 and 1 are in the lower lane, and 2 and 3 in the upper. It reads 4 bytes past each row's pixels. */
VECTORS static inline void bicubic_in_vectors(const uint8_t *p, ptrdiff_t stride, const int16_t *across, const int16_t *down, uint8_t *target) {
    const __m256i first = _mm256_broadcastsi128_si256(_mm_setr_epi8(0, -1, 3, -1, 1, -1, 4, -1, 2, -1, 5, -1, -1, -1, -1, -1));
    const __m256i second = _mm256_broadcastsi128_si256(_mm_setr_epi8(6, -1, 9, -1, 7, -1, 10, -1, 8, -1, 11, -1, -1, -1, -1, -1));
    int32_t pairs[2];
    __m256i sums[2];
    memcpy(pairs, across, sizeof pairs);
    for (int j = 0; j < 2; j++) {
        __m256i pixels = _mm256_loadu2_m128i((const __m128i *)(p + (j + 2) * stride), (const __m128i *)(p + j * stride));
        __m256i sum = _mm256_add_epi32(_mm256_madd_epi16(_mm256_shuffle_epi8(pixels, first), _mm256_set1_epi32(pairs[0])),
                                       _mm256_madd_epi16(_mm256_shuffle_epi8(pixels, second), _mm256_set1_epi32(pairs[1])));
        sums[j] = _mm256_srai_epi32(sum, DROPPED);
    }
    memcpy(pairs, down, sizeof pairs);
    __m256i both = _mm256_blend_epi16(sums[0], _mm256_slli_epi32(sums[1], 16), 0xAA);
    __m256i halves = _mm256_madd_epi16(both, _mm256_blend_epi32(_mm256_set1_epi32(pairs[0]), _mm256_set1_epi32(pairs[1]), 0xF0));
    __m128i total = _mm_add_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1));
    total = _mm_srai_epi32(_mm_add_epi32(total, _mm_set1_epi32(1 << (2 * WEIGHT_BITS - DROPPED - 1))), 2 * WEIGHT_BITS - DROPPED);
    int32_t bytes = _mm_cvtsi128_si32(_mm_packus_epi16(_mm_packs_epi32(total, total), total));
    memcpy(target, &bytes, 3);
}
#elif defined(HAVE_NEON)
#include "neon.h"

INLINE void bicubic_in_vectors(const uint8_t *p, ptrdiff_t stride, const int16_t *across, const int16_t *down, uint8_t *target) {
    int32x4_t total = vdupq_n_s32(1 << (2 * WEIGHT_BITS - DROPPED - 1));
    uint8_t bytes[8];
    for (int j = 0; j < 4; j++)
        total = vmlal_n_s16(total, vshrn_n_s32(add_four_pixels(vdupq_n_s32(0), p + j * stride, vld1_s16(across)), DROPPED), down[j]);
    int16x4_t levels = vqmovn_s32(vshrq_n_s32(total, 2 * WEIGHT_BITS - DROPPED));
    vst1_u8(bytes, vqmovun_s16(vcombine_s16(levels, levels)));
    memcpy(target, bytes, 3);
}
#endif

INLINE void bilinear(const Image *source, int64_t u, int64_t v, uint8_t *target) {
    int64_t from_left = u > HALF ? u - HALF : 0, from_top = v > HALF ? v - HALF : 0;
    int left = (int)(from_left >> FRACTION), top = (int)(from_top >> FRACTION);
    int fx = (int)(from_left >> (FRACTION - 11)) & 2047, fy = (int)(from_top >> (FRACTION - 11)) & 2047;
    const uint8_t *above = source->pixels + top * source->stride + 3 * (ptrdiff_t)left;
    const uint8_t *below = top + 1 < source->height ? above + source->stride : above;
    int right = left + 1 < source->width ? 3 : 0;
    for (int c = 0; c < 3; c++) {
        int upper = (above[c] << 11) + (above[right + c] - above[c]) * fx;
        int lower = (below[c] << 11) + (below[right + c] - below[c]) * fx;
        target[c] = (uint8_t)(((upper << 11) + (lower - upper) * fy + (1 << 21)) >> 22);
    }
}

/* Runs the statement for each pixel that comes from (u, v) inside the source, and fills the others. */
#define EACH_PIXEL(...) \
    const double one = (double)((int64_t)1 << FRACTION); \
    const int64_t du = llround(m[0] * one), dv = llround(m[3] * one); \
    const Image source = *given; \
    const uint8_t colour[3] = {fill[0], fill[1], fill[2]}; \
    for (int y = 0, width = out->width; y < out->height; y++) { \
        uint8_t *target = out->pixels + y * out->stride; \
        int64_t u = llround((m[0] * 0.5 + m[1] * (y + 0.5) + m[2]) * one), v = llround((m[3] * 0.5 + m[4] * (y + 0.5) + m[5]) * one); \
        for (int x = 0; x < width; x++, target += 3, u += du, v += dv) { \
            if ((uint64_t)u >> FRACTION >= (uint64_t)source.width || (uint64_t)v >> FRACTION >= (uint64_t)source.height) \
                memcpy(target, colour, 3); \
            else { \
                __VA_ARGS__; \
            } \
        } \
    }

/* The first of the four pixels that a coordinate lies between, and their weights. */
#define TAPS(at, first, weights) \
    const int64_t at##_phases = (at - HALF + ((int64_t)1 << (FRACTION - PHASE_BITS - 1))) >> (FRACTION - PHASE_BITS); \
    const int first = (int)(at##_phases >> PHASE_BITS) - 1; \
    const int16_t *weights = table[at##_phases & ((1 << PHASE_BITS) - 1)]

#ifdef HAVE_VECTORS
VECTORS static void warp_bicubic_in_vectors(const Image *given, const double m[6], Weights *table, const uint8_t fill[3], const Image *out) {
    EACH_PIXEL(TAPS(u, left, across); TAPS(v, top, down);
               if (left >= 0 && top >= 0 && left + 6 <= source.width && top + 4 <= source.height)
                   bicubic_in_vectors(source.pixels + top * source.stride + 3 * (ptrdiff_t)left, source.stride, across, down, target);
               else bicubic(given, left, top, across, down, target))
}
#endif

void headrace_warp(const Image *given, const double m[6], int filter, const uint8_t fill[3], const Image *out) {
    Weights table[1 << PHASE_BITS];
    if (filter > BILINEAR) make_weights(table);
    if (filter == NEAREST) {
        EACH_PIXEL(memcpy(target, source.pixels + (v >> FRACTION) * source.stride + 3 * (u >> FRACTION), 3))
    } else if (filter == BILINEAR) {
        EACH_PIXEL(bilinear(&source, u, v, target))
#ifdef HAVE_VECTORS
    } else if (headrace_use_vectors) {
        warp_bicubic_in_vectors(given, m, table, fill, out);
#endif
    } else {
        EACH_PIXEL(TAPS(u, left, across); TAPS(v, top, down); bicubic(given, left, top, across, down, target))
    }
}
