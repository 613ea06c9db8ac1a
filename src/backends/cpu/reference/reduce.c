/* IR_REDUCE, IR_ARG_REDUCE, IR_SCAN and IR_ASSERT. One thread takes each row from its start to its end. */
#include <inttypes.h>
#include <string.h>

#include "backends/cpu/reference/combine.h"
#include "backends/cpu/reference/compensated.h"
#include "backends/cpu/reference/rows.h"

static bool sums_floats(const row_params *p) {
    return p->attrs.combiner == IR_SUM && dtype_is_float(p->input.row.dtype);
}

static bool reduce_rows(const cpu_call *call, int64_t first, int64_t end, void *scratch) {
    scalar *values = scratch;
    const row_params *p = call->params;
    const sequence *row = &p->input.row;
    scalar identity = ir_identity(p->attrs.combiner, row->dtype);
    for (int64_t i = first; i < end; i++) {
        scalar total = identity;
        compensated sum = {0};
        for (int64_t at = 0; at < row->count; at += BLOCK_LENGTH) {
            int64_t count = min_i64(BLOCK_LENGTH, row->count - at);
            sequence_load(row, sequence_source(&p->input.starts, call->inputs[0], i), at, count, values);
            if (sums_floats(p)) {
                for (int64_t k = 0; k < count; k++) compensated_add(&sum, values[k].f);
            } else {
                total = combine_running(p->attrs.combiner, row->dtype, total, values, count);
            }
        }
        if (sums_floats(p)) total.f = compensated_value(sum);
        rows_store(&p->output, call->output, i, &total);
    }
    return true;
}

/* Computes the same totals for a block of rows at a time. */
static bool reduce_row_blocks(const cpu_call *call, int64_t first, int64_t end, void *scratch) {
    const row_params *p = call->params;
    const sequence *row = &p->input.row;
    scalar *totals = scratch;
    scalar *values = totals + BLOCK_LENGTH;
    for (int64_t start = first * BLOCK_LENGTH; start < end * BLOCK_LENGTH; start += BLOCK_LENGTH) {
        int64_t count = min_i64(BLOCK_LENGTH, p->input.starts.count - start);
        block_fill(totals, ir_identity(p->attrs.combiner, row->dtype), count);
        compensated sums[BLOCK_LENGTH] = {0};
        for (int64_t at = 0; at < row->count; at++) {
            sequence_load(&p->input.starts, sequence_source(row, call->inputs[0], at), start, count, values);
            if (sums_floats(p)) {
                for (int64_t k = 0; k < count; k++) compensated_add(&sums[k], values[k].f);
            } else {
                combine_each(p->attrs.combiner, row->dtype, totals, values, count);
            }
        }
        for (int64_t k = 0; sums_floats(p) && k < count; k++) totals[k].f = compensated_value(sums[k]);
        sequence_store(&p->output.starts, call->output, start, count, totals);
    }
    return true;
}

/* Whether rows are short, or lie side by side in memory, and there are enough of them to fill a cache line. */
static bool suits_row_blocks(const rows *r) {
    const int64_t few = 8;
    bool side_by_side = r->starts.strides[r->starts.rank - 1] < r->row.strides[r->row.rank - 1];
    return r->starts.count >= few && (side_by_side || r->row.count < few);
}

static bool choose_reduce(const cpu_site *site, cpu_layout_request *request) {
    (void)request;
    return site->program.count == 0;
}

static bool prepare_reduce(const cpu_site *site, region *memory, cpu_prepared *out) {
    row_params p = {.attrs = *site->attrs.along};
    p.input = rows_along(&site->inputs[0], p.attrs.axes);
    p.output = rows_along(&site->output, p.attrs.axes);
    double length = (double)p.input.row.count;
    if (suits_row_blocks(&p.input)) {
        int64_t blocks = ceil_div(p.input.starts.count, BLOCK_LENGTH);
        p.work =
            reference_work(site, reduce_row_blocks, blocks, (length + 1) * BLOCK_LENGTH, (int64_t)2 * BLOCK_LENGTH);
    } else {
        p.work = reference_work(site, reduce_rows, p.input.starts.count, length, BLOCK_LENGTH);
    }
    return reference_keep_work(memory, &p, sizeof p, out);
}

static int64_t position_of_extreme(const scalar *values, int64_t count, keel_dtype dtype, bool largest) {
    int64_t best = 0;
    if (dtype_is_float(dtype)) {
        for (int64_t i = 0; i < count; i++) {
            if (isnan(values[i].f)) return i;
            if (largest ? values[i].f > values[best].f : values[i].f < values[best].f) best = i;
        }
    } else {
        int64_t mask = dtype_order_mask(dtype);
        for (int64_t i = 0; i < count; i++) {
            int64_t key = values[i].i ^ mask, best_key = values[best].i ^ mask;
            if (largest ? key > best_key : key < best_key) best = i;
        }
    }
    return best;
}

