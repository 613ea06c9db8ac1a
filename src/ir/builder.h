/* Adds checked nodes to a graph, so that a lowering reads like its formula.
 *
 * Errors are sticky. The first is kept in `err`; after it every call does nothing and returns a placeholder, a float32
 * value of rank 0 whose `dims` are all 1. So no call returns NULL, and only code that loops or indexes by what it has
 * built needs to ask ir_failed. A NULL passed for a required value is an error too.
 *
 * An axis may be negative, and counts from the end. Calls that would change nothing return their input. */
#ifndef KEEL_IR_BUILDER_H
#define KEEL_IR_BUILDER_H

#include "ir/ir.h"

typedef struct ir_builder {
    ir_graph *graph;
    const ir_origin *origin; /* given to each new node */
    keel_status status;
    keel_error *err;
} ir_builder;

ir_builder ir_builder_make(ir_graph *graph, keel_error *err);

static inline bool ir_failed(const ir_builder *b) { return b->status != KEEL_OK; }

/* Records an error unless there is one already, and returns the placeholder. */
KEEL_PRINTF(3) ir_value ir_fail(ir_builder *b, keel_status status, const char *format, ...);

/* Zeroed memory that lasts as long as the graph. NULL, with an error recorded, if memory runs out. */
void *ir_alloc(ir_builder *b, size_t count, size_t item_size);

/* Adds a copy of any node, with its inputs, attributes and program. The functions below are all built on this. */
ir_value ir_add(ir_builder *b, const ir_node *node);

/* Gives one result of a node that has several. Ask for each result at most once. */
ir_value ir_pick(ir_builder *b, ir_value node, int64_t index);

/* Appends a result to the graph. */
void ir_deliver(ir_builder *b, ir_result result);
static inline void ir_add_result(ir_builder *b, ir_value value, int overwrites) {
    ir_deliver(b, (ir_result){.value = value, .overwrites = overwrites});
}

/* ---- Sources ---- */

ir_value ir_input(ir_builder *b, int index, keel_dtype dtype, tensor_shape shape);
ir_value ir_constant_value(ir_builder *b, ir_constant *constant, keel_dtype dtype, tensor_shape shape);

/* Values of rank 0, converted to `dtype` by scalar_cast. Maps take them as immediates. */
ir_value ir_float(ir_builder *b, keel_dtype dtype, double value);
ir_value ir_int(ir_builder *b, keel_dtype dtype, int64_t value);

/* Whether x is such a value or a view of one. If so, `*out` gets the number. */
bool ir_as_scalar(ir_value x, scalar *out);

ir_value ir_iota(ir_builder *b, int64_t count);

/* int64 of `shape`, where each element is its own position along `axis`. */
ir_value ir_iota_along(ir_builder *b, tensor_shape shape, int axis);

/* int64 of the layout's shape, where each element is `first` plus its own offset in that layout. */
ir_value ir_offsets(ir_builder *b, const tensor_layout *layout, int64_t first);

ir_value ir_random(ir_builder *b, ir_value key, int64_t stream, keel_dtype dtype, tensor_shape shape);

/* ---- Views ---- */

/* One size may be -1. */
ir_value ir_reshape(ir_builder *b, ir_value x, tensor_shape shape);
ir_value ir_permute(ir_builder *b, ir_value x, axis_order order);

/* Adds leading axes as NumPy does. */
ir_value ir_broadcast(ir_builder *b, ir_value x, tensor_shape shape);
ir_value ir_slice(ir_builder *b, ir_value x, const ir_slice_attrs *slice, tensor_shape shape);
ir_value ir_strided(ir_builder *b, ir_value x, const tensor_layout *layout, int64_t offset);

ir_value ir_slice_axis(ir_builder *b, ir_value x, int axis, int64_t start, int64_t count, int64_t step);
ir_value ir_select(ir_builder *b, ir_value x, int axis, int64_t index); /* drops the axis */
ir_value ir_transpose(ir_builder *b, ir_value x, int axis, int other_axis);
ir_value ir_move_axis(ir_builder *b, ir_value x, int from, int to);
ir_value ir_unsqueeze(ir_builder *b, ir_value x, int axis);    /* `axis` is an axis of the result */
ir_value ir_squeeze(ir_builder *b, ir_value x, uint32_t axes); /* a bit for each; they must have size 1 */

/* Merges the axes from `first` to `last`, both included. */
ir_value ir_flatten(ir_builder *b, ir_value x, int first, int last);

/* ---- Elementwise. Operands broadcast against each other, and must already have the same dtype. ---- */

ir_value ir_cast(ir_builder *b, ir_value x, keel_dtype dtype);
ir_value ir_map1(ir_builder *b, map_opcode opcode, ir_value x);
ir_value ir_map2(ir_builder *b, map_opcode opcode, ir_value x, ir_value y);
ir_value ir_where(ir_builder *b, ir_value condition, ir_value x, ir_value y);

/* ir_map2 with a literal in x's dtype, on the right or on the left. */
ir_value ir_map_with(ir_builder *b, map_opcode opcode, ir_value x, double y);
ir_value ir_map_from(ir_builder *b, map_opcode opcode, double x, ir_value y);

/* ---- Moving data ---- */

