/* Operators that join tensors, or repeat one. */
#include <inttypes.h>
#include <string.h>

#include "aten/ops/indexing.h"
#include "aten/ops/memory_format.h"
#include "ir/selection.h"

/* Reads the list of tensors, and casts them to their common dtype. The list is empty only after an error. */
static aten_operands read_parts(aten_call *c) {
    aten_operands parts = aten_read_list(c, "tensors");
    if (!aten_require(c, parts.count > 0, "expected at least one tensor")) return (aten_operands){NULL, 0};
    keel_dtype dtype = KEEL_BOOL;
    for (size_t i = 0; i < parts.count; i++) dtype = aten_promote_types(c, dtype, parts.items[i]->dtype);
    for (size_t i = 0; i < parts.count; i++) parts.items[i] = ir_cast(c->b, parts.items[i], dtype);
    return parts;
}

/* For the sake of old code, PyTorch leaves out tensors of shape [0], whatever the shape of the others. */
static ir_value concatenate(aten_call *c, ir_value *parts, size_t count, int64_t axis) {
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        aten_require(c, ir_rank(parts[i]) > 0, "tensor %zu has no dimensions, and cannot be joined", i);
        if (!shape_equal(&parts[i]->shape, &SHAPE(0))) parts[kept++] = parts[i];
    }
    if (kept == 0) return ir_concat(c->b, parts, count, 0);
    return ir_concat(c->b, parts, kept, aten_wrap_axis(c, axis, ir_rank(parts[0])));
}

static void lower_cat(aten_call *c) {
    aten_operands parts = read_parts(c);
    if (parts.count == 0) return;
    bool channels_last = true;
    for (size_t i = 0; i < parts.count; i++) channels_last &= aten_is_channels_last(&aten_arg(c, "tensors")->items[i]);
    aten_return_image(c, concatenate(c, parts.items, parts.count, aten_int(c, "dim")), channels_last);
}

static ir_value stack(aten_call *c, aten_operands parts, int64_t dim) {
    int axis = parts.count > 0 ? aten_wrap_axis(c, dim, ir_rank(parts.items[0]) + 1) : 0;
    for (size_t i = 0; i < parts.count; i++) parts.items[i] = ir_unsqueeze(c->b, parts.items[i], axis);
    return ir_concat(c->b, parts.items, parts.count, axis);
}

static void lower_stack(aten_call *c) { aten_return(c, stack(c, read_parts(c), aten_int(c, "dim"))); }

enum { HORIZONTAL, VERTICAL, DEPTH, COLUMNS };

static void lower_directed_stack(aten_call *c) {
    aten_operands parts = read_parts(c);
    if (parts.count == 0) return;
    for (size_t i = 0; i < parts.count; i++) {
        ir_value x = indexing_with_rank(c->b, parts.items[i], c->variant == VERTICAL || c->variant == DEPTH ? 2 : 1);
        if (c->variant == COLUMNS && ir_rank(x) == 1) x = ir_unsqueeze(c->b, x, 1);
        if (c->variant == DEPTH && ir_rank(x) == 2) x = ir_unsqueeze(c->b, x, 2);
        parts.items[i] = x;
    }
    int axis = c->variant == DEPTH ? 2 : c->variant != VERTICAL && ir_rank(parts.items[0]) > 1;
    aten_return(c, concatenate(c, parts.items, parts.count, axis));
}

static ir_value pad_axis(ir_builder *b, ir_value x, int axis, int64_t before, int64_t after, ir_value fill) {
    int64_t befores[KEEL_MAX_RANK] = {0};
    int64_t afters[KEEL_MAX_RANK] = {0};
    befores[axis] = before;
    afters[axis] = after;
    return ir_pad(b, x, befores, afters, fill);
}

