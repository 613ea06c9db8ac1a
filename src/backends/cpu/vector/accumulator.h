/* An interpreter for float32 arithmetic whose one register is a block of several vectors. A block is so short that all
 * of a program's tensors stream through the caches side by side, while the arithmetic hides the wait for memory. */
#ifndef KEEL_BACKENDS_CPU_VECTOR_ACCUMULATOR_H
#define KEEL_BACKENDS_CPU_VECTOR_ACCUMULATOR_H

#include "backends/cpu/simd/isa_table.h"

/* From ACC_LOAD on, each gives the accumulator a new value from itself and the operand, in that order. A bool is 0
 * or 1. */
typedef enum accumulator_opcode {
    ACC_END, /* of the program */
    ACC_STORE,
    ACC_LOAD,
    ACC_ADD,
    ACC_SUB,
    ACC_SUB_FROM,
    ACC_MUL,
    ACC_DIV,
    ACC_DIV_INTO,
    ACC_MAX,
    ACC_MIN,
    ACC_EQ,
    ACC_LT,
    ACC_GT,
    ACC_LE,
    ACC_GE,
    ACC_SQRT,
    ACC_NEG,
    ACC_ABS,
    ACC_SCALE, /* as ACC_MUL, by an operand whose elements are all the same */

    /* Each of these also takes the operand of the next instruction, `y`, and skips that instruction. */
    ACC_SELECT,         /* the operand where the accumulator is true, and elsewhere y */
    ACC_ADD_SCALED,     /* accumulator + factor * y, where all the operand's elements are the factor */
    ACC_SUB_FROM_SCALED /* factor * y - accumulator, likewise */
} accumulator_opcode;

typedef struct accumulator_instruction {
    float *operand;
    int32_t index_mask; /* -1 for a tensor, or 0 for one block that serves at every position */
    accumulator_opcode opcode;
} accumulator_instruction;

typedef struct accumulator_machine {
    int64_t block_length;

    /* Runs the program on each block of the elements in [begin, end), which are whole blocks. */
    void (*run)(const accumulator_instruction *code, int64_t begin, int64_t end);
} accumulator_machine;

ISA_DECLARE(accumulator_machine, accumulator_table);

#endif
