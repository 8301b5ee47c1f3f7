/* The checkpoints: noted on one walk through a whole scan, and read back. */
#include <stdlib.h>

#include "entropy.h"

static size_t size_for(const Jpeg *jpeg) { return (size_t)jpeg->rows * jpeg->checkpoints_in_row * CHECKPOINT_BYTES; }

/* It refuses whatever a decoder might complain of, so that a file fails alike with an index and without. */
int jpeg_index(Jpeg *jpeg, Bytes *out) {
    uint8_t *next = out->bytes = malloc(out->size = size_for(jpeg));
    Cursor cursor = {0};
    if (!next || scan_open(jpeg, SIZE_MAX) < 0) return -1;
    for (int mcu = 0, end; mcu < jpeg->rows * jpeg->columns; mcu = end, next += CHECKPOINT_BYTES) {
        int left_in_row = jpeg->columns - mcu % jpeg->columns;
        end = mcu + (left_in_row < jpeg->spacing ? left_in_row : jpeg->spacing);
        if (scan_enter(jpeg, &cursor, mcu) < 0) return -1;
        for (int i = 0; i < 4; i++) next[i] = (uint8_t)(cursor.position >> 8 * i);
        for (int i = 0; i < 6; i++) next[4 + i] = (uint8_t)((unsigned)cursor.dc[i / 2] >> 8 * (i % 2));
        if (scan_skip(jpeg, &cursor, mcu, end) < 0) return -1;
    }
    return jpeg->bit_count - cursor.position < 8 ? 0 : -1;
}

int index_open(Jpeg *jpeg, const uint8_t *index, size_t size, int rows) {
    if (size != size_for(jpeg)) return -1;
    return scan_open(jpeg, rows < jpeg->rows ? index_read(jpeg, index, rows * jpeg->columns).position / 8 + 1 : jpeg->size);
}

int index_before(const Jpeg *jpeg, int mcu) { return mcu - mcu % jpeg->columns % jpeg->spacing; }

Cursor index_read(const Jpeg *jpeg, const uint8_t *index, int mcu) {
    size_t number = (size_t)(mcu / jpeg->columns) * jpeg->checkpoints_in_row + mcu % jpeg->columns / jpeg->spacing;
    const uint8_t *p = index + number * CHECKPOINT_BYTES;
    Cursor cursor = {p[0] | (size_t)p[1] << 8 | (size_t)p[2] << 16 | (size_t)p[3] << 24, {0, 0, 0}};
    for (int c = 0; c < 3; c++) cursor.dc[c] = ((p[4 + 2 * c] | p[5 + 2 * c] << 8) ^ 0x8000) - 0x8000;
    return cursor;
}
