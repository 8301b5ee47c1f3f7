/* The passes of resampling, with AVX2. */
#include "resample.h"

#ifdef HAVE_AVX2
#include <string.h>

VECTORS INLINE __m256i weight_pair(const int16_t *weights) {
    int32_t pair;
    memcpy(&pair, weights, sizeof pair);
    return _mm256_set1_epi32(pair);
}

/* One output pixel of two rows, a row in each lane. Reads up to 4 bytes past `groups` x 4 pixels. */
VECTORS INLINE __m256i across_pixel(const uint8_t *a, const uint8_t *b, const int16_t *weights, int groups) {
    const __m256i first_two =
        _mm256_broadcastsi128_si256(_mm_setr_epi8(0, -1, 3, -1, 1, -1, 4, -1, 2, -1, 5, -1, -1, -1, -1, -1));
    const __m256i next_two =
        _mm256_broadcastsi128_si256(_mm_setr_epi8(6, -1, 9, -1, 7, -1, 10, -1, 8, -1, 11, -1, -1, -1, -1, -1));
    __m256i sum = _mm256_set1_epi32(HALF);
    for (int g = 0; g < groups; g++, a += 12, b += 12, weights += 4) {
        __m256i pixels = _mm256_inserti128_si256(_mm256_castsi128_si256(_mm_loadu_si128((const __m128i *)a)),
                                                 _mm_loadu_si128((const __m128i *)b), 1);
        sum = _mm256_add_epi32(sum, _mm256_madd_epi16(_mm256_shuffle_epi8(pixels, first_two), weight_pair(weights)));
        sum = _mm256_add_epi32(sum, _mm256_madd_epi16(_mm256_shuffle_epi8(pixels, next_two), weight_pair(weights + 2)));
    }
    return _mm256_srai_epi32(sum, BITS);
}

VECTORS INLINE void across_groups(const uint8_t *a, const uint8_t *b, const Taps *taps, int width, int groups,
                               uint8_t *out_a, uint8_t *out_b) {
    const int *first = taps->first;
    const int16_t *weights = taps->weights;
    const size_t stride = taps->stride;
    for (size_t x = 0; x < (size_t)width; x += 4) {
        __m256i p[4];
        for (size_t i = 0; i < 4; i++) {
            size_t offset = 3 * (size_t)first[x + i];
            p[i] = across_pixel(a + offset, b + offset, weights + (x + i) * stride, groups);
        }
        __m256i bytes = _mm256_packus_epi16(_mm256_packs_epi32(p[0], p[1]), _mm256_packs_epi32(p[2], p[3]));
        _mm_storeu_si128((__m128i *)(out_a + 4 * x), _mm256_castsi256_si128(bytes));
        _mm_storeu_si128((__m128i *)(out_b + 4 * x), _mm256_extracti128_si256(bytes, 1));
    }
}

/* Enlarging reads two pixels for each, so four outputs of a row fit one vector. Reads 2 bytes past them. */
VECTORS INLINE void across_two_taps(const uint8_t *a, const uint8_t *b, const Taps *taps, int width, uint8_t *out_a,
                                 uint8_t *out_b) {
    const __m256i even =
        _mm256_broadcastsi128_si256(_mm_setr_epi8(0, -1, 3, -1, 1, -1, 4, -1, 2, -1, 5, -1, -1, -1, -1, -1));
    const __m256i odd =
        _mm256_broadcastsi128_si256(_mm_setr_epi8(8, -1, 11, -1, 9, -1, 12, -1, 10, -1, 13, -1, -1, -1, -1, -1));
    const __m256i half = _mm256_set1_epi32(HALF);
    const int *first = taps->first;
    const int16_t *weights = taps->weights; /* 4 for each output */
    for (size_t x = 0; x < (size_t)width; x += 4) {
        __m256i four = _mm256_loadu_si256((const __m256i *)(weights + 4 * x)), words[2];
        __m256i even_weights = _mm256_shuffle_epi32(four, 0x00), odd_weights = _mm256_shuffle_epi32(four, 0xAA);
        for (int row = 0; row < 2; row++) {
            __m256i pixels = _mm256_setzero_si256();
            int64_t pair;
#define TAKE(i, mask) \
    memcpy(&pair, (row ? b : a) + 3 * (size_t)first[x + i], sizeof pair); \
    pixels = _mm256_blend_epi32(pixels, _mm256_set1_epi64x(pair), mask)
            TAKE(0, 0x03); TAKE(1, 0x0C); TAKE(2, 0x30); TAKE(3, 0xC0);
#undef TAKE
            __m256i evens = _mm256_add_epi32(_mm256_madd_epi16(_mm256_shuffle_epi8(pixels, even), even_weights), half);
            __m256i odds = _mm256_add_epi32(_mm256_madd_epi16(_mm256_shuffle_epi8(pixels, odd), odd_weights), half);
            words[row] = _mm256_packs_epi32(_mm256_srai_epi32(evens, BITS), _mm256_srai_epi32(odds, BITS));
        }
        __m256i bytes = _mm256_permute4x64_epi64(_mm256_packus_epi16(words[0], words[1]), 0xD8);
        _mm_storeu_si128((__m128i *)(out_a + 4 * x), _mm256_castsi256_si128(bytes));
        _mm_storeu_si128((__m128i *)(out_b + 4 * x), _mm256_extracti128_si256(bytes, 1));
    }
}

