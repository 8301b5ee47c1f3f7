/* Skips over Huffman codes. It keeps no coefficient, and so can take several codes in one step. */
#include <stdlib.h>
#include <string.h>

#include "walk.h"

/* More than the longest MCU, so that the end need only be checked between MCUs. */
#define PADDING 4096
/* A stride's low 6 bits are the bits that it takes, and the rest how far it moves through the block. */
#define ADVANCE(count) ((count) << 6)
#define END_OF_BLOCK 512
#define TOO_LONG 256

int table_prepare(Table *table) {
    int code = 0, symbol = 0;
    memset(table->peek, 0, sizeof table->peek);
    for (int length = 1; length <= 16; length++, code <<= 1) {
        table->first_code[length] = code, table->first_symbol[length] = symbol;
        if (code + table->of_length[length] >= 1 << length) return -1; /* no code is all ones */
        for (int i = 0; i < table->of_length[length]; i++, code++, symbol++)
            for (int rest = 0; length <= PEEK_BITS && rest < 1 << (PEEK_BITS - length); rest++)
                table->peek[code << (PEEK_BITS - length) | rest] = (uint16_t)(length << 8 | table->symbols[symbol]);
    }
    return table->count ? 0 : -1;
}

static inline int stride_of(int length, int symbol) {
    int size = symbol & 15, zeros = symbol >> 4;
    return length + size + ADVANCE(size || zeros == 15 ? zeros + 1 : END_OF_BLOCK);
}

/* The strides for each width are one code, and then those of the narrower width that is left. */
static void make_strides(const Table *table, uint16_t *widest) {
    uint16_t narrower[1 << STRIDE_BITS];
    for (int width = 1; width <= STRIDE_BITS; width++) {
        uint16_t *out = width < STRIDE_BITS ? narrower + (1 << width) : widest, *end = out + (1 << width);
        for (int length = 1, symbol = 0; length <= width; length++) {
            for (int i = 0; i < table->of_length[length]; i++) {
                int stride = stride_of(length, table->symbols[symbol++]), left = width - (stride & 63);
                int count = 1 << (width - length);
                if (left < 1 || stride >= ADVANCE(END_OF_BLOCK))
                    for (int k = 0; k < count; k++) out[k] = (uint16_t)stride;
                else
                    for (int start = 0; start < count; start += 1 << left)
                        for (int k = 0; k < 1 << left; k++)
                            out[start + k] = (uint16_t)(stride + narrower[(1 << left) + k]);
                out += count;
            }
        }
        while (out < end) *out++ = width < STRIDE_BITS ? 0 : ADVANCE(TOO_LONG);
    }
}

int scan_open(Jpeg *jpeg, size_t most_bytes) {
    size_t restart_count = jpeg->interval ? (jpeg->rows * jpeg->columns - 1) / jpeg->interval : 0;
    size_t *restarts = jpeg->restarts = most_bytes == SIZE_MAX ? malloc((restart_count + 1) * sizeof *restarts) : NULL;
    if (most_bytes == SIZE_MAX && !restarts) return -1;
    const uint8_t *from = jpeg->data + jpeg->scan, *end = jpeg->data + jpeg->size;
    size_t room = (size_t)(end - from) < most_bytes ? (size_t)(end - from) : most_bytes, size = 0, seen = 0;
    int ended = 0;
    if (!(jpeg->bits = malloc(room + PADDING))) return -1;
    while (from < end && size < room) {
        size_t count = (size_t)(end - from) < room - size ? (size_t)(end - from) : room - size;
        const uint8_t *mark = memchr(from, 0xFF, count);
        if (mark) count = (size_t)(mark - from);
        memcpy(jpeg->bits + size, from, count);
        size += count, from += count;
        if (!mark || end - mark < 2) break;
        from += mark[1] == 0xFF ? 1 : 2;
        if (mark[1] == 0xFF) continue; /* padding */
        if (mark[1] == 0) {
            jpeg->bits[size++] = 0xFF;
        } else if (mark[1] == 0xD0 + seen % 8 && (!restarts || seen < restart_count)) {
            if (restarts) restarts[seen] = 8 * size;
            seen++;
        } else {
            ended = mark[1] == 0xD9;
            break;
        }
    }
    memset(jpeg->bits + size, 0, PADDING);
    jpeg->bit_count = 8 * size;
    for (int c = 0; c < jpeg->components; c++)
        if (c == 0 || jpeg->ac_table[c] != jpeg->ac_table[c - 1])
            make_strides(jpeg->ac + jpeg->ac_table[c], jpeg->strides[jpeg->ac_table[c]]);
    return !restarts || (ended && seen == restart_count) ? 0 : -1;
}

