// The loops of portable.h for x86-64 with AVX2. A vector is two lanes of 16 bytes.

#include <cpuid.h>
#include <immintrin.h>

#define SIMD __attribute__((target("avx2")))

static int cpu_has_simd(void) {
    unsigned a, b, c, d, saved_registers;
    if (!__get_cpuid(1, &a, &b, &c, &d) || !(c & bit_OSXSAVE)) return 0;
    __asm__("xgetbv" : "=a"(saved_registers), "=d"(d) : "c"(0));
    int system_saves_vectors = (saved_registers & 6) == 6;
    return system_saves_vectors && __get_cpuid_count(7, 0, &a, &b, &c, &d) && (b & bit_AVX2);
}

SIMD static inline __m256i load(const void *address) {
    return _mm256_loadu_si256(address);
}

// Adds two rows of 32 bytes, times their weights, to four vectors of sums.
SIMD static inline void add_rows(__m256i sums[4], __m256i upper, __m256i lower, __m256i weights) {
    const __m256i zero = _mm256_setzero_si256();
    __m256i pairs[2] = {_mm256_unpacklo_epi8(upper, lower), _mm256_unpackhi_epi8(upper, lower)};
    for (int half = 0; half < 2; half++) {
        __m256i low = _mm256_madd_epi16(_mm256_unpacklo_epi8(pairs[half], zero), weights);
        __m256i high = _mm256_madd_epi16(_mm256_unpackhi_epi8(pairs[half], zero), weights);
        sums[2 * half] = _mm256_add_epi32(sums[2 * half], low);
        sums[2 * half + 1] = _mm256_add_epi32(sums[2 * half + 1], high);
    }
}

SIMD static inline __m256i narrowed(__m256i low, __m256i high, int bits) {
    return _mm256_packs_epi32(_mm256_srai_epi32(low, bits), _mm256_srai_epi32(high, bits));
}

// `count` is at least 32. The last vector overlaps the one before, so as to end with the row.
SIMD static inline void simd_blend_rows(const uint8_t *top, int64_t stride, const int16_t *weights,
                                        int64_t taps, uint8_t *line, int64_t count) {
    const __m256i half = _mm256_set1_epi32(1 << (WEIGHT_BITS - 1));
    for (int64_t next = 0; next < count; next += 32) {
        int64_t x = next < count - 32 ? next : count - 32;
        __m256i sums[4] = {half, half, half, half};
        int64_t tap = 0;
        for (; tap + 1 < taps; tap += 2) {
            const uint8_t *row = top + tap * stride + x;
            __m256i pair = _mm256_broadcastd_epi32(_mm_loadu_si32(weights + tap));
            add_rows(sums, load(row), load(row + stride), pair);
        }
        if (tap < taps) {
            __m256i row = load(top + tap * stride + x);
            add_rows(sums, row, _mm256_setzero_si256(), _mm256_set1_epi16(weights[tap]));
        }
        __m256i low = narrowed(sums[0], sums[1], WEIGHT_BITS);
        __m256i high = narrowed(sums[2], sums[3], WEIGHT_BITS);
        _mm256_storeu_si256((void *)(line + x), _mm256_packus_epi16(low, high));
    }
}

SIMD static inline void simd_blend_columns(const Columns *columns, const uint8_t *line,
                                           int16_t *values, int64_t taps) {
    const int bits = WEIGHT_BITS - FRACTION_BITS;
    const Columns table = *columns;
    for (int64_t x = 0; x < table.width; x += 16) {
        __m256i sums[2];
        for (int half = 0; half < 2; half++) {
            int64_t quad = x / 4 + 2 * half;
            const uint8_t *low = line + table.starts[quad];
            const uint8_t *high = line + table.starts[quad + 1];
            __m256i picks = load(table.picks + 16 * quad);
            sums[half] = _mm256_set1_epi32(1 << (bits - 1));
            const __m256i first = _mm256_loadu2_m128i((void *)high, (void *)low);
            for (int64_t tap = 0; tap < taps; tap += 2) {
                __m256i bytes = _mm256_loadu2_m128i((void *)(high + tap), (void *)(low + tap));
                if (taps == 4 && tap == 2) bytes = _mm256_srli_si256(first, 2);  // It saves a load.
                __m256i weights = load(table.pairs + tap * padded(table.width) + 8 * quad);
                __m256i products = _mm256_madd_epi16(_mm256_shuffle_epi8(bytes, picks), weights);
                sums[half] = _mm256_add_epi32(sums[half], products);
            }
        }
        __m256i quads = narrowed(sums[0], sums[1], bits);
        _mm256_storeu_si256((void *)(values + x), _mm256_permute4x64_epi64(quads, 0xD8));
    }
}

SIMD static inline __m256i times(__m256i values, int16_t coefficient) {
    return _mm256_mulhrs_epi16(values, _mm256_set1_epi16(coefficient));
}

SIMD static inline void simd_convert_colours(Matrix matrix, int16_t *const yuv[3],
                                             uint8_t *const rgb[3], int64_t width) {
    const __m256i neutral = _mm256_set1_epi16(NEUTRAL);
    for (int64_t x = 0; x < width; x += 32) {
        __m256i channels[3][2];
        for (int half = 0; half < 2; half++) {
            int64_t at = x + 16 * half;
            __m256i y = _mm256_sub_epi16(load(yuv[0] + at), _mm256_set1_epi16(matrix.black));
            __m256i u = _mm256_sub_epi16(load(yuv[1] + at), neutral);
            __m256i v = _mm256_sub_epi16(load(yuv[2] + at), neutral);
            __m256i luma = times(y, matrix.luma);
            luma = _mm256_add_epi16(luma, _mm256_set1_epi16(1 << (RGB_BITS - 1)));
            __m256i green = _mm256_add_epi16(times(u, matrix.green_u), times(v, matrix.green_v));
            channels[0][half] = _mm256_add_epi16(luma, times(v, matrix.red_v));
            channels[1][half] = _mm256_add_epi16(luma, green);
            channels[2][half] = _mm256_add_epi16(luma, times(u, matrix.blue_u));
        }
        for (int channel = 0; channel < 3; channel++) {
            __m256i low = _mm256_srai_epi16(channels[channel][0], RGB_BITS);
            __m256i high = _mm256_srai_epi16(channels[channel][1], RGB_BITS);
            __m256i bytes = _mm256_permute4x64_epi64(_mm256_packus_epi16(low, high), 0xD8);
            _mm256_storeu_si256((void *)(rgb[channel] + x), bytes);
        }
    }
}
