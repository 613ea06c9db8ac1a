/* The first half of compiling a chain: instructions become values that each take at most one step. Pure. */
#ifndef KEEL_BACKENDS_CPU_VECTOR_CHAIN_VALUES_H
#define KEEL_BACKENDS_CPU_VECTOR_CHAIN_VALUES_H

#include "backends/cpu/vector/steps.h"

/* No instruction makes more than this many values, with the casts before and after it. Nor does the result's cast. */
#define MOST_VALUES_EACH 10

typedef struct chain_value {
    step_function run; /* NULL for an input, a constant, and the evaluator's work */
    scalar number;     /* a constant's value, or an input's position */
    int16_t operands[3];
    uint8_t operand_count;
    uint8_t opcode; /* map_opcode */
    uint8_t dtype;  /* the dtype that it is stored in */
    uint8_t at;     /* the instruction that it comes from */
} chain_value;

/* Each value comes after its operands. Some may be unused. */
typedef struct chain_values {
    chain_value items[MOST_VALUES_EACH * (MAP_MAX_INSTRUCTIONS + 1)];
    int count, result;
} chain_values;

void chain_values_of(map_program program, keel_dtype result_dtype, isa_level isa, chain_values *out);

static inline const real_steps *real_steps_for(keel_dtype dtype, isa_level isa) {
    return dtype == KEEL_FLOAT32 ? ISA_SELECT(float32_steps, isa) : ISA_SELECT(float64_steps, isa);
}

#endif
