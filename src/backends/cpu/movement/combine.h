/* The loops that combine a scatter's updates into their targets, in order. Pure. */
#ifndef KEEL_BACKENDS_CPU_MOVEMENT_COMBINE_H
#define KEEL_BACKENDS_CPU_MOVEMENT_COMBINE_H

#include "ir/ir.h"

/* `count` picks of `bytes` each, at offsets from `to`. Their updates are `step` bytes apart. */
typedef struct update_line {
    char *to;
    const int64_t *offsets;
    const char *from;
    int64_t count, bytes, step;
} update_line;

typedef void (*update_loop)(const update_line *line);

/* NULL where there is none. */
update_loop update_loop_for(ir_combiner combiner, keel_dtype dtype);

#endif
