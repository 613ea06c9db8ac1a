/* What the families that move elements share. Errors are sticky. */
#ifndef KEEL_ATEN_OPS_INDEXING_H
#define KEEL_ATEN_OPS_INDEXING_H

#include "aten/ops/formula.h"

/* ---- Shapes ---- */

/* Adds leading axes of size 1 until x has at least this rank. */
ir_value indexing_with_rank(ir_builder *b, ir_value x, int rank);

/* The product of two sizes. Fails, and gives 1, if either is negative or no tensor could be that large. */
int64_t indexing_size_product(aten_call *c, int64_t size, int64_t factor);

/* ---- Results that keep an operand's order in memory, as a later `view` may need ---- */

/* Returns `value` with the shape of `self` and its order in memory, as a clone would have them. */
void indexing_return_like_self(aten_call *c, ir_value value);

/* ---- Indices ---- */

/* Reads indices as int64. The argument must be int64 or int32, unless it is empty. */
ir_value indexing_read_index(aten_call *c, aten_name arg);

/* The same for an argument with at most one dimension. The result has exactly one. */
ir_value indexing_read_vector(aten_call *c, aten_name arg);

/* ir_take, which also fails on a bad index where the slices are empty, as index_select does. */
ir_value indexing_select(ir_builder *b, ir_value x, int axis, ir_value index);

/* int64 [count, rank]: the coordinates of all the true elements of a mask that has at least one axis. It makes a
 * demand, and returns as aten_demand does. */
KEEL_MUST_CHECK bool indexing_demand_nonzero(aten_call *c, ir_value mask, ir_value *out);

/* The indices of x[...], as IR_GATHER and IR_SCATTER take them. */
typedef struct advanced_index {
    ir_value indices[KEEL_MAX_RANK];
    int count;
    axis_order order; /* the permutation of x that makes the indexed axes adjacent: none, if they are already */
    int axis;         /* the first indexed axis, after that permutation */
} advanced_index;

static inline bool indexing_is_mask(ir_value index) { return index->dtype == KEEL_BOOL || index->dtype == KEEL_UINT8; }

/* Checks that a mask has the sizes of x's axes from `axis` on. */
bool indexing_check_mask(aten_call *c, ir_value x, int axis, ir_value mask);

/* Reads a list of None, integer tensors and masks. Each mask makes a demand, and it returns as aten_demand does. */
KEEL_MUST_CHECK bool indexing_resolve(aten_call *c, ir_value x, aten_operands list, advanced_index *out);

/* Moves each index into its axis's range, negative indices included. */
void indexing_clamp(ir_builder *b, ir_value x, advanced_index *index);

/* ---- Diagonals ---- */

typedef struct diagonal_span {
    int64_t row, column, length;
} diagonal_span;

diagonal_span indexing_diagonal(int64_t rows, int64_t columns, int64_t offset);

/* x with a diagonal of two of its axes replaced. `values` has x's other axes, and then the diagonal's. */
ir_value indexing_put_diagonal(aten_call *c, ir_value x, ir_value values, int64_t offset, int row_axis,
                               int column_axis);

#endif
