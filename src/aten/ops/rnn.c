/* Recurrent layers and cells. The input's share of a layer's gates is one product for all steps, and the rest of the
 * layer is one primitive. */
#include "aten/ops/nn.h"
#include "aten/ops/packing.h"

/* The weights of one direction of one layer. The biases and the projection may be NULL. */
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

    if (c->variant != IR_CELL_LSTM) return (ir_cell_state){widened(c->b, aten_read(c, "hx")), NULL};
    aten_operands pair = aten_read_list(c, "hx");
    if (!aten_require(c, pair.count == 2, "an LSTM needs two states"))
        return (ir_cell_state){aten_read(c, "input|data"), NULL};
    return (ir_cell_state){widened(c->b, pair.items[0]), widened(c->b, pair.items[1])};
}

static void lower_cell(aten_call *c) {
    ir_value x = aten_read(c, "input");
    cell_weights weights = {aten_read(c, "w_ih"), aten_read(c, "w_hh"), aten_read(c, "b_ih"), aten_read(c, "b_hh"),
                            NULL};
    ir_cell_state state = read_state(c);
    nn_require_rank(c, "the input", x, 2);
    ir_value from_input = nn_linear(c, x, weights.input, weights.input_bias);
    if (!require_fit(c, &weights, from_input, ir_dim(x, 0), state)) return;
    ir_value from_hidden = nn_linear(c, state.hidden, weights.hidden, weights.hidden_bias);
    state = ir_cell_step(c->b, (ir_cell)c->variant, from_input, from_hidden, state);
    aten_return_as(c, state.hidden, x->dtype);
    if (state.cell) aten_return_as(c, state.cell, x->dtype);
}