static void lower_chunk_cat(aten_call *c) {
    aten_operands parts = read_parts(c);
    int64_t chunks = aten_int(c, "num_chunks");
    if (!aten_require(c, chunks > 0 && chunks <= SHAPE_MAX_ELEMENTS, "cannot make %" PRId64 " chunks", chunks)) return;
    int axis = 0;
    for (size_t i = 0; i < parts.count; i++) {
        ir_value x = parts.items[i];
        axis = aten_axis(c, "dim", ir_rank(x));
        x = pad_axis(c->b, x, axis, 0, round_up(ir_dim(x, axis), chunks) - ir_dim(x, axis), ir_int(c->b, x->dtype, 0));
        x = ir_unsqueeze(c->b, ir_flatten(c->b, x, axis, -1), axis);
        if (ir_failed(c->b)) return;
        tensor_shape shape = x->shape;
        shape.dims[axis] = chunks;
        shape.dims[axis + 1] /= chunks;
        parts.items[i] = ir_reshape(c->b, x, shape);
    }
    aten_return(c, ir_concat(c->b, parts.items, parts.count, axis + 1));
}

static void lower_pad_sequence(aten_call *c) {
    aten_operands parts = aten_read_list(c, "sequences");
    const char *side = aten_string(c, "padding_side");
    bool left = strcmp(side, "left") == 0;
    aten_require(c, left || strcmp(side, "right") == 0, "padding_side must be left or right, but is %s", side);
    if (!aten_require(c, parts.count > 0, "expected at least one sequence")) return;
    int64_t longest = 0;
    for (size_t i = 0; i < parts.count; i++) longest = max_i64(longest, ir_dim(parts.items[i], 0));
    ir_value fill = aten_fitting_operand(c, "padding_value", parts.items[0]->dtype);
    for (size_t i = 0; i < parts.count; i++) {
        ir_value x = ir_cast(c->b, parts.items[i], fill->dtype);
        int64_t missing = longest - ir_dim(x, 0);
        parts.items[i] = pad_axis(c->b, x, 0, left ? missing : 0, left ? 0 : missing, fill);
    }
    aten_return(c, stack(c, parts, aten_bool(c, "batch_first") ? 0 : 1));
}

static void lower_block_diag(aten_call *c) {
    ir_builder *b = c->b;
    if (aten_arg(c, "tensors")->count == 0) {
        aten_return(c, filled(b, KEEL_FLOAT32, SHAPE(1, 0), 0));
        return;
    }
    aten_operands parts = read_parts(c);
    tensor_shape shape = SHAPE(0, 0);
    for (size_t i = 0; i < parts.count; i++) {
        parts.items[i] = indexing_with_rank(b, parts.items[i], 2);
        for (int axis = 0; axis < 2; axis++) shape.dims[axis] += ir_dim(parts.items[i], axis);
        aten_require(c, shape_is_valid(&shape), "the result is too large");
        if (!aten_require(c, ir_rank(parts.items[i]) == 2, "tensor %zu has more than 2 dimensions", i)) return;
    }
    if (parts.count == 0) return;
    ir_value result = filled(b, parts.items[0]->dtype, shape, 0);
    ir_slice_attrs corner = {.steps = {1, 1}};
    for (size_t i = 0; i < parts.count; i++) {
        result = ir_update(b, result, parts.items[i], &corner);
        for (int axis = 0; axis < 2; axis++) corner.starts[axis] += ir_dim(parts.items[i], axis);
    }
    aten_return(c, result);
}

/* Repeats a whole axis, or each of its elements in turn. */
static ir_value repeat_axis(aten_call *c, ir_value x, int axis, int64_t repeats, bool each_element) {
    if (repeats == 1) return x;
    tensor_shape shape = x->shape;
    shape.dims[axis] = indexing_size_product(c, shape.dims[axis], repeats);
    ir_value split = ir_unsqueeze(c->b, x, axis + each_element);
    if (ir_failed(c->b)) return split;
    tensor_shape repeated = split->shape;
    repeated.dims[axis + each_element] = repeats;
    return ir_reshape(c->b, ir_broadcast(c->b, split, repeated), shape);
}

