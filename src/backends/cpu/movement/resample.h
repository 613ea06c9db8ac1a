/* The loops of IR_RESAMPLE. Along one axis a tensor is a line of pixels, each of `width` adjacent elements, and an
 * output pixel is a weighted sum of input pixels. Along the earlier of two axes, a pixel is a whole row. */
#ifndef KEEL_BACKENDS_CPU_MOVEMENT_RESAMPLE_H
#define KEEL_BACKENDS_CPU_MOVEMENT_RESAMPLE_H

#include "backends/cpu/simd/isa_table.h"
#include "ir/sampling.h"

typedef struct axis_taps {
    int64_t inputs, outputs, taps;
    const int64_t *windows;
    const void *weights;
} axis_taps;

typedef struct tap_window {
    int64_t first, count;
} tap_window;

static KEEL_INLINE tap_window window_of(const axis_taps *axis, int64_t output) {
    const int64_t *given = axis->windows + 2 * output;
    return (tap_window){min_i64(max_i64(given[0], -axis->taps), axis->inputs),
                        min_i64(max_i64(given[1], 0), axis->taps)};
}

static KEEL_INLINE int64_t pixel_of(const axis_taps *axis, tap_window window, int64_t tap) {
    return min_i64(max_i64(window.first + tap, 0), axis->inputs - 1);
}

/* KEEL_INT32 stands here for bytes that have been widened. */
typedef struct pixel_line {
    axis_taps axis;
    int64_t width;
    keel_dtype from_dtype, to_dtype;
    const void *from;
    int64_t origin, mask; /* input pixel i lies at (origin + i) & mask, so that `from` can be a ring */
} pixel_line;

static KEEL_INLINE int64_t first_element(const pixel_line *line, tap_window window, int64_t tap) {
    return ((line->origin + pixel_of(&line->axis, window, tap)) & line->mask) * line->width;
}

/* Writes the output pixels in [begin, end), with the first at `to`. */
typedef void (*pixel_weigher)(void *to, const pixel_line *line, int64_t begin, int64_t end);

/* A matrix of which the first `rows` rows exist, and the place of its transpose, which has `group` columns. */
typedef struct row_group {
    keel_dtype dtype;
    int64_t rows, group, row_stride;
    void *transposed; /* floats for half types, and int32 for bytes */
} row_group;

typedef struct resample_loops {
    int64_t lanes;
    pixel_weigher weigh; /* for a width of at least `lanes` */

    /* These move `columns` columns between a matrix and its transpose. `group` is a multiple of `lanes`, and the dtype
     * is not float64. */
    void (*transpose_in)(const row_group *g, const void *matrix, int64_t columns);
    void (*transpose_out)(const row_group *g, void *matrix, int64_t columns);
} resample_loops;

ISA_DECLARE(resample_loops, resample_table);

#endif
