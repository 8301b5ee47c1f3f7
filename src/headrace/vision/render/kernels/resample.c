/* Separable, antialiased resampling: across, then down, rounding to bytes in between as Pillow does.
 * The vector and plain paths do the same integer arithmetic, so they give the same pixels. */
#include "kernels.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#ifdef HAVE_AVX2
#include <immintrin.h>
#endif

#define BITS 14
#define HALF (1 << (BITS - 1))
#define PI 3.14159265358979323846
/* Rows between the passes are RGBX, padded to whole vectors. */
#define PADDED(width) (((size_t)(width) + 7) & ~(size_t)7)

static const double SUPPORT[] = {0.5, 1, 2, 3};

/* Output i is the sum over `count[i]` sources from `first[i]`, weighted by row i of `weights`. */
typedef struct {
    int *first, *count;
    int16_t *weights;
    int stride, most;
} Taps;

static double weight_at(int filter, double x) {
    x = fabs(x);
    if (x >= SUPPORT[filter]) return 0;
    if (filter == BILINEAR) return 1 - x;
    if (filter == BICUBIC) return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : ((2.5 - 0.5 * x) * x - 4) * x + 2;
    return x == 0 ? 1 : 3 * sin(PI * x) * sin(PI * x / 3) / (PI * PI * x * x);
}

static int clamp(double value, int low, int high) { return value < low ? low : value > high ? high : (int)value; }

static void free_taps(Taps *taps) {
    free(taps->first);
    free(taps->count);
    free(taps->weights);
}

static int make_taps(Taps *taps, const Axis *axis, int size, int filter, int reversed) {
    double step = axis->extent / size, widening = step > 1 ? step : 1, reach = SUPPORT[filter] * widening;
    int room = filter == NEAREST ? 1 : clamp(2 * reach + 2, 1, axis->high - axis->low);
    double *exact = malloc(room * sizeof *exact);
    taps->stride = (room + 3) & ~3;
    taps->most = 1;
    taps->first = calloc(PADDED(size), sizeof *taps->first);
    taps->count = calloc(PADDED(size), sizeof *taps->count);
    taps->weights = calloc(PADDED(size) * taps->stride, sizeof *taps->weights);
    if (!exact || !taps->first || !taps->count || !taps->weights) {
        free(exact);
        return -1;
    }
    for (int i = 0; i < size; i++) {
        double centre = axis->start + (i + 0.5) * step, total = 0;
        int first = clamp(centre - reach + 0.5, axis->low, axis->high), count = 0;
        if (filter != NEAREST) count = clamp(centre + reach + 0.5, first, axis->high) - first;
        if (count > room) count = room;
        for (int k = 0; k < count; k++) total += exact[k] = weight_at(filter, (first + k + 0.5 - centre) / widening);
        if (total < 0.25) { /* nearest, or a centre outside the readable range */
            first = clamp(centre, axis->low, axis->high - 1);
            count = 1;
            total = exact[0] = 1;
        }
        /* Rounding the running sum makes the weights add up to exactly one. */
        int slot = reversed ? size - 1 - i : i, given = 0;
        int16_t *weights = taps->weights + (size_t)slot * taps->stride;
        double sum = 0, unit = (1 << BITS) / total;
        for (int k = 0; k < count; k++) {
            sum += exact[k];
            int due = (int)(sum * unit + (1 << BITS) + 0.5) - (1 << BITS);
            weights[k] = (int16_t)(due - given);
            given = due;
        }
        while (count > 1 && weights[count - 1] == 0) count--;
        taps->first[slot] = first - axis->origin;
        taps->count[slot] = count;
        if (count > taps->most) taps->most = count;
    }
    free(exact);
    return 0;
}

static inline uint8_t to_byte(int sum) { return sum < 0 ? 0 : sum >> BITS > 255 ? 255 : (uint8_t)(sum >> BITS); }

static void across(const uint8_t *row, const Taps *taps, int width, uint8_t *out) {
    for (int x = 0; x < width; x++, out += 4) {
        const uint8_t *pixel = row + 3 * (size_t)taps->first[x];
        const int16_t *weights = taps->weights + (size_t)x * taps->stride;
        int r = HALF, g = HALF, b = HALF;
        for (int k = 0; k < taps->count[x]; k++, pixel += 3) {
            r += weights[k] * pixel[0];
            g += weights[k] * pixel[1];
            b += weights[k] * pixel[2];
        }
        out[0] = to_byte(r), out[1] = to_byte(g), out[2] = to_byte(b);
    }
}

static void down(uint8_t *const *rows, const int16_t *weights, int count, size_t length, uint8_t *out) {
    for (size_t at = 0; at < length; at += 32) {
        int sums[32];
        for (int i = 0; i < 32; i++) sums[i] = HALF;
        for (int k = 0; k < count; k++)
            for (int i = 0; i < 32; i++) sums[i] += weights[k] * rows[k][at + i];
        for (int i = 0; i < 32; i++) out[at + i] = to_byte(sums[i]);
    }
}

