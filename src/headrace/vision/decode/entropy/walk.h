/* The steps through a scan that both skipping and decoding take. */
#ifndef HEADRACE_WALK_H
#define HEADRACE_WALK_H

#include "entropy.h"

static inline uint64_t big_endian(const uint8_t *p) {
    return (uint64_t)p[0] << 56 | (uint64_t)p[1] << 48 | (uint64_t)p[2] << 40 | (uint64_t)p[3] << 32 |
           (uint64_t)p[4] << 24 | (uint64_t)p[5] << 16 | (uint64_t)p[6] << 8 | p[7];
}

/* At least 57 bits, at the top. */
static inline uint64_t bits_at(const Jpeg *jpeg, size_t position) {
    return big_endian(jpeg->bits + position / 8) << position % 8;
}

/* The top `held` of `bits` come next. The others are the ones after them, or zero. */
typedef struct {
    uint64_t bits;
    unsigned held;
    const uint8_t *next;
} Reader;

static inline Reader reader_at(const Jpeg *jpeg, size_t position) {
    return (Reader){bits_at(jpeg, position), 56 - position % 8, jpeg->bits + position / 8 + 7};
}

static inline size_t position_of(const Jpeg *jpeg, const Reader *reader) {
    return 8 * (size_t)(reader->next - jpeg->bits) - reader->held;
}

/* To 56 bits or more, without a branch. */
static inline void top_up(Reader *reader) {
    reader->bits |= big_endian(reader->next) >> reader->held;
    reader->next += (63 - reader->held) / 8;
    reader->held |= 56;
}

static inline void drop(Reader *reader, unsigned count) { reader->bits <<= count, reader->held -= count; }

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

/* The last `size` of the top `total` bits. A value whose own top bit is clear is negative. */
static inline int value_in(uint64_t bits, unsigned total, unsigned size) {
    int mask = (1 << size) - 1, value = (int)(bits >> ((64 - total) & 63)) & mask;
    return value - (mask & (2 * value - mask - 1) >> 31);
}

/* Leaves 22 bits or more. */
static inline int read_dc(const Jpeg *jpeg, Reader *reader, int component, int *dc) {
    const Table *table = jpeg->dc + jpeg->dc_table[component];
    int found = next_symbol(table, table->own_count, reader->bits), size = found & 255;
    if (!found || size >= DC_SIZES) return -1;
    top_up(reader);
    *dc += value_in(reader->bits, (found >> 8) + size, size);
    drop(reader, (found >> 8) + size);
    /* Within this range any two values differ by a size that can be coded. */
    return *dc >= -1024 && *dc < 1024 ? 0 : -1;
}

#endif
