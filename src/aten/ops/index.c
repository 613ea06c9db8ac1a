/* Operators that pick elements by index or by mask. */
#include <inttypes.h>

#include "aten/ops/indexing.h"
#include "ir/selection.h"

static ir_value pick(ir_builder *b, ir_value x, const advanced_index *index) {
    return ir_gather(b, ir_permute(b, x, index->order), index->axis, index->indices, index->count, true);
}

static void lower_index(aten_call *c) {
    ir_value x = aten_read(c, "self");
    advanced_index index;
    if (indexing_resolve(c, x, aten_read_list(c, "indices"), &index)) aten_return(c, pick(c->b, x, &index));
}

static void lower_masked_index(aten_call *c) {
    ir_value x = aten_read(c, "self");
    advanced_index index;
    if (!indexing_resolve(c, x, aten_read_list(c, "indices"), &index)) return;
    ir_value fill = aten_operand(c, "fill", x->dtype);

    /* An index cannot be clamped into an empty axis, so such an axis gets one element, of the fill value. */
    tensor_shape shape = x->shape;
    for (int i = 0; i < index.count; i++) {
        int64_t *size = &shape.dims[index.order.axes[index.axis + i]];
        *size = max_i64(*size, 1);
    }
    if (ir_count(x) == 0) x = ir_broadcast(c->b, fill, shape);
    indexing_clamp(c->b, x, &index);
    aten_return(c, ir_where(c->b, aten_read(c, "mask"), pick(c->b, x, &index), fill));
}

static void lower_index_select(aten_call *c) {
    ir_value x = aten_read(c, "self");
    int axis = aten_axis(c, "dim", ir_rank(x));
    ir_value picked = indexing_select(c->b, at_least_1d(c->b, x), axis, indexing_read_vector(c, "index"));
    aten_return(c, ir_rank(x) == 0 ? ir_reshape(c->b, picked, SCALAR_SHAPE) : picked);
}

static void lower_gather(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = at_least_1d(b, aten_read(c, "self"));
    int axis = aten_axis(c, "dim", ir_rank(x));
    ir_value index = indexing_read_index(c, "index");
    if (ir_count(index) == 0) {
        aten_return(c, filled(b, x->dtype, index->shape, 0));
        return;
    }
    aten_return(c, ir_reshape(b, ir_take_along(b, x, axis, at_least_1d(b, index)), index->shape));
}

static void lower_take(aten_call *c) {
    ir_value index = indexing_read_index(c, "index");
    aten_return(c, ir_gather(c->b, flattened(c->b, aten_read(c, "self")), 0, &index, 1, true));
}

static void lower_take_along_dim(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = aten_read(c, "self");
    ir_value index = indexing_read_index(c, "indices");
    if (!aten_has(c, "dim")) {
        aten_return(c, ir_take(b, flattened(b, x), 0, flattened(b, index)));
        return;
    }
    int axis = aten_axis(c, "dim", ir_rank(x));
    tensor_shape shape = x->shape;
    shape.dims[axis] = ir_dim(index, axis);
    if (!aten_require(c,
                      ir_rank(x) == ir_rank(index) && ir_rank(x) > 0 && shape_broadcast(&shape, &index->shape, &shape),
                      "the indices do not fit the input's other dimensions")) {
        return;
    }
    /* PyTorch takes every index modulo the size. */
    index = ir_broadcast(b, ir_map_with(b, MAP_REMAINDER, index, (double)ir_dim(x, axis)), shape);
    shape.dims[axis] = ir_dim(x, axis);
    aten_return(c, ir_take_along(b, ir_broadcast(b, x, shape), axis, index));
}

static void lower_masked_select(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = aten_read(c, "self");
    ir_value mask = aten_read(c, "mask");
    tensor_shape shape = x->shape;
    aten_require(c, mask->dtype == KEEL_BOOL, "expected a bool mask, but got %s", keel_dtype_name(mask->dtype));
    aten_require(c, shape_broadcast(&shape, &mask->shape, &shape), "the mask does not broadcast against the input");
    ir_value positions;
    if (!indexing_demand_nonzero(c, flattened(b, ir_broadcast(b, mask, shape)), &positions)) return;
    aten_return(c, ir_take(b, flattened(b, ir_broadcast(b, x, shape)), 0, flattened(b, positions)));
}

