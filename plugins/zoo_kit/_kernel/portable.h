// The three inner loops in plain C. They define the result: avx2.h and neon.h give the same bytes.

#include <stdint.h>

enum {
    WEIGHT_BITS = 14,   // A filter's weights add up to 1 << WEIGHT_BITS.
    FRACTION_BITS = 6,  // A scaled value keeps this many bits below the point.
    RGB_BITS = 4,       // So many are left after a product with a coefficient of the matrix.
    NEUTRAL = 128 << FRACTION_BITS,
    PADDING = 32,       // A vector may read or write this many items past a row of the workspace.
};

// For each pixel of one axis of the result, `taps` weights for the source pixels from `first` on.
typedef struct {
    const int32_t *first;
    const int16_t *weights;
    int64_t taps;
} Filter;

// A filter of columns, with the same weights in the order in which vectors need them.
// Four pixels in a row make a quad, whose first taps must lie within 16 bytes of the source.
typedef struct {
    Filter filter;
    int64_t width;
    int64_t left, count;  // The source columns that it reads. A line holds only those.
    int is_crop, quads_fit;
    int32_t *starts;  // For each quad, where its 16 bytes start in the line.
    uint8_t *picks;   // For each quad, a shuffle that widens two taps of each pixel to 16 bits.
    int16_t *pairs;   // For each pair of taps, the two weights of each pixel.
} Columns;

// From YUV to RGB. `black` has FRACTION_BITS below the point, and the coefficients have 13.
typedef struct {
    int16_t black, luma, red_v, green_u, green_v, blue_u;
} Matrix;

static inline int64_t padded(int64_t count) {
    return (count + PADDING - 1) / PADDING * PADDING;
}

static inline int32_t rounded(int32_t value, int bits) {
    return (value + (1 << (bits - 1))) >> bits;
}

static inline uint8_t to_byte(int32_t value) {
    return value < 0 ? 0 : value > 255 ? 255 : value;
}

// Writes the weighted sum of `taps` rows, which lie `stride` apart.
static inline void blend_rows(const uint8_t *top, int64_t stride, const int16_t *weights,
                              int64_t taps, uint8_t *restrict line, int64_t count) {
    for (int64_t x = 0; x < count; x += PADDING) {
        int64_t length = count - x < PADDING ? count - x : PADDING;
        int32_t sums[PADDING];
        for (int64_t i = 0; i < length; i++) sums[i] = weights[0] * top[x + i];
        for (int64_t tap = 1; tap < taps; tap++) {
            const uint8_t *row = top + tap * stride + x;
            for (int64_t i = 0; i < length; i++) sums[i] += weights[tap] * row[i];
        }
        for (int64_t i = 0; i < length; i++) line[x + i] = to_byte(rounded(sums[i], WEIGHT_BITS));
    }
}

// Scales a line to the width of the result.
static inline void blend_columns(const Columns *columns, const uint8_t *line,
                                 int16_t *restrict values) {
    const Filter filter = columns->filter;
    for (int64_t x = 0; x < columns->width; x++) {
        const uint8_t *pixels = line + (filter.first[x] - columns->left);
        const int16_t *weights = filter.weights + x * filter.taps;
        int32_t sum = 0;
        for (int64_t tap = 0; tap < filter.taps; tap++) sum += weights[tap] * pixels[tap];
        values[x] = rounded(sum, WEIGHT_BITS - FRACTION_BITS);
    }
}

static inline int32_t product(int32_t value, int16_t coefficient) {
    return rounded(value * coefficient, 15);
}

static inline void convert_colours(Matrix matrix, int16_t *const yuv[3], uint8_t *const rgb[3],
                                   int64_t width) {
    for (int64_t x = 0; x < width; x++) {
        int32_t luma = product(yuv[0][x] - matrix.black, matrix.luma);
        int32_t u = yuv[1][x] - NEUTRAL;
        int32_t v = yuv[2][x] - NEUTRAL;
        int32_t green = luma + product(u, matrix.green_u) + product(v, matrix.green_v);
        rgb[0][x] = to_byte(rounded(luma + product(v, matrix.red_v), RGB_BITS));
        rgb[1][x] = to_byte(rounded(green, RGB_BITS));
        rgb[2][x] = to_byte(rounded(luma + product(u, matrix.blue_u), RGB_BITS));
    }
}
