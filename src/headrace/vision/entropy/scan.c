/* Walks the Huffman codes. It keeps no coefficient, and so can take several codes in one step. */
#include <stdlib.h>
#include <string.h>

#include "entropy.h"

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

/* Returns length << 8 | symbol, or 0 if the bits start with none of the first `count` codes. */
static inline int next_symbol(const Table *table, int count, uint64_t bits) {
    int found = table->peek[bits >> (64 - PEEK_BITS)];
    for (int length = PEEK_BITS + 1; !found && length <= 16; length++) {
        int rank = (int)(bits >> (64 - length)) - table->first_code[length];
        if (rank >= 0 && rank < table->of_length[length] && table->first_symbol[length] + rank < count)
            found = length << 8 | table->symbols[table->first_symbol[length] + rank];
    }
    return found;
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

/* With `restarts`, the scan must be whole: that many markers in order, whose places it notes, then the end. */
int scan_unstuff(Jpeg *jpeg, size_t most_bytes, size_t *restarts, size_t restart_count) {
    const uint8_t *from = jpeg->data + jpeg->scan, *end = jpeg->data + jpeg->size;
    size_t room = (size_t)(end - from) < most_bytes ? (size_t)(end - from) : most_bytes, size = 0, seen = 0;
    int ended = 0;
    free(jpeg->bits);
    if (!(jpeg->bits = malloc(room + PADDING))) return -1;
    while (from < end && size < room) {
        size_t count = (size_t)(end - from) < room - size ? (size_t)(end - from) : room - size;
        const uint8_t *mark = memchr(from, 0xFF, count);
        if (mark) count = (size_t)(mark - from);
        memcpy(jpeg->bits + size, from, count);
        size += count, from += count;
        if (!mark || end - mark < 2) break;
        from += 2;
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

static inline int walk_dc(const Jpeg *jpeg, Cursor *cursor, int component) {
    const Table *table = jpeg->dc + jpeg->dc_table[component];
    uint64_t bits = bits_at(jpeg, cursor->position);
    int found = next_symbol(table, table->own_count, bits), length = found >> 8, size = found & 255;
    if (!found || size >= DC_SIZES) return -1;
    int value = (int)(bits << length >> 1 >> (63 - size));
    /* A value whose top bit is clear is negative. */
    int dc = cursor->dc[component] += value - (((1 << size) - 1) & -(2 * value < 1 << size));
    cursor->position += length + size;
    /* Within this range any two values differ by a size that can be coded. */
    return dc >= -1024 && dc < 1024 ? 0 : -1;
}

static inline int walk_ac(const Jpeg *jpeg, Cursor *cursor, int component) {
    const Table *table = jpeg->ac + jpeg->ac_table[component];
    const uint16_t *strides = jpeg->strides[jpeg->ac_table[component]];
    /* `bits` has `held` true bits, and the rest are true or zero. Topping it up never branches. */
    const uint8_t *next = jpeg->bits + cursor->position / 8 + 7;
    uint64_t bits = bits_at(jpeg, cursor->position);
    unsigned held = 56 - cursor->position % 8, place = 1, reached;
    do {
        unsigned stride = strides[bits >> (64 - STRIDE_BITS)];
        reached = place + (stride >> 6);
        if (reached > 64 && reached - END_OF_BLOCK >= 64) { /* it would run into the next block */
            int found = next_symbol(table, table->count, bits);
            stride = stride_of(found >> 8, found & 255);
            reached = place + (stride >> 6);
            if (!found || (reached > 64 && reached < END_OF_BLOCK)) return -1;
        }
        bits |= big_endian(next) >> held;
        next += (63 - held) / 8;
        held = (held | 56) - (stride & 63);
        bits <<= stride & 63;
        place = reached;
    } while (reached < 64);
    cursor->position = 8 * (size_t)(next - jpeg->bits) - held;
    return 0;
}

int scan_dc(const Jpeg *jpeg, Cursor *cursor, int component) { return walk_dc(jpeg, cursor, component); }

int scan_ac(const Jpeg *jpeg, Cursor *cursor, int component) { return walk_ac(jpeg, cursor, component); }

/* None of them may start a restart interval, except the first once `scan_restart` has been called. */
int scan_mcus(const Jpeg *jpeg, Cursor *cursor, int count) {
    Cursor own = *cursor;
    while (count-- > 0 && own.position <= jpeg->bit_count)
        for (int block = 0; block < jpeg->blocks; block++)
            if (walk_dc(jpeg, &own, jpeg->component_of[block]) < 0 || walk_ac(jpeg, &own, jpeg->component_of[block]) < 0)
                return -1;
    *cursor = own;
    return own.position <= jpeg->bit_count ? 0 : -1;
}

void scan_restart(Cursor *cursor) { *cursor = (Cursor){(cursor->position + 7) / 8 * 8, {0, 0, 0}}; }
