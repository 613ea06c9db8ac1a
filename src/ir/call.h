/* IR_CALL: a call of a user's operator, which is opaque to passes and back ends. The rules of ir/builder.h apply.
 *
 * A call whose results all have known types is one node. Otherwise it spans several stages, but the operator must run
 * only once. So its results wait in the run's stash (backends/stash.h) while the recorder asks for each missing size or
 * type, one in each stage. No other call comes between the parts of such a call. */
#ifndef KEEL_IR_CALL_H
#define KEEL_IR_CALL_H

#include "ir/builder.h"

typedef enum ir_call_part {
    IR_CALL_WHOLE, /* (inputs...) -> the results */
    IR_CALL_BEGIN, /* (inputs...) -> int64 []: the answer to its question. The results go to the stash */
    IR_CALL_ASK,   /* () -> int64 []: the answer to another */
    IR_CALL_FINISH /* () -> the results, from the stash */
} ir_call_part;

#define IR_CALL_UNKNOWN (-1)
#define IR_CALL_MAX_RESULTS 65536

/* The type of a result, as the operator sees it. The node itself reads and gives a complex tensor as real pairs. */
typedef struct ir_call_type {
    int64_t dtype, rank, dims[KEEL_MAX_RANK]; /* each may be IR_CALL_UNKNOWN; dtype and rank only together */
} ir_call_type;

/* An argument, or an item of one. */
typedef struct ir_call_value {
    int64_t kind;  /* keel_value_kind */
    int64_t input; /* the node's input for a tensor, or for a number that only a run knows; otherwise IR_NO_INPUT */
    int64_t count;
    int64_t integer; /* also a tensor's dtype, a list's first item among the values, and a string's place in the text */
    double real, imaginary;
    const char *keyword; /* the name of a keyword argument. It outlives the plan */
} ir_call_value;

/* What the recorder asks: the size of an axis of a result, or one of these. */
enum {
    IR_CALL_ASK_TYPE = -1, /* dtype * IR_CALL_RANKS + rank */
    IR_CALL_ASK_COUNT = -2,
    IR_CALL_RANKS = KEEL_MAX_RANK + 1
};

/* In memory, this struct is followed by the types of the results, then the values, and then the text. */
typedef struct ir_call_attrs {
    const keel_operator *callee; /* outlives the plan */
    int64_t serial;              /* set by ir_call, so that no two calls are merged */
    int64_t part;                /* ir_call_part */
    int64_t asked_result, asked_axis;
    int64_t written_count; /* this many first results replace as many first inputs; the outputs follow them */
    int64_t result_count;
    int64_t has_more_results; /* the operator may give any number of further results, of any type */
    int64_t argument_count;   /* they are the first values */
    int64_t value_count, text_bytes;
} ir_call_attrs;

static inline const ir_call_type *ir_call_types(const ir_call_attrs *call) { return (const ir_call_type *)(call + 1); }

static inline const ir_call_value *ir_call_values(const ir_call_attrs *call) {
    return (const ir_call_value *)(ir_call_types(call) + call->result_count);
}

static inline const char *ir_call_text(const ir_call_attrs *call) {
    return (const char *)(ir_call_values(call) + call->value_count);
}

/* A call before it is packed into a node. */
typedef struct ir_call_draft {
    ir_call_attrs attrs;
    ir_call_type *types;
    ir_call_value *values;
    char *text;
    ir_value *inputs; /* real or complex */
    int input_count;
} ir_call_draft;

/* Adds a node with several results. Read each with ir_call_result, which turns pairs back into a complex value. */
ir_value ir_call(ir_builder *b, const ir_call_draft *draft);
ir_value ir_call_result(ir_builder *b, ir_value call, int64_t index);

/* The functions of IR_CALL's row in ir_primitives, and its printer. */
keel_status ir_check_call(const ir_node *node, keel_error *err);
bool ir_call_result_type(const ir_node *node, int64_t index, ir_type *out);

void ir_print_call_attrs(text *out, const ir_call_attrs *call);

#endif
