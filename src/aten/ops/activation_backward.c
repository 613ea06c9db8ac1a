/* The gradients of the activation functions. At NaN they follow PyTorch's vector kernels. */
#include <string.h>

#include "aten/ops/nn.h"

/* The incoming gradient, and the input or the result that the forward pass saved. Both are widened. */
typedef struct activation_operands {
    ir_value grad, x;
    keel_dtype dtype;
} activation_operands;

static activation_operands read_operands(aten_call *c, aten_name saved_arg) {
    keel_dtype dtype = aten_promote(c, "grad_output|grad_out", saved_arg);
    return (activation_operands){aten_widened(c, "grad_output|grad_out", dtype), aten_widened(c, saved_arg, dtype),
                                 dtype};
}

static activation_operands read_floating_operands(aten_call *c, aten_name saved_arg) {
    activation_operands o = read_operands(c, saved_arg);
    nn_require_float(c, o.x);
    return o;
}

static void return_by_chain_rule(aten_call *c, const activation_operands *o, ir_value slope) {
    aten_return_as(c, times(c->b, o->grad, slope), o->dtype);
}

static void return_masked(aten_call *c, const activation_operands *o, ir_value is_blocked) {
    aten_return_as(c, replaced(c->b, o->grad, is_blocked, 0), o->dtype);
}

static ir_value compared_with(aten_call *c, map_opcode comparison, ir_value x, aten_name arg) {
    return ir_map2(c->b, comparison, x, aten_operand(c, arg, x->dtype));
}

/* PyTorch lays this result out as the saved tensor is, not as the gradient. */
static void lower_threshold_backward(aten_call *c) {
    activation_operands o = read_operands(c, "self");
    ir_value result = ir_cast(c->b, replaced(c->b, o.grad, compared_with(c, MAP_LE, o.x, "threshold"), 0), o.dtype);
    const tensor_layout *saved = &aten_tensor_arg(c, "self")->layout;
    aten_return_ordered(c, result,
                        shape_equal(&saved->shape, &result->shape) ? layout_order(saved) : order_row_major());
}

static void lower_hardtanh_backward(aten_call *c) {
    activation_operands o = read_floating_operands(c, "self");
    return_masked(c, &o,
                  either(c->b, compared_with(c, MAP_LE, o.x, "min_val"), compared_with(c, MAP_GE, o.x, "max_val")));
}

static void lower_shrink_backward(aten_call *c) {
    activation_operands o = read_floating_operands(c, "self");
    return_masked(c, &o, ir_map2(c->b, MAP_LE, magnitude(c->b, o.x), aten_widened(c, "lambd", o.dtype)));
}

static void lower_hardsigmoid_backward(aten_call *c) {
    ir_builder *b = c->b;
    activation_operands o = read_floating_operands(c, "self");
    aten_return_as(c, nn_keep(b, ir_map_with(b, MAP_LT, magnitude(b, o.x), 3), scaled(b, o.grad, 1.0F / 6)), o.dtype);
}

static void lower_hardswish_backward(aten_call *c) {
    ir_builder *b = c->b;
    activation_operands o = read_floating_operands(c, "self");
    ir_value on_ramp = times(b, o.grad, shifted(b, ir_map_with(b, MAP_DIV, o.x, 3), 0.5));
    ir_value result = ir_where(b, ir_map_with(b, MAP_LT, o.x, 3), on_ramp, o.grad);
    aten_return_as(c, replaced(b, result, ir_map_with(b, MAP_LE, o.x, -3), 0), o.dtype);
}

static void lower_sigmoid_backward(aten_call *c) {
    activation_operands o = read_floating_operands(c, "output");
    return_by_chain_rule(c, &o, times(c->b, one_minus(c->b, o.x), o.x));
}

static void lower_tanh_backward(aten_call *c) {
    activation_operands o = read_floating_operands(c, "output");
    return_by_chain_rule(c, &o, one_minus(c->b, squared(c->b, o.x)));
}

static void lower_logit_backward(aten_call *c) {
    ir_builder *b = c->b;
    activation_operands o = read_floating_operands(c, "self");
    bool is_clamped = aten_has(c, "eps") && aten_float(c, "eps") >= 0;
    ir_value low = ir_float(b, o.x->dtype, is_clamped ? aten_float(c, "eps") : 0);
    ir_value is_outside = either(b, ir_map2(b, MAP_LT, o.x, low), ir_map2(b, MAP_GT, o.x, one_minus(b, low)));
    ir_value inside = divide(b, o.grad, times(b, o.x, one_minus(b, o.x)));
    aten_return_as(c, replaced(b, inside, is_outside, is_clamped ? 0 : NAN), o.dtype);
}

/* The derivative of x * sigmoid(u(x)), where `stretch` is x * u'(x). */
static ir_value gated_slope(ir_builder *b, ir_value u, ir_value stretch) {
    ir_value gate = ir_map1(b, MAP_SIGMOID, u);
    return times(b, gate, shifted(b, times(b, stretch, one_minus(b, gate)), 1));
}

static void lower_silu_backward(aten_call *c) {
    activation_operands o = read_floating_operands(c, "self");
    return_by_chain_rule(c, &o, gated_slope(c->b, o.x, o.x));
}

