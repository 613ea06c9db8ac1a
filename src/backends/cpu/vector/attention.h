/* IR_ATTENTION, a block of queries against a block of keys at a time, with a running softmax.
 *
 * The heads that share keys and values are treated as more queries: row r of such a group is position r /
 * heads_per_group of its head r % heads_per_group. A unit of work is a block of those rows. */
#ifndef KEEL_BACKENDS_CPU_VECTOR_ATTENTION_H
#define KEEL_BACKENDS_CPU_VECTOR_ATTENTION_H

#include "backends/cpu/simd/isa_table.h"
#include "backends/cpu/vector/loop.h"

enum { ATTENTION_QUERY, ATTENTION_KEY, ATTENTION_VALUE, ATTENTION_MASK, ATTENTION_OUTPUT, ATTENTION_OPERANDS };

/* The most rows and keys in a block. */
#define ATTENTION_ROWS 64
#define ATTENTION_KEYS 64

/* Only a mask's `inner` stride can be other than 1. */
typedef struct attention_operand {
    keel_dtype dtype;
    int64_t batch, head, position, inner;
} attention_operand;

typedef struct attention_params {
    work work;
    attention_operand operands[ATTENTION_OPERANDS];
    int64_t groups, heads_per_group, keys;
    int64_t key_size, value_size;
    int64_t rows, blocks; /* in a group */
    float scale, hidden_score;
    bool causal, is_literal;
} attention_params;

typedef struct attention_library {
    int lanes;
    range_task attend;
    size_t (*scratch_bytes)(const attention_params *p);
} attention_library;

ISA_DECLARE(attention_library, attention_table);

#endif
