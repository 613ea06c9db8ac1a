/* Comparisons, logic and tests of single elements. All give bool. */
#include "aten/ops/formula.h"

static ir_value compared(aten_call *c, map_opcode opcode) {
    keel_dtype dtype = aten_promote(c, "self", "other");
    return ir_map2(c->b, opcode, aten_operand(c, "self", dtype), aten_operand(c, "other", dtype));
}

static void lower_compare(aten_call *c) { aten_return(c, compared(c, (map_opcode)c->variant)); }

static void lower_logical(aten_call *c) {
    ir_builder *b = c->b;
    keel_dtype dtype = aten_promote(c, "self", "other");
    ir_value x = ir_cast(b, aten_operand(c, "self", dtype), KEEL_BOOL),
             y = ir_cast(b, aten_operand(c, "other", dtype), KEEL_BOOL);
    aten_return(c, ir_map2(b, (map_opcode)c->variant, x, y));
}

static void lower_logical_not(aten_call *c) {
    aten_return(c, ir_map1(c->b, MAP_NOT, aten_operand(c, "self", KEEL_BOOL)));
}

/* Integers become float32, because they could overflow a default dtype of float16. */
static ir_value classifiable(aten_call *c) {
    keel_dtype dtype = aten_dtype_of(c, "self");
    return aten_widened(c, "self", dtype_is_inexact(dtype) ? dtype : KEEL_FLOAT32);
}

static void lower_isnan(aten_call *c) { aten_return(c, is_nan(c->b, aten_read(c, "self"))); }

/* A complex number is tested part by part, because its modulus can overflow. */
static void return_for_parts(aten_call *c, ir_value (*test)(ir_builder *, ir_value), map_opcode join) {
    ir_builder *b = c->b;
    ir_value x = classifiable(c), real = test(b, ir_real_part(b, x));
    aten_return(c, ir_is_complex(x) ? ir_map2(b, join, real, test(b, ir_imaginary_part(b, x))) : real);
}

static void lower_isinf(aten_call *c) { return_for_parts(c, is_infinite, MAP_OR); }
static void lower_isfinite(aten_call *c) { return_for_parts(c, is_finite, MAP_AND); }

static void lower_isreal(aten_call *c) {
    aten_return(c, ir_map_with(c->b, MAP_EQ, ir_imaginary_part(c->b, aten_read(c, "self")), 0));
}

/* The variant is the sign. */
static void lower_is_signed_infinity(aten_call *c) {
    aten_return(c, ir_map_with(c->b, MAP_EQ, classifiable(c), c->variant > 0 ? INFINITY : -INFINITY));
}

static void lower_signbit(aten_call *c) {
    aten_return(c, ir_map_with(c->b, MAP_LT, ir_map_from(c->b, MAP_COPYSIGN, 1, classifiable(c)), 0));
}

/* PyTorch rounds each step to the operands' dtype, half types included. */
static ir_value closeness(aten_call *c) {
    ir_builder *b = c->b;
    double relative = aten_float(c, "rtol"), absolute = aten_float(c, "atol");
    aten_require(c, relative >= 0 && absolute >= 0, "tolerances cannot be negative");
    keel_dtype dtype = aten_floating(c, aten_promote(c, "self", "other"));
    ir_value x = aten_operand(c, "self", dtype), y = aten_operand(c, "other", dtype);
    ir_value close = compared(c, MAP_EQ);
    if (aten_bool(c, "equal_nan")) close = either(b, close, both(b, is_nan(b, x), is_nan(b, y)));
    if (relative == 0 && absolute == 0) return close;
    ir_value allowed =
        shifted(b, ir_cast(b, scaled(b, magnitude(b, widened(b, y)), relative), dtype_real(dtype)), absolute);
    ir_value error = magnitude(b, minus(b, x, y));
    return either(b, close, both(b, is_finite(b, error), ir_map2(b, MAP_LE, error, allowed)));
}

static void return_whether_all(aten_call *c, ir_value truths) {
    aten_return_item(c, ir_reduce(c->b, truths, IR_MIN, IR_ALL_AXES(truths)));
}

static void lower_isclose(aten_call *c) { aten_return(c, closeness(c)); }
static void lower_allclose(aten_call *c) { return_whether_all(c, closeness(c)); }

static void lower_equal(aten_call *c) {
    if (shape_equal(&aten_tensor_arg(c, "self")->layout.shape, &aten_tensor_arg(c, "other")->layout.shape)) {
        return_whether_all(c, compared(c, MAP_EQ));
    } else {
        aten_return_value(c, (aten_value){.kind = ATEN_BOOL, .i = false});
    }
}

#define UNARY "Tensor self"
#define BINARY "Tensor self, Tensor other"
#define CLOSE BINARY ", float rtol=1e-05, float atol=1e-08, bool equal_nan=False"

static const aten_row rows[] = {
    {"eq.Tensor eq.Scalar", BINARY, lower_compare, MAP_EQ, COMPLEX_POINTWISE},
    {"ne.Tensor ne.Scalar not_equal.Tensor not_equal.Scalar", BINARY, lower_compare, MAP_NE, COMPLEX_POINTWISE},
    {"lt.Tensor lt.Scalar less.Tensor less.Scalar", BINARY, lower_compare, MAP_LT, ATEN_POINTWISE},
    {"le.Tensor le.Scalar less_equal.Tensor less_equal.Scalar", BINARY, lower_compare, MAP_LE, ATEN_POINTWISE},
    {"gt.Tensor gt.Scalar greater.Tensor greater.Scalar", BINARY, lower_compare, MAP_GT, ATEN_POINTWISE},
    {"ge.Tensor ge.Scalar greater_equal.Tensor greater_equal.Scalar", BINARY, lower_compare, MAP_GE, ATEN_POINTWISE},
    {"logical_and", BINARY, lower_logical, MAP_AND, COMPLEX_POINTWISE},
    {"logical_or", BINARY, lower_logical, MAP_OR, COMPLEX_POINTWISE},
    {"logical_xor", BINARY, lower_logical, MAP_XOR, COMPLEX_POINTWISE},
    {"logical_not", UNARY, lower_logical_not, 0, COMPLEX_POINTWISE},
    {"isnan", UNARY, lower_isnan, 0, COMPLEX_POINTWISE},
    {"isinf", UNARY, lower_isinf, 0, COMPLEX_POINTWISE},
    {"isposinf", UNARY, lower_is_signed_infinity, 1, ATEN_POINTWISE},
    {"isneginf", UNARY, lower_is_signed_infinity, -1, ATEN_POINTWISE},
    {"isfinite", UNARY, lower_isfinite, 0, COMPLEX_POINTWISE},
    {"isreal", UNARY, lower_isreal, 0, COMPLEX_POINTWISE},
    {"signbit", UNARY, lower_signbit, 0, ATEN_POINTWISE},
    {"isclose", CLOSE, lower_isclose, 0, COMPLEX_POINTWISE},
    {"allclose", CLOSE, lower_allclose, 0, ATEN_TAKES_COMPLEX},
    {"equal", BINARY, lower_equal, 0, ATEN_TAKES_COMPLEX},
};

const aten_family aten_compare_family = {"compare", rows, COUNT_OF(rows)};
