/* Recurrent layers: the node, and the meaning of one of its steps. */
#include "ir/builder_support.h"

ir_value ir_recurrent(ir_builder *b, ir_cell cell, const ir_value *inputs) {
    ir_node node = {.op = IR_RECURRENT, .dtype = KEEL_BOOL, .shape = SHAPE(0), IR_ATTRS(cell)};
    node.inputs = inputs;
    node.input_count = 2 * IR_DIRECTION_INPUTS;
    return ir_add(b, &node);
}

static void split_gates(ir_builder *b, ir_cell cell, ir_value all, ir_value *gates) {
    int64_t width = ir_dim(all, -1) / ir_gate_count(cell);
    for (int i = 0; i < ir_gate_count(cell); i++) gates[i] = ir_slice_axis(b, all, -1, i * width, width, 1);
}

static ir_value times_sigmoid(ir_builder *b, ir_value x, ir_value gate) {
    return ir_map2(b, MAP_MUL, x, ir_map1(b, MAP_SIGMOID, gate));
}

static ir_cell_state step_lstm(ir_builder *b, ir_value all_gates, ir_value cell) {
    enum { INPUT, FORGET, CANDIDATE, OUTPUT, GATES };
    ir_value gates[GATES];
    split_gates(b, IR_CELL_LSTM, all_gates, gates);
    ir_value kept = times_sigmoid(b, cell, gates[FORGET]);
    cell = ir_map2(b, MAP_ADD, kept, times_sigmoid(b, ir_map1(b, MAP_TANH, gates[CANDIDATE]), gates[INPUT]));
    return (ir_cell_state){times_sigmoid(b, ir_map1(b, MAP_TANH, cell), gates[OUTPUT]), cell};
}

static ir_value step_gru(ir_builder *b, ir_value from_input, ir_value from_hidden, ir_value hidden) {
    enum { RESET, UPDATE, CANDIDATE, GATES };
    ir_value x[GATES], h[GATES];
    split_gates(b, IR_CELL_GRU, from_input, x);
    split_gates(b, IR_CELL_GRU, from_hidden, h);
    ir_value recalled = times_sigmoid(b, h[CANDIDATE], ir_map2(b, MAP_ADD, h[RESET], x[RESET]));
    ir_value candidate = ir_map1(b, MAP_TANH, ir_map2(b, MAP_ADD, x[CANDIDATE], recalled));
    ir_value update = ir_map2(b, MAP_ADD, h[UPDATE], x[UPDATE]);
    return ir_map2(b, MAP_ADD, times_sigmoid(b, ir_map2(b, MAP_SUB, hidden, candidate), update), candidate);
}

ir_cell_state ir_cell_step(ir_builder *b, ir_cell cell, ir_value from_input, ir_value from_hidden,
                           ir_cell_state state) {
    if (cell == IR_CELL_GRU) return (ir_cell_state){step_gru(b, from_input, from_hidden, state.hidden), NULL};
    ir_value gates = ir_map2(b, MAP_ADD, from_hidden, from_input);
    if (cell == IR_CELL_LSTM) return step_lstm(b, gates, state.cell);
    return (ir_cell_state){cell == IR_CELL_TANH ? ir_map1(b, MAP_TANH, gates) : ir_map_with(b, MAP_MAX, gates, 0),
                           NULL};
}
