/* The loops that combine a scatter's updates into their targets, in order. Pure. */
#ifndef KEEL_BACKENDS_CPU_MOVEMENT_COMBINE_H
#define KEEL_BACKENDS_CPU_MOVEMENT_COMBINE_H

#include "ir/ir.h"

/* A line of `count` picks (see picks.h) of `bytes` each, at offsets from `to`. Their updates are `step` bytes apart. */
typedef struct update_line {
    char *to;
    const int64_t *offsets;
    const char *from;
    int64_t count, bytes, step;

    /* For single elements, an offset must be below `limit`, and is multiplied by `scale`. Longer picks must have a
     * scale of 1 and no limit. */
    int64_t scale;
    uint64_t limit;
} update_line;

/* Returns false if it stops at an offset that is out of range. */
typedef bool (*update_loop)(const update_line *line);

/* Returns NULL if there is no loop for this combiner and dtype. */
update_loop update_loop_for(ir_combiner combiner, keel_dtype dtype);

#endif
