/* Decodes the Huffman codes of the MCUs that are wanted. */
#include "decode.h"
#include "walk.h"

#ifdef HAVE_VECTORS

/* A code's low 6 bits are the bits that it and its value take, the next 4 the value's size, and the rest how
 * far it moves through the block. 0 stands for a code that is too long for the table. */
#define TO_THE_END 63

static inline unsigned code_of(int length, int symbol) {
    unsigned size = symbol & 15, zeros = symbol >> 4;
    return length + size + (size << 6) + ((size || zeros == 15 ? zeros + 1 : TO_THE_END) << 10);
}

VECTORS void coefficients_prepare(const Jpeg *jpeg, Decoder *decoder) {
    for (int c = 0; c < jpeg->components; c++) {
        if (c && jpeg->ac_table[c] == jpeg->ac_table[c - 1]) continue;
        const Table *table = jpeg->ac + jpeg->ac_table[c];
        uint16_t *out = decoder->codes[jpeg->ac_table[c]], *end = out + (1 << CODE_BITS);
        for (int length = 1, symbol = 0; length <= CODE_BITS; length++)
            for (int i = 0; i < table->of_length[length]; i++, symbol++, out += 1 << (CODE_BITS - length))
                for (int k = 0; k < 1 << (CODE_BITS - length); k++) out[k] = (uint16_t)code_of(length, table->symbols[symbol]);
        while (out < end) *out++ = 0;
    }
    /* The end of a block writes a zero to its last place, which nothing has been written to. */
    for (int k = 0; k < 128; k++) {
        int natural = k < 64 ? jpeg_zigzag(k) : 63;
        decoder->place_of[k] = (uint8_t)(natural / 8 * 16 + natural % 8);
        for (int c = 0; k < 64 && c < jpeg->components; c++)
            decoder->steps[c][decoder->place_of[k]] = decoder->steps[c][decoder->place_of[k] + 8] = jpeg->steps[c][k];
    }
}

VECTORS static inline int read_ac(const Jpeg *jpeg, const Decoder *decoder, Reader *reader, int component, int16_t *block) {
    const uint16_t *codes = decoder->codes[jpeg->ac_table[component]];
    unsigned place = 0, code;
    do {
        code = codes[reader->bits >> (64 - CODE_BITS)];
        top_up(reader);
        if (UNLIKELY(!code)) {
            const Table *table = jpeg->ac + jpeg->ac_table[component];
            int found = next_symbol(table, table->count, reader->bits);
            if (!found) return -1;
            code = code_of(found >> 8, found & 255);
        }
        place += code >> 10;
        block[decoder->place_of[place]] = (int16_t)value_in(reader->bits, code & 63, code >> 6 & 15);
        drop(reader, code & 63);
    } while (place < 63);
    return place == 63 || code >> 10 == TO_THE_END ? 0 : -1;
}

VECTORS int coefficients_read(const Jpeg *jpeg, Decoder *decoder, Cursor *cursor, int first_column, int count) {
    Reader reader = reader_at(jpeg, cursor->position);
    for (int column = first_column; column < first_column + count; column++) {
        if (position_of(jpeg, &reader) > jpeg->bit_count) return -1;
        for (int c = 0; c < jpeg->components; c++) {
            const Plane *plane = decoder->planes + c;
            for (int row = 0; row < jpeg->down[c]; row++) {
                for (int x = column * jpeg->across[c]; x < (column + 1) * jpeg->across[c]; x++) {
                    int16_t *block = plane->coefficients + ((size_t)row * plane->pairs + x / 2) * PAIR + x % 2 * 8;
                    if (read_dc(jpeg, &reader, c, cursor->dc + c) < 0) return -1;
                    *block = (int16_t)cursor->dc[c];
                    if (read_ac(jpeg, decoder, &reader, c, block) < 0) return -1;
                }
            }
        }
    }
    cursor->position = position_of(jpeg, &reader);
    return cursor->position <= jpeg->bit_count ? 0 : -1;
}

#endif
