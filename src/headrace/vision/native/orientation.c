/* Whether a JPEG's metadata might turn it. decode/exif.py then says how. */
#include <string.h>

#include "native.h"

static size_t number_at(const uint8_t *p, int bytes, int is_little) {
    size_t number = 0;
    for (int i = 0; i < bytes; i++) number = number << 8 | p[is_little ? bytes - 1 - i : i];
    return number;
}

static int exif_turns(const uint8_t *tiff, size_t size) {
    if (size < 8) return 0;
    int is_little = tiff[0] == 'I' && tiff[1] == 'I';
    size_t at = number_at(tiff + 4, 4, is_little);
    if (at > size - 2) return 0;
    size_t count = number_at(tiff + at, 2, is_little);
    for (at += 2; count-- && at + 4 <= size; at += 12)
        if (number_at(tiff + at, 2, is_little) == 0x0112)
            return at + 12 > size || number_at(tiff + at + 8, number_at(tiff + at + 2, 2, is_little) == 4 ? 4 : 2, is_little) > 1;
    return 0;
}

static int xmp_turns(const uint8_t *p, const uint8_t *end) {
    static const char NAME[] = "tiff:Orientation";
    for (const size_t length = sizeof NAME - 1; (p = memchr(p, 't', (size_t)(end - p))); p++) {
        if ((size_t)(end - p) < length || memcmp(p, NAME, length)) continue;
        const uint8_t *value = p + length;
        while (value < end && (*value <= ' ' || memchr("=\"'>", *value, 4))) value++;
        if (value < end && *value >= '2' && *value <= '8') return 1;
    }
    return 0;
}

int may_be_turned(const Jpeg *jpeg) {
    for (size_t at = 2, end; (end = jpeg_segment(jpeg->data, jpeg->scan, &at)); at = end) {
        const uint8_t *body = jpeg->data + at + 4;
        size_t size = end - at - 4;
        if (jpeg->data[at + 1] != 0xE1 || size < 6) continue;
        if (memcmp(body, "Exif\0", 6) ? xmp_turns(body, body + size) : exif_turns(body + 6, size - 6)) return 1;
    }
    return 0;
}
