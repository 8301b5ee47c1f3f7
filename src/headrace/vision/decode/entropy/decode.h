/* A decoder for the usual kinds of JPEG, with libjpeg's results. It exists because no library can
 * skip the blocks outside a window, or start at a checkpoint. It needs AVX2 or NEON. */
#ifndef HEADRACE_DECODE_H
#define HEADRACE_DECODE_H

#include "../../processor.h"
#include "entropy.h"

#define CODE_BITS 12
/* Two neighbouring blocks are kept as 8 rows of 16 coefficients, so that one vector holds a row of both. */
#define PAIR 128
/* Vectors may read and write this far past a row's end. */
#define SPILL 64

/* One component of one row of MCUs. The row of samples before the first is the last of the MCUs above. */
typedef struct {
    int16_t *coefficients;
    uint8_t *samples;
    size_t pairs, stride;
    int side; /* the samples along a block: 8, or fewer at reduced scale */
} Plane;

typedef struct {
    uint16_t codes[4][1 << CODE_BITS];
    uint8_t place_of[128];
    int16_t steps[3][PAIR];
    Plane planes[3];
    uint16_t *sums;
    uint8_t *widened[2];
    /* Of the image and of an MCU, at the scale of the result. */
    int width, height, mcu_width, mcu_height;
    /* Whether chroma has half as many columns, and rows, as the result. */
    int halves_columns, halves_rows;
} Decoder;

void coefficients_prepare(const Jpeg *jpeg, Decoder *decoder);
/* Columns count from the window's left. None but the first may start a restart interval. */
int coefficients_read(const Jpeg *jpeg, Decoder *decoder, Cursor *cursor, int first_column, int count);

/* Also sets the coefficients back to zero. */
void samples_from(int16_t *coefficients, const int16_t *steps, size_t pairs, int side, uint8_t *out, size_t stride);
/* Doubles a row of chroma. `far` is the second nearest row, or NULL if rows are not doubled too. */
void samples_widen(const uint8_t *near, const uint8_t *far, int count, uint16_t *sums, uint8_t *out);
/* Without `cb` and `cr` the result is grey. */
void samples_to_rgb(const uint8_t *y, const uint8_t *cb, const uint8_t *cr, int count, uint8_t *out);

#endif
