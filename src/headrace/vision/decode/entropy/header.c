/* Reads the segments before the scan. */
#include <stdlib.h>
#include <string.h>

#include "entropy.h"

/* Offsets in bits must fit a checkpoint. */
#define LARGEST_FILE ((size_t)1 << 28)

size_t jpeg_segment(const uint8_t *data, size_t size, size_t *at) {
    while (*at + 4 <= size && data[*at] == 0xFF && data[*at + 1] == 0xFF) ++*at;
    if (*at + 4 > size || data[*at] != 0xFF) return 0;
    size_t length = (size_t)data[*at + 2] << 8 | data[*at + 3];
    return length >= 2 && *at + 2 + length <= size ? *at + 2 + length : 0;
}

static int read_tables(Jpeg *jpeg, const uint8_t *p, const uint8_t *end) {
    while (p < end) {
        if (end - p < 17 || (*p & ~0x13)) return -1;
        Table *table = (*p & 0x10 ? jpeg->ac : jpeg->dc) + (*p & 3);
        table->count = 0;
        for (int length = 1; length <= 16; length++) table->count += table->of_length[length] = p[length];
        p += 17;
        if (table->count > 256 || end - p < table->count) return -1;
        memcpy(table->symbols, p, table->count);
        p += table->count;
    }
    return 0;
}

int jpeg_zigzag(int k) {
    int mirrored = k >= 36, diagonal = 0;
    for (k = mirrored ? 63 - k : k; k > diagonal; diagonal++) k -= diagonal + 1;
    int row = diagonal % 2 ? k : diagonal - k, place = 8 * row + diagonal - row;
    return mirrored ? 63 - place : place;
}

static int read_steps(const uint8_t *steps[4], const uint8_t *p, const uint8_t *end) {
    for (int size; p < end; p += size) {
        size = *p >> 4 ? 129 : 65;
        if (end - p < size || (*p & ~0x13)) return -1;
        steps[*p & 3] = size == 65 ? p + 1 : NULL;
    }
    return 0;
}

static int read_layout(Jpeg *jpeg, size_t frame_end, const uint8_t *steps[4]) {
    const uint8_t *frame = jpeg->data + jpeg->frame + 4, *scan = jpeg->data + jpeg->scan_header + 4;
    if (frame_end - jpeg->frame < 10 || jpeg->scan - jpeg->scan_header < 8) return -1;
    size_t count = frame[5];
    if (frame[0] != 8 || (count != 1 && count != 3) || frame_end - jpeg->frame != 10 + 3 * count) return -1;
    if (scan[0] != count || jpeg->scan - jpeg->scan_header != 8 + 2 * count) return -1;
    if (scan[1 + 2 * count] != 0 || scan[2 + 2 * count] != 63 || scan[3 + 2 * count] != 0) return -1;
    jpeg->components = (int)count;
    jpeg->height = frame[1] << 8 | frame[2], jpeg->width = frame[3] << 8 | frame[4];
    for (size_t c = 0; c < count; c++) {
        /* A lone component is not interleaved, so its MCU is one block whatever its sampling says. */
        int across = count == 1 ? 1 : frame[7 + 3 * c] >> 4, down = count == 1 ? 1 : frame[7 + 3 * c] & 15;
        int tables = scan[2 + 2 * c];
        if (scan[1 + 2 * c] != frame[6 + 3 * c] || (tables & ~0x33) || frame[8 + 3 * c] > 3) return -1;
        int sampling = frame[7 + 3 * c];
        if (sampling < 0x10 || sampling >= 0x50 || !(sampling & 15) || (sampling & 15) > 4) return -1;
        if (jpeg->blocks + across * down > MOST_BLOCKS) return -1;
        jpeg->dc_table[c] = tables >> 4, jpeg->ac_table[c] = tables & 3;
        jpeg->across[c] = across, jpeg->down[c] = down, jpeg->steps[c] = steps[frame[8 + 3 * c]];
        for (int block = 0; block < across * down; block++) jpeg->component_of[jpeg->blocks++] = (int)c;
        if (8 * across > jpeg->mcu_width) jpeg->mcu_width = 8 * across;
        if (8 * down > jpeg->mcu_height) jpeg->mcu_height = 8 * down;
    }
    jpeg->columns = (jpeg->width + jpeg->mcu_width - 1) / jpeg->mcu_width;
    jpeg->rows = (jpeg->height + jpeg->mcu_height - 1) / jpeg->mcu_height;
    jpeg->spacing = CHECKPOINT_PIXELS / jpeg->mcu_width;
    jpeg->checkpoints_in_row = (jpeg->columns + jpeg->spacing - 1) / jpeg->spacing;
    /* A block takes two bits or more, so a header cannot make the index much larger than the file. */
    size_t least_bytes = (size_t)jpeg->columns * jpeg->rows * jpeg->blocks / 4;
    return jpeg->width && jpeg->height && least_bytes <= jpeg->size - jpeg->scan ? 0 : -1;
}

