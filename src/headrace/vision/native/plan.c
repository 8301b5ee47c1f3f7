/* The ops' plans, with the draws and the rounding of core/keys.py, ops/basic.py and render/geometry.py. */
#include <math.h>

#include "native.h"

#define STEP 0x9E3779B97F4A7C15u
#define LEAST_REMAINING_SCALE 1.5

static uint64_t mix(uint64_t x) {
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9u;
    x = (x ^ x >> 27) * 0x94D049BB133111EBu;
    return x ^ x >> 31;
}

uint64_t key_with(uint64_t key, uint64_t part) { return mix((key + STEP) ^ part); }

static double uniform(uint64_t *draws, double low, double high) {
    return low + (high - low) * ((double)(mix(*draws += STEP) >> 11) / (double)(1ull << 53));
}

static int below(uint64_t *draws, int bound) { return least((int)uniform(draws, 0, bound), bound - 1); }

static int is_untouched(const Axis *axis, int size) {
    return size == axis->extent && size == axis->high - axis->low && axis->start == axis->low;
}

static void crop_axis(Axis *axis, int *size, int offset, int length) {
    if (axis->flipped) offset = *size - offset - length;
    if (is_untouched(axis, *size)) {
        axis->start = axis->low += offset;
        axis->extent = length, axis->high = axis->low + length;
    } else {
        double step = axis->extent / *size;
        axis->start += offset * step, axis->extent = length * step;
    }
    *size = length;
}

static void crop(View *view, int top, int left, int height, int width) {
    crop_axis(&view->y, &view->height, top, height);
    crop_axis(&view->x, &view->width, left, width);
}

static void crop_anywhere(View *view, uint64_t *draws, int height, int width) {
    int top = below(draws, view->height - height + 1);
    crop(view, top, below(draws, view->width - width + 1), height, width);
}

static void crop_random_window(View *view, const Op *op, uint64_t *draws) {
    const int height = view->height, width = view->width;
    for (int attempt = 0; attempt < 10; attempt++) {
        double area = (double)((int64_t)height * width) * uniform(draws, op->scale[0], op->scale[1]);
        double ratio = exp(uniform(draws, log(op->ratio[0]), log(op->ratio[1])));
        double rows = rint(sqrt(area / ratio)), columns = rint(sqrt(area * ratio));
        if (0 < rows && rows <= height && 0 < columns && columns <= width) {
            crop_anywhere(view, draws, (int)rows, (int)columns);
            return;
        }
    }
    int rows = (int)fmax(1, fmin(height, rint(width / op->ratio[0])));
    int columns = (int)fmax(1, fmin(width, rint(height * op->ratio[1])));
    crop(view, (height - rows) / 2, (width - columns) / 2, rows, columns);
}

static int apply(const Op *op, View *view, uint64_t *draws) {
    int64_t height = op->height, width = op->width, shorter = least(view->height, view->width);
    int spare_rows = view->height - op->height, spare_columns = view->width - op->width;
    switch (op->kind) {
        case FLIP:
        case FLIP_VERTICAL:
            (op->kind == FLIP ? &view->x : &view->y)->flipped ^= uniform(draws, 0, 1) < op->chance;
            return 0;
        case CENTER_CROP:
        case RANDOM_CROP:
            if (spare_rows < 0 || spare_columns < 0) return -1;
            if (op->kind == RANDOM_CROP)
                crop_anywhere(view, draws, op->height, op->width);
            else
                crop(view, (int)rint(spare_rows / 2.0), (int)rint(spare_columns / 2.0), op->height, op->width);
            return 0;
        case RANDOM_RESIZED_CROP:
            crop_random_window(view, op, draws);
            break;
        case RESIZE_SHORT_SIDE:
            height = height * view->height / shorter, width = width * view->width / shorter;
    }
    view->height = (int)height, view->width = (int)width, view->filter = op->filter;
    return height <= LONGEST_SIDE && width <= LONGEST_SIDE ? 0 : -1;
}

static void narrow(Axis *axis, int size, int filter, int reduction) {
    axis->start /= reduction, axis->extent /= reduction;
    double reach = (filter == NEAREST ? 0.5 : filter) * fmax(axis->extent / size, 1) + 1;
    axis->low = (int)fmax(axis->low / reduction, trunc(axis->start - reach));
    axis->high = (int)fmin((axis->high + reduction - 1) / reduction, ceil(axis->start + axis->extent + reach));
}

int plan_view(const Op *ops, size_t count, uint64_t key, int height, int width, int may_reduce, View *view) {
    *view = (View){{0, height, 0, height, 0, 0}, {0, width, 0, width, 0, 0}, height, width, BILINEAR, 1};
    for (size_t i = 0; i < count; i++)
        if (apply(ops + i, view, &key) < 0) return -1;
    if (is_untouched(&view->y, view->height) && is_untouched(&view->x, view->width)) view->filter = NEAREST;
    double spare = fmin(view->y.extent / view->height, view->x.extent / view->width) / LEAST_REMAINING_SCALE;
    if (may_reduce && view->filter != NEAREST) view->reduction = spare < 2 ? 1 : spare < 4 ? 2 : spare < 8 ? 4 : 8;
    narrow(&view->y, view->height, view->filter, view->reduction);
    narrow(&view->x, view->width, view->filter, view->reduction);
    return view->y.low < view->y.high && view->x.low < view->x.high ? 0 : -1;
}
