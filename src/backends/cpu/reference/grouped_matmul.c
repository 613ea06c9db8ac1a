/* IR_GROUPED_MATMUL, a row at a time. */
#include "ir/grouped_matmul.h"

#include "backends/cpu/reference/compensated.h"
#include "backends/cpu/reference/kernels.h"

typedef struct reference_grouped_params {
    work work; /* split over rows */
    sequence left, weights, ends, output;
    int64_t depth, columns;
} reference_grouped_params;

/* Returns a row's group, or the number of groups if the row is past them all. */
static int64_t group_of_row(const cpu_call *call, int64_t row) {
    const reference_grouped_params *p = call->params;
    const int64_t *ends = call->inputs[IR_GROUP_ENDS];
    int64_t group = 0;
    while (group < p->ends.count && ends[sequence_offset(&p->ends, group)] <= row) group++;
    return group;
}

static bool multiply_rows(const cpu_call *call, int64_t first, int64_t end, void *scratch) {
    const reference_grouped_params *p = call->params;
    scalar *left = scratch, *line = left + p->depth;
    compensated *sums = (compensated *)(line + p->columns);
    for (int64_t row = first; row < end; row++) {
        int64_t group = group_of_row(call, row);
        for (int64_t j = 0; j < p->columns; j++) sums[j] = (compensated){0};
        sequence_load(&p->left, call->inputs[IR_LEFT], row * p->depth, p->depth, left);
        for (int64_t k = 0; group < p->ends.count && k < p->depth; k++) {
            sequence_load(&p->weights, call->inputs[IR_RIGHT], (group * p->depth + k) * p->columns, p->columns, line);
            for (int64_t j = 0; j < p->columns; j++) compensated_add(&sums[j], left[k].f * line[j].f);
        }
        for (int64_t j = 0; j < p->columns; j++) line[j].f = compensated_value(sums[j]);
        sequence_store(&p->output, call->output, row * p->columns, p->columns, line);
    }
    return true;
}

static bool choose_grouped(const cpu_site *site, cpu_layout_request *request) {
    (void)request;
    return !reference_has_input(site, IR_GROUP_SCALES);
}

static bool prepare_grouped(const cpu_site *site, region *memory, cpu_prepared *out) {
    const int64_t *sizes = site->output.layout.shape.dims;
    reference_grouped_params p = {.left = sequence_of(&site->inputs[IR_LEFT], EVERY_AXIS),
                                  .weights = sequence_of(&site->inputs[IR_RIGHT], EVERY_AXIS),
                                  .ends = sequence_of(&site->inputs[IR_GROUP_ENDS], EVERY_AXIS),
                                  .output = sequence_of(&site->output, EVERY_AXIS),
                                  .depth = site->inputs[IR_LEFT].layout.shape.dims[1],
                                  .columns = sizes[1]};
    p.work =
        reference_work(site, multiply_rows, sizes[0], (double)p.depth * (double)p.columns, p.depth + 3 * p.columns);
    return reference_keep_work(memory, &p, sizeof p, out);
}

const cpu_kernel reference_grouped_matmul_kernel = {
    "reference grouped_matmul", IR_GROUPED_MATMUL, choose_grouped, prepare_grouped, work_run, NULL};
