/* Binary search, built from gathers. Errors are the builder's, and sticky. */
#ifndef KEEL_ATEN_OPS_SEARCH_H
#define KEEL_ATEN_OPS_SEARCH_H

#include "ir/builder.h"

/* The int64 position along the last axis of `sorted` at which each of `values` would be inserted: before its equals, or
 * after them. `sorted` has rank 1, or else the leading axes of `values`. Both have one dtype. */
ir_value aten_search_sorted(ir_builder *b, ir_value sorted, ir_value values, bool after_equals);

#endif
