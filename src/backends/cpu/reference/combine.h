/* The combiners of reductions, scans and scatters, on widened values. All functions are pure. */
#ifndef KEEL_BACKENDS_CPU_REFERENCE_COMBINE_H
#define KEEL_BACKENDS_CPU_REFERENCE_COMBINE_H

#include "backends/cpu/reference/block.h"
#include "ir/ir.h"

/* Combines each value into the total at the same position. Totals are not rounded to `dtype`. */
void combine_each(ir_combiner combiner, keel_dtype dtype, scalar *totals, const scalar *values, int64_t count);

/* Combines the values into `total` in turn, replaces each with the total so far, and returns the last. */
scalar combine_running(ir_combiner combiner, keel_dtype dtype, scalar total, scalar *values, int64_t count);

#endif
