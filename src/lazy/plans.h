/* Runs the lazy device's graphs on an executor, and says why each compilation was needed. One thread at a time. */
#ifndef KEEL_LAZY_PLANS_H
#define KEEL_LAZY_PLANS_H

#include "exec/lifting.h"
#include "exec/workspace.h"
#include "lazy/session.h"

typedef struct lazy_plans {
    executor executor;
    workspace workspace;
    lazy_controls *controls;
    hash128 recent_operations[64]; /* the latest compiled graphs' operations, to explain a recompilation */
    size_t peak_at_release;        /* the heap's peak when free pages were last given back */
} lazy_plans;

/* `memory` and `controls` must outlive the plans, which must not move. Allocates nothing. */
void lazy_plans_init(lazy_plans *plans, heap *memory, const engine_options *options, lazy_controls *controls);
void lazy_plans_free(lazy_plans *plans);

/* `inputs` and `outputs` are as in run_args, and made by contents.h. After a failure the inputs are as they were. */
KEEL_MUST_CHECK keel_status lazy_plans_run(lazy_plans *plans, const graph_work *work, void *const *inputs,
                                           void *const *outputs, keel_error *err);

#endif
