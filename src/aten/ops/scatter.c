/* Operators that replace or combine some elements of a tensor. Wherever they can, they are one IR_SCATTER or IR_UPDATE
 * on the tensor itself, so that their in-place forms cost only the elements that they touch. */
#include <string.h>

#include "aten/ops/indexing.h"
#include "aten/ops/position.h"
#include "aten/ops/view_edit.h"
#include "aten/storage.h"
#include "ir/selection.h"

/* A tensor must have the expected dtype. A number is converted to it. */
static void require_source_dtype(aten_call *c, aten_name arg, keel_dtype expected) {
    keel_dtype dtype = aten_is_tensor(c, arg) ? aten_tensor_arg(c, arg)->dtype : expected;
    aten_require(c, dtype == expected, "expected a source of %s, but got %s", keel_dtype_name(expected),
                 keel_dtype_name(dtype));
}

static ir_value read_source(aten_call *c, aten_name arg, ir_value x) {
    require_source_dtype(c, arg, x->dtype);
    return aten_fitting_operand(c, arg, x->dtype);
}

static void require_source_shape(aten_call *c, ir_value source, const tensor_shape *shape) {
    aten_require(c, shape_equal(&source->shape, shape), "expected a source of shape %s, but got %s",
                 shape_format(shape).text, shape_format(&source->shape).text);
}

/* ---- x[...] = values ---- */

static ir_value put_at(ir_builder *b, ir_value x, const advanced_index *index, ir_value values, ir_combiner combiner) {
    axis_order back = order_row_major();
    for (int axis = 0; axis < ir_rank(x); axis++) back.axes[index->order.axes[axis]] = (uint8_t)axis;
    x = ir_permute(b, x, index->order);
    return ir_permute(b, ir_scatter(b, x, index->axis, index->indices, index->count, true, values, combiner), back);
}

/* For x[mask] = values, where every true element gets the same values, this is a `where`, which needs no demand for the
 * number of true elements. It gives NULL in any other case. */
static ir_value put_under_mask(aten_call *c, ir_value x, aten_operands list, ir_value values, bool accumulate) {
    ir_builder *b = c->b;
    ir_value mask = NULL;
    int axis = 0;
    if (list.count > (size_t)ir_rank(x)) return NULL;
    for (int i = 0; i < (int)list.count; i++) {
        if (!list.items[i]) continue;
        if (mask || !indexing_is_mask(list.items[i])) return NULL;
        mask = list.items[i];
        axis = i;
    }
    if (!mask || !indexing_check_mask(c, x, axis, mask)) return NULL;
    int trailing = ir_rank(x) - axis - ir_rank(mask);
    if (ir_count(values) == 1) values = ir_reshape(b, values, SCALAR_SHAPE);
    if (ir_rank(values) > trailing) return NULL;

    for (int i = 0; i < trailing; i++) mask = ir_unsqueeze(b, mask, -1);
    values = ir_broadcast(b, values, x->shape);
    return ir_where(b, ir_cast(b, mask, KEEL_BOOL), accumulate ? plus(b, x, values) : values, x);
}

static void lower_index_put(aten_call *c) {
    ir_value x = aten_read(c, "self");
    aten_operands list = aten_read_list(c, "indices");
    ir_value values = aten_operand(c, "values", x->dtype);
    bool accumulate = aten_bool(c, "accumulate");
    /* PyTorch may hand a single value to masked_fill, which takes any dtype. */
    if (ir_count(values) != 1) require_source_dtype(c, "values", x->dtype);
    ir_value result = put_under_mask(c, x, list, values, accumulate);
    if (!result) {
        advanced_index index;
        if (!indexing_resolve(c, x, list, &index)) return;
        result = put_at(c->b, x, &index, values, accumulate ? IR_SUM : IR_REPLACE);
    }
    indexing_return_like_self(c, result);
}

