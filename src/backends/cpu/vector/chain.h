/* A map program, compiled to a few vector loops that each cover a block of elements.
 *
 * Inputs and the result are stored in their own dtypes. Between steps a half is a float32 that has been rounded. An
 * operation that has no loop for its dtype is done in a wider one, and as a last resort by the reference evaluator. A
 * prepared chain may run on many threads at once, each with registers of its own. */
#ifndef KEEL_BACKENDS_CPU_VECTOR_CHAIN_H
#define KEEL_BACKENDS_CPU_VECTOR_CHAIN_H

#include "backends/cpu/vector/steps.h"
#include "base/region.h"

/* A run's base addresses. The caller sets all but the constants. */
enum {
    CHAIN_REGISTERS,
    CHAIN_CONSTANTS,
    CHAIN_RESULT, /* may be one of the inputs, of the same dtype */
    CHAIN_FIRST_INPUT,
    CHAIN_BASE_COUNT = CHAIN_FIRST_INPUT + MAP_MAX_INPUTS
};

/* The registers of any chain fit in this, so that they stay in the first-level cache. */
#define CHAIN_REGISTER_BYTES 16384

/* The largest size of a block of any value, in bytes and in floats. */
#define CHAIN_BLOCK_BYTES 4096
#define CHAIN_MAX_LENGTH 1024

typedef struct chain {
    step *steps;
    int step_count;
    int64_t length; /* the most elements in a block: a multiple of MAX_LANES */
    char *constants;
    const block_library *library;
    map_program program;
} chain;

/* The chain points into `program`. False if memory runs out. */
KEEL_MUST_CHECK bool chain_compile(map_program program, isa_level isa, region *memory, chain *out);

/* As chain_compile, with a cast of the result to `dtype`. */
KEEL_MUST_CHECK bool chain_compile_as(map_program program, keel_dtype dtype, isa_level isa, region *memory, chain *out);

/* Makes a chain of one step that multiplies its two inputs as pairs of real and imaginary parts, in float32 or
 * float64. */
KEEL_MUST_CHECK bool chain_of_complex_product(keel_dtype dtype, isa_level isa, region *memory, chain *out);

/* Says that an input will be given as one vector, which stands for the whole block. */
void chain_set_uniform(chain *c, int input);

/* A run reads and writes blocks up to the next multiple of this many elements, a power of two. */
static inline int64_t chain_granule(const chain *c, int64_t element_size) {
    return element_size >= 4 ? c->library->lanes : (int64_t)c->library->lanes << (3 - element_size);
}

bool chain_uses_evaluator(const chain *c);

/* Estimates the cost of one element, in units of one float addition. */
double chain_cost(const chain *c);

/* Runs over `count` elements. False if an integer was divided by zero. */
bool chain_run(const chain *c, char **bases, int64_t count);

#endif
