/* Separable, antialiased resampling: across, then down, rounding to bytes in between as Pillow does. */
#include "resample.h"

#include <math.h>
#include <stdlib.h>

#define PI 3.14159265358979323846
/* Rows between the passes are RGBX, padded to whole vectors. */
#define PADDED(width) (((size_t)(width) + 7) & ~(size_t)7)

static const double SUPPORT[] = {0.5, 1, 2, 3};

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

/* Resamples row `y` across, and perhaps the next too. Returns how many rows it did. */
static int fill_ring(const Image *source, int y, const Taps *taps, int width, uint8_t *out, uint8_t *next_out) {
    const uint8_t *row = source->pixels + y * source->stride;
#ifdef HAVE_VECTORS
    /* The vector loads run past the row's end, which is safe only where enough rows follow. */
    ptrdiff_t overrun = 3 * (ptrdiff_t)taps->stride + 4, following = (source->height - 2 - y) * source->stride;
    if (headrace_use_vectors && following >= overrun) {
        /* A mapped image is cold, and its rows are too short for the processor to foresee. */
        int ends[2] = {taps->first[0], taps->first[width - 1]}, is_flipped = ends[0] > ends[1];
        for (int ahead = 4; ahead < 6 && y + ahead < source->height; ahead++)
            for (ptrdiff_t at = 3 * (ptrdiff_t)ends[is_flipped]; at <= 3 * (ptrdiff_t)ends[!is_flipped]; at += 64)
                PREFETCH(row + ahead * source->stride + at);
        across_in_vectors(row, row + source->stride, taps, width, out, next_out);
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
#ifdef HAVE_VECTORS
        if (headrace_use_vectors) {
            down_in_vectors(window, weights, count, length, finished);
            done = emit_in_vectors(finished, out, target);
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
