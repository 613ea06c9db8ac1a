/* Common activations as single loops. An epilogue's blocks are too small to hide the cost of a chain's many loops. */
#ifndef KEEL_BACKENDS_CPU_VECTOR_FORMULAS_H
#define KEEL_BACKENDS_CPU_VECTOR_FORMULAS_H

#include "backends/cpu/simd/isa_table.h"
#include "backends/cpu/vector/activation.h"

#define FORMULA_MAX_CONSTANTS 4
#define FORMULA_MAX_OPCODES 20

/* In a pattern, MAP_CONST stands for any number, and this for a MAP_CONST that is 1. */
#define FORMULA_ONE MAP_OPCODE_COUNT

typedef struct formula_activation {
    activation base;
    float constants[FORMULA_MAX_CONSTANTS]; /* in the pattern's order; none is NaN */
} formula_activation;

/* `apply` takes a formula_activation, and computes the steps of its pattern in their order. */
typedef struct formula {
    void (*apply)(const activation *self, float *block, int64_t rows, int64_t columns, int64_t row_stride);
    uint8_t pattern[FORMULA_MAX_OPCODES]; /* an expression, with each opcode before its operands */
} formula;

/* The list ends with a formula whose `apply` is NULL. */
typedef const formula *formula_list;
ISA_DECLARE(formula_list, formulas);

#endif