static void lower_masked_index_accumulate(aten_call *c) {
    ir_value x = aten_read(c, "self");
    advanced_index index;
    if (!indexing_resolve(c, x, aten_read_list(c, "indices"), &index)) return;
    indexing_clamp(c->b, x, &index);
    ir_value values = ir_where(c->b, aten_read(c, "mask"), read_source(c, "values", x), ir_int(c->b, x->dtype, 0));
    indexing_return_like_self(c, ir_count(x) == 0 ? x : put_at(c->b, x, &index, values, IR_SUM));
}

static void lower_put(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = flattened(b, aten_read(c, "self"));
    ir_value index = flattened(b, indexing_read_index(c, "index"));
    ir_value source = flattened(b, read_source(c, "source", x));
    require_source_shape(c, source, &index->shape);
    indexing_return_like_self(
        c, ir_scatter(b, x, 0, &index, 1, true, source, aten_bool(c, "accumulate") ? IR_SUM : IR_REPLACE));
}

/* Gives one element of the mask for each row of `shape`. A row is made of the trailing axes along which the mask is
 * broadcast. */
static ir_value mask_of_rows(ir_builder *b, ir_value mask, tensor_shape shape) {
    mask = ir_broadcast(b, mask, shape);
    while (mask->op == IR_BROADCAST) mask = mask->inputs[0];
    for (int axis = shape.rank - 1; axis >= 0 && ir_dim(mask, axis) == 1; axis--) shape.dims[axis] = 1;
    return flattened(b, ir_broadcast(b, mask, shape));
}

/* The k-th true row takes the k-th row of the source. The source's unused rows go to a spare row at the end, which is
 * then cut off. */
static void lower_masked_scatter(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = aten_read(c, "self"), mask = aten_read(c, "mask"), source = flattened(b, read_source(c, "source", x));
    tensor_shape shape = x->shape;
    aten_require(c, mask->dtype == KEEL_BOOL, "expected a bool mask, but got %s", keel_dtype_name(mask->dtype));
    aten_require(c, shape_broadcast(&shape, &mask->shape, &shape), "the mask does not broadcast against the input");
    x = ir_broadcast(b, x, shape);
    if (ir_count(x) == 0) {
        aten_return(c, x);
        return;
    }
    mask = mask_of_rows(b, mask, shape);
    int64_t rows = ir_count(mask), width = ir_count(x) / rows, given = min_i64(ir_count(source) / width, rows);
    ir_value places = flattened(b, ir_nonzero(b, mask, given + 1));
    ir_assert(b, ir_map_with(b, MAP_LT, ir_select(b, places, 0, given), 0),
              "the mask has more true elements than the source has elements");
    places = ir_slice_axis(b, places, 0, 0, given, 1);
    source = ir_reshape(b, ir_slice_axis(b, source, 0, 0, given * width, 1), SHAPE(given, width));
    const ir_value parts[] = {ir_reshape(b, x, SHAPE(rows, width)), filled(b, x->dtype, SHAPE(1, width), 0)};
    x = ir_scatter(b, ir_concat(b, parts, 2, 0), 0, &places, 1, true, source, IR_REPLACE);
    aten_return(c, ir_reshape(b, ir_slice_axis(b, x, 0, 0, rows, 1), shape));
}

/* ---- Along one axis ---- */

/* Where updates go: to whole slices, as in index_add, or to single elements, as in scatter. */
typedef struct scatter_targets {
    ir_value index;
    int axis;
    bool are_slices;
    bool rounds_once; /* PyTorch combines half types in float32, and not one update at a time */
} scatter_targets;

static ir_value combine(ir_builder *b, ir_value x, scatter_targets to, ir_value updates, ir_combiner combiner) {
    keel_dtype dtype = x->dtype;
    if (to.rounds_once && (combiner == IR_SUM || combiner == IR_PRODUCT)) {
        x = ir_cast(b, x, dtype_compute(dtype));
        updates = ir_cast(b, updates, x->dtype);
    }
    if (to.are_slices) return ir_cast(b, ir_scatter(b, x, to.axis, &to.index, 1, false, updates, combiner), dtype);
    return ir_count(to.index) == 0 ? ir_cast(b, x, dtype)
                                   : ir_cast(b, ir_put_along(b, x, to.axis, to.index, updates, combiner), dtype);
}

