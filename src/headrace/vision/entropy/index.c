/* Walks a whole scan once, and notes the decoder's state at each checkpoint. */
#include <stdlib.h>

#include "entropy.h"

static void write_checkpoint(uint8_t *out, const Cursor *cursor) {
    for (int i = 0; i < 4; i++) out[i] = (uint8_t)(cursor->position >> 8 * i);
    for (int i = 0; i < 6; i++) out[4 + i] = (uint8_t)((unsigned)cursor->dc[i / 2] >> 8 * (i % 2));
}

static int walk(const Jpeg *jpeg, const size_t *restarts, uint8_t *out) {
    Cursor cursor = {0};
    const int interval = jpeg->interval;
    for (int mcu = 0, count; mcu < jpeg->rows * jpeg->columns; mcu += count) {
        int column = mcu % jpeg->columns;
        if (interval && mcu && mcu % interval == 0) {
            scan_restart(&cursor);
            if (cursor.position != *restarts++) return -1;
        }
        if (column % jpeg->spacing == 0) {
            write_checkpoint(out, &cursor);
            out += CHECKPOINT_BYTES;
        }
        count = jpeg->spacing - column % jpeg->spacing;
        if (count > jpeg->columns - column) count = jpeg->columns - column;
        if (interval && count > interval - mcu % interval) count = interval - mcu % interval;
        if (scan_mcus(jpeg, &cursor, count) < 0) return -1;
    }
    return jpeg->bit_count - cursor.position < 8 ? 0 : -1;
}

/* It refuses whatever a decoder might complain of, so that a file fails alike with an index and without. */
int jpeg_index(Jpeg *jpeg, Bytes *out) {
    size_t restart_count = jpeg->interval ? (jpeg->rows * jpeg->columns - 1) / jpeg->interval : 0;
    size_t *restarts = malloc((restart_count + 1) * sizeof *restarts);
    out->size = (size_t)jpeg->rows * jpeg->checkpoints_in_row * CHECKPOINT_BYTES;
    out->bytes = malloc(out->size);
    int failed = !restarts || !out->bytes || scan_unstuff(jpeg, SIZE_MAX, restarts, restart_count) < 0 ||
                 walk(jpeg, restarts, out->bytes) < 0;
    free(restarts);
    return -failed;
}
