#include "backends/cpu/plan.h"

static void *resolve(const cpu_address *address, const run_args *args) {
    switch (address->base) {
    case BUFFER_ARENA: return (char *)args->arena + address->offset;
    case BUFFER_INPUT: return (char *)args->inputs[address->index] + address->offset;
    case BUFFER_OUTPUT: return (char *)args->outputs[address->index] + address->offset;
    default: return (void *)address->constant;
    }
}

static void save_if_committed(const cpu_address *output, const run_args *args) {
    if (output->commit_bytes > 0) journal_save(args->journal, resolve(output, args), output->commit_bytes);
}

static keel_status run_step(const cpu_step *step, const run_args *args, void **pointers, keel_error *err) {
    for (int i = 0; i < step->operand_count; i++) pointers[i] = resolve(&step->operands[i], args);
    cpu_call call = {
        .params = step->params,
        .inputs = (const void *const *)pointers,
        .output = resolve(&step->output, args),
        .later_outputs = pointers + step->input_count,
        .scratch = (char *)args->arena + step->scratch_offset,
        .team = args->team,
        .journal = step->is_journaled ? args->journal : NULL,
        .stash = args->stash,
        .err = err,
        .cancel = args->cancel,
        .upcoming_weights = step->upcoming_weights ? step->upcoming_weights->data : NULL,
        .upcoming_bytes = step->upcoming_weights ? step->upcoming_weights->bytes : 0,
    };
    if (step->is_commit && !args->is_final) {
        save_if_committed(&step->output, args);
        for (int i = step->input_count; i < step->operand_count; i++) save_if_committed(&step->operands[i], args);
    }
    return step->run(&call);
}

keel_status cpu_run(const executable *plan, const run_args *args, keel_error *err) {
    const cpu_plan *whole = (const cpu_plan *)plan;
    void **pointers = (void *)((char *)args->arena + whole->pointers_offset);
    const step_observer *observer = args->observer;
    for (size_t i = 0; i < plan->step_count; i++) {
        const cpu_step *step = &whole->steps[i];
        if (i == 0 || !step[-1].is_commit) KEEL_TRY(cancellation_check(args->cancel, err));
        int64_t begin = observer ? system_nanoseconds() : 0;
        if (run_step(step, args, pointers, err) != KEEL_OK) return ir_blame(whole->infos[i].origin, err);
        if (observer) observer->on_step(observer->context, &whole->infos[i], begin, system_nanoseconds());
    }
    return KEEL_OK;
}