static void lower_cartesian_prod(aten_call *c) {
    aten_operands parts = read_parts(c);
    int64_t total = 1;
    for (size_t i = 0; i < parts.count; i++) {
        aten_require(c, ir_rank(parts.items[i]) == 1, "tensor %zu is not a vector", i);
        total = indexing_size_product(c, total, ir_dim(parts.items[i], 0));
    }
    if (ir_failed(c->b)) return;
    if (parts.count == 1) {
        aten_return_view(c, aten_arg(c, "tensors")->items[0].tensor);
        return;
    }
    int64_t outer = 1;
    for (size_t i = 0; i < parts.count; i++) {
        int64_t size = ir_dim(parts.items[i], 0);
        int64_t inner = total > 0 ? total / outer / size : 0;
        parts.items[i] = repeat_axis(c, repeat_axis(c, parts.items[i], 0, inner, true), 0, outer, false);
        outer *= size;
    }
    aten_return(c, stack(c, parts, 1));
}

/* As in PyTorch, this builds the grid of all tuples of positions, and picks those that are in rising order. */
static void lower_combinations(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = aten_read(c, "self");
    int64_t length = aten_int(c, "r");
    bool repeats = aten_bool(c, "with_replacement");
    aten_require(c, ir_rank(x) == 1 && length >= 0, "expected a vector, and an r that is not negative");
    if (length > KEEL_MAX_RANK) aten_unsupported(c, "combinations of more than %d elements", KEEL_MAX_RANK);
    if (length <= 0 || ir_failed(b)) {
        aten_return(c, filled(b, x->dtype, SHAPE(0), 0));
        return;
    }
    tensor_shape grid = {.rank = (int)length};
    for (int axis = 0; axis < grid.rank; axis++) grid.dims[axis] = ir_dim(x, 0);
    ir_value rises = filled(b, KEEL_BOOL, grid, 1);
    if (ir_failed(b)) return;
    int64_t count = 1;
    for (int axis = 0; axis < grid.rank; axis++) {
        count = count * (ir_dim(x, 0) + (repeats ? axis : -axis)) / (axis + 1);
        if (axis == 0) continue;
        ir_value step =
            ir_map2(b, repeats ? MAP_LE : MAP_LT, ir_iota_along(b, grid, axis - 1), ir_iota_along(b, grid, axis));
        rises = both(b, rises, step);
    }
    aten_return(c, ir_take(b, x, 0, ir_nonzero(b, rises, count)));
}

enum { REPEAT, TILE };

static void lower_repeat(aten_call *c) {
    tensor_shape repeats = aten_shape(c, "repeats|dims");
    ir_value x = indexing_with_rank(c->b, aten_read(c, "self"), repeats.rank);
    if (!aten_require(c, c->variant == TILE || repeats.rank == ir_rank(x), "expected at least %d repeats, but got %d",
                      ir_rank(x), repeats.rank)) {
        return;
    }
    int first = ir_rank(x) - repeats.rank;
    for (int i = repeats.rank - 1; i >= 0; i--) x = repeat_axis(c, x, first + i, repeats.dims[i], false);
    aten_return(c, x);
}

/* Gives each position i, repeats[i] times. It demands their number unless `output_size` gives it. If the result is
 * NULL, the lowering must return. */
static ir_value repeated_positions(aten_call *c, ir_value repeats) {
    ir_builder *b = c->b;
    ir_value total = ir_reduce(b, repeats, IR_SUM, 1);
    ir_assert(b, ir_map_with(b, MAP_GE, repeats, 0), "repeats cannot be negative");
    scalar size = {.i = aten_int(c, "output_size")};
    if (aten_has(c, "output_size")) {
        ir_assert(b, ir_map2(b, MAP_EQ, total, ir_int(b, KEEL_INT64, size.i)),
                  "output_size is not the sum of the repeats");
    } else if (!aten_demand(c, total, &size)) {
        return NULL;
    }
    if (!aten_require(c, size.i >= 0 && size.i < SHAPE_MAX_ELEMENTS, "the repeats add up to %" PRId64, size.i))
        return NULL;

    /* The position rises by one wherever a run ends. */
    ir_value ends = ir_scan(b, repeats, IR_SUM, 0);
    ir_value none = filled(b, KEEL_INT64, SHAPE(size.i + 1), 0);
    ir_value steps = ir_scatter(b, none, 0, &ends, 1, false, ir_int(b, KEEL_INT64, 1), IR_SUM);
    return ir_scan(b, ir_slice_axis(b, steps, 0, 0, size.i, 1), IR_SUM, 0);
}

