/* Recurrent layers and cells. The input's share of a layer's gates is one product for all steps, and the rest of the
 * layer is one primitive. */
#include "aten/ops/families.h"
#include "aten/ops/nn.h"

/* Of one direction of one layer. The biases and the projection may be NULL. */
typedef struct cell_weights {
    ir_value input, hidden, input_bias, hidden_bias, projection;
} cell_weights;

/* `from_input` is [..., gates]. */
static bool require_fit(aten_call *c, const cell_weights *weights, ir_value from_input, int64_t batch,
                        ir_cell_state state) {
    int64_t gates = ir_dim(from_input, -1), gate_count = ir_gate_count((ir_cell)c->variant), width = gates / gate_count;
    int64_t hidden_width = weights->projection ? ir_dim(weights->projection, 0) : width;
    aten_require(c, gates == width * gate_count, "the weights do not divide into gates");
    nn_require_rank(c, "the input weight", weights->input, 2);
    nn_require_shape(c, "the hidden weight", weights->hidden, SHAPE(gates, hidden_width));
    nn_require_shape(c, "the hidden state", state.hidden, SHAPE(batch, hidden_width));
    return nn_require_shape(c, "the cell state", state.cell, SHAPE(batch, width));
}

static ir_cell_state read_state(aten_call *c) {
    if (c->variant != IR_CELL_LSTM) return (ir_cell_state){widened(c->b, aten_read(c, 1)), NULL};
    aten_operands pair = aten_read_list(c, 1);
    if (!aten_require(c, pair.count == 2, "an LSTM needs two states")) return (ir_cell_state){aten_read(c, 0), NULL};
    return (ir_cell_state){widened(c->b, pair.items[0]), widened(c->b, pair.items[1])};
}

static void lower_cell(aten_call *c) {
    ir_value x = aten_read(c, 0);
    cell_weights weights = {aten_read(c, 2), aten_read(c, 3), aten_read(c, 4), aten_read(c, 5), NULL};
    ir_cell_state state = read_state(c);
    nn_require_rank(c, "the input", x, 2);
    ir_value from_input = nn_linear(c, x, weights.input, weights.input_bias);
    if (!require_fit(c, &weights, from_input, ir_dim(x, 0), state)) return;
    ir_value from_hidden = nn_linear(c, state.hidden, weights.hidden, weights.hidden_bias);
    state = ir_cell_step(c->b, (ir_cell)c->variant, from_input, from_hidden, state);
    aten_return_as(c, state.hidden, x->dtype);
    if (state.cell) aten_return_as(c, state.cell, x->dtype);
}

enum { ARG_PARAMS = 2, ARG_HAS_BIASES, ARG_LAYERS, ARG_DROPOUT, ARG_TRAIN, ARG_BIDIRECTIONAL, ARG_BATCH_FIRST };

/* From the caller's order of axes to [steps, batch, ...], and back. */
static ir_value swap_if_batch_first(aten_call *c, ir_value x) {
    return aten_bool(c, ARG_BATCH_FIRST) ? ir_transpose(c->b, x, 0, 1) : x;
}

static cell_weights gather_weights(const ir_value *parameters, bool has_biases, bool has_projection) {
    cell_weights weights = {.input = *parameters++};
    weights.hidden = *parameters++;
    if (has_biases) {
        weights.input_bias = *parameters++;
        weights.hidden_bias = *parameters++;
    }
    if (has_projection) weights.projection = *parameters;
    return weights;
}

/* Fills in the primitive's inputs for one direction, which starts from state number `index`. */
static void describe_direction(aten_call *c, ir_value x, const cell_weights *weights, ir_cell_state initial,
                               int64_t index, ir_value *inputs) {
    ir_builder *b = c->b;
    ir_cell_state state = {ir_select(b, initial.hidden, 0, index), NULL};
    if (initial.cell) state.cell = ir_select(b, initial.cell, 0, index);
    ir_value gates = swap_if_batch_first(c, nn_linear(c, x, weights->input, weights->input_bias));
    if (!require_fit(c, weights, gates, ir_dim(gates, 1), state)) return;
    inputs[IR_FROM_INPUT] = gates;
    inputs[IR_HIDDEN] = state.hidden;
    inputs[IR_CELL_STATE] = state.cell;
    inputs[IR_HIDDEN_WEIGHT] = ir_transpose(b, weights->hidden, 0, 1);
    if (weights->hidden_bias) {
        inputs[IR_HIDDEN_BIAS] =
            ir_broadcast(b, ir_cast(b, weights->hidden_bias, gates->dtype), SHAPE(ir_dim(gates, 2)));
    }
    if (weights->projection) inputs[IR_PROJECTION] = ir_transpose(b, weights->projection, 0, 1);
}

