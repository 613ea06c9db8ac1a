/* IR_EMBEDDING_BAG. */
#include <inttypes.h>

#include "backends/cpu/reference/rows.h"
#include "ir/quantization.h"

enum { TABLE, INDICES, BOUNDS, WEIGHTS, SCALES };

typedef struct reference_bag_params {
    work work; /* split over bags */
    ir_bag_attrs attrs;
    rows table, output;
    rows scales; /* zero for a table of floats */
    sequence indices, bounds, weights;
} reference_bag_params;

static scalar element(const sequence *s, const void *data, int64_t position) {
    return scalar_load(sequence_source(s, data, position), s->dtype);
}

static keel_status check_bags(const cpu_call *call) {
    const reference_bag_params *p = call->params;
    int64_t previous = 0;
    for (int64_t i = 0; i < p->bounds.count; i++) {
        int64_t bound = element(&p->bounds, call->inputs[BOUNDS], i).i;
        if (bound < previous || bound > p->indices.count) {
            return error_set(call->err, KEEL_ERROR_VALUE,
                             "offset %" PRId64 " is %" PRId64 ", but must be from %" PRId64 " to %" PRId64
                             ": offsets cannot fall, or pass the number of indices",
                             i, bound, previous, p->indices.count);
        }
        for (int64_t at = previous; i > 0 && at < bound; at++) {
            int64_t index = element(&p->indices, call->inputs[INDICES], at).i;
            if (index >= 0 && index < p->table.starts.count) continue;
            return error_set(call->err, KEEL_ERROR_VALUE,
                             "index %" PRId64 " is out of range for a table of %" PRId64 " rows", index,
                             p->table.starts.count);
        }
        previous = bound;
    }
    return KEEL_OK;
}

/* A table of codes is dense. */
static void load_row(const cpu_call *call, int64_t index, scalar *row) {
    const reference_bag_params *p = call->params;
    if (p->scales.row.count == 0) {
        rows_load(&p->table, call->inputs[TABLE], index, row);
        return;
    }
    keel_dtype dtype = p->table.row.dtype;
    const char *codes = (const char *)call->inputs[TABLE] + index * p->table.row.count;
    const uint16_t *scales = (const uint16_t *)call->inputs[SCALES] + index * p->scales.row.count;
    int64_t group = code_count(dtype, p->table.row.count) / p->scales.row.count;
    for (int64_t i = 0; i < p->output.row.count; i++)
        row[i].f = code_at(codes, dtype, i) * (double)bfloat16_to_float(scales[i / group]);
}

static void fill_bag(const cpu_call *call, int64_t bag, scalar *scratch) {
    const reference_bag_params *p = call->params;
    int64_t width = p->output.row.count;
    scalar *totals = scratch;
    scalar *winners = scratch + width;
    scalar *row = scratch + 2 * width;
    block_fill(totals, (scalar){.f = 0}, width);
    block_fill(winners, (scalar){.i = 0}, width);

    int64_t taken = 0;
    int64_t end = element(&p->bounds, call->inputs[BOUNDS], bag + 1).i;
    for (int64_t at = element(&p->bounds, call->inputs[BOUNDS], bag).i; at < end; at++) {
        int64_t index = element(&p->indices, call->inputs[INDICES], at).i;
        if (index == p->attrs.padding_row) continue;
        load_row(call, index, row);
        if (p->attrs.mode == IR_BAG_SUM || p->attrs.mode == IR_BAG_MEAN) {
            double weight = p->weights.dtype == KEEL_NO_DTYPE ? 1 : element(&p->weights, call->inputs[WEIGHTS], at).f;
            for (int64_t i = 0; i < width; i++) totals[i].f += weight * row[i].f;
        } else {
            /* As in PyTorch, a NaN wins only if it comes first. */
            for (int64_t i = 0; i < width; i++) {
                if (taken > 0 && !(row[i].f > totals[i].f)) continue;
                totals[i] = row[i];
                winners[i].i = index;
            }
        }
        taken++;
    }
    if (p->attrs.mode == IR_BAG_MEAN && taken > 0) {
        for (int64_t i = 0; i < width; i++) totals[i].f /= (double)taken;
    }
    rows_store(&p->output, call->output, bag, p->attrs.mode == IR_BAG_ARGMAX ? winners : totals);
}

static bool fill_bags(const cpu_call *call, int64_t first, int64_t end, void *scratch) {
    for (int64_t bag = first; bag < end; bag++) fill_bag(call, bag, scratch);
    return true;
}

static bool choose_bag(const cpu_site *site, cpu_layout_request *request) {
    for (int i = TABLE; i <= SCALES && reference_has_input(site, SCALES); i += SCALES - TABLE) {
        request->inputs[i].relayout = !layout_is_dense(&site->inputs[i].layout, NULL);
        request->inputs[i].order = order_row_major();
    }
    return true;
}

static bool prepare_bag(const cpu_site *site, region *memory, cpu_prepared *out) {
    reference_bag_params p = {.attrs = *site->attrs.bag,
                              .table = rows_along(&site->inputs[TABLE], one_axis(1)),
                              .output = rows_along(&site->output, one_axis(1)),
                              .indices = sequence_of(&site->inputs[INDICES], EVERY_AXIS),
                              .bounds = sequence_of(&site->inputs[BOUNDS], EVERY_AXIS)};
    if (reference_has_input(site, WEIGHTS)) p.weights = sequence_of(&site->inputs[WEIGHTS], EVERY_AXIS);
    if (reference_has_input(site, SCALES)) p.scales = rows_along(&site->inputs[SCALES], one_axis(1));
    double cost = (double)p.output.row.count * (1 + (double)p.indices.count / (double)p.bounds.count);
    p.work = reference_work(site, fill_bags, rows_to_fill(&p.output), cost, 3 * p.output.row.count);
    return reference_keep_work(memory, &p, sizeof p, out);
}

static keel_status run_bag(const cpu_call *call) {
    KEEL_TRY(check_bags(call));
    return work_run(call);
}

const cpu_kernel reference_embedding_bag_kernel = {
    "reference embedding bag", IR_EMBEDDING_BAG, choose_bag, prepare_bag, run_bag, NULL};
