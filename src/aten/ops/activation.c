/* The activation functions of torch.nn. */
#include <string.h>

#include "aten/ops/formula.h"

static void lower_relu(aten_call *c) {
    aten_refuse_bool(c, "self");
    aten_return(c, ir_map_with(c->b, MAP_MAX, aten_read(c, "self"), 0));
}

static void lower_relu6(aten_call *c) {
    aten_refuse_bool(c, "self");
    aten_return(c, clamped(c->b, aten_read(c, "self"), 0, 6));
}

static void lower_hardtanh(aten_call *c) {
    aten_refuse_bool(c, "self");
    ir_value x = aten_read(c, "self");
    aten_require(c, !dtype_is_unsigned(x->dtype) || (aten_int(c, "min_val") >= 0 && aten_int(c, "max_val") >= 0),
                 "a negative limit does not fit in uint8");
    ir_value raised = ir_map2(c->b, MAP_MAX, x, aten_fitting_operand(c, "min_val", x->dtype));
    aten_return(c, ir_map2(c->b, MAP_MIN, raised, aten_fitting_operand(c, "max_val", x->dtype)));
}

static ir_value hardsigmoid(ir_builder *b, ir_value x) {
    return scaled(b, clamped(b, shifted(b, x, 3), 0, 6), 1.0 / 6);
}
static ir_value softplus(ir_builder *b, ir_value x) { return ir_map1(b, MAP_LOG1P, ir_map1(b, MAP_EXP, x)); }

static void lower_hardsigmoid(aten_call *c) { aten_return_real(c, hardsigmoid(c->b, aten_read_floating(c, "self"))); }

static void lower_hardswish(aten_call *c) {
    ir_value x = aten_read_floating(c, "self");
    aten_return_real(c, times(c->b, x, hardsigmoid(c->b, x)));
}

static void lower_silu(aten_call *c) {
    ir_value x = aten_read_floating(c, "self");
    aten_return_real(c, times(c->b, x, ir_map1(c->b, MAP_SIGMOID, x)));
}

static void lower_mish(aten_call *c) {
    ir_value x = aten_read_floating(c, "self");
    aten_return_real(c, times(c->b, x, ir_map1(c->b, MAP_TANH, softplus(c->b, x))));
}

static void lower_gelu(aten_call *c) {
    ir_builder *b = c->b;
    const char *approximation = aten_string(c, "approximate");
    if (strcmp(approximation, "none") == 0) {
        aten_return(c, ir_map1(b, MAP_GELU, aten_read(c, "self")));
    } else if (strcmp(approximation, "tanh") == 0) {
        /* (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and does not cancel. */
        double slope = 2 * sqrt(2 / PI);
        ir_value x = aten_read_floating(c, "self");
        ir_value twice_u = times(b, x, shifted(b, scaled(b, squared(b, x), 0.044715 * slope), slope));
        aten_return_real(c, times(b, x, ir_map1(b, MAP_SIGMOID, twice_u)));
    } else {
        aten_invalid(c, "approximate must be 'none' or 'tanh', but is '%s'", approximation);
    }
}

static void return_leaky(aten_call *c, ir_value slope) {
    ir_builder *b = c->b;
    ir_value x = aten_read_floating(c, "self");
    aten_return_real(c, ir_where(b, ir_map_with(b, MAP_GT, x, 0), x, times(b, x, ir_cast(b, slope, x->dtype))));
}

static void lower_leaky_relu(aten_call *c) {
    return_leaky(c, aten_operand(c, "negative_slope", dtype_compute(aten_dtype_of(c, "self"))));
}
static void lower_prelu_kernel(aten_call *c) { return_leaky(c, aten_read(c, "weight")); }

