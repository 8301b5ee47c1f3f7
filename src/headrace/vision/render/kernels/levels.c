/* Changes that give each level of a channel another. Those that go by the histogram round as Pillow's do. */
#include "kernels.h"

static void stretch(const size_t *counts, uint8_t *table) {
    int low = 0, high = 255;
    while (!counts[low]) low++;
    while (!counts[high]) high--;
    for (int level = low; low < high && level <= high; level++) {
        double scale = 255.0 / (high - low);
        table[level] = (uint8_t)(level * scale + -low * scale);
    }
}

static void equalise(const size_t *counts, size_t total, uint8_t *table) {
    int high = 255;
    while (!counts[high]) high--;
    size_t step = (total - counts[high]) / 255, below = step / 2;
    for (int level = 0; step && level < 256; below += counts[level++])
        table[level] = (uint8_t)(below / step > 255 ? 255 : below / step);
}

static void by_histogram(uint8_t *p, size_t count, int kind) {
    size_t counts[3][256] = {{0}};
    uint8_t tables[3][256];
    for (size_t i = 0; i < count; i++) counts[0][p[3 * i]]++, counts[1][p[3 * i + 1]]++, counts[2][p[3 * i + 2]]++;
    for (int c = 0; c < 3; c++) {
        for (int level = 0; level < 256; level++) tables[c][level] = (uint8_t)level;
        kind == EQUALIZE ? equalise(counts[c], count, tables[c]) : stretch(counts[c], tables[c]);
    }
    for (; count--; p += 3) p[0] = tables[0][p[0]], p[1] = tables[1][p[1]], p[2] = tables[2][p[2]];
}

INLINE void map_levels(uint8_t *p, size_t count, int kind, double amount) {
    const uint8_t whole = (uint8_t)(amount < 0 ? 0 : amount > 255 ? 255 : amount), threshold = (uint8_t)(whole + (whole < amount));
    const uint8_t kept = (uint8_t)(whole < 8 ? 0xFF00 >> whole : 0xFF), room = (uint8_t)(255 - whole);
    if (kind == AUTOCONTRAST || kind == EQUALIZE) by_histogram(p, count, kind);
    for (size_t i = 0; kind == INVERT && i < 3 * count; i++) p[i] = (uint8_t)~p[i];
    for (size_t i = 0; kind == POSTERIZE && i < 3 * count; i++) p[i] &= kept;
    for (size_t i = 0; kind == SOLARIZE && amount <= 255 && i < 3 * count; i++) p[i] = p[i] < threshold ? p[i] : (uint8_t)~p[i];
    for (size_t i = 0; kind == SOLARIZE_ADD && i < 3 * count; i++) p[i] = p[i] >= 128 ? p[i] : p[i] > room ? 255 : (uint8_t)(p[i] + whole);
}

VECTORISED(map_levels, (uint8_t *p, size_t count, int kind, double amount), (p, count, kind, amount))
