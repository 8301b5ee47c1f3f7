/* Makes a small JPEG of one window. Its bits are copied, and only the DC differences at seams are coded anew. */
#include <stdlib.h>
#include <string.h>

#include "walk.h"

/* Room for an MCU's new DC codes, the last byte, and the eight bytes of a store. */
#define SEAM_BYTES (4 * MOST_BLOCKS + 16)

typedef struct {
    Bytes buffer;
    size_t used;
    uint64_t pending; /* `held` bits, at the top */
    unsigned held;
    int dc[3];
} Writer;

/* The top `count` bits, at most 56. */
static inline void put(Writer *writer, uint64_t bits, unsigned count) {
    uint64_t pending = writer->pending | (bits & ~(UINT64_MAX >> count)) >> writer->held;
    unsigned held = writer->held + count;
    uint8_t bytes[8];
    for (int i = 0; i < 8; i++) bytes[i] = (uint8_t)(pending >> (56 - 8 * i));
    memcpy(writer->buffer.bytes + writer->used, bytes, 8);
    writer->used += held / 8, writer->pending = pending << held / 8 * 8, writer->held = held % 8;
}

static void copy(Writer *writer, const Jpeg *jpeg, size_t from, size_t to) {
    Writer own = *writer;
    for (; to - from > 56; from += 56) put(&own, bits_at(jpeg, from), 56);
    put(&own, bits_at(jpeg, from), (unsigned)(to - from));
    *writer = own;
}

static int put_dc(Writer *writer, const Table *table, int difference) {
    int size = 0, length = 1;
    while (abs(difference) >> size) size++;
    const uint8_t *symbol = size < DC_SIZES ? memchr(table->symbols, size, table->count) : NULL;
    if (!symbol) return -1;
    int rank = (int)(symbol - table->symbols);
    while (rank >= table->first_symbol[length] + table->of_length[length]) length++;
    uint64_t code = (uint64_t)(table->first_code[length] + rank - table->first_symbol[length]);
    uint64_t value = (uint64_t)(difference < 0 ? difference + (1 << size) - 1 : difference);
    put(writer, (code << size | value) << (64 - length - size), length + size);
    return 0;
}

/* Copies MCUs `first` to `end`, between which there is no restart, and leaves the cursor after them. */
static int copy_run(Writer *writer, const Jpeg *jpeg, const uint8_t *index, Cursor *cursor, int first, int end) {
    int is_last = end == jpeg->rows * jpeg->columns || (jpeg->interval && end % jpeg->interval == 0);
    int known = index_before(jpeg, end - is_last);
    Cursor last = known > first ? index_read(jpeg, index, known) : *cursor, second = *cursor;
    if (scan_skip(jpeg, &last, known > first ? known : first, end) < 0) return -1;
    /* The first MCU may reach past `last` if the index is wrong, so it is measured before it is written. */
    if (scan_skip(jpeg, &second, first, first + 1) < 0 || second.position > last.position) return -1;
    if ((last.position - cursor->position) / 8 + SEAM_BYTES > writer->buffer.size - writer->used) return -1;
    for (int block = 0; block < jpeg->blocks; block++) {
        int c = jpeg->component_of[block];
        if (scan_dc(jpeg, cursor, c) < 0 || put_dc(writer, jpeg->dc + jpeg->dc_table[c], cursor->dc[c] - writer->dc[c]) < 0)
            return -1;
        size_t start = cursor->position;
        if (scan_ac(jpeg, cursor, c) < 0) return -1;
        copy(writer, jpeg, start, cursor->position);
        writer->dc[c] = cursor->dc[c];
    }
    copy(writer, jpeg, cursor->position, last.position);
    memcpy(writer->dc, last.dc, sizeof last.dc);
    *cursor = last;
    return 0;
}

static int copy_row(Writer *writer, const Jpeg *jpeg, const uint8_t *index, int first, int limit) {
    Cursor cursor = index_read(jpeg, index, index_before(jpeg, first));
    if (scan_skip(jpeg, &cursor, index_before(jpeg, first), first) < 0) return -1;
    for (int mcu = first, end; mcu < limit; mcu = end) {
        end = scan_run_end(jpeg, mcu, limit);
        if (scan_enter(jpeg, &cursor, mcu) < 0 || copy_run(writer, jpeg, index, &cursor, mcu, end) < 0) return -1;
    }
    return 0;
}

