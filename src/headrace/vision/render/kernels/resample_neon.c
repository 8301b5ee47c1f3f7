/* The passes of resampling, with NEON. */
#include "resample.h"

#ifdef HAVE_NEON
#include "neon.h"

INLINE uint8x8_t to_bytes(int32x4_t first, int32x4_t second) {
    return vqmovun_s16(vcombine_s16(vqshrn_n_s32(first, BITS), vqshrn_n_s32(second, BITS)));
}

INLINE void across_row(const uint8_t *row, const Taps *taps, int width, int groups, uint8_t *out) {
    for (size_t x = 0; x < (size_t)width; x += 2) {
        int32x4_t sums[2];
        for (size_t i = 0; i < 2; i++) {
            const uint8_t *pixels = row + 3 * (size_t)taps->first[x + i];
            const int16_t *weights = taps->weights + (x + i) * taps->stride;
            sums[i] = vdupq_n_s32(HALF);
            for (int g = 0; g < groups; g++) sums[i] = add_four_pixels(sums[i], pixels + 12 * g, vld1_s16(weights + 4 * g));
        }
        vst1_u8(out + 4 * x, to_bytes(sums[0], sums[1]));
    }
}

void across_in_vectors(const uint8_t *a, const uint8_t *b, const Taps *taps, int width, uint8_t *out_a, uint8_t *out_b) {
    const int groups = (taps->most + 3) / 4;
    if (groups == 1) /* the usual case, unrolled */
        across_row(a, taps, width, 1, out_a), across_row(b, taps, width, 1, out_b);
    else
        across_row(a, taps, width, groups, out_a), across_row(b, taps, width, groups, out_b);
}

void down_in_vectors(uint8_t *const *rows, const int16_t *weights, int count, size_t length, uint8_t *out) {
    for (size_t at = 0; at < length; at += 32) {
        int32x4_t sums[8];
        for (int i = 0; i < 8; i++) sums[i] = vdupq_n_s32(HALF);
        for (int k = 0; k < count; k++) {
            for (int i = 0; i < 4; i++) {
                int16x8_t values = vreinterpretq_s16_u16(vmovl_u8(vld1_u8(rows[k] + at + 8 * i)));
                sums[2 * i] = vmlal_n_s16(sums[2 * i], vget_low_s16(values), weights[k]);
                sums[2 * i + 1] = vmlal_high_n_s16(sums[2 * i + 1], values, weights[k]);
            }
        }
        for (int i = 0; i < 4; i++) vst1_u8(out + at + 8 * i, to_bytes(sums[2 * i], sums[2 * i + 1]));
    }
}

int emit_in_vectors(const uint8_t *row, const Output *out, size_t y) {
    const size_t width = out->width, done = width - width % 8;
    if (out->bytes) {
        uint8_t *bytes = out->bytes + y * out->stride;
        for (size_t x = 0; x < done; x += 8) {
            uint8x8x4_t padded = vld4_u8(row + 4 * x);
            uint8x8x3_t pixels;
            for (int c = 0; c < 3; c++) pixels.val[c] = padded.val[c];
            vst3_u8(bytes + 3 * x, pixels);
        }
        return (int)done;
    }
    for (int c = 0; c < 3; c++) {
        const float32x4_t scale = vdupq_n_f32(out->scale[c]), bias = vdupq_n_f32(out->bias[c]);
        float *plane = out->planes[c] + y * width;
        for (size_t x = 0; x < done; x += 4) {
            uint32x4_t pixels = vreinterpretq_u32_u8(vld1q_u8(row + 4 * x));
            uint32x4_t channel = vandq_u32(vshlq_u32(pixels, vdupq_n_s32(-8 * c)), vdupq_n_u32(255));
            vst1q_f32(plane + x, vaddq_f32(vmulq_f32(vcvtq_f32_u32(channel), scale), bias));
        }
    }
    return (int)done;
}

#endif
