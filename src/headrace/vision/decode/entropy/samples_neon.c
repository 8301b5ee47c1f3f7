/* From coefficients to RGB with NEON, with libjpeg's results. */
#include "decode.h"

#ifdef HAVE_NEON
#include <string.h>

typedef struct {
    int16x4_t a, b;
} Pairs;
typedef int32x4_t Sums;
#define plus vaddq_s32
#define minus vsubq_s32
#define each vdupq_n_s32
#define shifted(sums, count) vshlq_s32(sums, vdupq_n_s32(-(count)))

INLINE Sums weigh(Pairs pairs, int first, int second) {
    return vmlal_n_s16(vmull_n_s16(pairs.a, (int16_t)first), pairs.b, (int16_t)second);
}

#include "inverse.h"

INLINE Pairs left_of(int16x8_t a, int16x8_t b) { return (Pairs){vget_low_s16(a), vget_low_s16(b)}; }
INLINE Pairs right_of(int16x8_t a, int16x8_t b) { return (Pairs){vget_high_s16(a), vget_high_s16(b)}; }

/* Transforms a block's columns, and transposes it: three rounds of interleaving its upper and lower half. */
INLINE void inverse_pass(int16x8_t v[8], int side, int shift) {
    Sums left[8], right[8];
    inverse_half(left_of(v[0], v[4]), left_of(v[2], v[6]), left_of(v[1], v[3]), left_of(v[5], v[7]), side, shift, left);
    inverse_half(right_of(v[0], v[4]), right_of(v[2], v[6]), right_of(v[1], v[3]), right_of(v[5], v[7]), side, shift, right);
    for (int i = 0; i < 8; i++) v[i] = vcombine_s16(vqmovn_s32(left[i]), vqmovn_s32(right[i]));
    for (int round = 0; round < 3; round++) {
        int16x8_t next[8];
        for (int i = 0; i < 4; i++) next[2 * i] = vzip1q_s16(v[i], v[4 + i]), next[2 * i + 1] = vzip2q_s16(v[i], v[4 + i]);
        for (int i = 0; i < 8; i++) v[i] = next[i];
    }
}

INLINE void transform(int16_t *coefficients, const int16_t *steps, size_t pairs, int side, uint8_t *out, size_t stride) {
    for (size_t block = 0; block < 2 * pairs; block++, out += side) {
        int16_t *rows = coefficients + block / 2 * PAIR + block % 2 * 8;
        int16x8_t v[8];
        for (int i = 0; i < 8; i++) {
            v[i] = vmulq_s16(vld1q_s16(rows + 16 * i), vld1q_s16(steps + 16 * i));
            vst1q_s16(rows + 16 * i, vdupq_n_s16(0));
        }
        if (side == 1) {
            v[0] = vrshrq_n_s16(v[0], 3);
        } else {
            inverse_pass(v, side, 11);
            inverse_pass(v, side, 18);
        }
        for (int i = 0; i < side; i++) {
            uint8_t line[8];
            vst1_u8(line, veor_u8(vreinterpret_u8_s8(vqmovn_s16(v[i])), vdup_n_u8(128)));
            memcpy(out + i * stride, line, (size_t)side);
        }
    }
}

void samples_from(int16_t *coefficients, const int16_t *steps, size_t pairs, int side, uint8_t *out, size_t stride) {
    FOR_EACH_SIDE(transform(coefficients, steps, pairs, known_side, out, stride));
}

INLINE int16x8_t eight(const uint8_t *samples, uint8_t zero) { return vreinterpretq_s16_u16(vsubl_u8(vld1_u8(samples), vdup_n_u8(zero))); }

/* value * factor / 65536, rounded. */
INLINE int16x8_t scaled(int16x8_t value, int16_t factor) { return vrshrq_n_s16(vqdmulhq_n_s16(value, factor), 1); }

INLINE int16x4_t green_of(Pairs pairs) { return vrshrn_n_s32(weigh(pairs, -22554, 18734), 16); }

void samples_to_rgb(const uint8_t *y, const uint8_t *cb, const uint8_t *cr, int count, uint8_t *out) {
    uint8_t tail[24];
    for (int x = 0; x < count; x += 8) {
        int16x8_t r = eight(y + x, 0), g = r, b = r;
        if (cb) {
            int16x8_t blue = eight(cb + x, 128), red = eight(cr + x, 128);
            r = vaddq_s16(r, vaddq_s16(red, scaled(red, 26345)));
            g = vaddq_s16(g, vsubq_s16(vcombine_s16(green_of(left_of(blue, red)), green_of(right_of(blue, red))), red));
            b = vaddq_s16(b, vaddq_s16(vaddq_s16(blue, blue), scaled(blue, -14942)));
        }
        uint8x8x3_t pixels;
        pixels.val[0] = vqmovun_s16(r), pixels.val[1] = vqmovun_s16(g), pixels.val[2] = vqmovun_s16(b);
        vst3_u8(x + 8 <= count ? out + 3 * x : tail, pixels);
    }
    memcpy(out + 3 * (count - count % 8), tail, 3 * (size_t)(count % 8));
}

#endif
