// Writes a view of one frame to its place in a clip: it crops, scales, converts to RGB, normalises
// and lays out each row of the result while that row is in the CPU's cache.
//
// It knows only pointers, strides and filter taps, and calls no library. The caller, __init__.py,
// makes sure that every tap lies inside its plane.

#include "portable.h"

#if defined(__x86_64__)
#include "avx2.h"
#elif defined(__aarch64__)
#include "neon.h"
#endif

#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT
#endif

// These functions are compiled twice, so that the compiler may use SIMD in their plain loops too.
#define INLINE static inline __attribute__((always_inline))

#include "png.h"

// What is the same for all frames of a clip.
typedef struct {
    int64_t height, width;       // Of the result.
    Filter rows[2], columns[2];  // For the first plane, and for the other two.
    int64_t pixel_bytes;         // 1 if the source is planar, and 3 or 4 if it is packed RGB.
    int64_t row_stride, column_stride, channel_stride;  // Of the result, in bytes.
    int32_t is_yuv, is_float;
    Matrix matrix;
    float shift[3], scale[3];  // A float is (level - shift) / scale.
} Job;

typedef struct {
    const uint8_t *pixels;
    int64_t stride;
} Plane;

// A job with its tables, and one row of each stage.
typedef struct {
    Job job;
    Columns columns[2];
    uint8_t *packed;
    uint8_t *lines[3];
    int16_t *values[3];
    uint8_t *rgb[3];
} Workspace;

typedef struct {
    void (*blend_rows)(const uint8_t *, int64_t, const int16_t *, int64_t, uint8_t *, int64_t);
    void (*blend_columns)(const Columns *, const uint8_t *, int16_t *);
    void (*convert_colours)(Matrix, int16_t *const[3], uint8_t *const[3], int64_t);
} Loops;

// Setting up

static void *reserve(uintptr_t *next, int64_t bytes) {
    uintptr_t start = (*next + 63) & ~(uintptr_t)63;
    *next = start + bytes;
    return (void *)start;
}

static void find_extent(Columns *columns) {
    const Filter filter = columns->filter;
    int32_t one_end = filter.first[0], other_end = filter.first[columns->width - 1];
    int32_t right = one_end < other_end ? other_end : one_end;
    columns->left = one_end < other_end ? one_end : other_end;
    columns->count = right + filter.taps - columns->left;
    columns->is_crop = filter.taps == 1 && other_end - one_end == columns->width - 1;
}

static void arrange_quads(Columns *columns) {
    const Filter filter = columns->filter;
    const int64_t width = columns->width;
    const int taps_at_once = filter.taps == 3 || filter.taps == 4 ? 4 : 2;
    columns->quads_fit = 1;
    for (int64_t x = 0; x < width; x++) {
        // A flip reverses the filter, so either end of a quad may be its leftmost.
        int64_t quad_end = (x | 3) < width ? (x | 3) : width - 1;
        int32_t one_end = filter.first[x & ~3], other_end = filter.first[quad_end];
        int32_t start = one_end < other_end ? one_end : other_end;
        int32_t offset = filter.first[x] - start;
        if (offset + taps_at_once > 16) columns->quads_fit = 0;
        columns->starts[x / 4] = start - columns->left;

        uint8_t *picks = columns->picks + 4 * x;
        picks[0] = offset;
        picks[2] = offset + 1;
        picks[1] = picks[3] = 0x80;  // This index picks a zero.
        for (int64_t tap = 0; tap < filter.taps; tap++) {
            int64_t at = (tap & ~1) * padded(width) + 2 * x + (tap & 1);
            columns->pairs[at] = filter.weights[x * filter.taps + tap];
        }
    }
}

// Lays out a workspace whose rows follow at `next`. Returns the address after the last.
static uintptr_t lay_out(const Job *job, Workspace *work, uintptr_t next) {
    const int64_t width = padded(job->width);
    for (int kind = 0; kind < 2; kind++) {
        Columns *columns = &work->columns[kind];
        columns->filter = job->columns[kind];
        columns->width = job->width;
        find_extent(columns);
        columns->starts = reserve(&next, width / 4 * sizeof(int32_t));
        columns->picks = reserve(&next, 4 * width);
        columns->pairs = reserve(&next, (columns->filter.taps + 1) * width * sizeof(int16_t));
    }
    work->packed = reserve(&next, job->pixel_bytes * work->columns[0].count);
    for (int channel = 0; channel < 3; channel++) {
        work->lines[channel] = reserve(&next, work->columns[channel > 0].count + PADDING);
        work->values[channel] = reserve(&next, width * sizeof(int16_t));
        work->rgb[channel] = reserve(&next, width);
    }
    return next;
}

EXPORT int64_t workspace_bytes(const Job *job) {
    Workspace unused;
    return lay_out(job, &unused, sizeof(Workspace)) + 64;
}

// `work` is `workspace_bytes` of zeros. The job's filters must outlive it.
EXPORT void set_up(const Job *job, Workspace *work) {
    work->job = *job;
    lay_out(job, work, (uintptr_t)(work + 1));
    arrange_quads(&work->columns[0]);
    arrange_quads(&work->columns[1]);
}

