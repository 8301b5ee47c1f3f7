/* What resampling and warping share on Arm. */
#include "kernels.h"

/* Adds four weighted RGB pixels to the first three sums. It reads 4 bytes past them. */
INLINE int32x4_t add_four_pixels(int32x4_t sums, const uint8_t *pixels, int16x4_t weights) {
    static const uint8_t WIDENED[2][16] = {{0, 255, 1, 255, 2, 255, 255, 255, 3, 255, 4, 255, 5, 255, 255, 255},
                                           {6, 255, 7, 255, 8, 255, 255, 255, 9, 255, 10, 255, 11, 255, 255, 255}};
    const uint8x16_t bytes = vld1q_u8(pixels);
    const int16x8_t first = vreinterpretq_s16_u8(vqtbl1q_u8(bytes, vld1q_u8(WIDENED[0])));
    const int16x8_t second = vreinterpretq_s16_u8(vqtbl1q_u8(bytes, vld1q_u8(WIDENED[1])));
    sums = vmlal_high_lane_s16(vmlal_lane_s16(sums, vget_low_s16(first), weights, 0), first, weights, 1);
    return vmlal_high_lane_s16(vmlal_lane_s16(sums, vget_low_s16(second), weights, 2), second, weights, 3);
}
