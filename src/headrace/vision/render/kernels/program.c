/* Runs a list of kernel calls. It checks every size and number, so that no call can reach outside its images. */
#include "kernels.h"

#include <math.h>
#include <string.h>

#define BAD (-2)
#define LEVEL_NUMBERS 7

static const int NUMBERS[] = {
    [RESAMPLE] = 11, [COPY] = 2, [WARP] = 10, [SHARPEN] = 1, [BLUR] = 2, [MIX] = 1, [FILL] = 3, [ADJUST] = 2, [HSV] = 3, [ERASE] = 7,
};

int headrace_writes_planes(const Call *call) {
    return call->kind == ERASE || ((call->kind == RESAMPLE || call->kind == COPY) && call->count > NUMBERS[call->kind]);
}

static int is_between(double value, double low, double high) { return low <= value && value <= high; }
static int is_packed(const Image *image) { return image->stride == 3 * (ptrdiff_t)image->width; }
static int are_alike(const Image *a, const Image *b) { return a->height == b->height && a->width == b->width; }

static Output output_of(const Call *call) {
    const Image *to = &call->to;
    Output out = {.height = to->height, .width = to->width, .bytes = to->pixels, .stride = to->stride};
    const double *levels = call->numbers + NUMBERS[call->kind];
    for (size_t c = 0; headrace_writes_planes(call) && c < 3; c++) {
        out.planes[c] = (float *)to->pixels + (levels[6] ? 2 - c : c) * to->height * to->width;
        out.scale[c] = (float)levels[c], out.bias[c] = (float)levels[3 + c], out.bytes = NULL;
    }
    return out;
}

static int get_axis(const double *n, int origin, int length, Axis *axis) {
    if (!(origin <= n[2] && n[2] + 1 <= n[3] && n[3] <= origin + length && n[1] > 0)) return 0;
    *axis = (Axis){n[0], n[1], (int)n[2], (int)n[3], n[4] != 0, origin};
    return n[0] > -LONGEST_SIDE && n[0] + n[1] < LONGEST_SIDE + 1.0;
}

static int resample(const Call *call, const Image *from, int top, int left) {
    Axis y, x;
    const double *n = call->numbers;
    Output out = output_of(call);
    if (!get_axis(n, top, from->height, &y) || !get_axis(n + 5, left, from->width, &x) || !is_between(n[10], NEAREST, LANCZOS)) return BAD;
    return headrace_resample(from, &y, &x, (int)n[10], &out);
}

static int copy(const Call *call, const Image *from, int top, int left) {
    const Image *to = &call->to;
    const double row = call->numbers[0] - top, column = call->numbers[1] - left;
    if (!is_between(row, 0, from->height - to->height) || !is_between(column, 0, from->width - to->width)) return BAD;
    Image part = {from->pixels + (ptrdiff_t)row * from->stride + 3 * (ptrdiff_t)column, to->height, to->width, from->stride};
    Output out = output_of(call);
    if (!out.bytes) headrace_normalise(&part, &out);
    for (int y = 0; out.bytes && y < to->height; y++) memmove(to->pixels + y * to->stride, part.pixels + y * part.stride, 3 * (size_t)to->width);
    return 0;
}

static int transpose(const Image *from, const Image *to) {
    if (from->height != to->width || from->width != to->height) return BAD;
    for (ptrdiff_t y = 0; y < to->height; y++)
        for (ptrdiff_t x = 0; x < to->width; x++) memmove(to->pixels + y * to->stride + 3 * x, from->pixels + x * from->stride + 3 * y, 3);
    return 0;
}

static int get_colour(const double *n, uint8_t colour[3]) {
    for (int c = 0; c < 3; c++) {
        if (!is_between(n[c], 0, 255)) return 0;
        colour[c] = (uint8_t)n[c];
    }
    return 1;
}

static int warp(const Image *from, const double *n, const Image *to) {
    uint8_t colour[3];
    for (int i = 0; i < 6; i += 3)
        if (!(fabs(n[i]) * to->width + fabs(n[i + 1]) * to->height + fabs(n[i + 2]) <= 4.0 * LONGEST_SIDE)) return BAD;
    if (!is_between(n[6], NEAREST, LANCZOS) || !get_colour(n + 7, colour)) return BAD;
    headrace_warp(from, n, (int)n[6], colour, to);
    return 0;
}

