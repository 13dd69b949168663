// Undoes the filters of a PNG's rows of 8-bit RGB, which are in section 9 of its specification.
//
// Each byte is stored as its difference from a prediction, made from the pixels to its left, above
// it, and above that to its left.

enum { NO_FILTER, SUB, UP, AVERAGE, PAETH };

INLINE int magnitude(int value) {
    return value < 0 ? -value : value;
}

// Returns the neighbour that is nearest to `left + above - corner`. A tie goes to the earlier.
INLINE int paeth(int left, int above, int corner) {
    int to_left = magnitude(above - corner);
    int to_above = magnitude(left - corner);
    int to_corner = magnitude(left + (above - 2 * corner));
    int upper = to_above <= to_corner ? above : corner;
    int to_upper = to_above <= to_corner ? to_above : to_corner;
    return to_left <= to_upper ? left : upper;
}

// `upper` is the row above, or null for the first row.
INLINE void undo_filter(int filter, uint8_t *restrict row, const uint8_t *restrict upper,
                        int64_t width) {
    uint8_t left[3] = {0}, corner[3] = {0};
    for (int64_t x = 0; x < 3 * width; x += 3) {
        for (int channel = 0; channel < 3; channel++) {
            int above = upper ? upper[x + channel] : 0;
            int prediction = left[channel];
            if (filter == AVERAGE) prediction = (prediction + above) / 2;
            if (filter == PAETH) prediction = paeth(prediction, above, corner[channel]);
            left[channel] = row[x + channel] += prediction;
            corner[channel] = above;
        }
    }
}

INLINE void add_row(uint8_t *restrict row, const uint8_t *restrict upper, int64_t count) {
    for (int64_t x = 0; x < count; x++) row[x] += upper[x];
}

// Each row starts with the number of its filter. Returns 0 if one is unknown.
EXPORT int undo_png_filters(uint8_t *rows, int64_t height, int64_t width) {
    const uint8_t *upper = 0;
    for (int64_t y = 0; y < height; y++) {
        uint8_t *row = rows + y * (3 * width + 1) + 1;
        const int filter = row[-1];
        if (filter > PAETH) return 0;
        if (filter == SUB) undo_filter(SUB, row, 0, width);
        if (filter == UP && upper) add_row(row, upper, 3 * width);
        if (filter == AVERAGE) undo_filter(AVERAGE, row, upper, width);
        if (filter == PAETH) undo_filter(PAETH, row, upper, width);
        upper = row;
    }
    return 1;
}