/* Sets x and the updates, each with at least one axis. */
static scatter_targets read_slices(aten_call *c, ir_value *x, ir_value *updates) {
    /* The dtypes may differ only under autocast, which widens them. */
    if (c->autocast == KEEL_NO_DTYPE) require_source_dtype(c, "source|src", aten_dtype_of(c, "self"));
    keel_dtype dtype = aten_promote_types(c, aten_dtype_of(c, "self"), aten_dtype_of(c, "source|src"));
    *x = at_least_1d(c->b, aten_operand(c, "self", dtype));
    *updates = at_least_1d(c->b, aten_operand(c, "source|src", dtype));
    scatter_targets to = {
        .index = indexing_read_vector(c, "index"), .axis = aten_axis(c, "dim", ir_rank(*x)), .are_slices = true};
    tensor_shape shape = (*x)->shape;
    shape.dims[to.axis] = ir_count(to.index);
    require_source_shape(c, *updates, &shape);
    return to;
}

/* The same for scatter, whose source may be a number, or larger than the index. */
static scatter_targets read_elements(aten_call *c, ir_value *x, ir_value *updates) {
    aten_name source = "source|src|value";
    ir_builder *b = c->b;
    *x = at_least_1d(b, aten_read(c, "self"));
    *updates = read_source(c, source, *x);
    scatter_targets to = {.index = at_least_1d(b, indexing_read_index(c, "index")),
                          .axis = aten_axis(c, "dim", ir_rank(*x)),
                          .rounds_once = true};
    if (aten_is_tensor(c, source) && ir_count(to.index) > 0) {
        ir_slice_attrs corner = {0};
        for (int axis = 0; axis < KEEL_MAX_RANK; axis++) corner.steps[axis] = 1;
        *updates = ir_slice(b, at_least_1d(b, *updates), &corner, to.index->shape);
    }
    return to;
}

static void lower_index_copy(aten_call *c) {
    ir_value x;
    ir_value updates;
    scatter_targets to = read_slices(c, &x, &updates);
    indexing_return_like_self(c, combine(c->b, x, to, updates, IR_REPLACE));
}

static void lower_index_add(aten_call *c) {
    ir_value x;
    ir_value updates;
    scatter_targets to = read_slices(c, &x, &updates);
    if (!aten_equals(c, "alpha", 1)) {
        updates = times(c->b, updates, aten_operand(c, "alpha", x->dtype));
    } else {
        /* PyTorch hands these cases to scatter_add. */
        to.rounds_once = ir_rank(x) > 1 && (to.axis == 0 || to.axis == ir_rank(x) - 1) &&
                         aten_tensor_arg(c, "index")->dtype == KEEL_INT64;
    }
    indexing_return_like_self(c, combine(c->b, x, to, updates, IR_SUM));
}

static void lower_index_fill(aten_call *c) {
    ir_value x = at_least_1d(c->b, aten_read(c, "self"));
    ir_value index = indexing_read_vector(c, "index");
    ir_value value = aten_fitting_operand(c, "value", x->dtype);
    aten_require(c, ir_rank(value) == 0, "expected a value with no dimensions");
    indexing_return_like_self(c,
                              ir_scatter(c->b, x, aten_axis(c, "dim", ir_rank(x)), &index, 1, true, value, IR_REPLACE));
}

static ir_combiner read_combiner(aten_call *c) {
    static const struct {
        const char *name;
        ir_combiner combiner;
    } known[] = {{"sum", IR_SUM},  {"add", IR_SUM}, {"mean", IR_SUM}, {"prod", IR_PRODUCT}, {"multiply", IR_PRODUCT},
                 {"amax", IR_MAX}, {"max", IR_MAX}, {"amin", IR_MIN}, {"min", IR_MIN}};
    for (size_t i = 0; i < COUNT_OF(known); i++) {
        if (strcmp(aten_string(c, "reduce?"), known[i].name) == 0) return known[i].combiner;
    }
    aten_invalid(c, "there is no reduction called '%s'", aten_string(c, "reduce?"));
    return IR_SUM;
}

