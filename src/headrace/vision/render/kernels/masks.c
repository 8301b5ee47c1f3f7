/* Masks: moved without mixing their values, and drawn from polygons. */
#include "kernels.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* COCO's masks are defined on a grid that is this many times as fine as the pixels. */
#define FINE 5

static int clamped(double value, int low, int high) { return value > high ? high : value > low ? (int)value : low; }

void headrace_span(const double *limits, size_t count, int y, int width, int *first, int *end) {
    *first = 0, *end = width;
    for (; count--; limits += 3) {
        double rest = limits[1] * (y + 0.5) + limits[2];
        if (limits[0] > 0) *first = clamped(ceil(-rest / limits[0] - 0.5), *first, width);
        else if (limits[0] < 0) *end = clamped(floor(-rest / limits[0] + 0.5), 0, *end);
        else if (!(rest >= 0)) *end = 0;
    }
    if (*end < *first) *end = *first;
}

INLINE void move_row(const Image *source, size_t size, const double m[6], int y, int first, int end, uint8_t *row) {
    const double u = m[1] * (y + 0.5) + m[2], v = m[4] * (y + 0.5) + m[5], du = m[0], dv = m[3];
    const Image from = *source;
    for (int x = first; x < end; x++) {
        size_t column = (size_t)clamped(du * (x + 0.5) + u, 0, from.width - 1);
        memcpy(row + x * size, from.pixels + clamped(dv * (x + 0.5) + v, 0, from.height - 1) * from.stride + column * size, size);
    }
}

void headrace_move_labels(const Image *source, size_t size, const double m[6], const double *limits, size_t count, const Image *out) {
    for (int y = 0, first, end; y < out->height; y++) {
        headrace_span(limits, count, y, out->width, &first, &end);
        if (size == 1)
            move_row(source, 1, m, y, first, end, out->pixels + y * out->stride);
        else
            move_row(source, size, m, y, first, end, out->pixels + y * out->stride);
    }
}

typedef struct {
    int x, y;
} Point;

/* Marks where the outline passes the middle of a pixel's column. Below each mark, inside and outside swap. */
typedef struct {
    uint8_t *marks;
    int left, top, width, height;
} Crossings;

static Point fine_point(const double *point) { return (Point){(int)(FINE * point[0] + 0.5), (int)(FINE * point[1] + 0.5)}; }

static void note_step(const Crossings *crossings, Point a, Point b) {
    int x = (a.x < b.x ? a.x : b.x) - FINE / 2, y = a.y < b.y ? a.y : b.y;
    if (a.x == b.x || x % FINE || x < FINE * crossings->left || x / FINE - crossings->left >= crossings->width) return;
    int row = clamped(ceil((y + 0.5) / FINE - 0.5) - crossings->top, 0, crossings->height);
    crossings->marks[(size_t)row * crossings->width + (x / FINE - crossings->left)] ^= 1;
}

/* An edge is always walked the way that its longer extent rises, so that it rounds alike in either direction. */
static void note_edge(const Crossings *crossings, Point a, Point b, Point *last) {
    const int is_wide = abs(b.x - a.x) >= abs(b.y - a.y), is_reversed = is_wide ? a.x > b.x : a.y > b.y;
    const Point from = is_reversed ? b : a, to = is_reversed ? a : b;
    const int steps = is_wide ? to.x - from.x : to.y - from.y;
    const double slope = steps ? (double)(is_wide ? to.y - from.y : to.x - from.x) / steps : 0;
    for (int step = 0; step <= steps; step++) {
        int t = is_reversed ? steps - step : step, other = (int)((is_wide ? from.y : from.x) + slope * t + 0.5);
        Point point = is_wide ? (Point){from.x + t, other} : (Point){other, from.y + t};
        note_step(crossings, *last, point);
        *last = point;
    }
}

int headrace_polygon(const double *points, size_t count, uint8_t *mask, int height, int width) {
    double low[2] = {INFINITY, INFINITY}, high[2] = {-INFINITY, -INFINITY};
    for (size_t i = 0; i < 2 * count; i++) low[i % 2] = fmin(low[i % 2], points[i]), high[i % 2] = fmax(high[i % 2], points[i]);
    Crossings crossings = {NULL, clamped(low[0] - 1, 0, width), clamped(low[1] - 1, 0, height), 0, 0};
    crossings.width = clamped(high[0] + 2, 0, width) - crossings.left, crossings.height = clamped(high[1] + 2, 0, height) - crossings.top;
    if (crossings.width <= 0 || crossings.height <= 0) return 0;
    if (!(crossings.marks = calloc((size_t)crossings.height + 1, (size_t)crossings.width))) return -1;
    Point last = fine_point(points);
    for (size_t i = 0; i < count; i++) note_edge(&crossings, fine_point(points + 2 * i), fine_point(points + 2 * ((i + 1) % count)), &last);
    for (size_t y = 0, length = (size_t)crossings.width; y < (size_t)crossings.height; y++) {
        uint8_t *restrict inside = crossings.marks + y * length, *restrict next = inside + length;
        uint8_t *restrict row = mask + (y + crossings.top) * width + crossings.left;
        for (size_t x = 0; x < length; x++) row[x] |= inside[x], next[x] ^= inside[x];
    }
    free(crossings.marks);
    return 0;
}
