/* Colour: each pixel by itself. */
#include "kernels.h"

/* Compilers vectorise planes of floats well, and packed bytes badly, except on Arm. So pixels are unpacked a block at a time. */
#define BLOCK 256
typedef struct {
    float r[BLOCK], g[BLOCK], b[BLOCK];
} Planes;

INLINE float least(float a, float b) { return a < b ? a : b; }
INLINE float greatest(float a, float b) { return a > b ? a : b; }
INLINE uint8_t rounded(float value) { return (uint8_t)(int)(least(greatest(value, 0), 255) + 0.5f); }

#ifdef HAVE_AVX2
/* Eight pixels at a time, in two lanes. Both return how many they did. This one reads four bytes past them. */
VECTORS static size_t unpack_avx2(const uint8_t *p, size_t count, Planes *block) {
    const __m256i red = _mm256_broadcastsi128_si256(_mm_setr_epi8(0, -9, -9, -9, 3, -9, -9, -9, 6, -9, -9, -9, 9, -9, -9, -9));
    size_t i = 0;
    for (; i + 8 <= BLOCK && i + 10 <= count; i += 8) {
        __m256i pixels = _mm256_loadu2_m128i((const __m128i *)(p + 3 * i + 12), (const __m128i *)(p + 3 * i));
        float *planes[3] = {block->r, block->g, block->b};
        for (int c = 0; c < 3; c++)
            _mm256_storeu_ps(planes[c] + i, _mm256_cvtepi32_ps(_mm256_shuffle_epi8(pixels, _mm256_add_epi8(red, _mm256_set1_epi8((char)c)))));
    }
    return i;
}

VECTORS INLINE __m256i levels_of(const float *values) {
    __m256 limited = _mm256_min_ps(_mm256_max_ps(_mm256_loadu_ps(values), _mm256_setzero_ps()), _mm256_set1_ps(255));
    return _mm256_cvttps_epi32(_mm256_add_ps(limited, _mm256_set1_ps(0.5f)));
}

VECTORS static size_t pack_avx2(const Planes *block, size_t count, uint8_t *p) {
    const __m256i close_up = _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, -1, -1, -1, -1));
    size_t i = 0;
    for (; i + 8 <= count; i += 8) {
        __m256i upper = _mm256_or_si256(_mm256_slli_epi32(levels_of(block->g + i), 8), _mm256_slli_epi32(levels_of(block->b + i), 16));
        __m256i bytes = _mm256_shuffle_epi8(_mm256_or_si256(levels_of(block->r + i), upper), close_up);
        bytes = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 1, 2, 4, 5, 6, 7, 7));
        _mm_storeu_si128((__m128i *)(p + 3 * i), _mm256_castsi256_si128(bytes));
        _mm_storel_epi64((__m128i *)(p + 3 * i + 16), _mm256_extracti128_si256(bytes, 1));
    }
    return i;
}
#endif

/* Returns how many of the `count` pixels the block holds. */
static size_t unpack(const uint8_t *p, size_t count, Planes *block) {
    size_t i = 0, held = count < BLOCK ? count : BLOCK;
#ifdef HAVE_AVX2
    if (headrace_use_vectors) i = unpack_avx2(p, count, block);
#endif
    for (; i < held; i++) block->r[i] = p[3 * i], block->g[i] = p[3 * i + 1], block->b[i] = p[3 * i + 2];
    return held;
}

static void pack(const Planes *block, size_t count, uint8_t *p) {
    size_t i = 0;
#ifdef HAVE_AVX2
    if (headrace_use_vectors) i = pack_avx2(block, count, p);
#endif
    for (; i < count; i++) p[3 * i] = rounded(block->r[i]), p[3 * i + 1] = rounded(block->g[i]), p[3 * i + 2] = rounded(block->b[i]);
}