static void lower_prelu(aten_call *c) {
    ir_value x = aten_read(c, "self"), weight = aten_read(c, "weight");
    int64_t channels = ir_dim(x, 1);
    bool fits = ir_count(weight) == 1 || ir_count(weight) == channels;
    if (!aten_require(c, fits, "expected one weight, or one for each of %lld channels", (long long)channels)) return;
    tensor_shape shape = {.rank = ir_rank(x)};
    for (int axis = 0; axis < shape.rank; axis++) shape.dims[axis] = axis == 1 ? ir_count(weight) : 1;
    return_leaky(c, ir_reshape(c->b, weight, shape));
}

static void return_elu(aten_call *c, double alpha, double scale, double input_scale) {
    ir_builder *b = c->b;
    ir_value x = aten_read_floating(c, "self");
    ir_value negative = scaled(b, ir_map1(b, MAP_EXPM1, scaled(b, x, input_scale)), alpha * scale);
    aten_return_real(c, ir_where(b, ir_map_with(b, MAP_GT, x, 0), scaled(b, x, scale), negative));
}

static void lower_elu(aten_call *c) {
    return_elu(c, aten_float(c, "alpha"), aten_float(c, "scale"), aten_float(c, "input_scale"));
}
static void lower_selu(aten_call *c) { return_elu(c, SELU_ALPHA, SELU_SCALE, 1); }

static void lower_celu(aten_call *c) {
    double alpha = aten_float(c, "alpha");
    if (aten_require(c, alpha != 0, "alpha cannot be 0")) return_elu(c, alpha, 1, 1 / alpha);
}

static void lower_softplus(aten_call *c) {
    ir_builder *b = c->b;
    double beta = aten_float(c, "beta");
    ir_value x = aten_read_floating(c, "self");
    ir_value steep = scaled(b, x, beta);
    ir_value curve = beta == 1 ? softplus(b, steep) : ir_map_with(b, MAP_DIV, softplus(b, steep), beta);
    aten_return_real(c, ir_where(b, ir_map_with(b, MAP_GT, steep, aten_float(c, "threshold")), x, curve));
}

/* The variant says whether the exponentials, which the backward pass needs, are returned too. */
static void lower_log_sigmoid(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = aten_read_floating(c, "self");
    aten_return_real(c, aten_log_sigmoid(b, x));
    if (c->variant) aten_return_real(c, exp_neg(b, magnitude(b, x)));
}

static void lower_softshrink(aten_call *c) {
    double limit = aten_float(c, "lambd");
    if (!aten_require(c, limit >= 0, "lambd cannot be negative")) return;
    ir_value x = aten_read_floating(c, "self");
    aten_return_real(c, minus(c->b, x, clamped(c->b, x, -limit, limit)));
}

static void lower_hardshrink(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = aten_read(c, "self");
    aten_return(c, replaced(b, x, ir_map_with(b, MAP_LE, magnitude(b, x), aten_float(c, "lambd")), 0));
}

static void lower_threshold(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = aten_read(c, "self");
    ir_value is_low = ir_map2(b, MAP_LE, widened(b, x), aten_operand(c, "threshold", dtype_compute(x->dtype)));
    aten_return(c, ir_where(b, is_low, aten_operand(c, "value", x->dtype), x));
}

static void lower_glu(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = aten_read_floating(c, "self");
    int axis = aten_axis(c, "dim", ir_rank(x));
    if (!aten_require(c, ir_dim(x, axis) % 2 == 0, "axis %d must have an even size", axis)) return;
    int64_t half = ir_dim(x, axis) / 2;
    ir_value gate = ir_map1(b, MAP_SIGMOID, ir_slice_axis(b, x, axis, half, half, 1));
    aten_return_real(c, times(b, ir_slice_axis(b, x, axis, 0, half, 1), gate));
}

typedef enum softmax_kind { SOFTMAX_PLAIN, SOFTMAX_LOG, SOFTMAX_SAFE } softmax_kind;