static void emit(const uint8_t *row, const Output *out, size_t y, int from) {
    size_t start = y * out->width;
    for (int c = 0; c < 3; c++) {
        if (out->bytes)
            for (int x = from; x < out->width; x++) out->bytes[y * out->stride + 3 * (size_t)x + c] = row[4 * (size_t)x + c];
        else
            for (int x = from; x < out->width; x++)
                out->planes[c][start + x] = row[4 * (size_t)x + c] * out->scale[c] + out->bias[c];
    }
}

#ifdef HAVE_AVX2
AVX2 INLINE __m256i weight_pair(const int16_t *weights) {
    int32_t pair;
    memcpy(&pair, weights, sizeof pair);
    return _mm256_set1_epi32(pair);
}

/* One output pixel of two rows, a row in each lane. Reads up to 4 bytes past `groups` x 4 pixels. */
AVX2 INLINE __m256i across_pixel(const uint8_t *a, const uint8_t *b, const int16_t *weights, int groups) {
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

AVX2 INLINE void across_groups(const uint8_t *a, const uint8_t *b, const Taps *taps, int width, int groups,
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
AVX2 INLINE void across_two_taps(const uint8_t *a, const uint8_t *b, const Taps *taps, int width, uint8_t *out_a,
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

AVX2 static void across_avx2(const uint8_t *a, const uint8_t *b, const Taps *taps, int width, uint8_t *out_a,
                             uint8_t *out_b) {
    int groups = (taps->most + 3) / 4;
    if (taps->most <= 2 && taps->stride == 4)
        across_two_taps(a, b, taps, width, out_a, out_b);
    else if (groups == 1) /* the usual case, unrolled */
        across_groups(a, b, taps, width, 1, out_a, out_b);
    else
        across_groups(a, b, taps, width, groups, out_a, out_b);
}

/* `rows` has an entry past an odd `count`, whose weight is zero. */
AVX2 static void down_avx2(uint8_t *const *rows, const int16_t *weights, int count, size_t length, uint8_t *out) {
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

/* Returns how many pixels it wrote; `emit` does the rest. */
AVX2 static int emit_avx2(const uint8_t *row, const Output *out, size_t y) {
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

/* Resamples row `y` across, and perhaps the next too. Returns how many rows it did. */
static int fill_ring(const Image *source, int y, const Taps *taps, int width, uint8_t *out, uint8_t *next_out) {
    const uint8_t *row = source->pixels + y * source->stride;
#ifdef HAVE_AVX2
    /* The vector loads run past the row's end, which is safe only where enough rows follow. */
    ptrdiff_t overrun = 3 * (ptrdiff_t)taps->stride + 4, following = (source->height - 2 - y) * source->stride;
    if (headrace_use_avx2 && following >= overrun) {
        /* A mapped image is cold, and its rows are too short for the processor to foresee. */
        int ends[2] = {taps->first[0], taps->first[width - 1]}, is_flipped = ends[0] > ends[1];
        for (int ahead = 4; ahead < 6 && y + ahead < source->height; ahead++)
            for (ptrdiff_t at = 3 * (ptrdiff_t)ends[is_flipped]; at <= 3 * (ptrdiff_t)ends[!is_flipped]; at += 64)
                __builtin_prefetch(row + ahead * source->stride + at);
        across_avx2(row, row + source->stride, taps, width, out, next_out);
        return 2;
    }
#endif
    (void)next_out;
    across(row, taps, width, out);
    return 1;
}

int headrace_resample(const Image *source, const Axis *y, const Axis *x, int filter, const Output *out) {
    Taps columns = {0}, rows = {0};
    uint8_t *ring = NULL, **window = NULL;
    size_t length = 4 * PADDED(out->width), slots = 0;
    if (make_taps(&columns, x, out->width, filter, x->flipped) == 0 && make_taps(&rows, y, out->height, filter, 0) == 0) {
        /* Only the rows that the next output row needs are kept, so they stay in cache. */
        slots = (size_t)rows.stride + 2;
        ring = calloc(slots + 1, length);
        window = malloc(slots * sizeof *window);
    }
    int failed = !ring || !window;
    for (int i = 0, next = 0; !failed && i < out->height; i++) {
        int first = rows.first[i], count = rows.count[i], done = 0;
        const int16_t *weights = rows.weights + (size_t)i * rows.stride;
        uint8_t *finished = ring + slots * length;
        size_t target = y->flipped ? out->height - 1 - i : i;
        if (next < first) next = first;
        while (next < first + count)
            next += fill_ring(source, next, &columns, out->width, ring + next % slots * length,
                              ring + (next + 1) % slots * length);
        for (int k = 0; k <= count; k++) window[k] = ring + (first + k) % slots * length;
#ifdef HAVE_AVX2
        if (headrace_use_avx2) {
            down_avx2(window, weights, count, length, finished);
            done = emit_avx2(finished, out, target);
        } else
#endif
            down(window, weights, count, length, finished);
        emit(finished, out, target, done);
    }
#ifdef HAVE_AVX2
    _mm_sfence(); /* streamed stores must land before another thread is told of them */
#endif
    free(ring);
    free(window);
    free_taps(&columns);
    free_taps(&rows);
    return failed ? -1 : 0;
}
