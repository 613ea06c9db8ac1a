#include "backends/cpu/contraction/widen.h"

#include "backends/cpu/contraction/panel_copy.h"

/* A unit of work is this many elements, which take about a quarter as many cycles. */
#define UNIT_ELEMENTS 1024

static bool widen_units(const cpu_call *call, int64_t begin, int64_t end, void *scratch) {
    (void)scratch;
    const widening *w = call->params;
    int64_t first = begin * UNIT_ELEMENTS, count = min_i64(end * UNIT_ELEMENTS, w->count) - first;
    matrix from = matrix_at(&(matrix){call->inputs[w->input], w->dtype, 0, 1}, 0, first);
    ISA_SELECT(panel_copy_table, w->isa)->widen((float *)((char *)call->scratch + w->offset) + first, &from, 1, count);
    return true;
}

widening widening_prepare(const cpu_site *site, int input, cpu_prepared *prepared) {
    const cpu_operand *operand = &site->inputs[input];
    widening w = {.input = input, .dtype = operand->dtype, .isa = site->isa, .count = layout_span(&operand->layout)};
    w.work = work_make(widen_units, ceil_div(w.count, UNIT_ELEMENTS), (double)w.count / 4, 0, site->threads);
    if (dtype_is_half(w.dtype)) w.offset = reserve_scratch(prepared, (size_t)w.count * sizeof(float));
    return w;
}

const float *widened_input(const widening *w, const cpu_call *call) {
    if (!dtype_is_half(w->dtype)) return call->inputs[w->input];
    work_share(&w->work, call, w);
    return (const float *)((const char *)call->scratch + w->offset);
}