static bool arg_reduce_rows(const cpu_call *call, int64_t first, int64_t end, void *scratch) {
    scalar *values = scratch;
    const row_params *p = call->params;
    const sequence *row = &p->input.row;
    for (int64_t i = first; i < end; i++) {
        rows_load(&p->input, call->inputs[0], i, values);
        scalar position = {.i = position_of_extreme(values, row->count, row->dtype, p->attrs.combiner == IR_MAX)};
        rows_store(&p->output, call->output, i, &position);
    }
    return true;
}

static bool prepare_arg_reduce(const cpu_site *site, region *memory, cpu_prepared *out) {
    row_params p = row_params_make(site, arg_reduce_rows, 1);
    return reference_keep_work(memory, &p, sizeof p, out);
}

static bool scan_rows(const cpu_call *call, int64_t first, int64_t end, void *scratch) {
    scalar *values = scratch;
    const row_params *p = call->params;
    const sequence *row = &p->input.row;
    scalar identity = ir_identity(p->attrs.combiner, row->dtype);
    for (int64_t i = first; i < end; i++) {
        rows_load(&p->input, call->inputs[0], i, values);
        combine_running(p->attrs.combiner, row->dtype, identity, values, row->count);
        rows_store(&p->output, call->output, i, values);
    }
    return true;
}

static bool prepare_scan(const cpu_site *site, region *memory, cpu_prepared *out) {
    row_params p = row_params_make(site, scan_rows, 1);
    return reference_keep_work(memory, &p, sizeof p, out);
}

typedef struct assert_params {
    sequence condition;
    const char *message;
    bool has_codes;
} assert_params;

static bool prepare_assert(const cpu_site *site, region *memory, cpu_prepared *out) {
    assert_params p = {sequence_of(&site->inputs[0], EVERY_AXIS), site->attrs.message,
                       site->inputs[0].dtype != KEEL_BOOL};
    return reference_keep(memory, &p, sizeof p, out);
}

static keel_status fail_with_code(const char *message, int64_t index, int64_t code, keel_error *err) {
    static const char code_field[] = "{code}", index_field[] = "{index}";
    error_set(err, KEEL_ERROR_VALUE, "%s", "");
    while (*message) {
        bool is_code = strncmp(message, code_field, strlen(code_field)) == 0;
        if (is_code || strncmp(message, index_field, strlen(index_field)) == 0) {
            error_append(err, "%" PRId64, is_code ? code : index);
            message += strlen(is_code ? code_field : index_field);
        } else {
            size_t length = 1 + strcspn(message + 1, "{");
            error_append(err, "%.*s", (int)length, message);
            message += length;
        }
    }
    return KEEL_ERROR_VALUE;
}

static keel_status run_assert(const cpu_call *call) {
    const assert_params *p = call->params;
    bool is_one_run = !p->has_codes && p->condition.rank == 1 && p->condition.strides[0] == 1 && p->condition.count > 0;
    if (is_one_run && !memchr(call->inputs[0], 0, (size_t)p->condition.count)) return KEEL_OK;
    scalar values[BLOCK_LENGTH];
    for (int64_t at = 0; at < p->condition.count; at += BLOCK_LENGTH) {
        int64_t count = min_i64(BLOCK_LENGTH, p->condition.count - at);
        sequence_load(&p->condition, call->inputs[0], at, count, values);
        for (int64_t i = 0; p->has_codes && i < count; i++) {
            if (values[i].i != 0) return fail_with_code(p->message, at + i, values[i].i, call->err);
        }
        if (!p->has_codes && !combine_running(IR_MIN, KEEL_BOOL, (scalar){.i = 1}, values, count).i) {
            return error_set(call->err, KEEL_ERROR_VALUE, "%s", p->message);
        }
    }
    return KEEL_OK;
}

const cpu_kernel reference_reduce_kernel = {"reference reduce", IR_REDUCE, choose_reduce,
                                            prepare_reduce,     work_run,  NULL};
const cpu_kernel reference_arg_reduce_kernel = {"reference arg reduce", IR_ARG_REDUCE, reference_accept,
                                                prepare_arg_reduce,     work_run,      NULL};
const cpu_kernel reference_scan_kernel = {"reference scan", IR_SCAN, reference_accept, prepare_scan, work_run, NULL};
const cpu_kernel reference_assert_kernel = {"reference assert", IR_ASSERT,  reference_accept,
                                            prepare_assert,     run_assert, NULL};
