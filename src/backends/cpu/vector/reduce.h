/* The parameters of IR_REDUCE and IR_ARG_REDUCE, which reduce_plan.c works out and reduce.c runs.
 *
 * A unit of work is some adjacent results, and their elements are read a tile at a time. A tile is used where it lies
 * if it can be. Otherwise a chain makes it in the first-level cache, by the node's own program or by a cast.
 *
 * Each tile gives a partial result for each of the unit's results. Every CASCADE_WIDTH of these are combined into one
 * of the next level, so the error of a sum grows only with the logarithm of its length. */
#ifndef KEEL_BACKENDS_CPU_VECTOR_REDUCE_H
#define KEEL_BACKENDS_CPU_VECTOR_REDUCE_H

#include "backends/cpu/vector/chain.h"
#include "backends/cpu/vector/folds.h"
#include "backends/cpu/vector/loop.h"

#define CASCADE_WIDTH 8
#define CASCADE_MOST_LEVELS 22

typedef struct tile_input {
    block_source source; /* each run is a row of a whole tile */
    int64_t row_stride, granule;
} tile_input;

typedef struct reduce_params {
    work work; /* split over each unit's parts */
    fold fold;
    const fold_loops *tile_loops; /* the fold's own, or ones that do the work of a chain as they read */
    const cast_steps *casts;
    keel_dtype output_dtype;
    bool finds_positions;
    bool by_rows;   /* each row of a tile goes into one result; otherwise each column does */
    bool has_chain; /* if so, `chain` and `inputs` are set */
    chain chain;
    tile_input inputs[MAP_MAX_INPUTS];
    int input_count;

    /* The loops' operands are the inputs, and for `units` then the output. */
    loop_axis along, across; /* the innermost reduced axis, and the innermost kept axis */
    int64_t along_chunk, across_chunk;
    loop_nest units;  /* the last axis steps along `across` */
    loop_nest tiles;  /* of one unit; the last axis steps along `along` */
    partition parts;  /* divides those tiles. The results of several parts follow the work's scratch memory */
    int levels;       /* of the cascade */
    size_t row_bytes; /* the room for one unit's results */
    size_t buffer_bytes;
} reduce_params;

/* A thread's scratch memory has the rows of each level and one more, and then a chain's buffers and registers. */
static inline size_t cascade_bytes(const reduce_params *p) {
    return (size_t)(p->levels * CASCADE_WIDTH + 1) * p->row_bytes;
}

bool reduce_parts(const cpu_call *call, int64_t begin, int64_t end, void *scratch);
keel_status reduce_run(const cpu_call *call);

#endif