static void lower_nonzero(aten_call *c) {
    ir_value x = aten_read(c, "self"), found;
    if (!indexing_demand_nonzero(c, at_least_1d(c->b, x), &found)) return;
    aten_return_ordered(c, ir_slice_axis(c->b, found, 1, 0, ir_rank(x), 1), (axis_order){{1, 0}});
}

static void lower_nonzero_by_axis(aten_call *c) {
    ir_value x = at_least_1d(c->b, aten_read(c, "self|condition")), found;
    if (!indexing_demand_nonzero(c, x, &found)) return;
    for (int axis = 0; axis < ir_rank(x); axis++) aten_return(c, ir_select(c->b, found, 1, axis));
}

static void lower_nonzero_static(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = aten_read(c, "self");
    ir_value found = ir_nonzero(b, at_least_1d(b, x), indexing_size_product(c, aten_int(c, "size"), 1));
    found = ir_slice_axis(b, found, 1, 0, ir_rank(x), 1);
    aten_return(c,
                ir_where(b, ir_map_with(b, MAP_GE, found, 0), found, ir_int(b, KEEL_INT64, aten_int(c, "fill_value"))));
}

static void lower_one_hot(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = aten_read(c, "self");
    int64_t classes = aten_int(c, "num_classes");
    aten_require(c, x->dtype == KEEL_INT64, "expected int64 classes, but got %s", keel_dtype_name(x->dtype));
    if (classes == -1) {
        scalar largest;
        aten_require(c, ir_count(x) > 0, "an empty tensor does not tell the number of classes");
        if (!aten_demand(c, ir_reduce(b, x, IR_MAX, IR_ALL_AXES(x)), &largest)) return;
        classes = max_i64(0, min_i64(largest.i, SHAPE_MAX_ELEMENTS)) + 1;
    }
    aten_require(c, classes > 0, "cannot have %" PRId64 " classes", classes);
    ir_value in_range = both(b, ir_map_with(b, MAP_GE, x, 0), ir_map2(b, MAP_LT, x, ir_int(b, KEEL_INT64, classes)));
    ir_assert(b, in_range, "a class is negative, or not below num_classes");
    aten_return_as(c, ir_map2(b, MAP_EQ, ir_unsqueeze(b, x, -1), ir_iota(b, classes)), KEEL_INT64);
}

static const aten_row rows[] = {
    {"index.Tensor _unsafe_index.Tensor", "Tensor self, Tensor?[] indices", lower_index, 0, 0},
    {"_unsafe_masked_index", "Tensor self, Tensor mask, Tensor?[] indices, Scalar fill", lower_masked_index, 0, 0},
    {"index_select", "Tensor self, int dim, Tensor index", lower_index_select, 0, 0},
    {"gather", "Tensor self, int dim, Tensor index, *, bool sparse_grad=False", lower_gather, 0, 0},
    {"take", "Tensor self, Tensor index", lower_take, 0, 0},
    {"take_along_dim", "Tensor self, Tensor indices, int? dim=None", lower_take_along_dim, 0, 0},
    {"masked_select", "Tensor self, Tensor mask", lower_masked_select, 0, 0},
    {"nonzero argwhere", "Tensor self", lower_nonzero, 0, 0},
    {"nonzero_numpy", "Tensor self", lower_nonzero_by_axis, 0, 0},
    {"where", "Tensor condition", lower_nonzero_by_axis, 0, 0},
    {"nonzero_static", "Tensor self, *, SymInt size, int fill_value=-1", lower_nonzero_static, 0, 0},
    {"one_hot", "Tensor self, int num_classes=-1", lower_one_hot, 0, 0},
};

const aten_family aten_index_family = {"index", rows, COUNT_OF(rows), .takes_complex = true};
