#include "ir/sampling.h"

#include "ir/builder_support.h"
#include "ir/rules.h"

ir_value ir_resample(ir_builder *b, ir_value x, int axis, const ir_taps *taps, int count, keel_dtype dtype) {
    if (!ir_usable_axis(b, x, &axis, 0)) return &ir_placeholder;
    ir_value inputs[5] = {x};
    tensor_shape shape = x->shape;
    for (int i = 0; i < count && axis + i < shape.rank; i++) {
        inputs[1 + 2 * i] = taps[i].windows;
        inputs[2 + 2 * i] = taps[i].weights;
        shape.dims[axis + i] = ir_dim(taps[i].weights, 0);
    }
    ir_axis_attrs attrs = {.axis = axis};
    ir_node node = {.op = IR_RESAMPLE, .dtype = dtype, .shape = shape, IR_ATTRS(attrs)};
    node.inputs = inputs;
    node.input_count = COUNT_OF(inputs);
    return ir_add(b, &node);
}

keel_status ir_check_resample(const ir_node *node, keel_error *err) {
    ir_value x = node->inputs[0];
    keel_dtype summed = dtype_compute(x->dtype);
    REQUIRE(dtype_is_float(x->dtype) || x->dtype == KEEL_UINT8, "cannot resample %s", keel_dtype_name(x->dtype));
    REQUIRE(dtype_compute(node->dtype) == summed, "resampling cannot give %s", keel_dtype_name(node->dtype));
    REQUIRE(!node->inputs[3] == !node->inputs[4], "an axis needs both windows and weights");
    tensor_shape shape = x->shape;
    for (int i = 0; i < 2 && node->inputs[1 + 2 * i]; i++) {
        int axis = node->attrs.along->axis + i;
        ir_value windows = node->inputs[1 + 2 * i], weights = node->inputs[2 + 2 * i];
        KEEL_TRY(expect_axis(x, axis, err));
        KEEL_TRY(expect_rank(weights, 2, err));
        KEEL_TRY(expect_dtype(weights, summed == KEEL_UINT8 ? KEEL_INT32 : summed, err));
        KEEL_TRY(expect(windows, KEEL_INT64, &SHAPE(ir_dim(weights, 0), 2), err));
        REQUIRE(ir_dim(x, axis) > 0 && ir_dim(weights, 1) > 0, "a resampled dimension is empty");
        shape.dims[axis] = ir_dim(weights, 0);
    }
    return expect_shape(node, &shape, err);
}

static tensor_shape sampled_shape(ir_value x, ir_value positions) {
    return SHAPE(ir_dim(x, 0), ir_dim(x, 1), ir_dim(positions, 1));
}

ir_value ir_grid_sample(ir_builder *b, ir_value x, const ir_value *positions, ir_grid_attrs attrs) {
    if (!ir_usable(b, x) || !ir_usable(b, positions[0])) return &ir_placeholder;
    ir_value third = ir_rank(x) == 5 ? positions[2] : NULL;
    return ir_add(b, &(ir_node){.op = IR_GRID_SAMPLE,
                                .dtype = x->dtype,
                                .shape = sampled_shape(x, positions[0]),
                                IR_INPUTS(x, positions[0], positions[1], third),
                                IR_ATTRS(attrs)});
}

keel_status ir_check_grid_sample(const ir_node *node, keel_error *err) {
    const ir_grid_attrs *attrs = node->attrs.grid;
    ir_value x = node->inputs[0];
    int spatial = node->inputs[3] ? 3 : 2;
    KEEL_TRY(expect_rank(x, 2 + spatial, err));
    REQUIRE(dtype_is_float(x->dtype), "cannot sample %s", keel_dtype_name(x->dtype));
    REQUIRE(attrs->mode == IR_GRID_CUBIC ? spatial == 2 : attrs->padding == IR_GRID_ZEROS, "unknown mode");
    for (int i = 0; i < spatial; i++) {
        REQUIRE(ir_dim(x, 2 + i) > 0, "a spatial dimension is empty");
        KEEL_TRY(expect(node->inputs[1 + i], dtype_compute(x->dtype), &SHAPE(ir_dim(x, 0), ir_dim(node, 2)), err));
    }
    tensor_shape shape = sampled_shape(x, node->inputs[1]);
    return expect(node, x->dtype, &shape, err);
}

void ir_print_grid_attrs(text *out, const ir_grid_attrs *attrs) {
    static const char *const modes[] = {"linear", "nearest", "cubic"}, *const paddings[] = {"", " border",
                                                                                            " reflection"};
    text_printf(out, " %s%s%s", modes[attrs->mode], paddings[attrs->padding], attrs->align_corners ? " corners" : "");
}

static ir_value reflected(ir_builder *b, ir_value position, double low, double span) {
    ir_value distance = ir_map1(b, MAP_ABS, ir_map_with(b, MAP_SUB, position, low));
    ir_value turns = ir_map1(b, MAP_TRUNC, ir_map_with(b, MAP_DIV, distance, 2 * span));
    ir_value phase = ir_map2(b, MAP_SUB, distance, ir_map_with(b, MAP_MUL, turns, 2 * span));
    return ir_map_with(b, MAP_ADD, ir_map2(b, MAP_MIN, phase, ir_map_from(b, MAP_SUB, 2 * span, phase)), low);
}

ir_value ir_pad_positions(ir_builder *b, ir_value positions, int64_t size, ir_grid_attrs attrs) {
    double last = (double)(size - 1);
    if (attrs.padding == IR_GRID_ZEROS) return positions;
    if (attrs.padding == IR_GRID_REFLECTION && size > 1) {
        positions = attrs.align_corners ? reflected(b, positions, 0, last) : reflected(b, positions, -0.5, last + 1);
    }
    positions = ir_where(b, ir_map_with(b, MAP_GT, positions, 0), positions, ir_float(b, positions->dtype, 0));
    return ir_map_with(b, MAP_MIN, positions, last);
}

static ir_value cubic(ir_builder *b, ir_value x, double third, double second, double first, double constant) {
    ir_value sum = ir_map_with(b, MAP_ADD, ir_map_with(b, MAP_MUL, x, third), second);
    sum = ir_map_with(b, MAP_ADD, ir_map2(b, MAP_MUL, sum, x), first);
    return ir_map_with(b, MAP_ADD, ir_map2(b, MAP_MUL, sum, x), constant);
}

ir_value ir_cubic_weight(ir_builder *b, ir_value distance, double a) {
    ir_value inner = cubic(b, distance, a + 2, -(a + 3), 0, 1), outer = cubic(b, distance, a, -5 * a, 8 * a, -4 * a);
    return ir_where(b, ir_map_with(b, MAP_LE, distance, 1), inner, outer);
}
