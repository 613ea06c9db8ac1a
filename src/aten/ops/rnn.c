/* Recurrent layers, unrolled over the sequence. The input's share of the gates is one product for all steps. */
#include "aten/ops/families.h"
#include "aten/ops/nn.h"

typedef enum cell_kind { CELL_TANH, CELL_RELU, CELL_GRU, CELL_LSTM } cell_kind;

/* One direction of one layer. The biases and the projection may be NULL. */
typedef struct cell {
    cell_kind kind;
    ir_value input_weight, hidden_weight, input_bias, hidden_bias, projection;
} cell;

/* `memory` is the LSTM's cell state, and otherwise NULL. */
typedef struct cell_state {
    ir_value hidden, memory;
} cell_state;

static int gate_count(cell_kind kind) {
    static const int counts[] = {[CELL_TANH] = 1, [CELL_RELU] = 1, [CELL_GRU] = 3, [CELL_LSTM] = 4};
    return counts[kind];
}

static ir_value gate(ir_builder *b, const cell *layer, ir_value gates, int index) {
    int64_t width = ir_dim(gates, -1) / gate_count(layer->kind);
    return ir_slice_axis(b, gates, -1, index * width, width, 1);
}

static cell_state step_lstm(aten_call *c, const cell *layer, ir_value gates, cell_state state) {
    ir_builder *b = c->b;
    ir_value input = ir_map1(b, MAP_SIGMOID, gate(b, layer, gates, 0));
    ir_value forget = ir_map1(b, MAP_SIGMOID, gate(b, layer, gates, 1));
    ir_value candidate = ir_map1(b, MAP_TANH, gate(b, layer, gates, 2));
    ir_value output = ir_map1(b, MAP_SIGMOID, gate(b, layer, gates, 3));
    ir_value memory = plus(b, times(b, forget, state.memory), times(b, input, candidate));
    ir_value hidden = times(b, output, ir_map1(b, MAP_TANH, memory));
    return (cell_state){layer->projection ? nn_linear(c, hidden, layer->projection, NULL) : hidden, memory};
}

static ir_value step_gru(ir_builder *b, const cell *layer, ir_value from_input, ir_value from_hidden, ir_value hidden) {
    ir_value reset = plus(b, gate(b, layer, from_hidden, 0), gate(b, layer, from_input, 0));
    ir_value update = plus(b, gate(b, layer, from_hidden, 1), gate(b, layer, from_input, 1));
    ir_value recalled = times(b, gate(b, layer, from_hidden, 2), ir_map1(b, MAP_SIGMOID, reset));
    ir_value candidate = ir_map1(b, MAP_TANH, plus(b, gate(b, layer, from_input, 2), recalled));
    ir_value kept = times(b, minus(b, hidden, candidate), ir_map1(b, MAP_SIGMOID, update));
    return plus(b, kept, candidate);
}

static cell_state step(aten_call *c, const cell *layer, ir_value from_input, cell_state state) {
    ir_builder *b = c->b;
    ir_value from_hidden = nn_linear(c, state.hidden, layer->hidden_weight, layer->hidden_bias);
    if (layer->kind == CELL_GRU) return (cell_state){step_gru(b, layer, from_input, from_hidden, state.hidden), NULL};
    ir_value gates = plus(b, from_hidden, from_input);
    if (layer->kind == CELL_LSTM) return step_lstm(c, layer, gates, state);
    return (cell_state){layer->kind == CELL_TANH ? ir_map1(b, MAP_TANH, gates) : ir_map_with(b, MAP_MAX, gates, 0),
                        NULL};
}

