/* Pixel kernels. None touches Python, so all run without the GIL. */
#ifndef HEADRACE_KERNELS_H
#define HEADRACE_KERNELS_H

#include <stddef.h>
#include <stdint.h>

#include "../../processor.h"

/* Defines headrace_NAME from the plain loop NAME, which the compiler vectorises for each instruction set. */
#ifdef HAVE_AVX2
#define VECTORISED(name, parameters, arguments) \
    VECTORS static void name##_avx2 parameters { name arguments; } \
    void headrace_##name parameters { headrace_use_vectors ? name##_avx2 arguments : name arguments; }
#else
#define VECTORISED(name, parameters, arguments) \
    void headrace_##name parameters { name arguments; }
#endif

#define LONGEST_SIDE (1 << 28)
#define LONGEST_BLUR 64

extern int headrace_use_vectors;

/* RGB, three bytes a pixel. */
typedef struct {
    uint8_t *pixels;
    int height, width;
    ptrdiff_t stride;
} Image;

/* The output covers [start, start + extent) of the source, and reads nothing outside [low, high).
 * The pixels that are given start at `origin`. */
typedef struct {
    double start, extent;
    int low, high, flipped, origin;
} Axis;

/* The numbers of these three match types.py. */
enum { NEAREST, BILINEAR, BICUBIC, LANCZOS };
enum { BRIGHTNESS, CONTRAST, SATURATION, HUE, INVERT, SOLARIZE, SOLARIZE_ADD, POSTERIZE, AUTOCONTRAST, EQUALIZE,
       PILLOWS_BRIGHTNESS, PILLOWS_CONTRAST, PILLOWS_SATURATION };
enum { RESAMPLE, COPY, TRANSPOSE, WARP, SHARPEN, BLUR, MIX, FILL, ADJUST, HSV, ERASE };

/* RGB bytes in rows of `stride` or, with `planes`, three float planes holding value * scale + bias. */
typedef struct {
    int height, width;
    uint8_t *bytes;
    float *planes[3];
    float scale[3], bias[3];
    ptrdiff_t stride;
} Output;

/* One kernel with its numbers, as types.py lists them. A `from` without pixels stands for the input. */
#define MOST_NUMBERS 18
typedef struct {
    int kind, count;
    Image from, to;
    double numbers[MOST_NUMBERS];
} Call;

/* Whether its `to` is the first of three float planes. */
int headrace_writes_planes(const Call *call);
/* The input is the part of an image from (top, left) on. Returns 0, -1 if memory ran out, or -2 for bad numbers. */
int headrace_run(const Call *calls, size_t count, const Image *input, int top, int left);

/* These three return 0, or -1 if memory ran out. */
int headrace_resample(const Image *source, const Axis *y, const Axis *x, int filter, const Output *out);
int headrace_blur(const Image *source, double sigma, int radius, const Image *out);
int headrace_polygon(const double *points, size_t count, uint8_t *mask, int height, int width);

/* Output pixel (x, y) comes from (m[0] x + m[1] y + m[2], m[3] x + m[4] y + m[5]); outside is `fill`. */
void headrace_warp(const Image *source, const double m[6], int filter, const uint8_t fill[3], const Image *out);
void headrace_sharpen(const Image *source, float amount, const Image *out);
void headrace_normalise(const Image *source, const Output *out);

/* These take packed pixels. */
void headrace_blend(uint8_t *pixels, size_t count, int kind, float amount);
void headrace_shift_hue(uint8_t *pixels, size_t count, float turns);
void headrace_scale_hsv(uint8_t *pixels, size_t count, float turns, float saturation, float value);
void headrace_map_levels(uint8_t *pixels, size_t count, int kind, double amount);
void headrace_mix(const uint8_t *other, uint8_t *bytes, size_t count, float weight);

void headrace_mix_pair(float *a, float *b, size_t count, float weight);
void headrace_prepare_noise(void);
void headrace_noise(float *values, size_t count, uint64_t key);

/* Of one row, the columns whose centres lie where a x + b y + c >= 0 for each of `count` triples. */
void headrace_span(const double *limits, size_t count, int y, int width, int *first, int *end);
/* Copies the nearest item of `size` bytes into each place within the limits. The matrix is as for a warp. */
void headrace_move_labels(const Image *source, size_t size, const double m[6], const double *limits, size_t count, const Image *out);

#endif
