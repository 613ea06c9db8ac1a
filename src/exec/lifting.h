/* Plans cached by the structure of their graphs. Graphs that differ only in their literals are one family. A literal
 * starts as a constant of the family's plan, and is lifted into an input once it is seen to change, so that a step
 * count, an offset or a learning rate costs a bounded number of compilations. Safe from any thread. */
#ifndef KEEL_EXEC_LIFTING_H
#define KEEL_EXEC_LIFTING_H

#include "exec/executor.h"

/* Says which part of a graph to plan. The graph's own results are ignored. */
typedef struct graph_work {
    const ir_graph *graph;
    const ir_result *results;
    size_t result_count;
    const ir_value *assertions;
    size_t assertion_count;
    bool is_whole;           /* all the graph's assertions count, and its inputs keep their numbers */
    int max_specializations; /* how often a family is recompiled with constants before literals are lifted */
} graph_work;

typedef struct lifted_plan {
    cached_plan *family; /* the caller gets a reference to it */
    bound_code bound;
    const int *input_numbers; /* by the graph's number: 1 + the plan's, or 0 for an input that is not used */
    enum { FAMILY_FOUND, FAMILY_NEW, FAMILY_RECOMPILED } outcome;
    hash128 operations_hash; /* of the operations alone, without their shapes */
} lifted_plan;

/* Finds or compiles the plan for some work. The arrays of `out` are in `scratch`. */
KEEL_MUST_CHECK keel_status lifting_plan(executor *e, const graph_work *work, const compile_options *options,
                                         region *scratch, lifted_plan *out, keel_error *err);

#endif
