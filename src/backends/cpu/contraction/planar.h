/* A convolution over channels-first tensors, with its vectors along the lines of pixels. It suits the layers that
 * cannot fill a vector with channels, and those too light to repay a change of layout.
 *
 * The output is cut into blocks. The input under a block is first copied to a *band*, with its padding, and with a
 * stride split into *planes* that each have a stride of 1. Every tap then reads one unbroken run of the band. That run
 * also passes over the halo between the block's lines, and the sums made there are dropped. */
#ifndef KEEL_BACKENDS_CPU_CONTRACTION_PLANAR_H
#define KEEL_BACKENDS_CPU_CONTRACTION_PLANAR_H

#include "backends/cpu/contraction/window.h"

/* A tile sums this many output channels at most, over at most this many vectors of pixels. */
#define PLANAR_MAX_ROWS 4
#define PLANAR_MAX_VECTORS 8

static inline int planar_tile_vectors(int64_t rows) { return rows == 1 ? PLANAR_MAX_VECTORS : rows == 4 ? 3 : 4; }

/* Element e of plane p, in the block that starts at position i, is input origin + p * plane_step + (i + e) * step.
 * In a transposed convolution, position i stands for the `phases` outputs from i * phases on. */
typedef struct planar_axis {
    int64_t positions, block, phases;
    int64_t planes, extent;
    int64_t origin, plane_step, step;
    int64_t pitch, plane_pitch; /* in the band */
} planar_axis;

/* Sizes count elements. */
typedef struct planar_plan {
    window window;
    planar_axis axes[IR_MAX_SPATIAL];
    int64_t channel_pitch; /* in the band */
    int64_t band_size, sum_pitch;
    double cycles;
} planar_plan;

/* Chooses the block sizes. `cycles` is infinite if none fits the limits. */
planar_plan planar_plan_make(const window *w, int64_t lanes, int64_t element_size);

/* One term of a sum: where its run starts in the band, and its weight among those of an output channel. */
typedef struct planar_step {
    int32_t band, weight;
} planar_step;

/* Lists the steps of a phase, given the weight's strides along the input channels and the taps. Returns their number.
 */
int64_t planar_list_steps(const planar_plan *plan, const int64_t phase[IR_MAX_SPATIAL], int64_t channel_stride,
                          planar_step *steps);

typedef struct planar_product {
    const planar_step *steps;
    int64_t step_count;
    const void *band, *weights;
    int64_t weight_pitch; /* between output channels */
    void *sums;
    int64_t rows, length, sum_pitch; /* the length is rounded up to whole tiles */

    /* Where each row of sums is likely to be stored, for prefetching. */
    uintptr_t output, output_pitch;
} planar_product;

typedef struct planar_kernels {
    int64_t lanes;
    void (*multiply)(const planar_product *p);

    /* Copies `count` elements, which are a step apart on each side. It prefetches what is `ahead` bytes past them. */
    void (*copy)(void *to, int64_t to_step, const void *from, int64_t from_step, int64_t count, int64_t ahead);

    /* Runs the epilogue on a line of one channel's sums, and stores it. The sums may already lie in the target, whose
     * bias, scale and shift are single numbers. NULL for a type with no epilogue. */
    void (*finish)(const epilogue_target *to, const void *sums, int64_t count);
} planar_kernels;

ISA_DECLARE(planar_kernels, planar_float32_table);
ISA_DECLARE(planar_kernels, planar_float64_table);
ISA_DECLARE(planar_kernels, planar_int32_table);
ISA_DECLARE(planar_kernels, planar_int64_table);

#endif
