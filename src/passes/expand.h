/* Rewrites the larger primitives in terms of smaller ones, for back ends that lack them. One thread at a time. */
#ifndef KEEL_PASSES_EXPAND_H
#define KEEL_PASSES_EXPAND_H

#include "ir/builder.h"

#define EXPAND_BIT(op) ((uint32_t)1 << (op))

/* All that can be expanded. A pool stays if it is a maximum or a sum over regular windows, and an embedding bag if it
 * takes a maximum. */
#define EXPAND_ALL                                                                                      \
    (EXPAND_BIT(IR_STRIDED) | EXPAND_BIT(IR_RANDOM) | EXPAND_BIT(IR_ARG_REDUCE) | EXPAND_BIT(IR_SCAN) | \
     EXPAND_BIT(IR_POOL) | EXPAND_BIT(IR_SOFTMAX) | EXPAND_BIT(IR_NORM) | EXPAND_BIT(IR_ATTENTION) |    \
     EXPAND_BIT(IR_EMBEDDING_BAG))

/* `ops` has an EXPAND_BIT for each primitive to be rid of. No node may be empty. The new gathers and scatters may be
 * given bad indices where the old node would have ignored them, so this is for a device, whose checks are made first.
 * As for any pass, the graph is still valid after a failure. */
KEEL_MUST_CHECK keel_status pass_expand(ir_graph *graph, uint32_t ops, keel_error *err);

/* The parts of the pass that have files of their own. `node` need not be in the graph, but its inputs are. */
ir_value expand_pool(ir_builder *b, const ir_node *node);
ir_value expand_random(ir_builder *b, const ir_node *node);

#endif
