/* For rules that look at maps of one operation, as the builder makes them. Those that give a value take NULL, and then
 * give NULL. */
#ifndef KEEL_PASSES_PATTERNS_H
#define KEEL_PASSES_PATTERNS_H

#include "ir/builder.h"

static inline const map_instruction *result_of(ir_value map) { return &map->program.code[map->program.count - 1]; }

static inline bool is_operation(ir_value x, map_opcode opcode) {
    return x && x->op == IR_MAP && x->program.count == map_opcodes[opcode].operands + 1 &&
           result_of(x)->opcode == opcode;
}

static inline const map_instruction *operand_source(ir_value map, int index) {
    return &map->program.code[result_of(map)->operands[index]];
}

/* An operand of x, if x is that operation and the operand is a tensor. */
static inline ir_value operand(ir_value x, map_opcode opcode, int index) {
    if (!is_operation(x, opcode) || operand_source(x, index)->opcode != MAP_INPUT) return NULL;
    return x->inputs[operand_source(x, index)->value.i];
}

static inline bool is_number(ir_value x, int index, double *number) {
    if (operand_source(x, index)->opcode != MAP_CONST || !dtype_is_float(x->dtype)) return false;
    *number = operand_source(x, index)->value.f;
    return true;
}

/* The other operand of x, if x is that operation and operand `index` is a number. */
static inline ir_value beside_number(ir_value x, map_opcode opcode, int index, double *number) {
    ir_value other = operand(x, opcode, 1 - index);
    return other && is_number(x, index, number) ? other : NULL;
}

/* If `operand`, a reshape away from the contraction's shape, varies only with the channel: one element for each. */
ir_value as_channel_vector(ir_builder *b, ir_value operand, ir_value contraction);

/* The halves that x is widened from, under the same views. x itself if it is not. */
ir_value unwidened(ir_builder *b, ir_value x);

#endif
