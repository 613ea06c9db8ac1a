/* The builder's elementwise nodes. Each has one operation; the fusion pass joins them. */
#include "ir/builder_support.h"
#include "ir/complex.h"

#define MAX_OPERANDS 3

/* Computes on the operands as they were before any broadcast, and broadcasts the result. So an operation on an expanded
 * mask costs no more than one on the mask itself. */
static ir_value map(ir_builder *b, map_opcode opcode, keel_dtype dtype, const ir_value *operands, int count) {
    if (map_opcodes[opcode].operands != count) {
        return ir_fail(b, KEEL_ERROR_INTERNAL, "%s was given %d operands", map_opcodes[opcode].name, count);
    }
    bool is_complex = false;
    for (int i = 0; i < count; i++) {
        if (!ir_usable(b, operands[i])) return &ir_placeholder;
        is_complex |= ir_is_complex(operands[i]);
    }
    if (is_complex) return ir_map_complex(b, opcode, operands, count);

    tensor_shape full = SCALAR_SHAPE, varying = SCALAR_SHAPE;
    map_instruction code[MAX_OPERANDS + 1] = {0};
    ir_value inputs[MAX_OPERANDS];
    int input_count = 0;
    for (int i = 0; i < count; i++) {
        ir_value x = operands[i];
        if (!ir_usable_broadcast(b, &full, x)) return &ir_placeholder;
        code[count].operands[i] = (uint16_t)i;
        code[i].dtype = (uint8_t)x->dtype;
        code[i].opcode = ir_as_scalar(x, &code[i].value) ? MAP_CONST : MAP_INPUT;
        if (code[i].opcode == MAP_CONST) continue;
        code[i].value.i = input_count;
        inputs[input_count] = x->op == IR_BROADCAST ? x->inputs[0] : x;
        if (!ir_usable_broadcast(b, &varying, inputs[input_count++])) return &ir_placeholder;
    }
    code[count].opcode = (uint8_t)opcode;
    code[count].dtype = (uint8_t)dtype;

    /* An empty result must not compute anything, since that could fail. */
    if (shape_is_valid(&full) && shape_count(&full) == 0) varying = full;
    for (int i = 0; i < input_count; i++) inputs[i] = ir_broadcast(b, inputs[i], varying);
    ir_node node = {.op = IR_MAP, .dtype = dtype, .shape = varying, .inputs = inputs, .input_count = input_count};
    node.program = (map_program){code, count + 1};
    return ir_broadcast(b, ir_add(b, &node), full);
}

ir_value ir_cast(ir_builder *b, ir_value x, keel_dtype dtype) {
    if (!ir_usable(b, x)) return &ir_placeholder;
    if (x->dtype == dtype) return x;
    if (ir_is_complex(x) || dtype_is_complex(dtype)) return ir_cast_complex(b, x, dtype);
    scalar value;
    if (!ir_as_scalar(x, &value)) return map(b, MAP_CAST, dtype, &x, 1);
    value = scalar_cast(value, x->dtype, dtype);
    return ir_broadcast(b, dtype_is_float(dtype) ? ir_float(b, dtype, value.f) : ir_int(b, dtype, value.i), x->shape);
}

ir_value ir_map1(ir_builder *b, map_opcode opcode, ir_value x) {
    if (!ir_usable(b, x)) return &ir_placeholder;
    return map(b, opcode, x->dtype, &x, 1);
}

ir_value ir_map2(ir_builder *b, map_opcode opcode, ir_value x, ir_value y) {
    if (!ir_usable(b, x)) return &ir_placeholder;
    return map(b, opcode, map_opcodes[opcode].gives_bool ? KEEL_BOOL : x->dtype, (ir_value[]){x, y}, 2);
}

ir_value ir_where(ir_builder *b, ir_value condition, ir_value x, ir_value y) {
    if (!ir_usable(b, x)) return &ir_placeholder;
    return map(b, MAP_WHERE, x->dtype, (ir_value[]){condition, x, y}, 3);
}

ir_value ir_map_with(ir_builder *b, map_opcode opcode, ir_value x, double y) {
    if (!ir_usable(b, x)) return &ir_placeholder;
    return ir_map2(b, opcode, x, ir_float(b, x->dtype, y));
}

ir_value ir_map_from(ir_builder *b, map_opcode opcode, double x, ir_value y) {
    if (!ir_usable(b, y)) return &ir_placeholder;
    return ir_map2(b, opcode, ir_float(b, y->dtype, x), y);
}
