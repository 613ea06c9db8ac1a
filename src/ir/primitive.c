/* The descriptor and the rules of each primitive. Lowerings leave many of their checks to these, so the messages are
 * for users. */
#include <inttypes.h>

#include "ir/call.h"
#include "ir/detection.h"
#include "ir/grouped_matmul.h"
#include "ir/linalg.h"
#include "ir/rules.h"
#include "ir/sampling.h"
#include "ir/selection.h"

/* Every position that a window covers is at most this far from 0, so that kernels can add a few of them without
 * overflow. */
#define MAX_WINDOW_REACH ((int64_t)1 << 52)

/* ---- Sources ---- */

static keel_status check_input(const ir_node *node, keel_error *err) {
    REQUIRE(*node->attrs.index >= 0, "an input's number is negative");
    return KEEL_OK;
}

static keel_status check_constant(const ir_node *node, keel_error *err) {
    const ir_constant *constant = *node->attrs.constant;
    REQUIRE(ir_bytes(node) == constant->bytes, "shape %s does not fill %zu bytes", SHAPE_OF(node), constant->bytes);
    return KEEL_OK;
}

static keel_status check_iota(const ir_node *node, keel_error *err) {
    KEEL_TRY(expect_rank(node, 1, err));
    return expect_dtype(node, KEEL_INT64, err);
}

static keel_status check_random(const ir_node *node, keel_error *err) {
    KEEL_TRY(expect(node->inputs[0], KEEL_INT64, &SHAPE(2), err));
    return node->dtype == KEEL_INT64 ? KEEL_OK : expect_float(node, err);
}

/* ---- Views and data movement ---- */

static keel_status check_reshape(const ir_node *node, keel_error *err) {
    ir_value x = node->inputs[0];
    REQUIRE(ir_count(x) == ir_count(node), "cannot reshape %s to %s", SHAPE_OF(x), SHAPE_OF(node));
    return expect_dtype(x, node->dtype, err);
}

static keel_status check_permute(const ir_node *node, keel_error *err) {
    ir_value x = node->inputs[0];
    tensor_shape shape = x->shape;
    uint32_t seen = 0;
    for (int i = 0; i < shape.rank; i++) {
        int axis = node->attrs.order->axes[i];
        KEEL_TRY(expect_axis(x, axis, err));
        REQUIRE(!(seen >> axis & 1), "dimension %d appears twice in a permutation", axis);
        seen |= 1u << axis;
        shape.dims[i] = x->shape.dims[axis];
    }
    return expect(node, x->dtype, &shape, err);
}

static keel_status check_part(ir_value whole, ir_value part, const ir_slice_attrs *slice, keel_error *err) {
    KEEL_TRY(expect_rank(part, ir_rank(whole), err));
    for (int axis = 0; axis < ir_rank(whole); axis++) {
        int64_t start = slice->starts[axis], step = slice->steps[axis];
        int64_t size = ir_dim(whole, axis), count = ir_dim(part, axis);
        bool starts_inside = start >= 0 && start <= size - (count > 0);
        REQUIRE(starts_inside && step >= 1 && (count <= 1 || count - 1 <= (size - 1 - start) / step),
                "%" PRId64 " elements from %" PRId64 " in steps of %" PRId64 " do not fit dimension %d of shape %s",
                count, start, step, axis, SHAPE_OF(whole));
    }
    return expect_dtype(part, whole->dtype, err);
}

static keel_status check_slice(const ir_node *node, keel_error *err) {
    return check_part(node->inputs[0], node, node->attrs.slice, err);
}

static keel_status check_update(const ir_node *node, keel_error *err) {
    KEEL_TRY(expect(node->inputs[0], node->dtype, &node->shape, err));
    return check_part(node, node->inputs[1], node->attrs.slice, err);
}

static keel_status check_broadcast(const ir_node *node, keel_error *err) {
    ir_value x = node->inputs[0];
    bool fits = ir_rank(x) == ir_rank(node);
    for (int axis = 0; fits && axis < ir_rank(x); axis++) {
        fits = ir_dim(x, axis) == 1 || ir_dim(x, axis) == ir_dim(node, axis);
    }
    REQUIRE(fits, "cannot broadcast %s to %s", SHAPE_OF(x), SHAPE_OF(node));
    return expect_dtype(x, node->dtype, err);
}

