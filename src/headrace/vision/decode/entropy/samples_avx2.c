/* From coefficients to RGB with AVX2, with libjpeg's results. */
#include "decode.h"

#ifdef HAVE_AVX2
#include <string.h>

typedef __m256i Pairs, Sums;
#define plus _mm256_add_epi32
#define minus _mm256_sub_epi32
#define each _mm256_set1_epi32
#define shifted _mm256_srai_epi32

/* Each pair (a, b) becomes a * first + b * second. */
VECTORS INLINE Sums weigh(Pairs pairs, int first, int second) {
    return _mm256_madd_epi16(pairs, _mm256_set1_epi32((int)((unsigned)second << 16 | (uint16_t)first)));
}

#include "inverse.h"

/* Transforms the columns of both blocks, and transposes them. */
VECTORS INLINE void inverse_pass(__m256i v[8], int side, int shift) {
    __m256i low[8], high[8], a[8];
    inverse_half(_mm256_unpacklo_epi16(v[0], v[4]), _mm256_unpacklo_epi16(v[2], v[6]), _mm256_unpacklo_epi16(v[1], v[3]),
                 _mm256_unpacklo_epi16(v[5], v[7]), side, shift, low);
    inverse_half(_mm256_unpackhi_epi16(v[0], v[4]), _mm256_unpackhi_epi16(v[2], v[6]), _mm256_unpackhi_epi16(v[1], v[3]),
                 _mm256_unpackhi_epi16(v[5], v[7]), side, shift, high);
    for (int i = 0; i < 8; i++) v[i] = _mm256_packs_epi32(low[i], high[i]);
    for (int i = 0; i < 4; i++) {
        a[i] = _mm256_unpacklo_epi16(v[2 * i], v[2 * i + 1]);
        a[4 + i] = _mm256_unpackhi_epi16(v[2 * i], v[2 * i + 1]);
    }
    for (int i = 0; i < 8; i += 4) {
        __m256i top_left = _mm256_unpacklo_epi32(a[i], a[i + 1]), bottom_left = _mm256_unpacklo_epi32(a[i + 2], a[i + 3]);
        __m256i top_right = _mm256_unpackhi_epi32(a[i], a[i + 1]), bottom_right = _mm256_unpackhi_epi32(a[i + 2], a[i + 3]);
        v[i] = _mm256_unpacklo_epi64(top_left, bottom_left), v[i + 1] = _mm256_unpackhi_epi64(top_left, bottom_left);
        v[i + 2] = _mm256_unpacklo_epi64(top_right, bottom_right), v[i + 3] = _mm256_unpackhi_epi64(top_right, bottom_right);
    }
}

VECTORS INLINE void transform(int16_t *coefficients, const int16_t *steps, size_t pairs, int side, uint8_t *out, size_t stride) {
    for (size_t pair = 0; pair < pairs; pair++, coefficients += PAIR, out += 2 * side) {
        __m256i v[8], *rows = (__m256i *)coefficients;
        for (int i = 0; i < 8; i++) {
            v[i] = _mm256_mullo_epi16(_mm256_loadu_si256(rows + i), _mm256_loadu_si256((const __m256i *)steps + i));
            _mm256_storeu_si256(rows + i, _mm256_setzero_si256());
        }
        if (side == 1) {
            v[0] = _mm256_srai_epi16(_mm256_adds_epi16(v[0], _mm256_set1_epi16(4)), 3);
        } else {
            inverse_pass(v, side, 11);
            inverse_pass(v, side, 18);
        }
        for (int i = 0; i < side; i += 2) {
            __m256i bytes = _mm256_xor_si256(_mm256_packs_epi16(v[i], v[i + 1]), _mm256_set1_epi8(-128));
            if (side == 8) {
                bytes = _mm256_permute4x64_epi64(bytes, 0xD8);
                _mm_storeu_si128((__m128i *)(out + i * stride), _mm256_castsi256_si128(bytes));
                _mm_storeu_si128((__m128i *)(out + (i + 1) * stride), _mm256_extracti128_si256(bytes, 1));
            } else {
                uint8_t lines[2][2][8]; /* by block, and then by row */
                _mm256_storeu_si256((__m256i *)lines, bytes);
                for (int k = 0; k < (side == 1 ? 2 : 4); k++)
                    memcpy(out + (i + k / 2) * stride + k % 2 * side, lines[k % 2][k / 2], (size_t)side);
            }
        }
    }
}