static inline int skip_ac(const Jpeg *jpeg, Reader *reader, int component) {
    const Table *table = jpeg->ac + jpeg->ac_table[component];
    const uint16_t *strides = jpeg->strides[jpeg->ac_table[component]];
    unsigned place = 1, reached;
    do {
        unsigned stride = strides[reader->bits >> (64 - STRIDE_BITS)];
        top_up(reader);
        reached = place + (stride >> 6);
        if (reached > 64 && reached - END_OF_BLOCK >= 64) { /* it would run into the next block */
            int found = next_symbol(table, table->count, reader->bits);
            stride = stride_of(found >> 8, found & 255);
            reached = place + (stride >> 6);
            if (!found || (reached > 64 && reached < END_OF_BLOCK)) return -1;
        }
        drop(reader, stride & 63);
        place = reached;
    } while (reached < 64);
    return 0;
}

int scan_dc(const Jpeg *jpeg, Cursor *cursor, int component) {
    Reader reader = reader_at(jpeg, cursor->position);
    int status = read_dc(jpeg, &reader, component, cursor->dc + component);
    cursor->position = position_of(jpeg, &reader);
    return status;
}

int scan_ac(const Jpeg *jpeg, Cursor *cursor, int component) {
    Reader reader = reader_at(jpeg, cursor->position);
    int status = skip_ac(jpeg, &reader, component);
    cursor->position = position_of(jpeg, &reader);
    return status;
}

int scan_enter(const Jpeg *jpeg, Cursor *cursor, int mcu) {
    if (jpeg->interval && mcu && mcu % jpeg->interval == 0) {
        size_t reached = (cursor->position + 7) / 8 * 8;
        size_t marker = jpeg->restarts ? jpeg->restarts[mcu / jpeg->interval - 1] : reached;
        if (marker < reached || marker - reached > 8 * jpeg->stray_bytes) return -1;
        *cursor = (Cursor){marker, {0, 0, 0}};
    }
    if (jpeg->checkpoints && index_before(jpeg, mcu) == mcu) index_write(jpeg, cursor, mcu);
    return cursor->position <= jpeg->bit_count ? 0 : -1;
}

int scan_run_end(const Jpeg *jpeg, int mcu, int limit) {
    if (jpeg->interval) limit = least(limit, mcu + jpeg->interval - mcu % jpeg->interval);
    if (!jpeg->checkpoints) return limit;
    return least(limit, least(index_before(jpeg, mcu) + jpeg->spacing, mcu + jpeg->columns - mcu % jpeg->columns));
}

int scan_skip(const Jpeg *jpeg, Cursor *cursor, int mcu, int end) {
    while (mcu < end) {
        if (scan_enter(jpeg, cursor, mcu) < 0) return -1;
        Reader reader = reader_at(jpeg, cursor->position);
        for (int stop = scan_run_end(jpeg, mcu, end); mcu < stop; mcu++) {
            for (int block = 0; block < jpeg->blocks; block++) {
                int c = jpeg->component_of[block];
                if (read_dc(jpeg, &reader, c, cursor->dc + c) < 0 || skip_ac(jpeg, &reader, c) < 0) return -1;
            }
            if (position_of(jpeg, &reader) > jpeg->bit_count) return -1;
        }
        cursor->position = position_of(jpeg, &reader);
    }
    return cursor->position <= jpeg->bit_count ? 0 : -1;
}