/* `from_input` is [..., batch, gates]. */
static bool require_fit(aten_call *c, const cell *layer, ir_value from_input, cell_state state) {
    int64_t batch = ir_dim(from_input, -2);
    int64_t gates = ir_dim(from_input, -1);
    int64_t width = gates / gate_count(layer->kind);
    int64_t hidden_width = layer->projection ? ir_dim(layer->projection, 0) : width;
    aten_require(c, gates == width * gate_count(layer->kind), "the weights do not divide into gates");
    nn_require_rank(c, "the input weight", layer->input_weight, 2);
    nn_require_shape(c, "the hidden weight", layer->hidden_weight, SHAPE(gates, hidden_width));
    nn_require_shape(c, "the hidden state", state.hidden, SHAPE(batch, hidden_width));
    return nn_require_shape(c, "the cell state", state.memory, SHAPE(batch, width));
}

static cell_state read_state(aten_call *c) {
    if (c->variant != CELL_LSTM) return (cell_state){widened(c->b, aten_read(c, 1)), NULL};
    aten_operands pair = aten_read_list(c, 1);
    if (!aten_require(c, pair.count == 2, "an LSTM needs two states")) return (cell_state){aten_read(c, 0), NULL};
    return (cell_state){widened(c->b, pair.items[0]), widened(c->b, pair.items[1])};
}

static void lower_cell(aten_call *c) {
    ir_value x = aten_read(c, 0);
    cell layer = {(cell_kind)c->variant, aten_read(c, 2), aten_read(c, 3), aten_read(c, 4), aten_read(c, 5), NULL};
    cell_state state = read_state(c);
    nn_require_rank(c, "the input", x, 2);
    ir_value from_input = nn_linear(c, x, layer.input_weight, layer.input_bias);
    if (!require_fit(c, &layer, from_input, state)) return;
    state = step(c, &layer, from_input, state);
    aten_return_as(c, state.hidden, x->dtype);
    if (state.memory) aten_return_as(c, state.memory, x->dtype);
}

/* Runs over x [steps, batch, features], advances `state`, and gives the hidden state of every step. */
static ir_value run_direction(aten_call *c, const cell *layer, ir_value x, bool reversed, cell_state *state) {
    ir_builder *b = c->b;
    int64_t steps = ir_dim(x, 0);
    ir_value from_input = nn_linear(c, x, layer->input_weight, layer->input_bias);
    ir_value *outputs = ir_alloc(b, (size_t)steps, sizeof(ir_value));
    if (!require_fit(c, layer, from_input, *state)) return x;
    for (int64_t i = 0; i < steps && !ir_failed(b); i++) {
        int64_t time = reversed ? steps - 1 - i : i;
        *state = step(c, layer, ir_select(b, from_input, 0, time), *state);
        outputs[time] = ir_unsqueeze(b, state->hidden, 0);
    }
    return ir_failed(b) ? x : ir_concat(b, outputs, (size_t)steps, 0);
}

static cell gather_cell(cell_kind kind, const ir_value *parameters, bool has_biases, bool has_projection) {
    cell layer = {.kind = kind, .input_weight = *parameters++};
    layer.hidden_weight = *parameters++;
    if (has_biases) {
        layer.input_bias = *parameters++;
        layer.hidden_bias = *parameters++;
    }
    if (has_projection) layer.projection = *parameters;
    return layer;
}

enum { ARG_PARAMS = 2, ARG_HAS_BIASES, ARG_LAYERS, ARG_DROPOUT, ARG_TRAIN, ARG_BIDIRECTIONAL, ARG_BATCH_FIRST };

