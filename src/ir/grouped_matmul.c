#include "ir/grouped_matmul.h"

#include "ir/builder_support.h"
#include "ir/quantization.h"
#include "ir/rules.h"

ir_value ir_grouped_matmul(ir_builder *b, ir_value x, ir_value weights, ir_value ends) {
    if (!ir_usable(b, x) || !ir_usable(b, weights)) return &ir_placeholder;
    ir_dequantize_attrs attrs = {0};
    return ir_add(b, &(ir_node){.op = IR_GROUPED_MATMUL,
                                .dtype = dtype_compute(x->dtype),
                                .shape = SHAPE(ir_dim(x, 0), ir_dim(weights, 2)),
                                IR_INPUTS(x, weights, ends, NULL),
                                IR_ATTRS(attrs)});
}

/* The codes and scales must be those of an IR_DEQUANTIZE that gives the groups' matrices, transposed. */
static keel_status check_coded_groups(const ir_node *node, keel_error *err) {
    ir_value x = node->inputs[IR_LEFT], codes = node->inputs[IR_RIGHT], scales = node->inputs[IR_GROUP_SCALES];
    int64_t groups = ir_dim(node->inputs[IR_GROUP_ENDS], 0);
    ir_node rows = {.dtype = KEEL_FLOAT32, .shape = SHAPE(groups * ir_dim(node, 1), ir_dim(x, 1))};
    KEEL_TRY(check_codes(&rows, codes, scales, node->attrs.dequantize->is_rotated, err));
    REQUIRE(ir_count(x) > 0 && ir_count(&rows) > 0 &&
                can_rotate(code_count(codes->dtype, ir_dim(codes, 1)) / ir_dim(scales, 1)),
            "codes of shape %s do not fit shape %s", SHAPE_OF(codes), SHAPE_OF(x));
    return expect_dtype(node, KEEL_FLOAT32, err);
}

keel_status ir_check_grouped_matmul(const ir_node *node, keel_error *err) {
    ir_value x = node->inputs[IR_LEFT], weights = node->inputs[IR_RIGHT], ends = node->inputs[IR_GROUP_ENDS];
    KEEL_TRY(expect_rank(x, 2, err));
    KEEL_TRY(expect_widens(x, node, err));
    KEEL_TRY(expect_float(node, err));
    KEEL_TRY(expect_shape(node, &SHAPE(ir_dim(x, 0), ir_dim(node, 1)), err));
    KEEL_TRY(expect(ends, KEEL_INT64, &SHAPE(ir_dim(ends, 0)), err));
    if (node->inputs[IR_GROUP_SCALES]) return check_coded_groups(node, err);
    KEEL_TRY(expect_widens(weights, node, err));
    return expect_shape(weights, &SHAPE(ir_dim(ends, 0), ir_dim(x, 1), ir_dim(node, 1)), err);
}