VECTORS void samples_from(int16_t *coefficients, const int16_t *steps, size_t pairs, int side, uint8_t *out, size_t stride) {
    FOR_EACH_SIDE(transform(coefficients, steps, pairs, known_side, out, stride));
}

VECTORS INLINE __m256i sixteen(const uint8_t *samples) { return _mm256_cvtepu8_epi16(_mm_loadu_si128((const __m128i *)samples)); }

/* value * factor / 65536, rounded. */
VECTORS INLINE __m256i scaled(__m256i value, short factor) {
    __m256i twice = _mm256_mulhi_epi16(_mm256_add_epi16(value, value), _mm256_set1_epi16(factor));
    return _mm256_srai_epi16(_mm256_add_epi16(twice, _mm256_set1_epi16(1)), 1);
}

VECTORS INLINE __m256i green_of(__m256i pairs) {
    return _mm256_srai_epi32(_mm256_add_epi32(weigh(pairs, -22554, 18734), _mm256_set1_epi32(32768)), 16);
}

#define IN_BOTH_LANES(...) _mm256_broadcastsi128_si256(_mm_setr_epi8(__VA_ARGS__))

/* Writes 48 bytes. Each lane has eight pixels, which are 16 bytes and then 8. */
VECTORS INLINE void interleave(__m256i r, __m256i g, __m256i b, uint8_t *out) {
    __m256i rg = _mm256_packus_epi16(r, g), bb = _mm256_packus_epi16(b, b);
    __m256i first = _mm256_or_si256(
        _mm256_shuffle_epi8(rg, IN_BOTH_LANES(0, 8, -1, 1, 9, -1, 2, 10, -1, 3, 11, -1, 4, 12, -1, 5)),
        _mm256_shuffle_epi8(bb, IN_BOTH_LANES(-1, -1, 0, -1, -1, 1, -1, -1, 2, -1, -1, 3, -1, -1, 4, -1)));
    __m256i rest = _mm256_or_si256(
        _mm256_shuffle_epi8(rg, IN_BOTH_LANES(13, -1, 6, 14, -1, 7, 15, -1, -1, -1, -1, -1, -1, -1, -1, -1)),
        _mm256_shuffle_epi8(bb, IN_BOTH_LANES(-1, 5, -1, -1, 6, -1, -1, 7, -1, -1, -1, -1, -1, -1, -1, -1)));
    _mm_storeu_si128((__m128i *)out, _mm256_castsi256_si128(first));
    _mm_storel_epi64((__m128i *)(out + 16), _mm256_castsi256_si128(rest));
    _mm_storeu_si128((__m128i *)(out + 24), _mm256_extracti128_si256(first, 1));
    _mm_storel_epi64((__m128i *)(out + 40), _mm256_extracti128_si256(rest, 1));
}

VECTORS void samples_to_rgb(const uint8_t *y, const uint8_t *cb, const uint8_t *cr, int count, uint8_t *out) {
    uint8_t tail[48];
    for (int x = 0; x < count; x += 16) {
        __m256i r = sixteen(y + x), g = r, b = r;
        if (cb) {
            __m256i blue = _mm256_sub_epi16(sixteen(cb + x), _mm256_set1_epi16(128));
            __m256i red = _mm256_sub_epi16(sixteen(cr + x), _mm256_set1_epi16(128));
            __m256i green = _mm256_packs_epi32(green_of(_mm256_unpacklo_epi16(blue, red)), green_of(_mm256_unpackhi_epi16(blue, red)));
            r = _mm256_add_epi16(r, _mm256_add_epi16(red, scaled(red, 26345)));
            g = _mm256_add_epi16(g, _mm256_sub_epi16(green, red));
            b = _mm256_add_epi16(b, _mm256_add_epi16(_mm256_add_epi16(blue, blue), scaled(blue, -14942)));
        }
        interleave(r, g, b, x + 16 <= count ? out + 3 * x : tail);
    }
    memcpy(out + 3 * (count - count % 16), tail, 3 * (size_t)(count % 16));
}

#endif