/* States are [cells, batch, width], with a cell for each direction of each layer. */
static void lower_layers(aten_call *c) {
    ir_builder *b = c->b;
    ir_value input = aten_read(c, 0);
    cell_state initial = read_state(c);
    aten_operands parameters = aten_read_list(c, ARG_PARAMS);
    bool has_biases = aten_bool(c, ARG_HAS_BIASES);
    bool has_projection = initial.memory && ir_dim(initial.hidden, 2) != ir_dim(initial.memory, 2);
    size_t per_cell = (has_biases ? 4U : 2U) + has_projection;
    size_t directions = aten_bool(c, ARG_BIDIRECTIONAL) ? 2 : 1;
    size_t cells = (size_t)ir_dim(initial.hidden, 0);
    nn_require_float(c, input);
    nn_require_rank(c, "the input", input, 3);
    aten_require(c, cells > 0 && cells % directions == 0 && aten_int(c, ARG_LAYERS) == (int64_t)(cells / directions),
                 "there must be a hidden state for each direction of each layer");
    aten_require(c, parameters.count == cells * per_cell, "expected %zu parameters, but got %zu", cells * per_cell,
                 parameters.count);
    ir_value x = aten_bool(c, ARG_BATCH_FIRST) ? ir_transpose(b, input, 0, 1) : input;
    aten_require(c, ir_dim(x, 0) > 0, "the sequence is empty");
    ir_value *hidden = ir_alloc(b, cells, sizeof(ir_value));
    ir_value *memory = ir_alloc(b, cells, sizeof(ir_value));

    for (size_t first = 0; first < cells && !ir_failed(b); first += directions) {
        if (first > 0 && aten_bool(c, ARG_TRAIN)) x = nn_dropout(c, x, aten_float(c, ARG_DROPOUT));
        ir_value outputs[2] = {x, x};
        for (size_t i = first; i < first + directions; i++) {
            cell layer =
                gather_cell((cell_kind)c->variant, &parameters.items[i * per_cell], has_biases, has_projection);
            cell_state state = {ir_select(b, initial.hidden, 0, (int64_t)i), NULL};
            if (initial.memory) state.memory = ir_select(b, initial.memory, 0, (int64_t)i);
            outputs[i - first] = run_direction(c, &layer, x, i > first, &state);
            hidden[i] = ir_unsqueeze(b, state.hidden, 0);
            if (state.memory) memory[i] = ir_unsqueeze(b, state.memory, 0);
        }
        x = ir_concat(b, outputs, directions, 2);
    }
    if (ir_failed(b)) return;

    /* A projection is a matrix product, so its result follows autocast. */
    keel_dtype hidden_dtype = has_projection ? nn_autocast(c, input)->dtype : input->dtype;
    x = ir_cast(b, x, hidden_dtype);
    if (aten_bool(c, ARG_BATCH_FIRST)) {
        aten_return_ordered(c, ir_transpose(b, x, 0, 1), (axis_order){{1, 0, 2}});
    } else {
        aten_return(c, x);
    }
    aten_return_as(c, ir_concat(b, hidden, cells, 0), hidden_dtype);
    if (initial.memory) aten_return_as(c, ir_concat(b, memory, cells, 0), input->dtype);
}

#define LAYERS                                                                                               \
    "Tensor[] params, bool has_biases, int num_layers, float dropout, bool train, bool bidirectional, bool " \
    "batch_first"
#define CELL "Tensor w_ih, Tensor w_hh, Tensor? b_ih=None, Tensor? b_hh=None"

static const aten_row rows[] = {
    {"lstm.input", "Tensor input, Tensor[] hx, " LAYERS, lower_layers, CELL_LSTM, 0},
    {"gru.input", "Tensor input, Tensor hx, " LAYERS, lower_layers, CELL_GRU, 0},
    {"rnn_tanh.input", "Tensor input, Tensor hx, " LAYERS, lower_layers, CELL_TANH, ATEN_AUTOCAST_LOWER},
    {"rnn_relu.input", "Tensor input, Tensor hx, " LAYERS, lower_layers, CELL_RELU, ATEN_AUTOCAST_LOWER},
    {"lstm_cell", "Tensor input, Tensor[] hx, " CELL, lower_cell, CELL_LSTM, 0},
    {"gru_cell", "Tensor input, Tensor hx, " CELL, lower_cell, CELL_GRU, 0},
    {"rnn_tanh_cell", "Tensor input, Tensor hx, " CELL, lower_cell, CELL_TANH, ATEN_AUTOCAST_LOWER},
    {"rnn_relu_cell", "Tensor input, Tensor hx, " CELL, lower_cell, CELL_RELU, ATEN_AUTOCAST_LOWER},
};

const aten_family aten_rnn_family = {"rnn", rows, COUNT_OF(rows)};