static keel_status check_strided(const ir_node *node, keel_error *err) {
    const ir_strided_attrs *view = node->attrs.strided;
    ir_value x = node->inputs[0];
    tensor_layout layout = {.shape = node->shape};
    for (int axis = 0; axis < ir_rank(node); axis++) {
        REQUIRE(view->strides[axis] >= 0, "a stride is negative");
        layout.strides[axis] = view->strides[axis];
    }
    int64_t span = layout_span(&layout);
    REQUIRE(span >= 0 && view->offset >= 0 && view->offset <= ir_count(x) - span,
            "a view of shape %s reaches outside its %" PRId64 " elements", SHAPE_OF(node), ir_count(x));
    return expect_dtype(x, node->dtype, err);
}

static keel_status check_bitcast(const ir_node *node, keel_error *err) {
    ir_value x = node->inputs[0];
    REQUIRE(ir_bytes(x) == ir_bytes(node), "cannot view %zu bytes as %zu", ir_bytes(x), ir_bytes(node));
    return KEEL_OK;
}

static keel_status check_concat(const ir_node *node, keel_error *err) {
    int axis = node->attrs.along->axis;
    KEEL_TRY(expect_axis(node, axis, err));
    int64_t remaining = ir_dim(node, axis);
    for (int i = 0; i < node->input_count && remaining >= 0; i++) {
        ir_value part = node->inputs[i];
        tensor_shape shape = node->shape;
        shape.dims[axis] = ir_dim(part, axis);
        REQUIRE(shape_equal(&shape, &part->shape), "cannot join shapes %s and %s along dimension %d",
                SHAPE_OF(node->inputs[0]), SHAPE_OF(part), axis);
        KEEL_TRY(expect_dtype(part, node->dtype, err));
        remaining -= shape.dims[axis];
    }
    REQUIRE(remaining == 0, "the parts do not add up to shape %s", SHAPE_OF(node));
    return KEEL_OK;
}

/* `picked` is what the indices, the inputs from `first_index` on, select from the first input. */
static keel_status check_indexing(const ir_node *node, int first_index, ir_value picked, keel_error *err) {
    ir_value x = node->inputs[0], index = node->inputs[first_index];
    int axis = node->attrs.along->axis, count = node->input_count - first_index;
    KEEL_TRY(expect_axis(x, axis, err));
    REQUIRE(count <= ir_rank(x) - axis, "too many indices for shape %s", SHAPE_OF(x));
    for (int i = first_index; i < node->input_count; i++) {
        KEEL_TRY(expect(node->inputs[i], KEEL_INT64, &index->shape, err));
        int own = i - first_index;
        bool can_count = own < ir_rank(index) && ir_dim(index, own) <= ir_dim(x, axis + own);
        REQUIRE(can_count || !(node->attrs.along->iotas >> own & 1), "index %d cannot count along its axis", own);
    }
    KEEL_TRY(expect_rank(picked, ir_rank(x) - count + ir_rank(index), err));
    tensor_shape shape = {0};
    for (int i = 0; i < axis; i++) shape.dims[shape.rank++] = ir_dim(x, i);
    for (int i = 0; i < ir_rank(index); i++) shape.dims[shape.rank++] = ir_dim(index, i);
    for (int i = axis + count; i < ir_rank(x); i++) shape.dims[shape.rank++] = ir_dim(x, i);
    return expect(picked, x->dtype, &shape, err);
}

static keel_status check_gather(const ir_node *node, keel_error *err) { return check_indexing(node, 1, node, err); }

static keel_status check_scatter(const ir_node *node, keel_error *err) {
    REQUIRE(node->attrs.along->combiner <= IR_REPLACE, "this cannot combine a scatter");
    KEEL_TRY(expect(node->inputs[0], node->dtype, &node->shape, err));
    return check_indexing(node, 2, node->inputs[1], err);
}

/* ---- Maps ---- */

static bool is_in_domain(keel_dtype dtype, map_domain domain) {
    switch (domain) {
    case MAP_NUMBERS: return dtype != KEEL_BOOL;
    case MAP_FLOATS: return dtype_is_float(dtype);
    case MAP_BITS: return !dtype_is_float(dtype);
    default: return true;
    }
}