/* For a variant: the combiner is named by the argument `reduce`. */
#define NAMED_COMBINER (-1)

static void lower_scatter(aten_call *c) {
    ir_value x;
    ir_value updates;
    scatter_targets to = read_elements(c, &x, &updates);
    ir_combiner combiner = c->variant == NAMED_COMBINER ? read_combiner(c) : (ir_combiner)c->variant;
    indexing_return_like_self(c, combine(c->b, x, to, updates, combiner));
}

static ir_value identity_of(ir_builder *b, ir_combiner combiner, keel_dtype dtype) {
    if (combiner == IR_SUM || combiner == IR_PRODUCT) return ir_int(b, dtype, combiner == IR_PRODUCT);
    scalar extreme = combiner == IR_MAX ? dtype_lowest(dtype) : dtype_highest(dtype);
    return dtype_is_float(dtype) ? ir_float(b, dtype, extreme.f) : ir_int(b, dtype, extreme.i);
}

enum { OF_SLICES, OF_ELEMENTS };

static void lower_scatter_reduce(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x;
    ir_value updates;
    scatter_targets to = c->variant == OF_SLICES ? read_slices(c, &x, &updates) : read_elements(c, &x, &updates);
    ir_combiner combiner = read_combiner(c);
    bool include_self = aten_bool(c, "include_self");
    if (!include_self) x = combine(b, x, to, identity_of(b, combiner, x->dtype), IR_REPLACE);
    x = combine(b, x, to, updates, combiner);
    if (strcmp(aten_string(c, "reduce"), "mean") == 0) {
        ir_value one = ir_int(b, x->dtype, 1);
        ir_value counts = combine(b, filled(b, x->dtype, x->shape, include_self), to, one, IR_SUM);
        counts = ir_where(b, ir_map_with(b, MAP_EQ, counts, 0), one, counts);
        x = ir_map2(b, dtype_is_inexact(x->dtype) ? MAP_DIV : MAP_DIV_FLOOR, x, counts);
    }
    indexing_return_like_self(c, x);
}

/* ---- The functional forms of writes through views ---- */

/* Writes the source through the view that `choose` makes of a copy of x. */
static void scatter_at_position(aten_call *c, ir_value x, ir_value source, int axis,
                                void (*choose)(aten_call *c, aten_tensor *view, int axis)) {
    aten_require(c, ir_rank(x) > 0, "the tensor must have at least one dimension");
    const aten_tensor *copy = storage_make_tensor(c->b, x, order_row_major());
    if (!copy) return;
    aten_tensor part = *copy;
    choose(c, &part, axis);
    require_source_shape(c, source, &part.layout.shape);
    if (ir_failed(c->b)) return;
    storage_write(c->b, &part, source);
    indexing_return_like_self(c, storage_read(c->b, copy));
}

static void lower_slice_scatter(aten_call *c) {
    ir_value x = aten_read(c, "self");
    ir_value source = aten_operand(c, "src", x->dtype);
    int axis = aten_axis(c, "dim", ir_rank(x));
    if (position_has_deferred_bound(c)) {
        scatter_at_position(c, x, source, axis, position_slice);
        return;
    }
    int64_t start = aten_int(c, "start"), end = aten_has(c, "end") ? aten_int(c, "end") : INT64_MAX;
    view_range range = view_slice_range(c, ir_dim(x, axis), start, end, aten_int(c, "step"));
    tensor_shape shape = x->shape;
    shape.dims[axis] = range.count;
    require_source_shape(c, source, &shape);
    indexing_return_like_self(c, ir_update_axis(c->b, x, source, axis, range.start, range.step));
}

