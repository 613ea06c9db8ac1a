/* The static memory planner. It touches no shared state, so it is safe from any thread. */
#ifndef KEEL_PLAN_PLACE_H
#define KEEL_PLAN_PLACE_H

#include "base/heap.h"

typedef struct plan_block {
    size_t bytes;
    size_t first_step, last_step; /* both included */
    size_t offset;                /* the result: a multiple of TENSOR_ALIGNMENT */
} plan_block;

typedef struct plan_totals {
    size_t arena_bytes;
    size_t peak_live_bytes; /* no placement could do with less */
} plan_totals;

/* Gives each block an offset in one arena, so that no two that are alive at the same step share a byte. Scratch memory
 * comes from `memory`. Fails if that runs out or the total overflows; the offsets then mean nothing. */
KEEL_MUST_CHECK keel_status plan_place(plan_block *blocks, size_t count, heap *memory, plan_totals *totals,
                                       keel_error *err);

#endif