static void lower_repeat_positions(aten_call *c) {
    ir_value positions = repeated_positions(c, indexing_read_vector(c, "repeats"));
    if (positions) aten_return_as(c, positions, aten_tensor_arg(c, "repeats")->dtype);
}

static void lower_repeat_interleave(aten_call *c) {
    ir_value x = aten_read(c, "self");
    if (!aten_has(c, "dim") || ir_rank(x) == 0) x = flattened(c->b, x);
    int axis = aten_has(c, "dim") ? aten_axis(c, "dim", ir_rank(x)) : 0;
    if (aten_is_tensor(c, "repeats")) {
        ir_value repeats = ir_broadcast(c->b, indexing_read_vector(c, "repeats"), SHAPE(ir_dim(x, axis)));
        ir_value positions = repeated_positions(c, repeats);
        if (positions) aten_return(c, ir_take(c->b, x, axis, positions));
        return;
    }
    x = repeat_axis(c, x, axis, aten_int(c, "repeats"), true);
    aten_require(c, !aten_has(c, "output_size") || aten_int(c, "output_size") == ir_dim(x, axis),
                 "output_size must be %" PRId64, ir_dim(x, axis));
    aten_return(c, x);
}

static const aten_row rows[] = {
    {"cat concat concatenate", "Tensor[] tensors, int dim=0", lower_cat, 0, ATEN_AUTOCAST_PROMOTE},
    {"stack _stack", "Tensor[] tensors, int dim=0", lower_stack, 0, ATEN_AUTOCAST_PROMOTE},
    {"hstack", "Tensor[] tensors", lower_directed_stack, HORIZONTAL, 0},
    {"vstack row_stack", "Tensor[] tensors", lower_directed_stack, VERTICAL, 0},
    {"dstack", "Tensor[] tensors", lower_directed_stack, DEPTH, 0},
    {"column_stack", "Tensor[] tensors", lower_directed_stack, COLUMNS, 0},
    {"_chunk_cat", "Tensor[] tensors, int dim, int num_chunks", lower_chunk_cat, 0, 0},
    {"pad_sequence", "Tensor[] sequences, bool batch_first=False, float padding_value=0.0, str padding_side='right'",
     lower_pad_sequence, 0, 0},
    {"block_diag", "Tensor[] tensors", lower_block_diag, 0, 0},
    {"cartesian_prod", "Tensor[] tensors", lower_cartesian_prod, 0, ATEN_VIEW},
    {"combinations", "Tensor self, int r=2, bool with_replacement=False", lower_combinations, 0, 0},
    {"repeat", "Tensor self, SymInt[] repeats", lower_repeat, REPEAT, 0},
    {"tile", "Tensor self, SymInt[] dims", lower_repeat, TILE, 0},
    {"repeat_interleave.Tensor", "Tensor repeats, *, SymInt? output_size=None", lower_repeat_positions, 0, 0},
    {"repeat_interleave.self_Tensor", "Tensor self, Tensor repeats, int? dim=None, *, SymInt? output_size=None",
     lower_repeat_interleave, 0, 0},
    {"repeat_interleave.self_int", "Tensor self, SymInt repeats, int? dim=None, *, SymInt? output_size=None",
     lower_repeat_interleave, 0, 0},
};

const aten_family aten_join_family = {"join", rows, COUNT_OF(rows), .takes_complex = true};
