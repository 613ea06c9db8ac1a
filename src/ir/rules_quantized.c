/* The rules of the quantised primitives. */
#include "ir/quantization.h"
#include "ir/rules.h"

/* The number of codes that share a scale, or 0 if the scales do not divide the codes evenly. */
static int64_t group_size(int64_t codes, ir_value scales) {
    int64_t groups = scales ? ir_dim(scales, 1) : 1;
    return groups > 0 && codes % groups == 0 ? codes / groups : 0;
}

keel_status check_codes(const ir_node *node, ir_value codes, ir_value scales, bool is_rotated, keel_error *err) {
    KEEL_TRY(expect_rank(codes, 2, err));
    REQUIRE(dtype_is_byte(codes->dtype), "codes cannot be %s", keel_dtype_name(codes->dtype));
    int64_t rows = ir_dim(codes, 0), count = code_count(codes->dtype, ir_dim(codes, 1));
    int64_t group = group_size(count, scales), depth = scales ? ir_dim(node, 1) : count;
    REQUIRE(group > 0 && group % NIBBLES_IN_WORD == 0 && round_up(depth, group) == count &&
                (!is_rotated || can_rotate(group)),
            "codes of shape %s do not give shape %s", SHAPE_OF(codes), SHAPE_OF(node));
    KEEL_TRY(expect(node, scales ? KEEL_FLOAT32 : KEEL_INT8, &SHAPE(rows, depth), err));
    if (!scales) return expect_dtype(codes, KEEL_UINT8, err);
    REQUIRE(group <= MAX_ROTATED_GROUP, "scales of shape %s are too few", SHAPE_OF(scales));
    return expect(scales, KEEL_BFLOAT16, &SHAPE(rows, count / group), err);
}

keel_status check_dequantize(const ir_node *node, keel_error *err) {
    return check_codes(node, node->inputs[0], node->inputs[1], node->attrs.dequantize->is_rotated, err);
}

/* Apart from its padding channels, the weight must have the shape of an ordinary convolution's. */
static keel_status check_product_shapes(const ir_node *node, keel_error *err) {
    ir_value x = node->inputs[IR_LEFT], codes = node->inputs[IR_RIGHT];
    const ir_conv_attrs *conv = node->attrs.conv;
    REQUIRE(ir_count(x) > 0 && ir_count(node) > 0 && conv->groups >= 1 && !conv->transposed,
            "a quantised product cannot be empty or transposed");
    KEEL_TRY(expect_rank(codes, ir_rank(x), err));
    ir_node weight = *codes;
    weight.shape.dims[1] = ir_dim(x, 1) / conv->groups;
    if (ir_rank(x) != 2) return check_conv_shapes(node, &weight, err);
    REQUIRE(conv->groups == 1, "a linear layer has no groups of channels");
    return expect_shape(node, &SHAPE(ir_dim(x, 0), ir_dim(codes, 0)), err);
}

static keel_status check_right(const ir_node *node, keel_error *err) {
    ir_value x = node->inputs[IR_LEFT], codes = node->inputs[IR_RIGHT];
    ir_value scales = node->inputs[IR_RIGHT_SCALES], zeros = node->inputs[IR_RIGHT_ZEROS];
    const ir_quantized_attrs *attrs = node->attrs.quantized;
    int64_t channels = ir_dim(x, 1) / attrs->conv.groups, count = code_count(codes->dtype, ir_dim(codes, 1));
    int64_t group = group_size(count, scales), word = code_count(codes->dtype, 4);
    bool is_plain = codes->dtype == KEEL_INT8 && group == count && !zeros && dtype_is_byte(x->dtype);
    bool is_depthwise = attrs->conv.groups > 1 && count == 1 && channels == 1;
    int64_t padded = attrs->rounds_left ? round_up(channels, max_i64(group, 1))
                     : is_plain         ? round_up(channels, word)
                                        : channels;
    REQUIRE(dtype_is_byte(codes->dtype) && (is_plain || (ir_rank(x) == 2 && scales)) &&
                (is_depthwise || (group > 0 && group % word == 0 && count == padded)) &&
                (attrs->rounds_left ? can_rotate(group) && x->dtype == KEEL_FLOAT32 : !attrs->is_rotated),
            "codes of shape %s do not fit shape %s", SHAPE_OF(codes), SHAPE_OF(x));
    if (!scales) return expect_dtype(node, KEEL_INT32, err);
    REQUIRE(dtype_compute(scales->dtype) == KEEL_FLOAT32, "scales cannot be %s", keel_dtype_name(scales->dtype));
    KEEL_TRY(expect_shape(scales, &SHAPE(ir_dim(codes, 0), count / max_i64(group, 1)), err));
    return zeros ? expect(zeros, KEEL_BFLOAT16, &scales->shape, err) : KEEL_OK;
}

static keel_status check_left(const ir_node *node, keel_error *err) {
    ir_value x = node->inputs[IR_LEFT], scale = node->inputs[IR_LEFT_SCALE], zero = node->inputs[IR_LEFT_ZERO];
    bool is_scaled = dtype_is_byte(x->dtype) && node->inputs[IR_RIGHT_SCALES];
    REQUIRE((dtype_is_byte(x->dtype) || x->dtype == KEEL_FLOAT32) && is_scaled == (scale != NULL) && (scale || !zero),
            "the left operand of a quantised product does not fit its scale");
    if (!scale) return KEEL_OK;
    bool is_by_row = ir_count(scale) > 1 && ir_rank(x) == 2 && ir_dim(x, 1) % 4 == 0;
    KEEL_TRY(expect(scale, KEEL_FLOAT32, &SHAPE(is_by_row ? ir_dim(x, 0) : 1), err));
    return zero ? expect(zero, KEEL_FLOAT32, &scale->shape, err) : KEEL_OK;
}

static keel_status check_quantized_epilogue(const ir_node *node, keel_error *err) {
    ir_node sums = *node;
    if (dtype_is_byte(node->dtype)) sums.dtype = KEEL_FLOAT32;
    if (node->inputs[IR_RIGHT_SCALES] || node->program.count > 0) KEEL_TRY(expect_dtype(&sums, KEEL_FLOAT32, err));
    for (int i = IR_EPILOGUE_BIAS; i < IR_EPILOGUE_END; i++) {
        ir_value x = node->inputs[i];
        if (!x) continue;
        bool is_residual = i == IR_EPILOGUE_RESIDUAL;
        KEEL_TRY(expect_dtype(&sums, KEEL_FLOAT32, err));
        KEEL_TRY(expect(x, is_residual && dtype_is_byte(x->dtype) ? x->dtype : KEEL_FLOAT32,
                        is_residual ? &node->shape : &SHAPE(ir_dim(node, 1)), err));
    }
    return node->program.count == 0 ? KEEL_OK : check_program(&sums, (ir_value[]){&sums}, 1, err);
}

keel_status check_quantized_product(const ir_node *node, keel_error *err) {
    KEEL_TRY(check_product_shapes(node, err));
    KEEL_TRY(check_right(node, err));
    KEEL_TRY(check_left(node, err));
    return check_quantized_epilogue(node, err);
}