static void lower_gelu_backward(aten_call *c) {
    ir_builder *b = c->b;
    activation_operands o = read_floating_operands(c, "self");
    const char *approximation = aten_string(c, "approximate");
    ir_value square = squared(b, o.x);
    if (strcmp(approximation, "none") == 0) {
        ir_value below = shifted(b, scaled(b, ir_map1(b, MAP_ERF, scaled(b, o.x, SQRT_HALF)), 0.5), 0.5);
        ir_value density = scaled(b, ir_map1(b, MAP_EXP, scaled(b, square, -0.5)), 1 / sqrt(2 * PI));
        return_by_chain_rule(c, &o, plus(b, below, times(b, o.x, density)));
    } else if (strcmp(approximation, "tanh") == 0) {
        double linear = 2 * sqrt(2 / PI), cubic = 0.044715 * linear;
        ir_value u = times(b, o.x, shifted(b, scaled(b, square, cubic), linear));
        return_by_chain_rule(c, &o, gated_slope(b, u, times(b, o.x, shifted(b, scaled(b, square, 3 * cubic), linear))));
    } else {
        aten_invalid(c, "approximate must be 'none' or 'tanh', but is '%s'", approximation);
    }
}

static void lower_mish_backward(aten_call *c) {
    ir_builder *b = c->b;
    activation_operands o = read_floating_operands(c, "self");
    ir_value gate = ir_map1(b, MAP_TANH, ir_map1(b, MAP_LOG1P, ir_map1(b, MAP_EXP, o.x)));
    ir_value gate_slope = times(b, ir_map1(b, MAP_SIGMOID, o.x), one_minus(b, squared(b, gate)));
    return_by_chain_rule(c, &o, plus(b, gate, times(b, o.x, gate_slope)));
}

static void lower_softplus_backward(aten_call *c) {
    ir_builder *b = c->b;
    activation_operands o = read_floating_operands(c, "self");
    ir_value steep = scaled(b, o.x, aten_float(c, "beta"));
    return_by_chain_rule(c, &o,
                         replaced(b, ir_map1(b, MAP_SIGMOID, steep), compared_with(c, MAP_GT, steep, "threshold"), 1));
}

/* The saved buffer is not read, since PyTorch fills it only on the CPU. */
static void lower_log_sigmoid_backward(aten_call *c) {
    activation_operands o = read_floating_operands(c, "self");
    return_by_chain_rule(c, &o, ir_map1(c->b, MAP_SIGMOID, ir_map1(c->b, MAP_NEG, o.x)));
}

static void lower_elu_backward(aten_call *c) {
    ir_builder *b = c->b;
    activation_operands o = read_floating_operands(c, "self_or_result");
    double alpha = aten_float(c, "alpha"), scale = aten_float(c, "scale"), input_scale = aten_float(c, "input_scale");
    bool is_result = aten_bool(c, "is_result");
    aten_require(c, !is_result || alpha >= 0, "the result does not determine the gradient if alpha is negative");
    ir_value height = is_result ? shifted(b, o.x, alpha * scale)
                                : scaled(b, ir_map1(b, MAP_EXP, scaled(b, o.x, input_scale)), alpha * scale);
    return_by_chain_rule(c, &o, replaced(b, scaled(b, height, input_scale), ir_map_with(b, MAP_GT, o.x, 0), scale));
}

static void return_leaky(aten_call *c, const activation_operands *o, ir_value slope) {
    ir_builder *b = c->b;
    aten_return_as(c, ir_where(b, ir_map_with(b, MAP_GT, o->x, 0), o->grad, times(b, o->grad, slope)), o->dtype);
}

static void return_leaky_by(aten_call *c, const activation_operands *o, double slope, bool is_result) {
    aten_require(c, !is_result || slope >= 0, "the result does not determine the gradient if the slope is negative");
    return_leaky(c, o, ir_float(c->b, o->x->dtype, slope));
}

static void lower_leaky_relu_backward(aten_call *c) {
    activation_operands o = read_floating_operands(c, "self");
    return_leaky_by(c, &o, aten_float(c, "negative_slope"), aten_bool(c, "self_is_result"));
}

static void lower_rrelu_backward(aten_call *c) {
    activation_operands o = read_floating_operands(c, "self");
    if (aten_bool(c, "training")) {
        return_by_chain_rule(c, &o, aten_widened(c, "noise", o.dtype));
    } else {
        return_leaky_by(c, &o, (aten_float(c, "lower") + aten_float(c, "upper")) / 2, aten_bool(c, "self_is_result"));
    }
}

/* The weight's gradient has the input's shape: autograd sums it. */
static void lower_prelu_backward(aten_call *c) {
    ir_builder *b = c->b;
    activation_operands o = read_floating_operands(c, "self");
    return_leaky(c, &o, aten_widened(c, "weight", o.dtype));
    aten_return_as(c, replaced(b, times(b, o.x, o.grad), ir_map_with(b, MAP_GT, o.x, 0), 0), o.dtype);
}

