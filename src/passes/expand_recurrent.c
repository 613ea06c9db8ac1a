/* IR_RECURRENT, unrolled into a product and some maps for each step. */
#include "passes/expand.h"

/* Advances `state` over all the steps of one direction, and gives the hidden state after each. */
static ir_value unroll(ir_builder *b, ir_cell cell, const ir_value *inputs, bool is_reversed, ir_cell_state *state) {
    int64_t steps = ir_dim(inputs[IR_FROM_INPUT], 0);
    ir_value *outputs = ir_alloc(b, (size_t)steps, sizeof(ir_value));
    for (int64_t i = 0; i < steps && !ir_failed(b); i++) {
        int64_t time = is_reversed ? steps - 1 - i : i;
        ir_value from_hidden = ir_matmul(b, state->hidden, inputs[IR_HIDDEN_WEIGHT]);
        if (inputs[IR_HIDDEN_BIAS]) from_hidden = ir_map2(b, MAP_ADD, from_hidden, inputs[IR_HIDDEN_BIAS]);
        *state = ir_cell_step(b, cell, ir_select(b, inputs[IR_FROM_INPUT], 0, time), from_hidden, *state);
        if (inputs[IR_PROJECTION]) state->hidden = ir_matmul(b, state->hidden, inputs[IR_PROJECTION]);
        outputs[time] = ir_unsqueeze(b, state->hidden, 0);
    }
    return ir_failed(b) ? NULL : ir_concat(b, outputs, (size_t)steps, 0);
}

const ir_value *expand_recurrent(ir_builder *b, const ir_node *node) {
    size_t directions = (size_t)ir_direction_count(node);
    ir_value outputs[2], hidden[2], cells[2];
    for (size_t d = 0; d < directions; d++) {
        const ir_value *inputs = node->inputs + d * IR_DIRECTION_INPUTS;
        ir_cell_state state = {inputs[IR_HIDDEN], inputs[IR_CELL_STATE]};
        outputs[d] = unroll(b, *node->attrs.cell, inputs, d == 1, &state);
        hidden[d] = ir_unsqueeze(b, state.hidden, 0);
        cells[d] = state.cell ? ir_unsqueeze(b, state.cell, 0) : NULL;
    }
    ir_value *results = ir_alloc(b, 3, sizeof(ir_value));
    if (!results) return NULL;
    results[0] = ir_concat(b, outputs, directions, 2);
    results[1] = ir_concat(b, hidden, directions, 0);
    if (node->inputs[IR_CELL_STATE]) results[2] = ir_concat(b, cells, directions, 0);
    return results;
}