VECTORS void across_in_vectors(const uint8_t *a, const uint8_t *b, const Taps *taps, int width, uint8_t *out_a, uint8_t *out_b) {
    int groups = (taps->most + 3) / 4;
    if (taps->most <= 2 && taps->stride == 4)
        across_two_taps(a, b, taps, width, out_a, out_b);
    else if (groups == 1) /* the usual case, unrolled */
        across_groups(a, b, taps, width, 1, out_a, out_b);
    else
        across_groups(a, b, taps, width, groups, out_a, out_b);
}

VECTORS void down_in_vectors(uint8_t *const *rows, const int16_t *weights, int count, size_t length, uint8_t *out) {
    const __m256i zero = _mm256_setzero_si256();
    for (size_t at = 0; at < length; at += 32) {
        __m256i s0 = _mm256_set1_epi32(HALF), s1 = s0, s2 = s0, s3 = s0;
        for (int k = 0; k < count; k += 2) {
            __m256i a = _mm256_loadu_si256((const __m256i *)(rows[k] + at));
            __m256i b = _mm256_loadu_si256((const __m256i *)(rows[k + 1] + at));
            __m256i low = _mm256_unpacklo_epi8(a, b), high = _mm256_unpackhi_epi8(a, b);
            __m256i pair = weight_pair(weights + k);
            s0 = _mm256_add_epi32(s0, _mm256_madd_epi16(_mm256_unpacklo_epi8(low, zero), pair));
            s1 = _mm256_add_epi32(s1, _mm256_madd_epi16(_mm256_unpackhi_epi8(low, zero), pair));
            s2 = _mm256_add_epi32(s2, _mm256_madd_epi16(_mm256_unpacklo_epi8(high, zero), pair));
            s3 = _mm256_add_epi32(s3, _mm256_madd_epi16(_mm256_unpackhi_epi8(high, zero), pair));
        }
        __m256i low = _mm256_packs_epi32(_mm256_srai_epi32(s0, BITS), _mm256_srai_epi32(s1, BITS));
        __m256i high = _mm256_packs_epi32(_mm256_srai_epi32(s2, BITS), _mm256_srai_epi32(s3, BITS));
        _mm256_storeu_si256((__m256i *)(out + at), _mm256_packus_epi16(low, high));
    }
}

VECTORS int emit_in_vectors(const uint8_t *row, const Output *out, size_t y) {
    const size_t width = out->width, start = y * width;
    size_t x = 0;
    if (out->bytes) {
        const __m128i drop_x = _mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, -1, -1, -1, -1);
        uint8_t *bytes = out->bytes + y * out->stride;
        for (; x + 6 <= width; x += 4) /* each store spills into the next two pixels */
            _mm_storeu_si128((__m128i *)(bytes + 3 * x),
                             _mm_shuffle_epi8(_mm_loadu_si128((const __m128i *)(row + 4 * x)), drop_x));
        return (int)x;
    }
    for (int c = 0; c < 3; c++) {
        const __m256 scale = _mm256_set1_ps(out->scale[c]), bias = _mm256_set1_ps(out->bias[c]);
        float *plane = out->planes[c] + start;
        /* A batch is larger than the cache, so reading its lines in just to overwrite them is wasted. */
        const int streaming = (uintptr_t)plane % 32 == 0 && width % 8 == 0;
        for (x = 0; x + 8 <= width; x += 8) {
            __m256i pixels = _mm256_loadu_si256((const __m256i *)(row + 4 * x));
            __m256i channel = _mm256_and_si256(_mm256_srli_epi32(pixels, 8 * c), _mm256_set1_epi32(255));
            __m256 values = _mm256_add_ps(_mm256_mul_ps(_mm256_cvtepi32_ps(channel), scale), bias);
            if (streaming)
                _mm256_stream_ps(plane + x, values);
            else
                _mm256_storeu_ps(plane + x, values);
        }
    }
    return (int)x;
}
#endif
