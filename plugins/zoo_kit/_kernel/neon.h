// The loops of portable.h for 64-bit Arm, which always has NEON.

#include <arm_neon.h>

#define SIMD

static int cpu_has_simd(void) {
    return 1;
}

// `count` is at least 16. The last vector overlaps the one before, so as to end with the row.
static inline void simd_blend_rows(const uint8_t *top, int64_t stride, const int16_t *weights,
                                   int64_t taps, uint8_t *line, int64_t count) {
    for (int64_t next = 0; next < count; next += 16) {
        int64_t x = next < count - 16 ? next : count - 16;
        const int32x4_t zero = vdupq_n_s32(0);
        int32x4_t sums[4] = {zero, zero, zero, zero};
        for (int64_t tap = 0; tap < taps; tap++) {
            uint8x16_t row = vld1q_u8(top + tap * stride + x);
            int16x8_t low = vreinterpretq_s16_u16(vmovl_u8(vget_low_u8(row)));
            int16x8_t high = vreinterpretq_s16_u16(vmovl_high_u8(row));
            sums[0] = vmlal_n_s16(sums[0], vget_low_s16(low), weights[tap]);
            sums[1] = vmlal_high_n_s16(sums[1], low, weights[tap]);
            sums[2] = vmlal_n_s16(sums[2], vget_low_s16(high), weights[tap]);
            sums[3] = vmlal_high_n_s16(sums[3], high, weights[tap]);
        }
        for (int half = 0; half < 2; half++) {
            int16x4_t low = vrshrn_n_s32(sums[2 * half], WEIGHT_BITS);
            int16x8_t values = vrshrn_high_n_s32(low, sums[2 * half + 1], WEIGHT_BITS);
            vst1_u8(line + x + 8 * half, vqmovun_s16(values));
        }
    }
}

static inline void simd_blend_columns(const Columns *columns, const uint8_t *line, int16_t *values,
                                      int64_t taps) {
    const Columns table = *columns;
    for (int64_t quad = 0; 4 * quad < table.width; quad++) {
        const uint8_t *start = line + table.starts[quad];
        uint8x16_t picks = vld1q_u8(table.picks + 16 * quad);
        int32x4_t low = vdupq_n_s32(0);
        int32x4_t high = vdupq_n_s32(0);
        for (int64_t tap = 0; tap < taps; tap += 2) {
            int16x8_t pixels = vreinterpretq_s16_u8(vqtbl1q_u8(vld1q_u8(start + tap), picks));
            int16x8_t weights = vld1q_s16(table.pairs + tap * padded(table.width) + 8 * quad);
            low = vmlal_s16(low, vget_low_s16(pixels), vget_low_s16(weights));
            high = vmlal_high_s16(high, pixels, weights);
        }
        int32x4_t sums = vpaddq_s32(low, high);
        vst1_s16(values + 4 * quad, vrshrn_n_s32(sums, WEIGHT_BITS - FRACTION_BITS));
    }
}

static inline void simd_convert_colours(Matrix matrix, int16_t *const yuv[3], uint8_t *const rgb[3],
                                        int64_t width) {
    for (int64_t x = 0; x < width; x += 8) {
        int16x8_t y = vsubq_s16(vld1q_s16(yuv[0] + x), vdupq_n_s16(matrix.black));
        int16x8_t u = vsubq_s16(vld1q_s16(yuv[1] + x), vdupq_n_s16(NEUTRAL));
        int16x8_t v = vsubq_s16(vld1q_s16(yuv[2] + x), vdupq_n_s16(NEUTRAL));
        int16x8_t luma = vqrdmulhq_n_s16(y, matrix.luma);
        int16x8_t red = vaddq_s16(luma, vqrdmulhq_n_s16(v, matrix.red_v));
        int16x8_t green = vaddq_s16(luma, vqrdmulhq_n_s16(u, matrix.green_u));
        green = vaddq_s16(green, vqrdmulhq_n_s16(v, matrix.green_v));
        int16x8_t blue = vaddq_s16(luma, vqrdmulhq_n_s16(u, matrix.blue_u));
        vst1_u8(rgb[0] + x, vqrshrun_n_s16(red, RGB_BITS));
        vst1_u8(rgb[1] + x, vqrshrun_n_s16(green, RGB_BITS));
        vst1_u8(rgb[2] + x, vqrshrun_n_s16(blue, RGB_BITS));
    }
}