/* States are [cells, batch, width], with a cell for each direction of each layer. */
static void lower_layers(aten_call *c) {
    ir_builder *b = c->b;
    ir_value input = aten_read(c, 0), x = input;
    ir_cell_state initial = read_state(c);
    aten_operands parameters = aten_read_list(c, ARG_PARAMS);
    bool has_biases = aten_bool(c, ARG_HAS_BIASES);
    bool has_projection = initial.cell && ir_dim(initial.hidden, 2) != ir_dim(initial.cell, 2);
    size_t per_cell = (has_biases ? 4U : 2U) + has_projection;
    size_t directions = aten_bool(c, ARG_BIDIRECTIONAL) ? 2 : 1;
    size_t cells = (size_t)ir_dim(initial.hidden, 0), layers = cells / directions;
    nn_require_float(c, input);
    nn_require_rank(c, "the input", input, 3);
    aten_require(c, cells > 0 && cells % directions == 0 && aten_int(c, ARG_LAYERS) == (int64_t)layers,
                 "there must be a hidden state for each direction of each layer");
    aten_require(c, parameters.count == cells * per_cell, "expected %zu parameters, but got %zu", cells * per_cell,
                 parameters.count);
    if (ir_failed(b)) return;
    ir_value *last_hidden = ir_alloc(b, layers, sizeof(ir_value));
    ir_value *last_cell = ir_alloc(b, layers, sizeof(ir_value));

    for (size_t layer = 0; layer < layers && !ir_failed(b); layer++) {
        if (layer > 0 && aten_bool(c, ARG_TRAIN)) x = nn_dropout(c, x, aten_float(c, ARG_DROPOUT));
        ir_value inputs[2 * IR_DIRECTION_INPUTS] = {0};
        for (size_t d = 0; d < directions; d++) {
            size_t index = layer * directions + d;
            cell_weights weights = gather_weights(&parameters.items[index * per_cell], has_biases, has_projection);
            describe_direction(c, x, &weights, initial, (int64_t)index, &inputs[d * IR_DIRECTION_INPUTS]);
        }
        ir_value node = ir_recurrent(b, (ir_cell)c->variant, inputs);
        x = swap_if_batch_first(c, ir_pick(b, node, 0));
        last_hidden[layer] = ir_pick(b, node, 1);
        if (initial.cell) last_cell[layer] = ir_pick(b, node, 2);
    }
    if (ir_failed(b)) return;

    /* A projection is a matrix product, so its result follows autocast. */
    keel_dtype hidden_dtype = has_projection ? nn_autocast(c, input)->dtype : input->dtype;
    aten_return_ordered(c, ir_cast(b, x, hidden_dtype),
                        aten_bool(c, ARG_BATCH_FIRST) ? (axis_order){{1, 0, 2}} : order_row_major());
    aten_return_as(c, ir_concat(b, last_hidden, layers, 0), hidden_dtype);
    if (initial.cell) aten_return_as(c, ir_concat(b, last_cell, layers, 0), input->dtype);
}

#define LAYERS                                                                                               \
    "Tensor[] params, bool has_biases, int num_layers, float dropout, bool train, bool bidirectional, bool " \
    "batch_first"
#define CELL "Tensor w_ih, Tensor w_hh, Tensor? b_ih=None, Tensor? b_hh=None"

static const aten_row rows[] = {
    {"lstm.input", "Tensor input, Tensor[] hx, " LAYERS, lower_layers, IR_CELL_LSTM, 0},
    {"gru.input", "Tensor input, Tensor hx, " LAYERS, lower_layers, IR_CELL_GRU, 0},
    {"rnn_tanh.input", "Tensor input, Tensor hx, " LAYERS, lower_layers, IR_CELL_TANH, ATEN_AUTOCAST_LOWER},
    {"rnn_relu.input", "Tensor input, Tensor hx, " LAYERS, lower_layers, IR_CELL_RELU, ATEN_AUTOCAST_LOWER},
    {"lstm_cell", "Tensor input, Tensor[] hx, " CELL, lower_cell, IR_CELL_LSTM, 0},
    {"gru_cell", "Tensor input, Tensor hx, " CELL, lower_cell, IR_CELL_GRU, 0},
    {"rnn_tanh_cell", "Tensor input, Tensor hx, " CELL, lower_cell, IR_CELL_TANH, ATEN_AUTOCAST_LOWER},
    {"rnn_relu_cell", "Tensor input, Tensor hx, " CELL, lower_cell, IR_CELL_RELU, ATEN_AUTOCAST_LOWER},
};

const aten_family aten_rnn_family = {"rnn", rows, COUNT_OF(rows)};