ir_value ir_bitcast(ir_builder *b, ir_value x, keel_dtype dtype, tensor_shape shape);
ir_value ir_concat(ir_builder *b, const ir_value *parts, size_t count, int axis);
ir_value ir_update(ir_builder *b, ir_value x, ir_value part, const ir_slice_attrs *slice);
ir_value ir_update_axis(ir_builder *b, ir_value x, ir_value part, int axis, int64_t start, int64_t step);

/* Adds `before[i]` and `after[i]` elements of `fill`, which has rank 0, to each axis i. A negative amount crops. */
ir_value ir_pad(ir_builder *b, ir_value x, const int64_t *before, const int64_t *after, ir_value fill);

/* The indices may have any integer dtype, and broadcast against each other. `updates` broadcasts too. */
ir_value ir_gather(ir_builder *b, ir_value x, int axis, const ir_value *indices, int count, bool wrap);
ir_value ir_scatter(ir_builder *b, ir_value x, int axis, const ir_value *indices, int count, bool wrap,
                    ir_value updates, ir_combiner combiner);

/* index_select, with an index of any rank. */
ir_value ir_take(ir_builder *b, ir_value x, int axis, ir_value index);

/* index_select along each axis that has a vector in `by_axis`, and not NULL. Adjacent axes share one gather. */
ir_value ir_take_each(ir_builder *b, ir_value x, const ir_value *by_axis);

/* torch.gather and torch.scatter: `index` has x's rank, and gives the position along `axis`. */
ir_value ir_take_along(ir_builder *b, ir_value x, int axis, ir_value index);
ir_value ir_put_along(ir_builder *b, ir_value x, int axis, ir_value index, ir_value updates, ir_combiner combiner);

ir_value ir_flip(ir_builder *b, ir_value x, int axis);
ir_value ir_flip_axes(ir_builder *b, ir_value x, uint32_t axes); /* a bit for each */

/* ---- Along axes. Sums and products of half types are refused: cast to float32 first. ---- */

#define IR_ALL_AXES(x) ((uint32_t)((1u << ir_rank(x)) - 1))

ir_value ir_reduce(ir_builder *b, ir_value x, ir_combiner combiner, uint32_t axes);
ir_value ir_mean(ir_builder *b, ir_value x, uint32_t axes);

typedef struct ir_moments {
    ir_value mean, variance; /* the variance is the biased one */
} ir_moments;

/* With the shape of a reduction. Those of no elements are NaN. */
ir_moments ir_moments_over(ir_builder *b, ir_value x, uint32_t axes, keel_dtype dtype);
ir_value ir_arg_reduce(ir_builder *b, ir_value x, ir_combiner combiner, int axis);
ir_value ir_scan(ir_builder *b, ir_value x, ir_combiner combiner, int axis);
ir_value ir_argsort(ir_builder *b, ir_value x, int axis, bool descending, int64_t count);
ir_value ir_topk(ir_builder *b, ir_value x, int axis, bool descending, int64_t count); /* an argsort that `is_topk` */
ir_value ir_softmax(ir_builder *b, ir_value x, int axis, bool log);

/* ---- Primitives that stay whole. Those that widen give dtype_compute of their first input. ---- */

/* Both have rank 2 or more, and their batch axes broadcast. */
ir_value ir_matmul(ir_builder *b, ir_value x, ir_value y);

/* `spatial` has the result's size for each spatial axis. */
ir_value ir_conv(ir_builder *b, ir_value x, ir_value weight, const ir_conv_attrs *attrs, const int64_t *spatial);
ir_value ir_pool(ir_builder *b, ir_value x, const ir_pool_attrs *attrs, const int64_t *spatial);

/* `weight`, `bias` and `mask` may be NULL, and broadcast. */
ir_value ir_norm(ir_builder *b, ir_value x, ir_value weight, ir_value bias, ir_norm_attrs attrs);
ir_value ir_attention(ir_builder *b, ir_value q, ir_value k, ir_value v, ir_value mask, ir_attention_attrs attrs);
ir_value ir_embedding_bag(ir_builder *b, ir_value table, ir_value indices, ir_value bounds, ir_value weights,
                          ir_bag_attrs attrs);

/* A node with several results. `inputs` has IR_DIRECTION_INPUTS for each of two directions. */
ir_value ir_recurrent(ir_builder *b, ir_cell cell, const ir_value *inputs);

typedef struct ir_cell_state {
    ir_value hidden;
    ir_value cell; /* NULL but for an LSTM */
} ir_cell_state;

/* Builds one step of such a layer from maps, without the projection. Its gates combine the two `from_` terms. */
ir_cell_state ir_cell_step(ir_builder *b, ir_cell cell, ir_value from_input, ir_value from_hidden, ir_cell_state state);

/* The two forms of IR_DEQUANTIZE. `depth` is the length of a row of the result. */
ir_value ir_dequantize(ir_builder *b, ir_value codes, ir_value scales, int64_t depth, bool is_rotated);
ir_value ir_widen_nibbles(ir_builder *b, ir_value nibbles);

/* Fails the run with KEEL_ERROR_VALUE and `message`, which is copied, unless every element of `condition` is true.
 * `condition` may also hold status codes: see IR_ASSERT. */
void ir_assert(ir_builder *b, ir_value condition, const char *message);

/* Fails the run as a gather along that axis would, unless every index is in range for its size, which is not 0. */
void ir_assert_indices(ir_builder *b, ir_value indices, int axis, int64_t size, bool wrap);

#endif
