/* Means and variances, and IR_MOMENTS. */
#include "backends/cpu/reference/moments.h"

#include "backends/cpu/reference/compensated.h"
#include "backends/cpu/reference/rows.h"

/* Each term is divided first, since the sum could overflow. */
static double subtract_rounded_mean(scalar *values, int64_t count) {
    compensated sum = {0};
    double share = 1 / (double)count;
    bool are_equal = true;
    for (int64_t i = 0; i < count; i++) {
        compensated_add(&sum, values[i].f * share);
        are_equal &= values[i].f == values[0].f;
    }
    double mean = count == 0 ? NAN : are_equal ? values[0].f : compensated_value(sum);
    for (int64_t i = 0; i < count; i++) values[i].f -= mean;
    return mean;
}

/* The rounding error of the mean would count as variance, so a second pass subtracts the mean of what is left. */
double subtract_mean(scalar *values, int64_t count) {
    double mean = subtract_rounded_mean(values, count);
    return isfinite(mean) ? mean + subtract_rounded_mean(values, count) : mean;
}

double mean_square(const scalar *values, int64_t count) {
    compensated sum = {0};
    for (int64_t i = 0; i < count; i++) compensated_add(&sum, values[i].f * values[i].f);
    return compensated_value(sum) / (double)count;
}

static bool moments_of_rows(const cpu_call *call, int64_t first, int64_t end, void *scratch) {
    const row_params *p = call->params;
    for (int64_t row = first; row < end; row++) {
        rows_load(&p->input, call->inputs[0], row, scratch);
        double mean = subtract_mean(scratch, p->input.row.count);
        rows_store(&p->output, call->output, row,
                   (scalar[]){{.f = mean}, {.f = mean_square(scratch, p->input.row.count)}});
    }
    return true;
}

static bool prepare_moments(const cpu_site *site, region *memory, cpu_prepared *out) {
    row_params p = {.input = rows_along(&site->inputs[0], site->attrs.along->axes),
                    .output = rows_along(&site->output, one_axis(0))};
    int64_t length = p.input.row.count;
    p.work = reference_work(site, moments_of_rows, p.input.starts.count, 4 * (double)length, length);
    return reference_keep_work(memory, &p, sizeof p, out);
}

const cpu_kernel reference_moments_kernel = {"reference moments", IR_MOMENTS, reference_accept,
                                             prepare_moments,     work_run,   NULL};
