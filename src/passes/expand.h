/* Rewrites the larger primitives in terms of smaller ones, for back ends that lack them. One thread at a time. */
#ifndef KEEL_PASSES_EXPAND_H
#define KEEL_PASSES_EXPAND_H

#include "ir/builder.h"

/* Says whether a back end wants a node expanded. */
typedef bool (*expand_filter)(ir_value node);

/* Whether pass_expand knows the primitive. It still keeps a pool that is a maximum or a sum over regular windows, an
 * embedding bag that takes a maximum, and a matmul that is not deep. */
bool can_expand(ir_value node);

/* A filter for the nodes that select or sample, and are not empty. They expand to gathers, scatters, sorts and maps. */
static inline bool is_selection_or_sampling(ir_value node) {
    return node->op >= IR_ARGSELECT && node->op <= IR_GRID_SAMPLE && ir_count(node) > 0;
}

/* Expands each node that passes both can_expand and `wanted`. Such a node must not be empty, unless it is a recurrent
 * layer, which is unrolled. The new gathers and scatters may get bad indices that the old node would have ignored. So
 * use this pass only for an accelerator, whose index checks were added earlier. As for any pass, the graph is still
 * valid after a failure. */
KEEL_MUST_CHECK keel_status pass_expand(ir_graph *graph, expand_filter wanted, keel_error *err);

/* The parts of the pass that have files of their own. `node` need not be in the graph, but its inputs are. */
ir_value expand_pool(ir_builder *b, const ir_node *node);
ir_value expand_random(ir_builder *b, const ir_node *node);
ir_value expand_argselect(ir_builder *b, const ir_node *node);
ir_value expand_dense_rank(ir_builder *b, const ir_node *node);
ir_value expand_search(ir_builder *b, const ir_node *node);
ir_value expand_nonzero(ir_builder *b, const ir_node *node);
ir_value expand_resample(ir_builder *b, const ir_node *node);
ir_value expand_grid_sample(ir_builder *b, const ir_node *node);

/* Gives the node's results, in the graph's memory, or NULL after a failure. */
const ir_value *expand_recurrent(ir_builder *b, const ir_node *node);

#endif
