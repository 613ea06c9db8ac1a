#include "backends/cpu/contraction/widen.h"

#include "backends/cpu/contraction/panel_copy.h"
#include "backends/cpu/contraction/tasks.h"

#define TASK_ELEMENTS 65536

typedef struct widen_job {
    const widening *widening;
    matrix from;
    float *to;
} widen_job;

widening widening_prepare(const cpu_site *site, int input, cpu_prepared *prepared) {
    const cpu_operand *operand = &site->inputs[input];
    widening w = {.input = input, .dtype = operand->dtype, .isa = site->isa, .count = layout_span(&operand->layout)};
    if (w.dtype != KEEL_FLOAT32) w.offset = reserve_scratch(prepared, (size_t)w.count * sizeof(float));
    return w;
}

static void widen_task(void *context, int64_t index, int slot) {
    (void)slot;
    const widen_job *job = context;
    int64_t first = index * TASK_ELEMENTS;
    matrix from = matrix_at(&job->from, 0, first);
    const panel_copy_kernels *kernels = ISA_SELECT(panel_copy_table, job->widening->isa);
    kernels->widen(job->to + first, &from, 1, min_i64(TASK_ELEMENTS, job->widening->count - first));
}

const float *widened_input(const widening *w, const cpu_call *call) {
    if (w->dtype == KEEL_FLOAT32) return call->inputs[w->input];
    widen_job job = {w, {call->inputs[w->input], w->dtype, 0, 1}, (float *)((char *)call->scratch + w->offset)};
    run_tasks(call->team, ceil_div(w->count, TASK_ELEMENTS), widen_task, &job);
    return job.to;
}
