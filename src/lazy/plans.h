/* The lazy device's plans, cached by the structure of their graphs. A literal starts as a constant of its plan, and
 * becomes an input once it is seen to change. One thread at a time. */
#ifndef KEEL_LAZY_PLANS_H
#define KEEL_LAZY_PLANS_H

#include "exec/lru.h"
#include "exec/options.h"
#include "lazy/session.h"

typedef struct lazy_plans {
    heap *heap;
    engine_options options;
    lazy_controls *controls;
    constant_store constants;
    lru cache;
    hash128 recent_outlines[64]; /* of the graphs compiled last, to tell why another is */

    heap_buffer arena;
    journal journal;
    device_staging staging;
} lazy_plans;

/* A part of a graph to run. The graph's own results are ignored. */
typedef struct lazy_work {
    const ir_graph *graph;
    const ir_result *results;
    size_t result_count;
    const ir_value *assertions;
    size_t assertion_count;
    void *const *inputs, *const *outputs; /* as in run_args, and made by contents.h */
} lazy_work;

/* `memory` and `controls` must outlive the plans, which must not move. Allocates nothing. */
void lazy_plans_init(lazy_plans *plans, heap *memory, const engine_options *options, lazy_controls *controls);
void lazy_plans_free(lazy_plans *plans);

/* After a failure the inputs are as they were. */
KEEL_MUST_CHECK keel_status lazy_plans_run(lazy_plans *plans, const lazy_work *work, keel_error *err);

#endif
