/* IR_POOL. A unit of work is one line of output pixels. The input lines under its windows are first combined into one,
 * in scratch memory, so overlapping windows share that.
 *
 * pool.isa.c has the cases that networks spend time in, with vectors across the channels of a channels-last tensor:
 * float32, and a maximum of bytes. pool_folds.c has the rest. */
#ifndef KEEL_BACKENDS_CPU_VECTOR_POOL_H
#define KEEL_BACKENDS_CPU_VECTOR_POOL_H

#include "backends/cpu/reference/spatial.h"
#include "backends/cpu/vector/folds.h"
#include "backends/cpu/vector/loop.h"
#include "backends/cpu/vector/steps.h"

typedef struct pool_params {
    work work;
    ir_pool_kind kind;
    uint8_t sign_bit; /* 0x80 for int8, whose order is that of uint8 with this bit flipped */
    int64_t channels, sample_stride;
    spatial_axis axes[IR_MAX_SPATIAL];
    const pool_span *spans[IR_MAX_SPATIAL]; /* for each output position of an axis */

    /* For pool_by_folds, which takes no window that is empty. */
    keel_dtype dtype, output_dtype;
    fold fold;
    const cast_steps *casts;
    int64_t deepest[IR_MAX_SPATIAL];  /* the largest count of an axis's spans */
    int64_t first_whole, whole_count; /* the outputs of a line whose windows are found at every position */
} pool_params;

typedef struct pool_tasks {
    range_task maximum, sum, byte_maximum, position;
} pool_tasks;

ISA_DECLARE(pool_tasks, pool_table);

bool pool_by_folds(const cpu_call *call, int64_t begin, int64_t end, void *scratch);
size_t pool_folds_scratch(const pool_params *p);

/* From one element of a span to the next, on an axis with that stride. A lone element's dilation may be huge. */
static inline int64_t pool_step(const pool_span *span, int64_t stride) {
    return span->count > 1 ? span->step * stride : 0;
}

/* What a span contributes to the divisor of a mean. */
static inline int64_t pool_share(const pool_params *p, const pool_span *span) {
    return p->kind == IR_POOL_SUM ? 1 : p->kind == IR_POOL_MEAN_PADDED ? span->padded_count : span->count;
}

#endif