static keel_status check_operation(const map_instruction *code, int position, keel_error *err) {
    const map_instruction *instruction = &code[position];
    const map_opcode_info *info = &map_opcodes[instruction->opcode];
    for (int i = 0; i < info->operands; i++) {
        REQUIRE(instruction->operands[i] < position, "%s reads a later instruction", info->name);
    }
    if (info->operands == 0 || instruction->opcode == MAP_CAST) return KEEL_OK;

    keel_dtype dtype = code[instruction->operands[info->operands - 1]].dtype;
    for (int i = 0; i < info->operands; i++) {
        keel_dtype expected = instruction->opcode == MAP_WHERE && i == 0 ? KEEL_BOOL : dtype;
        keel_dtype actual = code[instruction->operands[i]].dtype;
        REQUIRE(actual == expected, "%s expected %s, but got %s", info->name, keel_dtype_name(expected),
                keel_dtype_name(actual));
    }
    REQUIRE(is_in_domain(dtype, info->domain), "%s is not defined for %s", info->name, keel_dtype_name(dtype));
    REQUIRE(instruction->dtype == (info->gives_bool ? KEEL_BOOL : dtype), "%s has the wrong result dtype", info->name);
    return KEEL_OK;
}

keel_status check_program(const ir_node *node, const ir_value *inputs, int input_count, keel_error *err) {
    const map_program *program = &node->program;
    REQUIRE(program->count >= 1 && program->count <= MAP_MAX_INSTRUCTIONS, "a map has %d instructions", program->count);
    for (int i = 0; i < program->count; i++) {
        const map_instruction *instruction = &program->code[i];
        REQUIRE(instruction->opcode < MAP_OPCODE_COUNT && dtype_is_valid(instruction->dtype), "a bad map instruction");
        KEEL_TRY(check_operation(program->code, i, err));
        if (instruction->opcode != MAP_INPUT) continue;
        REQUIRE(instruction->value.i >= 0 && instruction->value.i < input_count, "a map reads an input that it lacks");
        KEEL_TRY(expect_dtype(inputs[instruction->value.i], instruction->dtype, err));
    }
    return expect_dtype(node, program->code[program->count - 1].dtype, err);
}

static keel_status check_map(const ir_node *node, keel_error *err) {
    REQUIRE(node->input_count <= MAP_MAX_INPUTS, "a map has %d inputs", node->input_count);
    for (int i = 0; i < node->input_count; i++) KEEL_TRY(expect_shape(node->inputs[i], &node->shape, err));
    return check_program(node, node->inputs, node->input_count, err);
}

/* ---- Along axes ---- */

static keel_status expect_any_float(ir_value x, keel_error *err) {
    return dtype_is_half(x->dtype) ? KEEL_OK : expect_float(x, err);
}

/* Accepts a half type in place of float32, for the primitives that pass_absorb_casts rewrites. An input that is absent
 * passes. */
static keel_status expect_converts(ir_value x, const ir_node *result, keel_error *err) {
    return !x || dtype_compute(x->dtype) == dtype_compute(result->dtype) ? KEEL_OK
                                                                         : expect_dtype(x, result->dtype, err);
}

static keel_status check_accumulation(const ir_node *node, keel_error *err) {
    ir_combiner combiner = node->attrs.along->combiner;
    if (combiner == IR_LOG_ADD_EXP && node->op == IR_SCAN) {
        return dtype_is_complex(node->dtype) ? KEEL_OK : expect_any_float(node, err);
    }
    REQUIRE(combiner <= IR_MIN, "this cannot combine a reduction");
    REQUIRE(combiner >= IR_MAX || node->op == IR_SCAN || !dtype_is_half(node->dtype), "cannot accumulate in %s",
            keel_dtype_name(node->dtype));
    return KEEL_OK;
}

static keel_status check_reduce(const ir_node *node, keel_error *err) {
    ir_value x = node->inputs[0];
    uint32_t axes = node->attrs.along->axes;
    REQUIRE(axes >> ir_rank(x) == 0, "shape %s lacks a dimension to reduce", SHAPE_OF(x));
    tensor_shape shape = shape_reduced(&x->shape, axes);
    bool has_program = node->program.count > 0;
    REQUIRE(node->input_count <= (has_program ? MAP_MAX_INPUTS : 1), "a reduction has %d inputs", node->input_count);
    for (int i = 1; i < node->input_count; i++) KEEL_TRY(expect_shape(node->inputs[i], &x->shape, err));
    if (has_program) KEEL_TRY(check_program(node, node->inputs, node->input_count, err));
    REQUIRE(!map_can_fail(node->program), "a reduction's program cannot divide integers");
    KEEL_TRY(expect(node, has_program ? node->dtype : x->dtype, &shape, err));
    return check_accumulation(node, err);
}

