/* The elementwise part of an LSTM or GRU step, and its gradient. PyTorch calls these on every device but the CPU. The
 * forward pass leaves its activations side by side in a workspace. */
#include "aten/ops/nn.h"

enum { LSTM_GATES = 4, GRU_GATES = 3, GRU_SAVED = 5 };

static ir_value read_matrix(aten_call *c, aten_name arg, ir_value state, int parts) {
    ir_value x = aten_widened(c, arg, state->dtype);
    nn_require_shape(c, aten_parameter_of(c, arg)->name, x, SHAPE(ir_dim(state, 0), parts * ir_dim(state, 1)));
    return x;
}

/* The input's or the hidden state's share of the gates, with its bias. */
static ir_value read_gates(aten_call *c, aten_name arg, aten_name bias_arg, ir_value state, int count) {
    ir_value gates = read_matrix(c, arg, state, count);
    if (!aten_has(c, bias_arg)) return gates;
    return plus(c->b, gates, ir_reshape(c->b, aten_widened(c, bias_arg, state->dtype), SHAPE(ir_dim(gates, 1))));
}

static void split(ir_builder *b, ir_value x, int count, ir_value *parts) {
    int64_t width = ir_dim(x, 1) / count;
    for (int i = 0; i < count; i++) parts[i] = ir_slice_axis(b, x, 1, i * width, width, 1);
}

static ir_value sigmoid(ir_builder *b, ir_value x) { return ir_map1(b, MAP_SIGMOID, x); }

/* These give the gradient of an activation's input, from the gradient of its result and that result, y. */
static ir_value through_sigmoid(ir_builder *b, ir_value grad, ir_value y) {
    return times(b, grad, times(b, one_minus(b, y), y));
}

static ir_value through_tanh(ir_builder *b, ir_value grad, ir_value y) {
    return times(b, grad, one_minus(b, squared(b, y)));
}

static void return_bias_gradient(aten_call *c, ir_value grad_gates, keel_dtype dtype) {
    if (aten_bool(c, "has_bias")) {
        aten_return_as(c, flattened(c->b, ir_reduce(c->b, grad_gates, IR_SUM, 1)), dtype);
    } else {
        aten_return_value(c, (aten_value){.kind = ATEN_NONE});
    }
}

enum { INPUT, FORGET, CANDIDATE, OUTPUT };

static void lower_lstm_cell(aten_call *c) {
    ir_builder *b = c->b;
    keel_dtype dtype = aten_dtype_of(c, "cx");
    ir_value cell = aten_widened(c, "cx", dtype), gates[LSTM_GATES];
    nn_require_rank(c, "cx", cell, 2);
    split(b,
          plus(b, read_gates(c, "input_gates", "input_bias", cell, LSTM_GATES),
               read_gates(c, "hidden_gates", "hidden_bias", cell, LSTM_GATES)),
          LSTM_GATES, gates);
    for (int i = 0; i < LSTM_GATES; i++) gates[i] = ir_map1(b, i == CANDIDATE ? MAP_TANH : MAP_SIGMOID, gates[i]);
    cell = plus(b, times(b, gates[FORGET], cell), times(b, gates[INPUT], gates[CANDIDATE]));
    aten_return_as(c, times(b, gates[OUTPUT], ir_map1(b, MAP_TANH, cell)), dtype);
    aten_return_as(c, cell, dtype);
    aten_return_as(c, ir_concat(b, gates, LSTM_GATES, 1), dtype);
}

static ir_value read_optional_gradient(aten_call *c, aten_name arg, ir_value state) {
    return aten_has(c, arg) ? read_matrix(c, arg, state, 1) : filled(c->b, state->dtype, state->shape, 0);
}

static void lower_lstm_cell_backward(aten_call *c) {
    ir_builder *b = c->b;
    keel_dtype dtype = aten_dtype_of(c, "cx");
    ir_value old_cell = aten_widened(c, "cx", dtype), gates[LSTM_GATES];
    split(b, read_matrix(c, "workspace", old_cell, LSTM_GATES), LSTM_GATES, gates);
    ir_value tanh_cell = ir_map1(b, MAP_TANH, read_matrix(c, "cy", old_cell, 1));
    ir_value grad_hidden = read_optional_gradient(c, "grad_hy", old_cell);
    ir_value grad_cell = plus(b, through_tanh(b, times(b, grad_hidden, gates[OUTPUT]), tanh_cell),
                              read_optional_gradient(c, "grad_cy", old_cell));
    ir_value parts[LSTM_GATES] = {
        [INPUT] = through_sigmoid(b, times(b, grad_cell, gates[CANDIDATE]), gates[INPUT]),
        [FORGET] = through_sigmoid(b, times(b, grad_cell, old_cell), gates[FORGET]),
        [CANDIDATE] = through_tanh(b, times(b, grad_cell, gates[INPUT]), gates[CANDIDATE]),
        [OUTPUT] = through_sigmoid(b, times(b, grad_hidden, tanh_cell), gates[OUTPUT]),
    };
    ir_value grad_gates = ir_concat(b, parts, LSTM_GATES, 1);
    aten_return_as(c, grad_gates, dtype);
    aten_return_as(c, times(b, grad_cell, gates[FORGET]), dtype);
    return_bias_gradient(c, grad_gates, dtype);
}

