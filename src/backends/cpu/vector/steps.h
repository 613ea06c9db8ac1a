/* The vector loops that a chain is made of, and those that bring blocks of tensors to it. They are in steps/. */
#ifndef KEEL_BACKENDS_CPU_VECTOR_STEPS_H
#define KEEL_BACKENDS_CPU_VECTOR_STEPS_H

#include "backends/cpu/simd/isa_table.h"
#include "ir/map.h"

/* The most lanes of floats that any instruction set has, and the bytes of such a vector. */
#define MAX_LANES 16
#define MAX_VECTOR_BYTES 64

/* A buffer that a block is loaded into, or that a step writes, needs this much room to spare. */
#define BLOCK_SPARE_BYTES 128

/* A block of values, as an offset in bytes from one of a run's base addresses. */
typedef struct step_place {
    int32_t offset;
    int8_t base;
    int8_t index_mask; /* -1, or 0 where one vector stands for the whole block */
} step_place;

typedef struct step step;

/* Values are stored as they are in a tensor, and a bool is 0 or 1. A step goes on past `count` elements, to the end of
 * a whole vector of floats or of its own elements, whichever holds more. The result may lie exactly over an operand
 * whose elements have the same size. False if an integer was divided by zero. */
typedef bool (*step_function)(const step *s, char *const *bases, int64_t count);

struct step {
    step_function run; /* NULL: the reference evaluator runs instruction `at` */
    step_place result, operands[3];
    uint8_t at;           /* the instruction that it does all or a part of */
    uint8_t opcode;       /* map_opcode */
    uint8_t element_size; /* of the result */
};

/* Where a block's elements lie in a tensor: in runs of one length and stride, each at its own offset. */
typedef struct block_source {
    int64_t element_size, run, stride;
    const int64_t *offsets;
} block_source;

/* The steps of float32 or of float64. A function that finds a step gives NULL if there is none. */
typedef struct real_steps {
    step_function (*find)(map_opcode opcode);

    /* outer(inner(a, b), c) in one loop, for an outer opcode that commutes. Both results are still rounded. */
    step_function (*find_pair)(map_opcode outer, map_opcode inner);

    /* Multiplies blocks that hold the two parts of each complex number side by side. */
    step_function complex_product;
} real_steps;

typedef struct integer_steps {
    step_function (*find)(map_opcode opcode, keel_dtype dtype);

    /* These two only move bits, and so serve every dtype. */
    step_function (*find_where)(size_t element_size);
    step_function copy;
} integer_steps;

typedef struct cast_steps {
    step_function (*find)(keel_dtype from, keel_dtype to);

    /* These round a float32 to the nearest float32 that the half type holds. */
    step_function round_float16, round_bfloat16;

    /* Finds the step for an operation whose result is bfloat16. Each operand is bfloat16 too, unless it is a constant:
     * that is a float32. */
    step_function (*find_on_bfloat16)(map_opcode opcode);

    /* These convert between halves and floats. They take any count, and touch no more. */
    void (*widen)(float *to, keel_dtype dtype, const void *from, int64_t count);
    void (*narrow)(void *to, keel_dtype dtype, const float *from, int64_t count);
} cast_steps;

/* These take any count, and touch only the tensor's own elements. */
typedef struct block_library {
    int lanes;
    void (*load)(void *block, const void *tensor, const block_source *source, int64_t count);

    /* These copy between `rows` rows of a matrix and a block that has them one after another. */
    void (*load_rows)(float *block, const float *matrix, int64_t rows, int64_t columns, int64_t row_stride);
    void (*store_rows)(float *matrix, const float *block, int64_t rows, int64_t columns, int64_t row_stride);
} block_library;

ISA_DECLARE(real_steps, float32_steps);
ISA_DECLARE(real_steps, float64_steps);
ISA_DECLARE(integer_steps, integer_table);
ISA_DECLARE(cast_steps, cast_table);
ISA_DECLARE(block_library, block_table);

#endif
