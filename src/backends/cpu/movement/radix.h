/* Stable radix sorting and selection. Each element becomes an integer key that rises in the order wanted. Pure. */
#ifndef KEEL_BACKENDS_CPU_MOVEMENT_RADIX_H
#define KEEL_BACKENDS_CPU_MOVEMENT_RADIX_H

#include "backends/cpu/reference/topk.h"
#include "base/dtype.h"

typedef struct sort_line {
    const void *data;
    keel_dtype dtype;
    int64_t stride;
    bool descending;
} sort_line;

/* Makes the entries for `count` elements from position `first`. Both zeros have one key, and every NaN has the
 * largest. */
void radix_load(sort_entry *out, const sort_line *line, int64_t first, int64_t count);

/* Returns the key of NaN in an ascending sort of a floating dtype. */
int64_t radix_nan_key(keel_dtype dtype);

typedef struct radix_key_range {
    int64_t low;
    uint64_t span; /* the highest key less the lowest */
} radix_key_range;

/* `count` is at least 1. */
radix_key_range radix_range(const sort_entry *items, int64_t count);

/* Gives the entries whose ranks are in [first, end), in order. They lie in one of the two arrays, each of which has
 * room for `count`. The other entries are lost. */
const sort_entry *radix_select(sort_entry *items, sort_entry *spare, int64_t count, int64_t first, int64_t end);

#endif
