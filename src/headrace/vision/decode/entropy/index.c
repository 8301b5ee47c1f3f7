/* The checkpoints: noted on one walk through a whole scan, and read back. */
#include <stdlib.h>

#include "entropy.h"

/* Some encoders leave a few before the end marker. So few are never taken for damage, even if all are stuffed. */
#define LAST_STRAY_BYTES 8

static size_t size_for(const Jpeg *jpeg) { return (size_t)jpeg->rows * jpeg->checkpoints_in_row * CHECKPOINT_BYTES; }

static size_t offset_of(const Jpeg *jpeg, int mcu) {
    size_t number = (size_t)(mcu / jpeg->columns) * jpeg->checkpoints_in_row + mcu % jpeg->columns / jpeg->spacing;
    return number * CHECKPOINT_BYTES;
}

/* It refuses whatever libjpeg might call damage, so that a file with an index is known to be sound. */
int jpeg_index(Jpeg *jpeg, Bytes *out) {
    Cursor cursor = {0};
    return index_begin(jpeg, out) < 0 ? -1 : index_finish(jpeg, &cursor, 0);
}

int index_begin(Jpeg *jpeg, Bytes *out) {
    jpeg->checkpoints = out->bytes = malloc(out->size = size_for(jpeg));
    return out->bytes ? scan_open(jpeg, SIZE_MAX) : -1;
}

void index_write(const Jpeg *jpeg, const Cursor *cursor, int mcu) {
    uint8_t *p = jpeg->checkpoints + offset_of(jpeg, mcu);
    for (int i = 0; i < 4; i++) p[i] = (uint8_t)(cursor->position >> 8 * i);
    for (int i = 0; i < 6; i++) p[4 + i] = (uint8_t)((unsigned)cursor->dc[i / 2] >> 8 * (i % 2));
}

int index_finish(const Jpeg *jpeg, Cursor *cursor, int mcu) {
    if (scan_skip(jpeg, cursor, mcu, jpeg->rows * jpeg->columns) < 0) return -1;
    return (jpeg->bit_count - cursor->position) / 8 <= LAST_STRAY_BYTES + jpeg->stray_bytes ? 0 : -1;
}

int index_open(Jpeg *jpeg, const uint8_t *index, size_t size, int rows) {
    if (size != size_for(jpeg)) return -1;
    return scan_open(jpeg, rows < jpeg->rows ? index_read(jpeg, index, rows * jpeg->columns).position / 8 + 1 : jpeg->size);
}

int index_before(const Jpeg *jpeg, int mcu) { return mcu - mcu % jpeg->columns % jpeg->spacing; }

Cursor index_read(const Jpeg *jpeg, const uint8_t *index, int mcu) {
    const uint8_t *p = index + offset_of(jpeg, mcu);
    Cursor cursor = {p[0] | (size_t)p[1] << 8 | (size_t)p[2] << 16 | (size_t)p[3] << 24, {0, 0, 0}};
    for (int c = 0; c < 3; c++) cursor.dc[c] = ((p[4 + 2 * c] | p[5 + 2 * c] << 8) ^ 0x8000) - 0x8000;
    return cursor;
}
