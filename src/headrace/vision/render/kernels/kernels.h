/* Pixel kernels. None touches Python, so all run without the GIL. */
#ifndef HEADRACE_KERNELS_H
#define HEADRACE_KERNELS_H

#include <stddef.h>
#include <stdint.h>

#if defined(__GNUC__) && defined(__x86_64__)
#define HAVE_AVX2 1
#define AVX2 __attribute__((target("avx2")))
#endif

/* Compiled once into each caller, for that caller's instruction set. */
#ifdef __GNUC__
#define INLINE static inline __attribute__((always_inline))
#else
#define INLINE static inline
#endif

#define LONGEST_SIDE (1 << 28)

extern int headrace_use_avx2;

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

enum { NEAREST, BILINEAR, BICUBIC, LANCZOS };

/* Packed RGB bytes or, with `planes`, three float planes holding value * scale + bias. */
typedef struct {
    int height, width;
    uint8_t *bytes;
    float *planes[3];
    float scale[3], bias[3];
} Output;

/* Returns 0, or -1 if memory ran out. */
int headrace_resample(const Image *source, const Axis *y, const Axis *x, int filter, const Output *out);

/* Output pixel (x, y) comes from (m[0] x + m[1] y + m[2], m[3] x + m[4] y + m[5]); outside is black. */
void headrace_warp(const Image *source, const double m[6], const Image *out);

double headrace_mean_grey(const uint8_t *pixels, size_t count);
void headrace_blend(uint8_t *pixels, size_t count, float own, float grey, float offset);
void headrace_shift_hue(uint8_t *pixels, size_t count, float turns);

#endif
