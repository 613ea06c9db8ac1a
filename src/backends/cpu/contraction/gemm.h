/* The driver behind matmuls and convolutions. It cuts a batch of products into tasks for the team, and each task into
 * blocks that stay in the second-level cache and tiles that stay in registers.
 *
 * The left operand is never copied: tiles read its rows through pointers. The right operand is read in place if it is
 * packed as they read it, and is otherwise copied a panel at a time. The left operand's sizes count words (tile.h). */
#ifndef KEEL_BACKENDS_CPU_CONTRACTION_GEMM_H
#define KEEL_BACKENDS_CPU_CONTRACTION_GEMM_H

#include "backends/cpu/contraction/panel_copy.h"
#include "backends/cpu/contraction/panels.h"
#include "backends/cpu/contraction/thin.h"
#include "backends/cpu/contraction/window.h"
#include "backends/cpu/work.h"

typedef struct gemm_batch_axis {
    int64_t size, left_stride, right_stride;
} gemm_batch_axis;

/* The output is dense: [batch..., rows, groups * columns]. Group g multiplies the g-th part of each left segment. */
typedef struct gemm_problem {
    gemm_batch_axis batch[KEEL_MAX_RANK];
    int batch_rank;
    int64_t rows;
    int64_t left_stride;        /* between rows; for windows, between those that are side by side */
    const window_rows *windows; /* NULL if the left operand is a matrix */
    panel_format right;
    bool is_packed; /* otherwise `right` has one group, one tap, and a stride of 1 in depth or in columns */

    const tile_kernels *tiles; /* NULL for float32 */
    int64_t spare_rows;        /* what their `read_panel` needs beside a piece, in rows of it */
} gemm_problem;

/* The rows of `tiles` tiles, each below the last. */
typedef struct row_span {
    int64_t first, tiles;
    int height; /* may be 0 */
} row_span;

/* A float that takes many terms drifts, and stalls at 2^24 of them. So a pass sums at most SUM_DEPTH terms in
 * registers, this many passes add up in the output, and such runs of passes add up in doubles. */
#define GEMM_FLOAT_PASSES 32

typedef enum gemm_method {
    GEMM_TILES,
    GEMM_STREAM_ROWS,
    GEMM_SWEEP_ROWS,
    GEMM_DOT_COLUMNS,
    GEMM_STREAM_PANELS
} gemm_method;

/* Immutable once made. */
typedef struct gemm_plan {
    gemm_problem problem;
    gemm_method method;
    const tile_kernels *tiles;
    const thin_kernels *thin;
    int64_t products, segments, depth; /* `depth` is one group's part of a segment */
    int64_t group_panels;
    bool right_stays_cached; /* from one row block to the next */

    /* For prefetching: what a row adds to the left operand, on average, and how far beyond that a window reads. The
     * first is 0 if the left operand is small, or is not read from start to end. */
    int64_t left_row_bytes, left_lead_bytes;

    /* A tile's rows are adjacent, except in a strided transposed convolution. There a tile takes every row_step-th
     * pixel of one line, since those use the same taps, and `tile_rows` divides one such set of pixels. */
    int64_t row_step;
    partition tile_rows;

    partition row_blocks;                   /* of the tiles */
    partition column_blocks;                /* of the panels of all groups */
    partition segment_blocks, depth_blocks; /* the passes over the sum */
    int64_t run_passes;                     /* that add up in the output: GEMM_FLOAT_PASSES, or all for bare tiles */
    int64_t depth_unit;                     /* the steps that depth_blocks counts as one */
    work work;                              /* of products * column blocks * row blocks */
    partition shares;                       /* of its tasks, as team_run deals them to the threads */

    size_t segments_offset, patches_offset, panel_offset, totals_offset; /* in one thread's scratch memory */
} gemm_plan;

gemm_plan gemm_plan_make(const gemm_problem *problem, int threads);

/* Whether tiles may keep partial sums in the output, which then cannot take the residual's memory. */
bool gemm_takes_passes(int64_t taps, int64_t depth);

static inline int64_t gemm_pass_count(const gemm_plan *plan) {
    return plan->segment_blocks.count * plan->depth_blocks.count;
}

/* The words in so many columns of the output. */
static inline int64_t gemm_column_words(const gemm_plan *plan, int64_t columns) {
    return plan->tiles->bare_words ? columns * plan->tiles->bare_words : columns;
}

static inline int64_t gemm_row_words(const gemm_plan *plan) {
    return gemm_column_words(plan, plan->problem.right.groups.size * plan->problem.right.columns.size);
}

typedef struct gemm_operands {
    const float *left;
    const void *right;
    sink sink;

    /* May be NULL, for all. Otherwise the product is one of windows with a stride of 1, and a tile with no wanted
     * row is left out. */
    const bool *wanted_rows;

    const float *padding; /* one segment of what lies outside the windows' input; NULL for zeros */
    const void *context;  /* for the tiles' type */
} gemm_operands;

/* The task of a plan's work. */
bool gemm_multiply_blocks(const cpu_call *call, int64_t begin, int64_t end, void *scratch);

/* Uses the call's team, and the start of its scratch memory. */
void gemm_run(const gemm_plan *plan, const gemm_operands *operands, const cpu_call *call);

#endif