/* Runs the statements on `r`, `g` and `b` of each pixel. */
#define EACH_PIXEL(p, count, ...) \
    Planes block; \
    for (size_t held; count; p += 3 * held, count -= held) { \
        held = unpack(p, count, &block); \
        for (size_t i = 0; i < held; i++) { \
            float r = block.r[i], g = block.g[i], b = block.b[i]; \
            __VA_ARGS__; \
            block.r[i] = r, block.g[i] = g, block.b[i] = b; \
        } \
        pack(&block, held, p); \
    }

INLINE double mean_grey(const uint8_t *p, size_t count) {
    uint64_t sums[3] = {0, 0, 0};
    size_t at = 0;
    while (at + 96 <= 3 * count) {
        uint16_t columns[96] = {0};
        for (int rows = 0; rows < 256 && at + 96 <= 3 * count; rows++, at += 96)
            for (int i = 0; i < 96; i++) columns[i] += p[at + i];
        for (int i = 0; i < 96; i++) sums[i % 3] += columns[i];
    }
    for (; at < 3 * count; at++) sums[at % 3] += p[at];
    return (0.299 * sums[0] + 0.587 * sums[1] + 0.114 * sums[2]) / count;
}

INLINE float floored(float value) { return (float)(int)least(greatest(value, 0), 255); }

/* Pillow blends with a whole level of grey, and rounds down. */
INLINE void blend_as_pillow(uint8_t *p, size_t count, int kind, float own) {
    const float grey = kind == PILLOWS_SATURATION, mean = kind == PILLOWS_CONTRAST ? floored((float)mean_grey(p, count) + 0.5f) : 0;
    EACH_PIXEL(p, count, float base = grey * floored((19595 * r + 38470 * g + 7471 * b + 32768) * (1.0f / 65536)) + mean;
               r = floored(base + own * (r - base)), g = floored(base + own * (g - base)), b = floored(base + own * (b - base)))
}

INLINE void blend(uint8_t *p, size_t count, int kind, float own) {
    if (kind >= PILLOWS_BRIGHTNESS) {
        blend_as_pillow(p, count, kind, own);
        return;
    }
    const float grey = kind == SATURATION ? 1 - own : 0, offset = kind == CONTRAST ? (1 - own) * (float)mean_grey(p, count) : 0;
    EACH_PIXEL(p, count, float base = grey * (0.299f * r + 0.587f * g + 0.114f * b) + offset;
               r = own * r + base, g = own * g + base, b = own * b + base)
}

/* How far a channel lies below the brightest, as a share of the chroma. `sector` is positive. */
INLINE float dimming(float sector) {
    sector -= 6 * (float)(int)(sector * (1.0f / 6));
    return least(greatest(least(sector, 4 - sector), 0), 1);
}

INLINE float sector_of(float r, float g, float b, float top, float chroma, float turns) {
    float rise = top == r ? g - b : top == g ? b - r + 2 * chroma : r - g + 4 * chroma;
    return rise / greatest(chroma, 1) + 6 * turns + 6;
}

INLINE void shift_hue(uint8_t *p, size_t count, float turns) {
    EACH_PIXEL(p, count, float top = greatest(r, greatest(g, b)), chroma = top - least(r, least(g, b));
               float sector = sector_of(r, g, b, top, chroma, turns);
               r = top - chroma * dimming(sector + 5), g = top - chroma * dimming(sector + 3), b = top - chroma * dimming(sector + 1))
}

INLINE uint8_t brighter(uint8_t a, uint8_t b) { return a > b ? a : b; }
INLINE uint8_t darker(uint8_t a, uint8_t b) { return a < b ? a : b; }

/* A channel, from its primary colour's distance to the hue. A turn is 2^16, and levels have 7 fractional bits. */
INLINE uint8_t channel_at(uint16_t distance, uint16_t top, uint16_t chroma) {
    enum { SECTOR = (1 << 15) / 6 };
    int16_t half = (int16_t)distance >> 1, ramp = (int16_t)((half < 0 ? -half : half) - SECTOR);
    ramp = ramp < 0 ? 0 : ramp > SECTOR ? SECTOR : ramp;
    return (uint8_t)((uint16_t)(top + 64 - ((uint32_t)(uint16_t)(12 * ramp) * chroma >> 16)) >> 7);
}