static keel_status check_moments(const ir_node *node, keel_error *err) {
    ir_value x = node->inputs[0];
    uint32_t axes = node->attrs.along->axes;
    REQUIRE(axes >> ir_rank(x) == 0 && ir_count(x) > 0, "shape %s has no such moments", SHAPE_OF(x));
    REQUIRE(dtype_is_float(x->dtype), "moments need a floating dtype");
    tensor_shape kept = shape_reduced(&x->shape, axes);
    return expect(node, node->dtype == KEEL_FLOAT64 ? KEEL_FLOAT64 : dtype_compute(x->dtype),
                  &SHAPE(2, shape_count(&kept)), err);
}

/* Checks a result that holds from `least` to `most` positions along an axis of the input. */
static keel_status check_positions(const ir_node *node, int64_t least, int64_t most, keel_error *err) {
    ir_value x = node->inputs[0];
    int axis = node->attrs.along->axis;
    KEEL_TRY(expect_axis(x, axis, err));
    tensor_shape shape = x->shape;
    int64_t count = shape.dims[axis] = ir_dim(node, axis);
    REQUIRE(count >= least && count <= min_i64(most, ir_dim(x, axis)),
            "cannot pick %" PRId64 " from dimension %d of shape %s", count, axis, SHAPE_OF(x));
    return expect(node, KEEL_INT64, &shape, err);
}

static keel_status check_arg_reduce(const ir_node *node, keel_error *err) {
    ir_combiner combiner = node->attrs.along->combiner;
    REQUIRE(combiner == IR_MAX || combiner == IR_MIN, "only a maximum or a minimum has a position");
    return check_positions(node, 1, 1, err);
}

static keel_status check_argsort(const ir_node *node, keel_error *err) {
    return check_positions(node, 0, INT64_MAX, err);
}

static keel_status check_scan(const ir_node *node, keel_error *err) {
    KEEL_TRY(expect_axis(node, node->attrs.along->axis, err));
    KEEL_TRY(expect_converts(node->inputs[0], node, err));
    KEEL_TRY(expect_shape(node->inputs[0], &node->shape, err));
    return check_accumulation(node, err);
}

static keel_status check_softmax(const ir_node *node, keel_error *err) {
    KEEL_TRY(expect_axis(node, node->attrs.along->axis, err));
    KEEL_TRY(expect_converts(node->inputs[0], node, err));
    KEEL_TRY(expect_shape(node->inputs[0], &node->shape, err));
    return expect_any_float(node, err);
}

/* ---- Primitives that stay whole ---- */

static keel_status check_contraction(const ir_node *node, int64_t channels, keel_error *err) {
    REQUIRE(node->dtype != KEEL_BOOL, "cannot multiply and add bool tensors");
    KEEL_TRY(expect_widens(node->inputs[IR_LEFT], node, err));
    KEEL_TRY(expect_widens(node->inputs[IR_RIGHT], node, err));
    for (int i = IR_EPILOGUE_BIAS; i < node->input_count; i++) {
        if (!node->inputs[i]) continue;
        KEEL_TRY(expect_dtype(node, KEEL_FLOAT32, err));
        KEEL_TRY(
            expect(node->inputs[i], KEEL_FLOAT32, i == IR_EPILOGUE_RESIDUAL ? &node->shape : &SHAPE(channels), err));
    }
    if (node->program.count == 0) return KEEL_OK;
    KEEL_TRY(expect_dtype(node, KEEL_FLOAT32, err));
    return check_program(node, &node, 1, err);
}

static keel_status check_matmul(const ir_node *node, keel_error *err) {
    ir_value left = node->inputs[IR_LEFT], right = node->inputs[IR_RIGHT];
    int rank = ir_rank(left);
    bool fits = rank >= 2 && ir_rank(right) == rank && ir_dim(left, -1) == ir_dim(right, -2);
    for (int axis = 0; fits && axis < rank - 2; axis++) fits = ir_dim(left, axis) == ir_dim(right, axis);
    REQUIRE(fits, "cannot multiply shapes %s and %s", SHAPE_OF(left), SHAPE_OF(right));
    tensor_shape shape = left->shape;
    shape.dims[rank - 1] = ir_dim(right, -1);
    KEEL_TRY(expect_shape(node, &shape, err));
    return check_contraction(node, ir_dim(node, -1), err);
}

