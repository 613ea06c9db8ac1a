/* The transforms of Winograd's minimal filtering, F(2x2, 3x3) and F(4x4, 3x3).
 *
 * The output is cut into *tiles* of size x size pixels, each of which depends on a *patch* of (size + 2) x (size + 2)
 * inputs. Once the patch and the filter are transformed, their convolution is one product at each of the patch's
 * points, in place of nine for each output.
 *
 * A filter of three dimensions is a stack of 3x3 *slices*. Each slice meets its own patch, and the products sum over
 * the slices as they do over the channels. */
#ifndef KEEL_BACKENDS_CPU_CONTRACTION_WINOGRAD_H
#define KEEL_BACKENDS_CPU_CONTRACTION_WINOGRAD_H

#include "backends/cpu/contraction/epilogue.h"
#include "backends/cpu/contraction/matrix.h"
#include "backends/cpu/simd/isa_table.h"

#define WINOGRAD_TAPS 3
#define WINOGRAD_MAX_SIDE 6
#define WINOGRAD_MAX_SLICES 7

static inline int winograd_side(int size) { return size + WINOGRAD_TAPS - 1; }
static inline int winograd_points(int size) { return winograd_side(size) * winograd_side(size); }

/* Rounds a stride up to an odd number of cache lines, so that the points of a patch or a filter do not compete for one
 * set of a cache. */
static inline int64_t winograd_spread_stride(int64_t floats) {
    const int64_t line = TENSOR_ALIGNMENT / sizeof(float);
    return (ceil_div(floats, line) | 1) * line;
}

/* One output tile, cropped to the image. */
typedef struct winograd_tile {
    epilogue_target target; /* at its first pixel */
    int64_t line_stride;    /* in pixels */
    int64_t height, width, channels;
} winograd_tile;

/* Transformed values are `point_stride` floats apart, and their channels are padded to a whole vector. */
typedef struct winograd_kernels {
    /* Transforms the filters of a packed panel of [9 taps, depth, columns], whose taps are taken in reverse if
     * `is_flipped`. */
    void (*transform_filters)(int size, const matrix *panel, int64_t depth, bool is_flipped, float *to,
                              int64_t point_stride);

    /* Transforms one patch. `pixels` has the patch in row-major order. */
    void (*transform_input)(int size, const float *const *pixels, int64_t channels, float *to, int64_t point_stride);

    /* Transforms the sums back into a tile, and runs the whole epilogue on it. */
    void (*transform_output)(int size, const float *from, int64_t point_stride, const winograd_tile *tile);
} winograd_kernels;

ISA_DECLARE(winograd_kernels, winograd_table);

#endif