static void lower_glu_backward(aten_call *c) {
    ir_builder *b = c->b;
    activation_operands o = read_floating_operands(c, "self");
    int axis = aten_axis(c, "dim", ir_rank(o.x));
    if (!aten_require(c, ir_dim(o.x, axis) % 2 == 0, "axis %d must have an even size", axis)) return;
    int64_t half = ir_dim(o.x, axis) / 2;
    ir_value gate = ir_map1(b, MAP_SIGMOID, ir_slice_axis(b, o.x, axis, half, half, 1));
    ir_value grad_value = times(b, o.grad, gate);
    ir_value grad_gate = times(b, times(b, grad_value, one_minus(b, gate)), ir_slice_axis(b, o.x, axis, 0, half, 1));
    aten_return_as(c, ir_concat(b, (ir_value[]){grad_value, grad_gate}, 2, axis), o.dtype);
}

/* The variant says whether the forward pass gave logarithms. */
static void lower_softmax_backward(aten_call *c) {
    ir_builder *b = c->b;
    activation_operands o = read_floating_operands(c, "output");
    int axis = aten_axis(c, "dim", ir_rank(o.x));
    if (!nn_require_shape(c, "the gradient", o.grad, o.x->shape)) return;
    uint32_t axes = IR_ALL_AXES(o.x) & (1U << axis);
    ir_value result = NULL;
    if (c->variant) {
        result = minus(b, o.grad, times(b, ir_map1(b, MAP_EXP, o.x), ir_reduce(b, o.grad, IR_SUM, axes)));
    } else {
        result = times(b, o.x, minus(b, o.grad, ir_reduce(b, times(b, o.grad, o.x), IR_SUM, axes)));
    }
    bool was_half_to_float = o.dtype == KEEL_FLOAT32 && aten_dtype_or(c, "input_dtype", o.dtype) == KEEL_FLOAT16;
    aten_return_as(c, result, was_half_to_float ? KEEL_FLOAT16 : o.dtype);
}

#define OF_INPUT "Tensor grad_output, Tensor self"
#define OF_OUTPUT "Tensor grad_output, Tensor output"

static const aten_row rows[] = {
    {"threshold_backward", OF_INPUT ", Scalar threshold", lower_threshold_backward, 0, 0},
    {"hardtanh_backward", OF_INPUT ", Scalar min_val, Scalar max_val", lower_hardtanh_backward, 0, ATEN_POINTWISE},
    {"hardshrink_backward", "Tensor grad_out, Tensor self, Scalar lambd", lower_shrink_backward, 0, ATEN_POINTWISE},
    {"softshrink_backward", OF_INPUT ", Scalar lambd", lower_shrink_backward, 0, ATEN_POINTWISE},
    {"hardsigmoid_backward", OF_INPUT, lower_hardsigmoid_backward, 0, ATEN_POINTWISE},
    {"hardswish_backward", OF_INPUT, lower_hardswish_backward, 0, ATEN_POINTWISE},
    {"sigmoid_backward", OF_OUTPUT, lower_sigmoid_backward, 0, ATEN_POINTWISE},
    {"tanh_backward", OF_OUTPUT, lower_tanh_backward, 0, ATEN_POINTWISE},
    {"logit_backward", OF_INPUT ", float? eps=None", lower_logit_backward, 0, ATEN_POINTWISE},
    {"silu_backward", OF_INPUT, lower_silu_backward, 0, ATEN_POINTWISE},
    {"gelu_backward", OF_INPUT ", *, str approximate='none'", lower_gelu_backward, 0, ATEN_POINTWISE},
    {"mish_backward", OF_INPUT, lower_mish_backward, 0, ATEN_POINTWISE},
    {"softplus_backward", OF_INPUT ", Scalar beta, Scalar threshold", lower_softplus_backward, 0, ATEN_POINTWISE},
    {"log_sigmoid_backward", OF_INPUT ", Tensor buffer", lower_log_sigmoid_backward, 0, ATEN_POINTWISE},
    {"elu_backward",
     "Tensor grad_output, Scalar alpha, Scalar scale, Scalar input_scale, bool is_result, Tensor self_or_result",
     lower_elu_backward, 0, ATEN_POINTWISE},
    {"leaky_relu_backward", OF_INPUT ", Scalar negative_slope, bool self_is_result", lower_leaky_relu_backward, 0,
     ATEN_POINTWISE},
    {"rrelu_with_noise_backward",
     OF_INPUT ", Tensor noise, Scalar lower, Scalar upper, bool training, bool self_is_result", lower_rrelu_backward, 0,
     ATEN_POINTWISE},
    {"_prelu_kernel_backward", OF_INPUT ", Tensor weight", lower_prelu_backward, 0, ATEN_POINTWISE},
    {"glu_backward", OF_INPUT ", int dim", lower_glu_backward, 0, 0},
    {"_softmax_backward_data", OF_OUTPUT ", int dim, ScalarType input_dtype", lower_softmax_backward, false, 0},
    {"_log_softmax_backward_data", OF_OUTPUT ", int dim, ScalarType input_dtype", lower_softmax_backward, true, 0},
};

const aten_family aten_activation_backward_family = {"activation_backward", rows, COUNT_OF(rows)};