/* From the caller's order of axes to [steps, batch, ...], and back. */
static ir_value swap_if_batch_first(aten_call *c, ir_value x) {
    return aten_bool(c, "batch_first?") ? ir_transpose(c->b, x, 0, 1) : x;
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

/* What one layer gives: its output, and the last states of its directions. */
typedef struct layer_results {
    ir_value output;
    ir_cell_state last;
} layer_results;

static layer_results run_layer(aten_call *c, const ir_value *inputs) {
    ir_value node = ir_recurrent(c->b, (ir_cell)c->variant, inputs);
    layer_results results = {.output = ir_pick(c->b, node, 0)};
    results.last.hidden = ir_pick(c->b, node, 1);
    if (inputs[IR_CELL_STATE]) results.last.cell = ir_pick(c->b, node, 2);
    return results;
}

/* Runs one direction over padded sequences. It always runs forwards, so that the padding comes last. For the reverse
 * direction, each sequence is first reversed within its own length. In the padding, an LSTM's gates are set so that its
 * cell state does not change. */
static layer_results run_ragged_direction(aten_call *c, const ir_value *direction, ir_value lengths, bool is_reverse) {
    ir_builder *b = c->b;
    ir_value inputs[2 * IR_DIRECTION_INPUTS] = {0}, gates = direction[IR_FROM_INPUT];
    for (int i = 0; i < IR_DIRECTION_INPUTS; i++) inputs[i] = direction[i];
    ir_value step = ir_unsqueeze(b, ir_iota(b, ir_dim(gates, 0)), 1), last_step = shifted(b, lengths, -1);
    ir_value is_data = ir_map2(b, MAP_LE, step, last_step), sequence = ir_iota(b, ir_count(lengths));
    const ir_value reversal[] = {ir_where(b, is_data, minus(b, last_step, step), step), sequence};
    if (is_reverse) gates = ir_gather(b, gates, 0, reversal, 2, false);
    if (c->variant == IR_CELL_LSTM) {
        const double saturating = 1e30;
        ir_value gate =
            ir_map_with(b, MAP_DIV_TRUNC, ir_iota(b, ir_dim(gates, 2)), (double)max_i64(ir_dim(gates, 2) / 4, 1));
        ir_value only_forget =
            replaced(b, ir_float(b, gates->dtype, -saturating), ir_map_with(b, MAP_EQ, gate, 1), saturating);
        gates = ir_where(b, ir_unsqueeze(b, is_data, 2), gates, only_forget);
    }
    inputs[IR_FROM_INPUT] = gates;
    layer_results results = run_layer(c, inputs);
    results.last.hidden =
        ir_unsqueeze(b, ir_gather(b, results.output, 0, (ir_value[]){last_step, sequence}, 2, false), 0);
    if (is_reverse) results.output = ir_gather(b, results.output, 0, reversal, 2, false);
    return results;
}

static layer_results run_ragged_layer(aten_call *c, const ir_value *inputs, ir_value lengths) {
    layer_results all = run_ragged_direction(c, inputs, lengths, false);
    if (!inputs[IR_DIRECTION_INPUTS]) return all;
    layer_results reverse = run_ragged_direction(c, inputs + IR_DIRECTION_INPUTS, lengths, true);
    all.output = ir_concat(c->b, (ir_value[]){all.output, reverse.output}, 2, 2);
    all.last.hidden = ir_concat(c->b, (ir_value[]){all.last.hidden, reverse.last.hidden}, 2, 0);
    if (all.last.cell) all.last.cell = ir_concat(c->b, (ir_value[]){all.last.cell, reverse.last.cell}, 2, 0);
    return all;
}

/* States are [cells, batch, width], with a cell for each direction of each layer. */
static void lower_layers(aten_call *c) {
    ir_builder *b = c->b;
    ir_value input = aten_read(c, "input|data"), x = input;
    ir_cell_state initial = read_state(c);
    aten_operands parameters = aten_read_list(c, "params");
    bool has_biases = aten_bool(c, "has_biases");
    bool has_projection = initial.cell && ir_dim(initial.hidden, 2) != ir_dim(initial.cell, 2);
    size_t per_cell = (has_biases ? 4U : 2U) + has_projection;
    size_t directions = aten_bool(c, "bidirectional") ? 2 : 1;
    size_t cells = (size_t)ir_dim(initial.hidden, 0), layers = cells / directions;
    nn_require_float(c, input);
    bool is_packed = aten_has(c, "batch_sizes?");
    nn_require_rank(c, "the input", input, is_packed ? 2 : 3);
    sequence_packing packing = {0};
    if (is_packed) {
        packing = aten_read_packing(c, aten_read(c, "batch_sizes?"), ir_dim(input, 0), ir_dim(initial.hidden, 1));
        x = aten_unpack(b, &packing, input, ir_int(b, input->dtype, 0));
    }
    aten_require(c, cells > 0 && cells % directions == 0 && aten_int(c, "num_layers") == (int64_t)layers,
                 "there must be a hidden state for each direction of each layer");
    aten_require(c, parameters.count == cells * per_cell, "expected %zu parameters, but got %zu", cells * per_cell,
                 parameters.count);
    if (ir_failed(b)) return;
    ir_value *last_hidden = ir_alloc(b, layers, sizeof(ir_value));
    ir_value *last_cell = ir_alloc(b, layers, sizeof(ir_value));

    for (size_t layer = 0; layer < layers && !ir_failed(b); layer++) {
        if (layer > 0 && aten_bool(c, "train")) x = nn_dropout(c, x, aten_float(c, "dropout"));
        ir_value inputs[2 * IR_DIRECTION_INPUTS] = {0};
        for (size_t d = 0; d < directions; d++) {
            size_t index = layer * directions + d;
            cell_weights weights = gather_weights(&parameters.items[index * per_cell], has_biases, has_projection);
            describe_direction(c, x, &weights, initial, (int64_t)index, &inputs[d * IR_DIRECTION_INPUTS]);
        }
        if (ir_failed(b)) return;
        layer_results results = is_packed ? run_ragged_layer(c, inputs, packing.lengths) : run_layer(c, inputs);
        x = swap_if_batch_first(c, results.output);
        last_hidden[layer] = results.last.hidden;
        last_cell[layer] = results.last.cell;
    }
    if (ir_failed(b)) return;
    if (is_packed) x = aten_pack(b, &packing, x);

    /* A projection is a matrix product, so its result follows autocast. */
    keel_dtype hidden_dtype = has_projection ? nn_autocast(c, input)->dtype : input->dtype;
    aten_return_ordered(c, ir_cast(b, x, hidden_dtype),
                        aten_bool(c, "batch_first?") ? (axis_order){{1, 0, 2}} : order_row_major());
    aten_return_as(c, ir_concat(b, last_hidden, layers, 0), hidden_dtype);
    if (initial.cell) aten_return_as(c, ir_concat(b, last_cell, layers, 0), input->dtype);
}

#define STACK "Tensor[] params, bool has_biases, int num_layers, float dropout, bool train, bool bidirectional"
#define LAYERS STACK ", bool batch_first"
#define PACKED "Tensor data, Tensor batch_sizes, "
#define CELL "Tensor w_ih, Tensor w_hh, Tensor? b_ih=None, Tensor? b_hh=None"

static const aten_row rows[] = {
    {"lstm.input", "Tensor input, Tensor[] hx, " LAYERS, lower_layers, IR_CELL_LSTM, 0},
    {"gru.input", "Tensor input, Tensor hx, " LAYERS, lower_layers, IR_CELL_GRU, 0},
    {"rnn_tanh.input", "Tensor input, Tensor hx, " LAYERS, lower_layers, IR_CELL_TANH, ATEN_AUTOCAST_LOWER},
    {"rnn_relu.input", "Tensor input, Tensor hx, " LAYERS, lower_layers, IR_CELL_RELU, ATEN_AUTOCAST_LOWER},
    {"lstm.data", PACKED "Tensor[] hx, " STACK, lower_layers, IR_CELL_LSTM, 0},
    {"gru.data", PACKED "Tensor hx, " STACK, lower_layers, IR_CELL_GRU, 0},
    {"rnn_tanh.data", PACKED "Tensor hx, " STACK, lower_layers, IR_CELL_TANH, ATEN_AUTOCAST_LOWER},
    {"rnn_relu.data", PACKED "Tensor hx, " STACK, lower_layers, IR_CELL_RELU, ATEN_AUTOCAST_LOWER},
    {"lstm_cell", "Tensor input, Tensor[] hx, " CELL, lower_cell, IR_CELL_LSTM, 0},
    {"gru_cell", "Tensor input, Tensor hx, " CELL, lower_cell, IR_CELL_GRU, 0},
    {"rnn_tanh_cell", "Tensor input, Tensor hx, " CELL, lower_cell, IR_CELL_TANH, ATEN_AUTOCAST_LOWER},
    {"rnn_relu_cell", "Tensor input, Tensor hx, " CELL, lower_cell, IR_CELL_RELU, ATEN_AUTOCAST_LOWER},
};

const aten_family aten_rnn_family = {"rnn", rows, COUNT_OF(rows)};
