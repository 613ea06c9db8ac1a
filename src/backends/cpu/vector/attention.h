/* IR_ATTENTION, a block of queries against a block of keys at a time, with a running softmax.
 *
 * The heads that share keys and values are treated as more queries: row r of such a group is position r /
 * heads_per_group of its head r % heads_per_group. A unit of work is a block of those rows.
 *
 * Where a group is one block and has many keys, as in a step of decoding, each run first finds the keys that the mask
 * leaves. It then cuts those into parts, so that there is work for every thread, and merges the parts' sums. */
#ifndef KEEL_BACKENDS_CPU_VECTOR_ATTENTION_H
#define KEEL_BACKENDS_CPU_VECTOR_ATTENTION_H

#include "backends/cpu/simd/isa_table.h"
#include "backends/cpu/vector/loop.h"

enum { ATTENTION_QUERY, ATTENTION_KEY, ATTENTION_VALUE, ATTENTION_MASK, ATTENTION_OUTPUT, ATTENTION_OPERANDS };

/* The most rows and keys in a block. */
#define ATTENTION_ROWS 64
#define ATTENTION_KEYS 64

/* What one part of the keys gives for a row: its largest score, the sum of its weights, and the weighted values. */
#define ATTENTION_PARTIAL_FLOATS(value_size) (2 + (value_size))

/* Only a mask's `inner` stride can be other than 1. */
typedef struct attention_operand {
    keel_dtype dtype;
    int64_t batch, head, position, inner;
} attention_operand;

typedef struct key_range {
    int64_t begin, end;
} key_range;

typedef struct attention_params {
    work work;
    attention_operand operands[ATTENTION_OPERANDS];
    int64_t groups, heads_per_group, keys;
    int64_t key_size, value_size;
    int64_t rows, blocks; /* in a group */
    float scale, hidden_score;
    bool causal, is_literal;

    /* The rest is for a run that splits the keys, which sets the last three in its own copy of these parameters. */
    const struct attention_library *library;
    int64_t all_groups, most_parts;
    int threads;
    size_t partials_offset; /* in the call's scratch memory */
    key_range live;
    partition parts; /* divides the live keys */
    float *partials; /* [all_groups, parts, rows, ATTENTION_PARTIAL_FLOATS(value_size)] */
} attention_params;

typedef struct attention_library {
    int lanes;
    range_task attend;
    size_t (*scratch_bytes)(const attention_params *p);

    /* The steps of a run that splits the keys. The units of `attend_parts` are the parts of all groups. */
    key_range (*find_live_keys)(const cpu_call *call, void *scratch);
    range_task attend_parts;
    void (*merge_parts)(const cpu_call *call, void *scratch);
} attention_library;

ISA_DECLARE(attention_library, attention_table);

#endif