static void lower_softmax(aten_call *c) {
    ir_builder *b = c->b;
    keel_dtype dtype = aten_bool(c, "half_to_float?") ? KEEL_FLOAT32 : aten_dtype_of(c, "self");
    dtype = aten_dtype_or(c, "dtype?", dtype);
    ir_value x = aten_operand(c, "self", dtype);
    int axis = aten_axis(c, "dim", ir_rank(x));
    ir_value scores = at_least_1d(b, x);
    ir_value y =
        c->variant == SOFTMAX_LOG ? aten_log_softmax(b, scores, axis) : ir_softmax(b, widened(b, scores), axis, false);
    if (c->variant == SOFTMAX_SAFE) {
        y = replaced(b, y, ir_map_with(b, MAP_EQ, ir_reduce(b, scores, IR_MAX, 1U << axis), -INFINITY), 0);
    }
    aten_return_as(c, ir_reshape(b, y, x->shape), dtype);
}

#define UNARY "Tensor self"
#define SOFTMAX "Tensor self, int dim, ScalarType? dtype=None"
#define SOFTMAX_KERNEL "Tensor self, int dim, bool half_to_float"

static const aten_row rows[] = {
    {"relu", UNARY, lower_relu, 0, ATEN_POINTWISE},
    {"relu6", UNARY, lower_relu6, 0, ATEN_POINTWISE},
    {"hardtanh", UNARY ", Scalar min_val=-1, Scalar max_val=1", lower_hardtanh, 0, ATEN_POINTWISE},
    {"hardsigmoid", UNARY, lower_hardsigmoid, 0, ATEN_POINTWISE},
    {"hardswish", UNARY, lower_hardswish, 0, ATEN_POINTWISE},
    {"silu", UNARY, lower_silu, 0, COMPLEX_POINTWISE},
    {"mish", UNARY, lower_mish, 0, ATEN_POINTWISE},
    {"gelu", UNARY ", *, str approximate='none'", lower_gelu, 0, ATEN_POINTWISE},
    {"leaky_relu", UNARY ", Scalar negative_slope=0.01", lower_leaky_relu, 0, ATEN_POINTWISE},
    {"prelu", UNARY ", Tensor weight", lower_prelu, 0, ATEN_POINTWISE | ATEN_AUTOCAST_LOWER},
    {"_prelu_kernel", UNARY ", Tensor weight", lower_prelu_kernel, 0, ATEN_POINTWISE},
    {"elu", UNARY ", Scalar alpha=1, Scalar scale=1, Scalar input_scale=1", lower_elu, 0, ATEN_POINTWISE},
    {"selu", UNARY, lower_selu, 0, ATEN_POINTWISE},
    {"celu", UNARY ", Scalar alpha=1.0", lower_celu, 0, ATEN_POINTWISE},
    {"softplus", UNARY ", Scalar beta=1, Scalar threshold=20", lower_softplus, 0, ATEN_POINTWISE},
    {"log_sigmoid", UNARY, lower_log_sigmoid, false, 0},
    {"log_sigmoid_forward", UNARY, lower_log_sigmoid, true, 0},
    {"softshrink", UNARY ", Scalar lambd=0.5", lower_softshrink, 0, ATEN_POINTWISE},
    {"hardshrink", UNARY ", Scalar lambd=0.5", lower_hardshrink, 0, ATEN_POINTWISE},
    {"threshold", UNARY ", Scalar threshold, Scalar value", lower_threshold, 0, ATEN_POINTWISE},
    {"glu", UNARY ", int dim=-1", lower_glu, 0, 0},
    {"softmax.int special_softmax", SOFTMAX, lower_softmax, SOFTMAX_PLAIN, ATEN_TAKES_COMPLEX},
    {"log_softmax.int special_log_softmax", SOFTMAX, lower_softmax, SOFTMAX_LOG, ATEN_TAKES_COMPLEX},
    {"_safe_softmax", SOFTMAX, lower_softmax, SOFTMAX_SAFE, 0},
    {"_softmax", SOFTMAX_KERNEL, lower_softmax, SOFTMAX_PLAIN, 0},
    {"_log_softmax", SOFTMAX_KERNEL, lower_softmax, SOFTMAX_LOG, 0},
};

const aten_family aten_activation_family = {"activation", rows, COUNT_OF(rows)};