static keel_status check_spatial(const ir_node *node, keel_error *err) {
    ir_value x = node->inputs[0];
    REQUIRE(ir_rank(x) >= 3 && ir_rank(x) <= 2 + IR_MAX_SPATIAL, "shape %s is not a batch of images", SHAPE_OF(x));
    REQUIRE(ir_dim(node, 0) == ir_dim(x, 0), "the batch size changes");
    return expect_rank(node, ir_rank(x), err);
}

static keel_status check_window(const ir_window *window, int axis, int64_t size, int64_t count, keel_error *err) {
    int64_t stride = window->stride[axis], dilation = window->dilation[axis], padding = window->padding[axis];
    REQUIRE(size >= 1 && stride >= 1 && dilation >= 1, "kernel sizes, strides and dilations must be positive");
    REQUIRE(stride <= MAX_WINDOW_REACH / max_i64(count, 1) && dilation <= MAX_WINDOW_REACH / size &&
                padding >= -MAX_WINDOW_REACH && padding <= MAX_WINDOW_REACH,
            "a stride, dilation or padding is too large");
    return KEEL_OK;
}

keel_status check_conv_shapes(const ir_node *node, ir_value weight, keel_error *err) {
    const ir_conv_attrs *conv = node->attrs.conv;
    ir_value x = node->inputs[IR_LEFT];
    KEEL_TRY(check_spatial(node, err));
    KEEL_TRY(expect_rank(weight, ir_rank(x), err));
    ir_value windows = conv->transposed ? x : node, covered = conv->transposed ? node : x;
    int64_t groups = conv->groups;
    REQUIRE(groups >= 1 && ir_dim(windows, 1) == ir_dim(weight, 0) && ir_dim(weight, 0) % groups == 0 &&
                ir_dim(covered, 1) % groups == 0 && ir_dim(covered, 1) / groups == ir_dim(weight, 1),
            "an input of shape %s does not fit a weight of shape %s with %" PRId64 " groups", SHAPE_OF(x),
            SHAPE_OF(weight), groups);
    for (int axis = 2; axis < ir_rank(x); axis++) {
        KEEL_TRY(check_window(&conv->window, axis - 2, ir_dim(weight, axis), ir_dim(windows, axis), err));
    }
    return KEEL_OK;
}

static keel_status check_conv(const ir_node *node, keel_error *err) {
    KEEL_TRY(check_conv_shapes(node, node->inputs[IR_RIGHT], err));
    return check_contraction(node, ir_dim(node, 1), err);
}

static keel_status check_pool(const ir_node *node, keel_error *err) {
    const ir_pool_attrs *pool = node->attrs.pool;
    ir_value x = node->inputs[0];
    KEEL_TRY(check_spatial(node, err));
    REQUIRE(ir_dim(node, 1) == ir_dim(x, 1), "the number of channels changes");
    for (int axis = 2; axis < ir_rank(x); axis++) {
        int64_t count = ir_dim(node, axis);
        REQUIRE(ir_dim(x, axis) >= 1, "cannot pool over an empty dimension of shape %s", SHAPE_OF(x));
        if (pool->adaptive) {
            REQUIRE(count <= MAX_WINDOW_REACH / ir_dim(x, axis), "the output size is too large");
        } else {
            KEEL_TRY(check_window(&pool->window, axis - 2, pool->size[axis - 2], count, err));
        }
    }
    return pool->kind == IR_POOL_ARGMAX ? expect_dtype(node, KEEL_INT64, err) : expect_converts(x, node, err);
}

static keel_status check_norm(const ir_node *node, keel_error *err) {
    int first_axis = node->attrs.norm->first_axis;
    REQUIRE(first_axis >= 0 && first_axis <= ir_rank(node), "shape %s has no dimension %d", SHAPE_OF(node), first_axis);
    for (int i = 0; i < node->input_count; i++) {
        KEEL_TRY(expect_converts(node->inputs[i], node, err));
        if (node->inputs[i]) KEEL_TRY(expect_shape(node->inputs[i], &node->shape, err));
    }
    return expect_any_float(node, err);
}

