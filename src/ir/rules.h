/* What the shape rules of the primitives share. A rule fails with KEEL_ERROR_INPUT, and its message is for users. */
#ifndef KEEL_IR_RULES_H
#define KEEL_IR_RULES_H

#include "ir/ir.h"

#define REQUIRE(condition, ...)                        \
    do {                                               \
        if (condition) break;                          \
        error_set(err, KEEL_ERROR_INPUT, __VA_ARGS__); \
        return KEEL_ERROR_INPUT;                       \
    } while (0)

#define SHAPE_OF(value) shape_format(&(value)->shape).text

static inline keel_status expect_dtype(ir_value x, keel_dtype dtype, keel_error *err) {
    REQUIRE(x->dtype == dtype, "expected %s, but got %s", keel_dtype_name(dtype), keel_dtype_name(x->dtype));
    return KEEL_OK;
}

static inline keel_status expect_shape(ir_value x, const tensor_shape *shape, keel_error *err) {
    REQUIRE(shape_equal(&x->shape, shape), "expected shape %s, but got %s", shape_format(shape).text, SHAPE_OF(x));
    return KEEL_OK;
}

static inline keel_status expect(ir_value x, keel_dtype dtype, const tensor_shape *shape, keel_error *err) {
    KEEL_TRY(expect_dtype(x, dtype, err));
    return expect_shape(x, shape, err);
}

static inline keel_status expect_rank(ir_value x, int rank, keel_error *err) {
    REQUIRE(ir_rank(x) == rank, "expected %d dimensions, but got shape %s", rank, SHAPE_OF(x));
    return KEEL_OK;
}

static inline keel_status expect_axis(ir_value x, int axis, keel_error *err) {
    REQUIRE(axis >= 0 && axis < ir_rank(x), "shape %s has no dimension %d", SHAPE_OF(x), axis);
    return KEEL_OK;
}

static inline keel_status expect_float(ir_value x, keel_error *err) {
    REQUIRE(x->dtype == KEEL_FLOAT32 || x->dtype == KEEL_FLOAT64, "expected a floating dtype, but got %s",
            keel_dtype_name(x->dtype));
    return KEEL_OK;
}

/* An input that is absent passes. */
static inline keel_status expect_widens(ir_value x, const ir_node *result, keel_error *err) {
    REQUIRE(!x || dtype_compute(x->dtype) == result->dtype, "expected %s, but got %s", keel_dtype_name(result->dtype),
            keel_dtype_name(x->dtype));
    return KEEL_OK;
}

/* Checks a map's program, or an epilogue's, whose one input is the node itself. */
keel_status check_program(const ir_node *node, const ir_value *inputs, int input_count, keel_error *err);

/* Checks the shapes and the window of a convolution. */
keel_status check_conv_shapes(const ir_node *node, ir_value weight, keel_error *err);

keel_status check_quantized_product(const ir_node *node, keel_error *err);
/* Whether the codes and scales would dequantise to the dtype and shape of `node`. */
keel_status check_codes(const ir_node *node, ir_value codes, ir_value scales, bool is_rotated, keel_error *err);
keel_status check_dequantize(const ir_node *node, keel_error *err);

/* complex_rules.c */
keel_status check_complex(const ir_node *node, keel_error *err);
keel_status check_complex_map(const ir_node *node, keel_error *err);
keel_status check_complex_scan(const ir_node *node, keel_error *err);
keel_status check_fft(const ir_node *node, keel_error *err);

/* linalg.c */
keel_status check_linalg(const ir_node *node, keel_error *err);
bool linalg_result(const ir_node *node, int64_t index, ir_type *out);

#endif
