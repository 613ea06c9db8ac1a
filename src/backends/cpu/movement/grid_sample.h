/* The loops of IR_GRID_SAMPLE. A block of samples first finds its corners, which are the pixels that each one reads,
 * and then every channel is weighed with those. */
#ifndef KEEL_BACKENDS_CPU_MOVEMENT_GRID_SAMPLE_H
#define KEEL_BACKENDS_CPU_MOVEMENT_GRID_SAMPLE_H

#include "backends/cpu/simd/isa_table.h"
#include "backends/cpu/work.h"
#include "ir/sampling.h"

#define GRID_BLOCK 64
#define GRID_MAX_TAPS 4
#define GRID_MAX_CORNERS 16

/* The positions are row-major. */
typedef struct grid_params {
    work work; /* split over the blocks of all images */
    ir_grid_attrs attrs;
    keel_dtype dtype;
    int axes, corners;
    tensor_layout x, output;
    void (*sample)(const struct grid_params *p, void *to, const void *image, const void *const *positions,
                   int64_t count);
} grid_params;

/* Whether a position that is not finite makes its sample NaN, even though every corner is outside. */
static inline bool grid_shows_nan(const grid_params *p) { return p->axes == 2 && p->attrs.mode != IR_GRID_NEAREST; }

/* A position is reflected into [low, low + span]. */
typedef struct reflection {
    double low, span;
} reflection;

static inline reflection grid_reflection(const grid_params *p, int64_t size) {
    return p->attrs.align_corners ? (reflection){0, (double)(size - 1)} : (reflection){-0.5, (double)size};
}

typedef struct grid_loops {
    int64_t lanes;

    /* These take float32 and the half types, in an image whose offsets fit an int32. */

    /* For at least `lanes` channels, which are adjacent in the image and in the output. */
    void (*by_pixel)(const grid_params *p, void *to, const void *image, const void *const *positions, int64_t count);

    /* For a row-major output. */
    void (*by_plane)(const grid_params *p, void *to, const void *image, const void *const *positions, int64_t count);
} grid_loops;

ISA_DECLARE(grid_loops, grid_table);

#endif