static keel_status check_attention(const ir_node *node, keel_error *err) {
    ir_value q = node->inputs[0], k = node->inputs[1], v = node->inputs[2], mask = node->inputs[3];
    for (int i = 0; i < 3; i++) {
        KEEL_TRY(expect_rank(node->inputs[i], 4, err));
        KEEL_TRY(expect_widens(node->inputs[i], node, err));
    }
    int64_t batch = ir_dim(q, 0), heads = ir_dim(q, 1), groups = ir_dim(k, 1), keys = ir_dim(k, 2);
    REQUIRE(shape_equal(&k->shape, &SHAPE(batch, groups, keys, ir_dim(q, 3))) &&
                shape_equal(&v->shape, &SHAPE(batch, groups, keys, ir_dim(v, 3))) &&
                (groups > 0 ? heads % groups == 0 : heads == 0),
            "a query of shape %s does not fit keys %s and values %s", SHAPE_OF(q), SHAPE_OF(k), SHAPE_OF(v));
    if (mask) KEEL_TRY(expect_shape(mask, &SHAPE(batch, heads, ir_dim(q, 2), keys), err));
    if (mask && mask->dtype != KEEL_BOOL) KEEL_TRY(expect_widens(mask, node, err));
    KEEL_TRY(expect_shape(node, &SHAPE(batch, heads, ir_dim(q, 2), ir_dim(v, 3)), err));
    return expect_float(node, err);
}

static keel_status check_embedding_bag(const ir_node *node, keel_error *err) {
    ir_node decoded = {.dtype = KEEL_FLOAT32, .shape = SHAPE(ir_dim(node->inputs[0], 0), ir_dim(node, 1))};
    if (node->inputs[4]) KEEL_TRY(check_codes(&decoded, node->inputs[0], node->inputs[4], false, err));
    ir_value table = node->inputs[4] ? &decoded : node->inputs[0], indices = node->inputs[1], bounds = node->inputs[2];
    ir_value weights = node->inputs[3];
    keel_dtype dtype = dtype_compute(table->dtype);
    KEEL_TRY(expect_rank(table, 2, err));
    REQUIRE(dtype_is_float(dtype), "expected a floating table, but got %s", keel_dtype_name(dtype));
    KEEL_TRY(expect(indices, KEEL_INT64, &SHAPE(ir_count(indices)), err));
    KEEL_TRY(expect(bounds, KEEL_INT64, &SHAPE(ir_dim(node, 0) + 1), err));
    if (weights) {
        KEEL_TRY(expect_shape(weights, &indices->shape, err));
        REQUIRE(dtype_compute(weights->dtype) == dtype, "the weights' dtype differs from the table's");
    }
    keel_dtype result = node->attrs.bag->mode == IR_BAG_ARGMAX ? KEEL_INT64 : dtype;
    return expect(node, result, &SHAPE(ir_dim(node, 0), ir_dim(table, 1)), err);
}

static keel_status check_assert(const ir_node *node, keel_error *err) {
    if (node->inputs[0]->dtype != KEEL_INT32) KEEL_TRY(expect_dtype(node->inputs[0], KEEL_BOOL, err));
    return expect(node, KEEL_BOOL, &SHAPE(0), err);
}

/* ---- Primitives with several results ---- */

static keel_status check_direction(ir_cell cell, const ir_value *inputs, keel_error *err) {
    ir_value gates = inputs[IR_FROM_INPUT], projection = inputs[IR_PROJECTION];
    KEEL_TRY(expect_rank(gates, 3, err));
    KEEL_TRY(expect_float(gates, err));
    REQUIRE(ir_dim(gates, 0) >= 1, "the sequence is empty");
    int64_t batch = ir_dim(gates, 1), columns = ir_dim(gates, 2), width = columns / ir_gate_count(cell);
    int64_t hidden_width = projection ? ir_dim(projection, 1) : width;
    REQUIRE(columns == width * ir_gate_count(cell), "the weights do not divide into gates");
    REQUIRE(cell == IR_CELL_LSTM ? inputs[IR_CELL_STATE] != NULL : !inputs[IR_CELL_STATE] && !projection,
            "an LSTM has a cell state, and no other layer has one or a projection");
    const tensor_shape shapes[IR_DIRECTION_INPUTS] = {
        [IR_HIDDEN] = SHAPE(batch, hidden_width),
        [IR_HIDDEN_WEIGHT] = SHAPE(hidden_width, columns),
        [IR_HIDDEN_BIAS] = SHAPE(columns),
        [IR_CELL_STATE] = SHAPE(batch, width),
        [IR_PROJECTION] = SHAPE(width, hidden_width),
    };
    for (int i = IR_HIDDEN; i < IR_DIRECTION_INPUTS; i++) {
        if (!inputs[i]) continue;
        bool is_weight = i == IR_HIDDEN_WEIGHT || i == IR_PROJECTION;
        KEEL_TRY(is_weight ? expect_widens(inputs[i], gates, err) : expect_dtype(inputs[i], gates->dtype, err));
        KEEL_TRY(expect_shape(inputs[i], &shapes[i], err));
    }
    return KEEL_OK;
}

