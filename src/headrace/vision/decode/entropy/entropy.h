/* An index into a sequential JPEG's Huffman-coded scan, and two ways to decode a window with it.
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
    int blocks, component_of[MOST_BLOCKS], across[3], down[3], dc_table[3], ac_table[3], is_ycbcr;
    const uint8_t *steps[3]; /* of quantisation, in zigzag order; NULL unless they are 8-bit */
    Table dc[4], ac[4];
    /* For each AC table, the effect of all the symbols that the next bits hold. */
    uint16_t strides[4][1 << STRIDE_BITS];
    /* The scan without stuffing and restart markers, followed by zeros. */
    uint8_t *bits;
    size_t bit_count;
    size_t *restarts; /* where each marker was, if they are to be checked */
    uint8_t *checkpoints; /* the index that this walk makes, if it makes one */
    size_t stray_bytes;   /* how many may stand before a restart marker; no index can pass them */
} Jpeg;

/* The decoder's state between two MCUs. */
typedef struct {
    size_t position;
    int dc[3];
} Cursor;

/* `right` and `bottom` are past the end. */
typedef struct {
    int left, top, right, bottom;
} Window;

typedef struct {
    uint8_t *bytes;
    size_t size;
} Bytes;

static inline int least(int a, int b) { return a < b ? a : b; }
static inline int most(int a, int b) { return a > b ? a : b; }

/* Returns NULL for anything but a one-scan, 8-bit Huffman JPEG of one or three components. */
Jpeg *jpeg_open(const uint8_t *data, size_t size);
void jpeg_close(Jpeg *jpeg);
/* The offset of the marker segment after the one at `at`, or 0. Sets `at` past any padding. */
size_t jpeg_segment(const uint8_t *data, size_t size, size_t *at);

/* The place, row by row, of a block's k-th coefficient. */
int jpeg_zigzag(int k);

/* Below, a function that returns int gives 0, or -1 for a refusal. The caller frees `out->bytes`. */
int jpeg_index(Jpeg *jpeg, Bytes *out);
/* A JPEG of just those MCUs, for libjpeg. */
int jpeg_cut(Jpeg *jpeg, const uint8_t *index, size_t index_size, Window mcus, Bytes *out);
/* Those pixels, of the image made 1, 2, 4 or 8 times smaller, as RGB.
 * With an empty index it walks the whole scan, and makes one in `made`. */
int jpeg_decode(Jpeg *jpeg, const uint8_t *index, size_t index_size, int reduction, Window area, uint8_t *out, Bytes *made);

/* Opens the whole scan. From here on, `scan_enter` notes each checkpoint that it passes. */
int index_begin(Jpeg *jpeg, Bytes *out);
void index_write(const Jpeg *jpeg, const Cursor *cursor, int mcu);
/* Walks on from that MCU to the scan's end. */
int index_finish(const Jpeg *jpeg, Cursor *cursor, int mcu);

/* Opens the scan as far as that many rows of MCUs. */
int index_open(Jpeg *jpeg, const uint8_t *index, size_t size, int rows);
/* The MCU of the last checkpoint at or before this one, and the state at a checkpoint. */
int index_before(const Jpeg *jpeg, int mcu);
Cursor index_read(const Jpeg *jpeg, const uint8_t *index, int mcu);

int table_prepare(Table *table);
/* Unstuffs that many bytes. With SIZE_MAX the scan must be whole, and its restart markers are checked. */
int scan_open(Jpeg *jpeg, size_t most_bytes);
/* Call it before reading from this MCU on: it passes a restart. Calling it twice does no harm. */
int scan_enter(const Jpeg *jpeg, Cursor *cursor, int mcu);
/* The next MCU that starts a restart interval or has a checkpoint to note, or `limit` if that comes first. */
int scan_run_end(const Jpeg *jpeg, int mcu, int limit);
int scan_skip(const Jpeg *jpeg, Cursor *cursor, int first, int end);
int scan_dc(const Jpeg *jpeg, Cursor *cursor, int component);
int scan_ac(const Jpeg *jpeg, Cursor *cursor, int component);

#endif