// One row

INLINE void copy(const uint8_t *restrict from, uint8_t *restrict to, int64_t count) {
    for (int64_t x = 0; x < count; x++) to[x] = from[x];
}

// Returns `count` bytes of row `y`, scaled vertically. They are in `line`, or still in the plane.
INLINE const uint8_t *scaled_line(Loops loops, Filter rows, int64_t y, Plane plane, int64_t left,
                                  int64_t count, uint8_t *line) {
    const uint8_t *top = plane.pixels + rows.first[y] * plane.stride + left;
    if (rows.taps == 1) return top;
    loops.blend_rows(top, plane.stride, rows.weights + y * rows.taps, rows.taps, line, count);
    return line;
}

INLINE void unpack(const uint8_t *restrict packed, int pixel_bytes, int64_t count,
                   uint8_t *restrict red, uint8_t *restrict green, uint8_t *restrict blue) {
    for (int64_t x = 0; x < count; x++) {
        red[x] = packed[pixel_bytes * x];
        green[x] = packed[pixel_bytes * x + 1];
        blue[x] = packed[pixel_bytes * x + 2];
    }
}

INLINE void scale_packed(Loops loops, Workspace *work, Plane plane, int64_t y) {
    const int64_t step = work->job.pixel_bytes;
    const int64_t left = work->columns[0].left, count = work->columns[0].count;
    const int64_t bytes = (count - 1) * step + 3;
    const uint8_t *packed =
        scaled_line(loops, work->job.rows[0], y, plane, left * step, bytes, work->packed);
    uint8_t *const *lines = work->lines;
    if (step == 3) {
        unpack(packed, 3, count, lines[0], lines[1], lines[2]);
    } else {
        unpack(packed, 4, count, lines[0], lines[1], lines[2]);
    }
}

INLINE void widen(const uint8_t *restrict line, int16_t *restrict values, int64_t width) {
    for (int64_t x = 0; x < width; x++) values[x] = line[x] << FRACTION_BITS;
}

INLINE void narrow(const int16_t *restrict values, uint8_t *restrict levels, int64_t width) {
    for (int64_t x = 0; x < width; x++) {
        int16_t value = values[x] + (1 << (FRACTION_BITS - 1));
        levels[x] = to_byte(value >> FRACTION_BITS);
    }
}

INLINE int repeats_row(Filter rows, int64_t y) {
    return rows.taps == 1 && y > 0 && rows.first[y] == rows.first[y - 1];
}

// Points `lines` at row `y` of each plane, scaled vertically.
INLINE void scale_vertically(Loops loops, Workspace *work, const Plane planes[3], int64_t y,
                             const uint8_t *lines[3]) {
    if (work->job.pixel_bytes > 1) {
        scale_packed(loops, work, planes[0], y);
        return;
    }
    for (int channel = 0; channel < 3; channel++) {
        const Filter rows = work->job.rows[channel > 0];
        if (repeats_row(rows, y)) continue;
        const Columns *columns = &work->columns[channel > 0];
        uint8_t *own_line = work->lines[channel];
        const uint8_t *line =
            scaled_line(loops, rows, y, planes[channel], columns->left, columns->count, own_line);
        if (columns->is_crop) {
            lines[channel] = line;
        } else if (line != own_line) {
            copy(line, own_line, columns->count);  // Scaling it will need the padding.
        }
    }
}

// Scales row `y` of YUV into `values`. For RGB, it points `rgb` at the three channels instead.
INLINE void scale_horizontally(Loops loops, Workspace *work, const uint8_t *const lines[3],
                               int64_t y, const uint8_t *rgb[3]) {
    const Job *job = &work->job;
    for (int channel = 0; channel < 3; channel++) {
        if (repeats_row(job->rows[channel > 0], y)) continue;
        const Columns *columns = &work->columns[channel > 0];
        if (columns->is_crop && job->is_yuv) {
            widen(lines[channel], work->values[channel], job->width);
        } else if (columns->is_crop) {
            rgb[channel] = lines[channel];
        } else {
            loops.blend_columns(columns, lines[channel], work->values[channel]);
            if (!job->is_yuv) narrow(work->values[channel], work->rgb[channel], job->width);
        }
    }
}

// This divides, and does not multiply, so that it gives exactly what torch gives on any device.
INLINE void normalise(const uint8_t *restrict levels, float shift, float scale,
                      float *restrict out, int64_t step, int64_t width) {
    for (int64_t x = 0; x < width; x++) out[x * step] = (levels[x] - shift) / scale;
}

INLINE void pack(const uint8_t *restrict red, const uint8_t *restrict green,
                 const uint8_t *restrict blue, uint8_t *restrict out, int64_t width) {
    for (int64_t x = 0; x < width; x++) {
        out[3 * x] = red[x];
        out[3 * x + 1] = green[x];
        out[3 * x + 2] = blue[x];
    }
}

INLINE int is_packed(const Job *job) {
    return !job->is_float && job->column_stride == 3 && job->channel_stride == 1;
}