static keel_status check_recurrent(const ir_node *node, keel_error *err) {
    const ir_value *first = node->inputs, *second = first + IR_DIRECTION_INPUTS;
    KEEL_TRY(check_direction(*node->attrs.cell, first, err));
    for (int i = 0; i < IR_DIRECTION_INPUTS; i++) {
        ir_value model = ir_direction_count(node) == 2 ? first[i] : NULL;
        REQUIRE(!model == !second[i], "the two directions have different parameters");
        if (model) KEEL_TRY(expect_shape(second[i], &model->shape, err));
    }
    if (ir_direction_count(node) == 1) return KEEL_OK;
    KEEL_TRY(expect_dtype(second[IR_FROM_INPUT], first[IR_FROM_INPUT]->dtype, err));
    return check_direction(*node->attrs.cell, second, err);
}

static bool recurrent_result(const ir_node *node, int64_t index, ir_type *out) {
    ir_value gates = node->inputs[IR_FROM_INPUT];
    ir_value state = index < 0 || index > 2 ? NULL : node->inputs[index == 2 ? IR_CELL_STATE : IR_HIDDEN];
    if (!state) return false;
    int64_t directions = ir_direction_count(node), batch = ir_dim(state, 0), width = ir_dim(state, 1);
    out->dtype = gates->dtype;
    out->shape = index == 0 ? SHAPE(ir_dim(gates, 0), batch, directions * width) : SHAPE(directions, batch, width);
    return true;
}

static keel_status check_result(const ir_node *node, keel_error *err) {
    ir_value source = node->inputs[0];
    ir_type type;
    REQUIRE(ir_primitives[source->op].result_type(source, *node->attrs.index, &type), "%s has no result %" PRId64,
            ir_op_name(source->op), *node->attrs.index);
    return expect(node, type.dtype, &type.shape, err);
}

/* ---- The table ---- */

