/* Rewrite rules, each with a pattern that is written as the expression that it matches:
 *
 *     enum { X, DIVISOR };
 *     static const pattern_rule rule = {PATTERN(DIV(SQRT(TENSOR(X)), NUMBER(DIVISOR))), has_safe_divisor, rewrite};
 *
 * Each rule numbers its captures with an enum of its own. Patterns see only maps of one operation, so they apply
 * before pass_fuse_maps. Matching allocates nothing and changes no graph. */
#ifndef KEEL_PASSES_MATCH_H
#define KEEL_PASSES_MATCH_H

#include "passes/rewriter.h"

typedef enum pattern_kind {
    MATCH_TENSOR,
    MATCH_NUMBER,
    MATCH_OPERAND,
    MATCH_SAME,
    MATCH_NODE,
    MATCH_MAP,
    MATCH_ANY_ORDER,
    MATCH_BEHIND,
    MATCH_READ_ONCE,
    MATCH_ONE_OF
} pattern_kind;

/* A pattern is an array of these in prefix order: each is followed by its `arity` operands. */
typedef struct pattern {
    pattern_kind kind;
    uint16_t arity, code; /* `code` is a name, an ir_op, a map_opcode or the length of `table` */
    union {
        ir_value (*skip)(ir_value x);
        const struct pattern *table;
    };
} pattern;

// clang-format off
#define PATTERN(...)    (const pattern[]){__VA_ARGS__}

/* Leaves. If TENSOR has one name twice, it must match the same node both times. */
#define TENSOR(name)    {MATCH_TENSOR, 0, name}
#define NUMBER(name)    {MATCH_NUMBER, 0, name}  /* a literal operand of a map */
#define OPERAND(name)   {MATCH_OPERAND, 0, name} /* a tensor or a literal */
#define SAME(name)      {MATCH_SAME, 0, name}    /* an earlier capture, perhaps broadcast or reshaped anew */
#define ONE_OF(rows)    {MATCH_ONE_OF, 0, COUNT_OF(rows), .table = (rows)} /* tries an array's patterns in order */

/* Modifiers of the pattern inside them. */
#define AS(name, p)     {MATCH_TENSOR, 1, name}, p        /* captures the node too */
#define ANY_ORDER(p)    {MATCH_ANY_ORDER, 1}, p           /* tries an operation's two operands swapped too */
#define BEHIND(f, ...)  {MATCH_BEHIND, 1, .skip = (f)}, __VA_ARGS__ /* matches f(x); f skips along first inputs */
#define READ_ONCE(p)    {MATCH_READ_ONCE, 1}, p           /* no other node reads this one, or any that BEHIND skips */

#define ANY_COMPARISON  MAP_OPCODE_COUNT
#define COMPARE(x, y)   {MATCH_MAP, 2, ANY_COMPARISON}, x, y
#define ADD(x, y)       {MATCH_MAP, 2, MAP_ADD}, x, y
#define SUB(x, y)       {MATCH_MAP, 2, MAP_SUB}, x, y
#define MUL(x, y)       {MATCH_MAP, 2, MAP_MUL}, x, y
#define DIV(x, y)       {MATCH_MAP, 2, MAP_DIV}, x, y
#define NEG(x)          {MATCH_MAP, 1, MAP_NEG}, x
#define SQRT(x)         {MATCH_MAP, 1, MAP_SQRT}, x
#define ROUND(x)        {MATCH_MAP, 1, MAP_ROUND}, x
#define WHERE(c, x, y)  {MATCH_MAP, 3, MAP_WHERE}, c, x, y
#define RESHAPE(x)      {MATCH_NODE, 1, IR_RESHAPE}, x
#define BROADCAST(x)    {MATCH_NODE, 1, IR_BROADCAST}, x
#define REDUCE(x)       {MATCH_NODE, 1, IR_REDUCE}, x
#define SOFTMAX(x)      {MATCH_NODE, 1, IR_SOFTMAX}, x
#define CONCAT(x, y)    {MATCH_NODE, 2, IR_CONCAT}, x, y
#define MATMUL(x, y)    {MATCH_NODE, 2, IR_MATMUL}, x, y
// clang-format on

#define MAX_CAPTURES 10

typedef struct pattern_match {
    rewriter *rewriter;
    ir_value root;

    /* By name. Both are NULL for a name in an alternative that was not taken. */
    ir_value values[MAX_CAPTURES];
    const map_instruction *literals[MAX_CAPTURES];
} pattern_match;

/* The literal that a name has captured, or `fallback`. */
double match_number(const pattern_match *m, int name, double fallback);

typedef struct pattern_rule {
    const pattern *pattern; /* for apply_rules its root is an operation, perhaps in ANY_ORDER */

    /* Checks what the pattern cannot say, such as shapes. If it refuses, the next way to match is tried. May be NULL.
     */
    bool (*condition)(const pattern_match *m);

    /* Builds the root's value in the new graph, or returns NULL to leave the root as it is. */
    ir_value (*rewrite)(ir_builder *b, const pattern_match *m);
} pattern_rule;

/* Whether x matches the rule's pattern and meets its condition. `r` may be NULL if neither needs its facts. */
bool match_rule(const pattern_rule *rule, rewriter *r, ir_value x, pattern_match *out);

/* Rewrites an old node by the first of the rules that it matches, or else copies it. */
ir_value apply_rules(const pattern_rule *const *rules, size_t count, rewriter *r, ir_value node);

/* The new graph's value for a capture, or NULL. */
static inline ir_value match_rewritten(const pattern_match *m, int name) {
    return rewritten(m->rewriter, m->values[name]);
}

#endif