/* The parts of the GRU's workspace. NEW_FROM_HIDDEN is the hidden state's share of the new gate. */
enum { RESET, UPDATE, NEW, HIDDEN, NEW_FROM_HIDDEN };

static void lower_gru_cell(aten_call *c) {
    ir_builder *b = c->b;
    keel_dtype dtype = aten_dtype_of(c, "hx");
    ir_value from_input[GRU_GATES], from_hidden[GRU_GATES], saved[GRU_SAVED];
    saved[HIDDEN] = aten_widened(c, "hx", dtype);
    nn_require_rank(c, "hx", saved[HIDDEN], 2);
    split(b, read_gates(c, "input_gates", "input_bias", saved[HIDDEN], GRU_GATES), GRU_GATES, from_input);
    split(b, read_gates(c, "hidden_gates", "hidden_bias", saved[HIDDEN], GRU_GATES), GRU_GATES, from_hidden);
    saved[RESET] = sigmoid(b, plus(b, from_input[RESET], from_hidden[RESET]));
    saved[UPDATE] = sigmoid(b, plus(b, from_input[UPDATE], from_hidden[UPDATE]));
    saved[NEW_FROM_HIDDEN] = from_hidden[NEW];
    saved[NEW] = ir_map1(b, MAP_TANH, plus(b, from_input[NEW], times(b, saved[RESET], saved[NEW_FROM_HIDDEN])));
    aten_return_as(c, plus(b, saved[NEW], times(b, saved[UPDATE], minus(b, saved[HIDDEN], saved[NEW]))), dtype);
    aten_return_as(c, ir_concat(b, saved, GRU_SAVED, 1), dtype);
}

static void lower_gru_cell_backward(aten_call *c) {
    ir_builder *b = c->b;
    keel_dtype dtype = aten_dtype_of(c, "grad_hy");
    ir_value grad = aten_read_floating(c, "grad_hy"), saved[GRU_SAVED], parts[GRU_GATES];
    split(b, read_matrix(c, "workspace", grad, GRU_SAVED), GRU_SAVED, saved);
    parts[NEW] = through_tanh(b, times(b, grad, one_minus(b, saved[UPDATE])), saved[NEW]);
    parts[UPDATE] = through_sigmoid(b, times(b, grad, minus(b, saved[HIDDEN], saved[NEW])), saved[UPDATE]);
    parts[RESET] = through_sigmoid(b, times(b, parts[NEW], saved[NEW_FROM_HIDDEN]), saved[RESET]);
    ir_value grad_input_gates = ir_concat(b, parts, GRU_GATES, 1);
    parts[NEW] = times(b, parts[NEW], saved[RESET]);
    ir_value grad_hidden_gates = ir_concat(b, parts, GRU_GATES, 1);
    aten_return_as(c, grad_input_gates, dtype);
    aten_return_as(c, grad_hidden_gates, dtype);
    aten_return_as(c, times(b, grad, saved[UPDATE]), dtype);
    return_bias_gradient(c, grad_input_gates, dtype);
    return_bias_gradient(c, grad_hidden_gates, dtype);
}

#define GATES "Tensor input_gates, Tensor hidden_gates, "
#define BIASES ", Tensor? input_bias=None, Tensor? hidden_bias=None"

static const aten_row rows[] = {
    {"_thnn_fused_lstm_cell", GATES "Tensor cx" BIASES, lower_lstm_cell, 0, 0},
    {"_thnn_fused_lstm_cell_backward_impl",
     "Tensor? grad_hy, Tensor? grad_cy, Tensor cx, Tensor cy, Tensor workspace, bool has_bias",
     lower_lstm_cell_backward, 0, 0},
    {"_thnn_fused_gru_cell", GATES "Tensor hx" BIASES, lower_gru_cell, 0, 0},
    {"_thnn_fused_gru_cell_backward", "Tensor grad_hy, Tensor workspace, bool has_bias", lower_gru_cell_backward, 0, 0},
};

const aten_family aten_fused_cell_family = {"fused_cell", rows, COUNT_OF(rows)};