static uint8_t *put_number(uint8_t *out, int number) {
    *out++ = (uint8_t)(number >> 8), *out++ = (uint8_t)number;
    return out;
}

/* The file's own segments, less restarts, comments and metadata, with the window's size and whole DC tables. */
static uint8_t *put_header(uint8_t *out, const Jpeg *jpeg, Window window) {
    const uint8_t *data = jpeg->data;
    out = put_number(out, 0xFFD8);
    for (size_t at = 2, end; (end = jpeg_segment(data, jpeg->scan, &at)) && at < jpeg->scan_header; at = end) {
        int marker = data[at + 1];
        if (marker == 0xDD || marker == 0xFE || marker == 0xE1 || marker == 0xED) continue;
        memcpy(out, data + at, end - at);
        if (at == jpeg->frame) {
            int bottom = window.bottom == jpeg->rows ? jpeg->height : window.bottom * jpeg->mcu_height;
            int right = window.right == jpeg->columns ? jpeg->width : window.right * jpeg->mcu_width;
            put_number(put_number(out + 5, bottom - window.top * jpeg->mcu_height), right - window.left * jpeg->mcu_width);
        }
        out += end - at;
    }
    for (int c = 0; c < jpeg->components; c++) {
        const Table *table = jpeg->dc + jpeg->dc_table[c];
        out = put_number(put_number(out, 0xFFC4), 19 + table->count);
        *out++ = (uint8_t)jpeg->dc_table[c];
        memcpy(out, table->of_length + 1, 16);
        memcpy(out + 16, table->symbols, table->count);
        out += 16 + table->count;
    }
    memcpy(out, data + jpeg->scan_header, jpeg->scan - jpeg->scan_header);
    return out + (jpeg->scan - jpeg->scan_header);
}

static int put_file(const Writer *writer, const Jpeg *jpeg, Window window, Bytes *out) {
    const uint8_t *from = writer->buffer.bytes, *end = from + writer->used;
    size_t marks = 0;
    for (const uint8_t *p = from; p < end; p++) marks += *p == 0xFF;
    if (!(out->bytes = malloc(jpeg->scan + 3 * (21 + 256) + writer->used + marks + 2))) return -1;
    uint8_t *to = put_header(out->bytes, jpeg, window);
    while (from < end) {
        const uint8_t *mark = memchr(from, 0xFF, (size_t)(end - from));
        size_t count = (size_t)((mark ? mark + 1 : end) - from);
        memcpy(to, from, count);
        to += count, from += count;
        if (mark) *to++ = 0;
    }
    out->size = (size_t)(put_number(to, 0xFFD9) - out->bytes);
    return 0;
}

int jpeg_cut(Jpeg *jpeg, const uint8_t *index, size_t index_size, Window window, Bytes *out) {
    out->bytes = NULL;
    if (window.left < 0 || window.left >= window.right || window.right > jpeg->columns) return -1;
    if (window.top < 0 || window.top >= window.bottom || window.bottom > jpeg->rows) return -1;
    if (index_open(jpeg, index, index_size, window.bottom) < 0) return -1;
    size_t runs_in_row = 2 + (jpeg->interval ? (size_t)(window.right - window.left) / jpeg->interval : 0);
    size_t room = jpeg->bit_count / 8 + (runs_in_row * (window.bottom - window.top) + 1) * 4 * jpeg->components + 2 * SEAM_BYTES;
    Writer writer = {{malloc(room), room}, 0, 0, 0, {0, 0, 0}};
    int failed = !writer.buffer.bytes;
    for (int row = window.top; !failed && row < window.bottom; row++)
        failed = copy_row(&writer, jpeg, index, row * jpeg->columns + window.left, row * jpeg->columns + window.right) < 0;
    if (!failed) put(&writer, UINT64_MAX, (8 - writer.held) % 8);
    failed = failed || put_file(&writer, jpeg, window, out) < 0;
    free(writer.buffer.bytes);
    return -failed;
}
