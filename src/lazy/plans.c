#include "lazy/plans.h"

#include <string.h>

#include "base/system.h"
#include "exec/budget.h"

void lazy_plans_init(lazy_plans *plans, heap *memory, const engine_options *options, lazy_controls *controls) {
    *plans = (lazy_plans){.controls = controls};
    executor_init(&plans->executor, memory, options);
    workspace_init(&plans->workspace, &plans->executor, NULL);
}

void lazy_plans_free(lazy_plans *plans) {
    workspace_destroy(&plans->workspace);
    executor_destroy(&plans->executor);
}

static void count_plan(lazy_plans *plans, const lifted_plan *plan) {
    lazy_controls *controls = plans->controls;
    if (plan->outcome == FAMILY_FOUND) {
        controls->cache_hits++;
        return;
    }
    controls->last_compile_reason = plan->outcome == FAMILY_NEW ? LAZY_NEW_OPERATIONS : LAZY_NEW_LITERALS;
    for (size_t i = 0; plan->outcome == FAMILY_NEW && i < COUNT_OF(plans->recent_operations); i++) {
        if (hash_equal(plans->recent_operations[i], plan->operations_hash))
            controls->last_compile_reason = LAZY_NEW_SHAPES;
    }
    plans->recent_operations[controls->compiles++ % COUNT_OF(plans->recent_operations)] = plan->operations_hash;
}

typedef struct lazy_run {
    const graph_work *work;
    void *const *inputs, *const *outputs;
} lazy_run;

static keel_status execute(lazy_plans *plans, const lazy_run *run, const lifted_plan *plan, keel_error *err) {
    const graph_work *work = run->work;
    size_t output_count = 0;
    for (size_t i = 0; i < work->result_count; i++) output_count += work->results[i].overwrites == IR_NO_INPUT;
    plan_operands operands;
    KEEL_TRY(workspace_operands(&plans->workspace, &plan->bound, output_count, &operands, err));
    for (int i = 0; i < work->graph->input_count; i++) {
        if (plan->input_numbers[i] > 0) operands.inputs[plan->input_numbers[i] - 1] = run->inputs[i];
    }
    memcpy(operands.outputs, run->outputs, output_count * sizeof(void *));
    if (operands.input_places) {
        memset(operands.input_places, IN_RESIDENT, plan->bound.input_count);
        memset(operands.output_places, IN_RESIDENT, output_count);
    }
    plans->controls->executions++;
    return workspace_run(&plans->workspace, plan->bound.code, &operands, true, err);
}

static keel_status attempt(lazy_plans *plans, const lazy_run *run, keel_error *err) {
    executor *e = &plans->executor;
    lazy_controls *controls = plans->controls;
    compile_options options = executor_compile_options(e, (cancellation){controls->poll, controls->poll_context});
    region scratch = region_make(e->heap);
    lifted_plan plan;
    workspace_begin(&plans->workspace, options.cancel, controls->observer);
    int64_t start = system_nanoseconds();
    keel_status status = lifting_plan(e, run->work, &options, &scratch, &plan, err);
    if (status == KEEL_OK) {
        count_plan(plans, &plan);
        int64_t planned = system_nanoseconds();
        status = execute(plans, run, &plan, err);
        controls->planning_nanoseconds += planned - start;
        controls->running_nanoseconds += system_nanoseconds() - planned;
        plan_release(&e->plans, plan.family);
    }
    workspace_end(&plans->workspace, status);
    region_free(&scratch);
    return status;
}

keel_status lazy_plans_run(lazy_plans *plans, const graph_work *work, void *const *inputs, void *const *outputs,
                           keel_error *err) {
    float_mode host_mode;
    float_mode_enter(&host_mode);
    budget_count_run(&plans->executor);
    reclaim_state reclaimed = {0};
    keel_status status;
    do status = attempt(plans, &(lazy_run){work, inputs, outputs}, err);
    while (!plans->workspace.may_have_written && budget_reclaim(&plans->executor, status, &reclaimed));
    float_mode_leave(&host_mode);
    return status;
}
