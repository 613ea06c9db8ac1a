#include "exec/literals.h"

#include <string.h>

static bool has_starts(const ir_node *node) { return node->op == IR_SLICE || node->op == IR_UPDATE; }

int literals_of(const ir_node *node, literal *out) {
    int count = 0;
    for (int axis = 0; has_starts(node) && axis < ir_rank(node); axis++) {
        out[count++] = (literal){{.i = node->attrs.slice->starts[axis]}, KEEL_INT64};
    }
    for (int i = 0; i < node->program.count; i++) {
        const map_instruction *instruction = &node->program.code[i];
        if (instruction->opcode == MAP_CONST) out[count++] = (literal){instruction->value, instruction->dtype};
    }
    return count;
}

hash128 literals_blind_hash(const ir_node *node, const hash128 *earlier) {
    if (!has_starts(node) && node->op != IR_MAP) return ir_hash(node, earlier);
    ir_node blind = *node;
    ir_slice_attrs slice = {0};
    map_instruction code[MAP_MAX_INSTRUCTIONS];
    if (has_starts(node)) {
        memcpy(slice.steps, node->attrs.slice->steps, sizeof slice.steps);
        blind.attrs.slice = &slice;
    }
    for (int i = 0; i < node->program.count; i++) {
        code[i] = node->program.code[i];
        if (code[i].opcode == MAP_CONST) code[i].value.i = 0;
    }
    blind.program.code = code;
    return ir_hash(&blind, earlier);
}

static ir_value lift_from_map(ir_builder *b, const ir_node *node, const ir_value *lifted) {
    ir_value inputs[MAP_MAX_INPUTS + MAX_NODE_LITERALS];
    map_instruction code[MAP_MAX_INSTRUCTIONS];
    ir_node map = *node;
    for (int i = 0; i < node->input_count; i++) inputs[i] = node->inputs[i];
    for (int i = 0; i < node->program.count; i++) {
        code[i] = node->program.code[i];
        ir_value value = code[i].opcode == MAP_CONST ? *lifted++ : NULL;
        if (!value) continue;
        code[i].opcode = MAP_INPUT;
        code[i].value.i = map.input_count;
        inputs[map.input_count++] = ir_broadcast(b, value, node->shape);
    }
    map.inputs = inputs;
    map.program.code = code;
    return ir_add(b, &map);
}

/* start + step * i, for each i below `count`. */
static ir_value positions(ir_builder *b, const ir_slice_attrs *slice, int axis, ir_value lifted_start, int64_t count) {
    ir_value start = lifted_start ? lifted_start : ir_int(b, KEEL_INT64, slice->starts[axis]);
    return ir_map2(b, MAP_ADD, start,
                   ir_map2(b, MAP_MUL, ir_iota(b, count), ir_int(b, KEEL_INT64, slice->steps[axis])));
}

static ir_value lift_from_slice(ir_builder *b, const ir_node *node, const ir_value *lifted) {
    const ir_slice_attrs *slice = node->attrs.slice;
    ir_value x = node->inputs[0];
    for (int axis = 0; axis < ir_rank(node); axis++) {
        if (!lifted[axis]) x = ir_slice_axis(b, x, axis, slice->starts[axis], ir_dim(node, axis), slice->steps[axis]);
    }
    for (int axis = 0; axis < ir_rank(node); axis++) {
        if (lifted[axis]) x = ir_take(b, x, axis, positions(b, slice, axis, lifted[axis], ir_dim(node, axis)));
    }
    return x;
}

/* Turns an update into a scatter, which indexes every axis up to the last one that the part does not fully cover. */
static ir_value lift_from_update(ir_builder *b, const ir_node *node, const ir_value *lifted) {
    ir_value part = node->inputs[1], indices[KEEL_MAX_RANK];
    int count = ir_rank(node);
    while (count > 1 && ir_dim(part, count - 1) == ir_dim(node, count - 1)) count--;
    for (int axis = 0; axis < count; axis++) {
        tensor_shape line = {.rank = count};
        for (int i = 0; i < count; i++) line.dims[i] = i == axis ? ir_dim(part, axis) : 1;
        indices[axis] = ir_reshape(b, positions(b, node->attrs.slice, axis, lifted[axis], ir_dim(part, axis)), line);
    }
    return ir_scatter(b, node->inputs[0], 0, indices, count, false, part, IR_REPLACE);
}

ir_value literals_lift(ir_builder *b, const ir_node *node, const ir_value *lifted) {
    if (node->op == IR_MAP) return lift_from_map(b, node, lifted);
    return node->op == IR_SLICE ? lift_from_slice(b, node, lifted) : lift_from_update(b, node, lifted);
}