/* Each loop has the narrowest numbers that will do, so that a vector holds the most. */
INLINE void scale_hsv(uint8_t *restrict p, size_t count, float turns, float saturation, float value) {
    const uint16_t turn = (uint16_t)(int)(turns * 65536 + 0.5f);
    uint16_t hues[BLOCK], tops[BLOCK], chromas[BLOCK];
    for (size_t held; count; p += 3 * held, count -= held) {
        held = count < BLOCK ? count : BLOCK;
        for (size_t i = 0; i < held; i++) {
            uint8_t r = p[3 * i], g = p[3 * i + 1], b = p[3 * i + 2];
            uint8_t top = brighter(r, brighter(g, b)), chroma = top - darker(r, darker(g, b));
            uint8_t next = top == r ? g : top == g ? b : r, last = top == r ? b : top == g ? r : g;
            uint8_t sector = top == r ? 6 : top == g ? 2 : 4;
            hues[i] = (uint16_t)(sector * chroma + next - last), tops[i] = top, chromas[i] = chroma;
        }
        for (size_t i = 0; i < held; i++) {
            float top = tops[i], chroma = chromas[i], scaled = least(top * (128 * value), 128 * 255);
            hues[i] = (uint16_t)(int)(hues[i] * (65536.0f / 6) / greatest(chroma, 1));
            tops[i] = (uint16_t)(int)scaled, chromas[i] = (uint16_t)(int)(scaled * least(chroma * saturation / greatest(top, 1), 1));
        }
        for (size_t i = 0; i < held; i++)
            for (int c = 0; c < 3; c++) p[3 * i + c] = channel_at((uint16_t)(hues[i] + turn - c * 65536 / 3), tops[i], chromas[i]);
    }
}

INLINE void normalise(const Image *source, const Output *out) {
    Planes block;
    const float *planes[3] = {block.r, block.g, block.b};
    for (size_t y = 0, width = (size_t)source->width; y < (size_t)source->height; y++) {
        for (size_t x = 0, held; x < width; x += held) {
            held = unpack(source->pixels + y * source->stride + 3 * x, width - x, &block);
            for (int c = 0; c < 3; c++) {
                float *restrict to = out->planes[c] + y * width + x, scale = out->scale[c], bias = out->bias[c];
                for (size_t i = 0; i < held; i++) to[i] = planes[c][i] * scale + bias;
            }
        }
    }
}

INLINE void mix(const uint8_t *restrict other, uint8_t *restrict bytes, size_t count, float weight) {
    const int share = (int)(weight * 32768 + 0.5f);
    for (size_t i = 0; i < count; i++) bytes[i] = (uint8_t)((bytes[i] * (32768 - share) + other[i] * share + 16384) >> 15);
}

INLINE void mix_pair(float *restrict a, float *restrict b, size_t count, float weight) {
    for (size_t i = 0; i < count; i++) {
        float step = (b[i] - a[i]) * weight;
        a[i] += step, b[i] -= step;
    }
}

VECTORISED(blend, (uint8_t *p, size_t count, int kind, float amount), (p, count, kind, amount))
VECTORISED(shift_hue, (uint8_t *p, size_t count, float turns), (p, count, turns))
VECTORISED(scale_hsv, (uint8_t *p, size_t count, float turns, float s, float v), (p, count, turns, s, v))
VECTORISED(normalise, (const Image *source, const Output *out), (source, out))
VECTORISED(mix, (const uint8_t *other, uint8_t *bytes, size_t count, float weight), (other, bytes, count, weight))
VECTORISED(mix_pair, (float *a, float *b, size_t count, float weight), (a, b, count, weight))