const ir_primitive ir_primitives[IR_OP_COUNT] = {
    [IR_INPUT] = {"input", 0, 0, check_input},
    [IR_CONSTANT] = {"constant", 0, 0, check_constant},
    [IR_RESHAPE] = {"reshape", 1, 1, check_reshape, IR_IS_VIEW},
    [IR_PERMUTE] = {"permute", 1, 1, check_permute, IR_IS_VIEW},
    [IR_SLICE] = {"slice", 1, 1, check_slice, IR_IS_VIEW},
    [IR_BROADCAST] = {"broadcast", 1, 1, check_broadcast, IR_IS_VIEW},
    [IR_STRIDED] = {"strided", 1, 1, check_strided, IR_IS_VIEW},
    [IR_BITCAST] = {"bitcast", 1, 1, check_bitcast},
    [IR_MAP] = {"map", 0, IR_ANY_INPUTS, check_map},
    [IR_IOTA] = {"iota", 0, 0, check_iota},
    [IR_RANDOM] = {"random", 1, 1, check_random},
    [IR_CONCAT] = {"concat", 1, IR_ANY_INPUTS, check_concat},
    [IR_UPDATE] = {"update", 2, 2, check_update, IR_UPDATES},
    [IR_GATHER] = {"gather", 2, IR_ANY_INPUTS, check_gather, IR_CAN_FAIL},
    [IR_SCATTER] = {"scatter", 3, IR_ANY_INPUTS, check_scatter, IR_UPDATES | IR_CAN_FAIL},
    [IR_REDUCE] = {"reduce", 1, IR_ANY_INPUTS, check_reduce},
    [IR_MOMENTS] = {"moments", 1, 1, check_moments},
    [IR_ARG_REDUCE] = {"arg_reduce", 1, 1, check_arg_reduce},
    [IR_SCAN] = {"scan", 1, 1, check_scan},
    [IR_ARGSORT] = {"argsort", 1, 1, check_argsort},
    [IR_ARGSELECT] = {"argselect", 2, 2, ir_check_argselect},
    [IR_DENSE_RANK] = {"dense_rank", 1, 1, ir_check_dense_rank},
    [IR_SEARCH] = {"search", 2, 2, ir_check_search},
    [IR_NONZERO] = {"nonzero", 1, 1, ir_check_nonzero},
    [IR_RESAMPLE] = {"resample", 3, 5, ir_check_resample},
    [IR_GRID_SAMPLE] = {"grid_sample", 3, 4, ir_check_grid_sample},
    [IR_MATMUL] = {"matmul", 2, IR_EPILOGUE_END, check_matmul},
    [IR_CONV] = {"conv", 2, IR_EPILOGUE_END, check_conv},
    [IR_POOL] = {"pool", 1, 1, check_pool},
    [IR_SOFTMAX] = {"softmax", 1, 1, check_softmax},
    [IR_NORM] = {"norm", 1, 3, check_norm},
    [IR_ATTENTION] = {"attention", 3, 4, check_attention},
    [IR_EMBEDDING_BAG] = {"embedding_bag", 3, 5, check_embedding_bag, IR_CAN_FAIL | IR_RUNS_WHEN_EMPTY},
    [IR_RECURRENT] = {"recurrent", 3, 2 * IR_DIRECTION_INPUTS, check_recurrent, IR_RUNS_WHEN_EMPTY, recurrent_result},
    [IR_DEQUANTIZE] = {"dequantize", 1, 2, check_dequantize},
    [IR_NMS] = {"nms", 1, 1, ir_check_nms},
    [IR_ROI_POOL] = {"roi_pool", 2, 2, ir_check_roi_pool, IR_CAN_FAIL},
    [IR_COMPLEX] = {"complex", 1, IR_ANY_INPUTS, check_complex},
    [IR_COMPLEX_MAP] = {"complex_map", 1, 2, check_complex_map},
    [IR_COMPLEX_SCAN] = {"complex_scan", 1, 1, check_complex_scan},
    [IR_FFT] = {"fft", 1, 2, check_fft},
    [IR_QUANTIZED_PRODUCT] = {"quantized_product", 2, IR_QUANTIZED_INPUTS, check_quantized_product, IR_CAN_FAIL},
    [IR_LINALG] = {"linalg", 1, LINALG_MAX_INPUTS, check_linalg, IR_RUNS_WHEN_EMPTY, linalg_result},
    [IR_GROUPED_MATMUL] = {"grouped_matmul", 3, IR_GROUPED_INPUTS, ir_check_grouped_matmul},
    [IR_CALL] = {"call", 0, IR_ANY_INPUTS, ir_check_call, IR_CAN_FAIL | IR_HAS_EFFECT | IR_RUNS_WHEN_EMPTY,
                 ir_call_result_type},
    [IR_RESULT] = {"result", 1, 1, check_result},
    [IR_ASSERT] = {"assert", 1, 1, check_assert, IR_CAN_FAIL | IR_HAS_EFFECT | IR_RUNS_WHEN_EMPTY},
};

keel_status ir_check_node(const ir_node *node, keel_error *err) {
    const ir_primitive *primitive = &ir_primitives[node->op];
    REQUIRE(dtype_is_valid(node->dtype), "%s has no dtype", primitive->name);
    REQUIRE(shape_is_valid(&node->shape), "shape %s is negative or too large", SHAPE_OF(node));
    bool is_variadic = primitive->inputs == IR_ANY_INPUTS;
    REQUIRE(is_variadic ? node->input_count >= primitive->required_inputs : node->input_count == primitive->inputs,
            "%s has %d inputs", primitive->name, node->input_count);
    for (int i = 0; i < (is_variadic ? node->input_count : primitive->required_inputs); i++) {
        REQUIRE(node->inputs[i], "%s expected a tensor, but got None", primitive->name);
    }
    for (int i = 0; i < node->input_count; i++) {
        REQUIRE(!node->inputs[i] || ir_has_several_results(node->inputs[i]->op) == (node->op == IR_RESULT),
                "%s cannot read %s", primitive->name, ir_op_name(node->inputs[i]->op));
    }
    if (primitive->result_type) KEEL_TRY(expect(node, KEEL_BOOL, &SHAPE(0), err));
    return primitive->check(node, err);
}