static void lower_select_scatter(aten_call *c) {
    ir_value x = aten_read(c, "self");
    int axis = aten_axis(c, "dim", ir_rank(x));
    ir_value source = aten_operand(c, "src", x->dtype);
    if (aten_is_deferred(c, "index")) {
        scatter_at_position(c, x, source, axis, position_select);
        return;
    }
    int64_t index = view_index(c, "index", axis, ir_dim(x, axis));
    tensor_shape shape = x->shape;
    shape.dims[axis] = 1;
    source = ir_unsqueeze(c->b, source, axis);
    require_source_shape(c, source, &shape);
    indexing_return_like_self(c, ir_update_axis(c->b, x, source, axis, index, 1));
}

static void lower_diagonal_scatter(aten_call *c) {
    ir_value x = aten_read(c, "self");
    ir_value source = aten_operand(c, "src", x->dtype);
    int row_axis = aten_axis(c, "dim1", ir_rank(x));
    int column_axis = aten_axis(c, "dim2", ir_rank(x));
    indexing_return_like_self(c, indexing_put_diagonal(c, x, source, aten_int(c, "offset"), row_axis, column_axis));
}

static bool repeats_elements(const tensor_layout *layout) {
    for (int axis = 0; axis < layout->shape.rank; axis++) {
        if (layout->shape.dims[axis] > 1 && layout->strides[axis] == 0) return true;
    }
    return false;
}

/* The strides refer to a copy of the whole storage, or to a contiguous copy of an expanded tensor. */
static void lower_as_strided_scatter(aten_call *c) {
    ir_builder *b = c->b;
    aten_tensor self = *aten_tensor_arg(c, "self");
    position_demand_shift(c, &self);
    if (!view_require_whole_storage(c, &self)) return;
    ir_value source = aten_operand(c, "src", self.dtype);
    tensor_shape strides = aten_shape(c, "stride");
    tensor_layout part = {.shape = aten_shape(c, "size")};
    require_source_shape(c, source, &part.shape);
    aten_require(c, strides.rank == part.shape.rank, "expected as many strides as sizes");
    for (int axis = 0; axis < strides.rank; axis++)
        part.strides[axis] = indexing_size_product(c, strides.dims[axis], 1);
    bool is_expanded = repeats_elements(&self.layout);
    if (is_expanded) self = (aten_tensor){.layout = layout_dense(&self.layout.shape, NULL)};
    int64_t offset =
        aten_has(c, "storage_offset") ? indexing_size_product(c, aten_int(c, "storage_offset"), 1) : self.offset;
    if (ir_failed(b)) return;
    if (ir_count(source) == 0 || shape_count(&self.layout.shape) == 0) {
        indexing_return_like_self(c, aten_read(c, "self"));
        return;
    }

    int64_t end =
        max_i64(self.offset + layout_span(&self.layout), offset + min_i64(layout_span(&part), SHAPE_MAX_ELEMENTS));
    aten_tensor whole = {self.storage, self.dtype, layout_dense(&SHAPE(end), NULL), .is_conjugate = self.is_conjugate,
                         .is_negative = self.is_negative};
    ir_value storage = is_expanded ? flattened(b, aten_read(c, "self")) : aten_read_view(c, &whole);
    ir_value positions = ir_strided(b, ir_iota(b, ir_count(storage)), &part, offset);
    storage = ir_scatter(b, storage, 0, &positions, 1, false, source, IR_REPLACE);
    indexing_return_like_self(c, ir_strided(b, storage, &self.layout, self.offset));
}

static void lower_fill_diagonal(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = aten_read(c, "self");
    bool fits = ir_rank(x) >= 2;
    for (int axis = 1; ir_rank(x) > 2 && axis < ir_rank(x); axis++) fits &= ir_dim(x, axis) == ir_dim(x, 0);
    if (!aten_require(c, fits, "expected a matrix, or more dimensions that all have one size")) return;
    int64_t step = 1;
    for (int axis = 1; axis < ir_rank(x); axis++) step += shape_count_range(&x->shape, axis, ir_rank(x));
    bool wraps = aten_bool(c, "wrap") && ir_dim(x, 0) > ir_dim(x, 1);
    int64_t count = wraps ? ceil_div(ir_count(x), step) : min_i64(ir_dim(x, 0), ir_dim(x, 1));
    ir_value values = ir_broadcast(b, aten_operand(c, "fill_value", x->dtype), SHAPE(count));
    aten_write(c, "self", ir_reshape(b, ir_update_axis(b, flattened(b, x), values, 0, 0, step), x->shape));
    aten_return_view(c, aten_tensor_arg(c, "self"));
}