static int fill(const double *n, const Image *to) {
    uint8_t colour[3];
    if (!get_colour(n, colour)) return BAD;
    for (size_t x = 0; x < (size_t)to->width; x++) memcpy(to->pixels + 3 * x, colour, 3);
    for (int y = 1; y < to->height; y++) memcpy(to->pixels + y * to->stride, to->pixels, 3 * (size_t)to->width);
    return 0;
}

static int adjust(const double *n, uint8_t *pixels, size_t count) {
    if (!is_between(n[0], BRIGHTNESS, PILLOWS_SATURATION) || !(fabs(n[1]) <= ((int)n[0] == HUE ? 0.5 : 1e6))) return BAD;
    if (n[0] < HUE || n[0] >= PILLOWS_BRIGHTNESS) headrace_blend(pixels, count, (int)n[0], (float)n[1]);
    else if ((int)n[0] == HUE) headrace_shift_hue(pixels, count, (float)n[1]);
    else headrace_map_levels(pixels, count, (int)n[0], n[1]);
    return 0;
}

static int erase(const double *n, const Image *to) {
    if (!(n[0] >= 0 && n[1] >= 0 && n[2] >= 1 && n[3] >= 1 && n[0] + n[2] <= to->height && n[1] + n[3] <= to->width)) return BAD;
    if (!is_between(n[6], 0, 0x1p53)) return BAD;
    const size_t height = (size_t)n[2], width = (size_t)n[3];
    for (size_t line = 0; line < 3 * height; line++) {
        float *values = (float *)to->pixels + (line / height * to->height + (size_t)n[0] + line % height) * to->width + (size_t)n[1];
        if (n[5]) headrace_noise(values, width, (uint64_t)n[6] + line);
        for (size_t x = 0; !n[5] && x < width; x++) values[x] = (float)n[4];
    }
    return 0;
}

static int run_one(const Call *call, const Image *from, int top, int left) {
    const double *n = call->numbers;
    const Image *to = &call->to;
    const size_t count = (size_t)to->height * to->width;
    switch (call->kind) {
        case RESAMPLE: return resample(call, from, top, left);
        case COPY: return copy(call, from, top, left);
        case TRANSPOSE: return transpose(from, to);
        case WARP: return warp(from, n, to);
        case FILL: return fill(n, to);
        case ERASE: return erase(n, to);
        case ADJUST: return is_packed(to) ? adjust(n, to->pixels, count) : BAD;
        case BLUR: return are_alike(from, to) && n[0] >= 1e-3 && is_between(n[1], 0, LONGEST_BLUR) ? headrace_blur(from, n[0], (int)n[1], to) : BAD;
        case SHARPEN:
            if (!are_alike(from, to) || !(fabs(n[0]) <= 1e6)) return BAD;
            headrace_sharpen(from, (float)n[0], to);
            return 0;
        case MIX:
            if (!are_alike(from, to) || !is_between(n[0], 0, 1)) return BAD;
            for (int y = 0; y < to->height; y++)
                headrace_mix(from->pixels + y * from->stride, to->pixels + y * to->stride, 3 * (size_t)to->width, (float)n[0]);
            return 0;
        default:
            if (!is_packed(to) || !is_between(n[0], -1, 1) || !is_between(n[1], 0, 1e6) || !is_between(n[2], 0, 1e6)) return BAD;
            headrace_scale_hsv(to->pixels, count, (float)(n[0] < 0 ? n[0] + 1 : n[0]), (float)n[1], (float)n[2]);
            return 0;
    }
}

int headrace_run(const Call *calls, size_t count, const Image *input, int top, int left) {
    int status = 0;
    for (const Call *call = calls; !status && call < calls + count; call++) {
        if (call->kind < RESAMPLE || call->kind > ERASE) return BAD;
        int has_levels = call->kind != ERASE && headrace_writes_planes(call), reads_input = call->kind < FILL && !call->from.pixels;
        if (call->count != NUMBERS[call->kind] + has_levels * LEVEL_NUMBERS || (reads_input && !input->pixels)) return BAD;
        status = reads_input ? run_one(call, input, top, left) : run_one(call, &call->from, 0, 0);
    }
    return status;
}
