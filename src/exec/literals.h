/* The numbers in a graph that may change from one step to the next while all else stays: the constants of maps, and the
 * starts of slices. They are counted node by node, in order. */
#ifndef KEEL_EXEC_LITERALS_H
#define KEEL_EXEC_LITERALS_H

#include "ir/builder.h"

typedef struct literal {
    scalar value;
    keel_dtype dtype;
} literal;

#define MAX_NODE_LITERALS MAP_MAX_INSTRUCTIONS

/* Lists a node's literals, and returns how many it has. */
int literals_of(const ir_node *node, literal *out);

/* As ir_hash, but ignores the literals' values. */
hash128 literals_blind_hash(const ir_node *node, const hash128 *earlier);

/* Adds a copy of `node`, which must come straight from the recorder. Literal i is replaced by `lifted[i]`, a value of
 * rank 0, unless that is NULL. */
ir_value literals_lift(ir_builder *b, const ir_node *node, const ir_value *lifted);

#endif