static int read_header(Jpeg *jpeg) {
    const uint8_t *data = jpeg->data, *steps[4] = {NULL, NULL, NULL, NULL};
    size_t frame_end = 0;
    int has_jfif = 0, adobe_transform = -1;
    if (jpeg->size < 4 || jpeg->size > LARGEST_FILE || data[0] != 0xFF || data[1] != 0xD8) return -1;
    for (size_t at = 2, end; (end = jpeg_segment(data, jpeg->size, &at)); at = end) {
        int marker = data[at + 1];
        if ((marker == 0xC0 || marker == 0xC1) && !jpeg->frame) {
            jpeg->frame = at, frame_end = end;
        } else if (marker == 0xC4) {
            if (read_tables(jpeg, data + at + 4, data + end) < 0) return -1;
        } else if (marker == 0xDB) {
            if (read_steps(steps, data + at + 4, data + end) < 0) return -1;
        } else if (marker == 0xE0 && end - at >= 18 && !memcmp(data + at + 4, "JFIF", 5)) {
            has_jfif = 1;
        } else if (marker == 0xEE && end - at >= 16 && !memcmp(data + at + 4, "Adobe", 5)) {
            adobe_transform = data[at + 15];
        } else if (marker == 0xDD && end - at == 6) {
            jpeg->interval = data[at + 4] << 8 | data[at + 5];
        } else if (marker == 0xDA && jpeg->frame) {
            jpeg->scan_header = at, jpeg->scan = end;
            if (read_layout(jpeg, frame_end, steps) < 0) return -1;
            jpeg->is_ycbcr = has_jfif || adobe_transform == 1 || (adobe_transform < 0 && data[jpeg->frame + 10] != 'R');
            return 0;
        } else if (marker != 0xFE && (marker & 0xF0) != 0xE0) {
            return -1;
        }
    }
    return -1;
}

/* A window's first DC difference may need a size that the file never used. Adding it as a 16-bit code
 * leaves the other codes as they are. */
static int with_every_size(Table *table) {
    for (int size = 0; size < DC_SIZES; size++) {
        if (memchr(table->symbols, size, table->count)) continue;
        if (table->count == 256 || table->of_length[16] == 255) return -1;
        table->symbols[table->count++] = (uint8_t)size;
        table->of_length[16]++;
    }
    return table_prepare(table);
}

Jpeg *jpeg_open(const uint8_t *data, size_t size) {
    Jpeg *jpeg = malloc(sizeof *jpeg);
    if (!jpeg) return NULL;
    memset(jpeg, 0, offsetof(Jpeg, strides));
    jpeg->data = data, jpeg->size = size, jpeg->bits = NULL, jpeg->restarts = NULL, jpeg->bit_count = 0;
    jpeg->checkpoints = NULL, jpeg->stray_bytes = 0;
    int failed = read_header(jpeg) < 0;
    for (int c = 0; !failed && c < jpeg->components; c++) {
        Table *dc = jpeg->dc + jpeg->dc_table[c];
        if (!dc->own_count) dc->own_count = dc->count;
        failed = !dc->count || with_every_size(dc) < 0 || table_prepare(jpeg->ac + jpeg->ac_table[c]) < 0;
    }
    if (failed) free(jpeg);
    return failed ? NULL : jpeg;
}

void jpeg_close(Jpeg *jpeg) {
    if (jpeg) free(jpeg->bits), free(jpeg->restarts);
    free(jpeg);
}