static const aten_row rows[] = {
    {"index_put _unsafe_index_put", "Tensor self, Tensor?[] indices, Tensor values, bool accumulate=False",
     lower_index_put, 0, 0},
    {"_index_put_impl", "Tensor self, Tensor?[] indices, Tensor values, bool accumulate=False, bool unsafe=False",
     lower_index_put, 0, 0},
    {"_unsafe_masked_index_put_accumulate", "Tensor self, Tensor mask, Tensor?[] indices, Tensor values",
     lower_masked_index_accumulate, 0, 0},
    {"put", "Tensor self, Tensor index, Tensor source, bool accumulate=False", lower_put, 0, 0},
    {"masked_scatter", "Tensor self, Tensor mask, Tensor source", lower_masked_scatter, 0, 0},
    {"index_copy", "Tensor self, int dim, Tensor index, Tensor source", lower_index_copy, 0, ATEN_AUTOCAST_PROMOTE},
    {"index_add", "Tensor self, int dim, Tensor index, Tensor source, *, Scalar alpha=1", lower_index_add, 0, 0},
    {"index_fill.int_Scalar index_fill.int_Tensor", "Tensor self, int dim, Tensor index, Scalar value",
     lower_index_fill, 0, ATEN_NUMBERS_ARE_DATA},
    {"index_reduce", "Tensor self, int dim, Tensor index, Tensor source, str reduce, *, bool include_self=True",
     lower_scatter_reduce, OF_SLICES, 0},
    {"scatter.src", "Tensor self, int dim, Tensor index, Tensor src", lower_scatter, IR_REPLACE, 0},
    {"scatter.value", "Tensor self, int dim, Tensor index, Scalar value", lower_scatter, IR_REPLACE,
     ATEN_NUMBERS_ARE_DATA},
    {"scatter.reduce", "Tensor self, int dim, Tensor index, Tensor src, *, str reduce", lower_scatter, NAMED_COMBINER,
     0},
    {"scatter.value_reduce", "Tensor self, int dim, Tensor index, Scalar value, *, str reduce", lower_scatter,
     NAMED_COMBINER, 0},
    {"scatter_add", "Tensor self, int dim, Tensor index, Tensor src", lower_scatter, IR_SUM, 0},
    {"scatter_reduce.two", "Tensor self, int dim, Tensor index, Tensor src, str reduce, *, bool include_self=True",
     lower_scatter_reduce, OF_ELEMENTS, 0},
    {"slice_scatter", "Tensor self, Tensor src, int dim=0, SymInt? start=None, SymInt? end=None, SymInt step=1",
     lower_slice_scatter, 0, ATEN_POSITIONS_ARE_DATA},
    {"select_scatter", "Tensor self, Tensor src, int dim, SymInt index", lower_select_scatter, 0,
     ATEN_POSITIONS_ARE_DATA},
    {"diagonal_scatter", "Tensor self, Tensor src, int offset=0, int dim1=0, int dim2=1", lower_diagonal_scatter, 0, 0},
    {"as_strided_scatter", "Tensor self, Tensor src, SymInt[] size, SymInt[] stride, SymInt? storage_offset=None",
     lower_as_strided_scatter, 0, ATEN_SEES_STORAGE},
    {"fill_diagonal_", "Tensor(a!) self, Scalar fill_value, bool wrap=False", lower_fill_diagonal, 0, 0},
};

const aten_family aten_scatter_family = {"scatter", rows, COUNT_OF(rows), .takes_complex = true};
