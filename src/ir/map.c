#include "ir/map.h"

#define MAP_INFO(enumerator, name, operands, domain, gives_bool) {name, operands, domain, gives_bool},
const map_opcode_info map_opcodes[MAP_OPCODE_COUNT] = {MAP_OPCODES(MAP_INFO)};

bool map_can_fail(map_program program) {
    for (int i = 0; i < program.count; i++) {
        const map_instruction *instruction = &program.code[i];
        bool divides = instruction->opcode >= MAP_DIV_TRUNC && instruction->opcode <= MAP_REMAINDER;
        if (!divides || dtype_is_float(instruction->dtype)) continue;
        const map_instruction *divisor = &program.code[instruction->operands[1]];
        if (divisor->opcode != MAP_CONST || divisor->value.i == 0) return true;
    }
    return false;
}
