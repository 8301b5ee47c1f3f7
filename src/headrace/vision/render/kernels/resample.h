/* The two passes of resampling, as each instruction set does them. All do the same integer arithmetic. */
#ifndef HEADRACE_RESAMPLE_H
#define HEADRACE_RESAMPLE_H

#include "kernels.h"

#define BITS 14
#define HALF (1 << (BITS - 1))

/* Output i is the sum over `count[i]` sources from `first[i]`, weighted by row i of `weights`. */
typedef struct {
    int *first, *count;
    int16_t *weights;
    int stride, most;
} Taps;

/* Two rows at once, from RGB to RGBX. It reads up to 4 bytes past `stride` pixels from each first one. */
void across_in_vectors(const uint8_t *a, const uint8_t *b, const Taps *taps, int width, uint8_t *out_a, uint8_t *out_b);
/* `rows` has an entry past an odd `count`, whose weight is zero. `length` is a multiple of 32. */
void down_in_vectors(uint8_t *const *rows, const int16_t *weights, int count, size_t length, uint8_t *out);
/* Writes the start of an RGBX row to the output, and returns how many pixels that was. */
int emit_in_vectors(const uint8_t *row, const Output *out, size_t y);

#endif
