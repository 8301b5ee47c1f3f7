/* An index into a sequential JPEG's Huffman-coded scan, and windows cut out with it.
 * Nothing here touches Python or trusts its input: a damaged file or index gives a refusal, or wrong bits. */
#ifndef HEADRACE_ENTROPY_H
#define HEADRACE_ENTROPY_H

#include <stddef.h>
#include <stdint.h>

/* A checkpoint, about this many pixels after the last in its row of MCUs, is a 32-bit offset in bits and
 * three 16-bit DC predictors, all little-endian. Changing either number changes the stored format. */
#define CHECKPOINT_PIXELS 128
#define CHECKPOINT_BYTES 10

#define MOST_BLOCKS 10
#define DC_SIZES 12
#define PEEK_BITS 9
#define STRIDE_BITS 12

typedef struct {
    int count;     /* 0 if the file does not define it */
    int own_count; /* in a DC table, how many of the symbols are from the file */
    uint8_t of_length[17], symbols[256];
    /* Canonical codes: those of length l start at first_code[l], with the symbol at first_symbol[l]. */
    int32_t first_code[17], first_symbol[17];
    uint16_t peek[1 << PEEK_BITS]; /* length << 8 | symbol, or 0 for a longer code */
} Table;

typedef struct {
    const uint8_t *data;
    size_t size, frame, scan_header, scan; /* the last three are offsets in data */
    int width, height, components, interval;
    int mcu_width, mcu_height, columns, rows, spacing, checkpoints_in_row;
    int blocks, component_of[MOST_BLOCKS], dc_table[3], ac_table[3];
    Table dc[4], ac[4];
    /* For each AC table, the effect of all the symbols that the next bits hold. */
    uint16_t strides[4][1 << STRIDE_BITS];
    /* The scan without stuffing and restart markers, followed by zeros. */
    uint8_t *bits;
    size_t bit_count;
} Jpeg;

/* The decoder's state between two MCUs. */
typedef struct {
    size_t position;
    int dc[3];
} Cursor;

/* In MCUs; `right` and `bottom` are past the end. */
typedef struct {
    int left, top, right, bottom;
} Window;

typedef struct {
    uint8_t *bytes;
    size_t size;
} Bytes;

/* Returns NULL for anything but a one-scan, 8-bit Huffman JPEG of one or three components. */
Jpeg *jpeg_open(const uint8_t *data, size_t size);
void jpeg_close(Jpeg *jpeg);
/* The offset of the marker segment after the one at `at`, or 0. Sets `at` past any padding. */
size_t jpeg_segment(const uint8_t *data, size_t size, size_t *at);

/* These return 0, or -1 for a refusal. The caller frees `out->bytes`. */
int jpeg_index(Jpeg *jpeg, Bytes *out);
int jpeg_cut(Jpeg *jpeg, const uint8_t *index, size_t index_size, Window window, Bytes *out);

/* scan.c, for the two above */
int table_prepare(Table *table);
int scan_unstuff(Jpeg *jpeg, size_t most_bytes, size_t *restarts, size_t restart_count);
int scan_dc(const Jpeg *jpeg, Cursor *cursor, int component);
int scan_ac(const Jpeg *jpeg, Cursor *cursor, int component);
int scan_mcus(const Jpeg *jpeg, Cursor *cursor, int count);
void scan_restart(Cursor *cursor);

static inline uint64_t big_endian(const uint8_t *p) {
    return (uint64_t)p[0] << 56 | (uint64_t)p[1] << 48 | (uint64_t)p[2] << 40 | (uint64_t)p[3] << 32 |
           (uint64_t)p[4] << 24 | (uint64_t)p[5] << 16 | (uint64_t)p[6] << 8 | p[7];
}

/* At least 57 bits, at the top. */
static inline uint64_t bits_at(const Jpeg *jpeg, size_t position) {
    return big_endian(jpeg->bits + position / 8) << position % 8;
}

#endif
