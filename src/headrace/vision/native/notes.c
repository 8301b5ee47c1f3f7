/* Reads the table that cache/notes.py lays out, and makes the keys of files in it. */
#include <stdlib.h>
#include <string.h>

#include "native.h"

typedef struct {
    uint8_t key[KEY_BYTES];
    uint64_t previous, size, checksum;
} Tail;

static inline uint64_t word_at(const uint8_t *p) {
    uint64_t word;
    memcpy(&word, p, sizeof word);
    return word;
}

/* No product of zero can erase what a lane has seen, since the factors are added back. */
static inline uint64_t fold(uint64_t a, uint64_t b) {
    return (a * b ^ high_product(a, b)) + (a << 23 | a >> 41) + b;
}

/* It is never stored. The xxhash package would need the GIL. */
void content_key(const uint8_t *data, size_t size, uint8_t *key) {
    uint64_t lanes[8], salts[8], halves[2] = {size, ~size};
    uint8_t last[128] = {0};
    for (int i = 0; i < 8; i++) lanes[i] = key_with(1, i), salts[i] = key_with(2, i);
    memcpy(last, data + size - size % 128, size % 128);
    for (size_t at = 0; at <= size; at += 128) {
        const uint8_t *block = at + 128 <= size ? data + at : last;
        for (int i = 0; i < 8; i++) lanes[i] = fold(word_at(block + 16 * i) ^ salts[i], word_at(block + 16 * i + 8) ^ lanes[i]);
    }
    for (int i = 0; i < 8; i++) halves[0] = key_with(halves[0], lanes[i]), halves[1] = key_with(halves[1], lanes[7 - i]);
    memcpy(key, halves, KEY_BYTES);
}

static uint32_t adler32(uint32_t sums, const uint8_t *data, size_t size) {
    uint64_t low = sums & 0xFFFF, high = sums >> 16;
    for (size_t i = 0; i < size; i++) high += low += data[i]; /* 64 bits hold the sums of 256 MiB */
    return (uint32_t)(high % 65521 << 16 | low % 65521);
}

int note_find(const uint8_t *table, size_t size, const uint8_t *key, Bytes *note) {
    if (size < sizeof(Tail)) return -1;
    size_t chains = size / 8192 < 65536 ? size / 8192 + 1 : 65536;
    uint64_t end = word_at(table + 8 * ((uint32_t)word_at(key) % chains));
    for (Tail tail; sizeof tail <= end && end <= size; end = tail.previous < end ? tail.previous : 0) {
        memcpy(&tail, table + end - sizeof tail, sizeof tail);
        if (memcmp(tail.key, key, KEY_BYTES) || tail.size > end - sizeof tail) continue;
        if (!(note->bytes = malloc((note->size = tail.size) + 1))) return -1;
        memcpy(note->bytes, table + end - sizeof tail - tail.size, tail.size);
        return adler32(adler32(1, key, KEY_BYTES), note->bytes, note->size) == tail.checksum ? 0 : -1;
    }
    return -1;
}