INLINE void store_row(const Job *job, const uint8_t *const rgb[3], uint8_t *row) {
    const int64_t width = job->width, step = job->column_stride;
    if (is_packed(job)) {
        pack(rgb[0], rgb[1], rgb[2], row, width);
        return;
    }
    for (int channel = 0; channel < 3; channel++) {
        const uint8_t *levels = rgb[channel];
        uint8_t *out = row + channel * job->channel_stride;
        float shift = job->shift[channel], scale = job->scale[channel];
        if (job->is_float && step == sizeof(float)) {
            normalise(levels, shift, scale, (float *)out, 1, width);
        } else if (job->is_float) {
            normalise(levels, shift, scale, (float *)out, step / (int64_t)sizeof(float), width);
        } else if (step == 1) {
            copy(levels, out, width);
        } else {
            for (int64_t x = 0; x < width; x++) out[x * step] = levels[x];
        }
    }
}

INLINE void finish_row(Loops loops, Workspace *work, const uint8_t *const rgb[3], uint8_t *row) {
    const Job *job = &work->job;
    // Planes of bytes whose rows are whole vectors need no copy.
    if (job->is_yuv && job->column_stride == 1 && job->width % PADDING == 0) {
        uint8_t *channels[3] = {row, row + job->channel_stride, row + 2 * job->channel_stride};
        loops.convert_colours(job->matrix, work->values, channels, job->width);
        return;
    }
    if (job->is_yuv) loops.convert_colours(job->matrix, work->values, work->rgb, job->width);
    store_row(job, rgb, row);
}

// One frame

enum { ROWS_AHEAD = 8, CACHE_LINE = 64 };

INLINE void prefetch(const uint8_t *start, int64_t bytes) {
    for (int64_t x = 0; x < bytes; x += CACHE_LINE) __builtin_prefetch(start + x);
}

// A new clip is in no cache, and its rows of bytes are too short for the CPU to fetch ahead itself.
INLINE void prefetch_row(const Job *job, const uint8_t *row) {
    if (is_packed(job)) return prefetch(row, 3 * job->width);
    if (job->column_stride > 1) return;
    for (int channel = 0; channel < 3; channel++) {
        prefetch(row + channel * job->channel_stride, job->width);
    }
}

INLINE void write_rows(Loops loops, Workspace *work, const Plane planes[3], uint8_t *out) {
    const Job *job = &work->job;
    const Columns *columns = &work->columns[0];
    int stays_packed = job->pixel_bytes == 3 && is_packed(job) && columns->is_crop;
    const uint8_t *lines[3] = {work->lines[0], work->lines[1], work->lines[2]};
    const uint8_t *rgb[3] = {work->rgb[0], work->rgb[1], work->rgb[2]};
    for (int64_t y = 0; y < job->height; y++) {
        uint8_t *row = out + y * job->row_stride;
        if (y + ROWS_AHEAD < job->height) prefetch_row(job, row + ROWS_AHEAD * job->row_stride);
        if (stays_packed) {
            int64_t left = 3 * columns->left, bytes = 3 * job->width;
            const uint8_t *line = scaled_line(loops, job->rows[0], y, planes[0], left, bytes, row);
            if (line != row) copy(line, row, bytes);
        } else {
            scale_vertically(loops, work, planes, y, lines);
            scale_horizontally(loops, work, lines, y, rgb);
            finish_row(loops, work, rgb, row);
        }
    }
}

EXPORT void write_portably(Workspace *work, const Plane planes[3], uint8_t *out) {
    write_rows((Loops){blend_rows, blend_columns, convert_colours}, work, planes, out);
}

#ifdef SIMD

SIMD static void blend_any_rows(const uint8_t *top, int64_t stride, const int16_t *weights,
                                int64_t taps, uint8_t *line, int64_t count) {
    if (count < 32) return blend_rows(top, stride, weights, taps, line, count);
    // With a constant number of taps, the compiler unrolls the loop over them.
    if (taps == 2) return simd_blend_rows(top, stride, weights, 2, line, count);
    if (taps == 3) return simd_blend_rows(top, stride, weights, 3, line, count);
    if (taps == 4) return simd_blend_rows(top, stride, weights, 4, line, count);
    simd_blend_rows(top, stride, weights, taps, line, count);
}

SIMD static void blend_any_columns(const Columns *columns, const uint8_t *line, int16_t *values) {
    const int64_t taps = columns->filter.taps;
    if (!columns->quads_fit) return blend_columns(columns, line, values);
    if (taps <= 2) return simd_blend_columns(columns, line, values, 2);
    if (taps <= 4) return simd_blend_columns(columns, line, values, 4);
    simd_blend_columns(columns, line, values, taps);
}

EXPORT SIMD void write_with_simd(Workspace *work, const Plane planes[3], uint8_t *out) {
    write_rows((Loops){blend_any_rows, blend_any_columns, simd_convert_colours}, work, planes, out);
}

EXPORT int has_simd(void) {
    return cpu_has_simd();
}

#else

EXPORT int has_simd(void) {
    return 0;
}

#endif
