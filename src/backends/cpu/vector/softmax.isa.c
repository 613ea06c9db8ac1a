/* IR_SOFTMAX, in three passes: the maximum, the sum of exponentials, and the result. The output may be the input. */
#include "backends/cpu/vector/along.h"
#include "backends/cpu/vector/elementary.h"
#include "backends/cpu/vector/lanes.h"

/* Adds the exponentials to `sum`, and returns them, or for a log-softmax, their arguments. */
static KEEL_INLINE vf32 exponentiate(const float *x, int64_t lanes, vf32 largest, bool logarithm, vf32 *sum) {
    vf32 shifted = vf32_sub(keep_part(load_part(x, lanes), lanes, -INFINITY), largest);
    vf32 power = vf32_exp(shifted);
    *sum = vf32_add(*sum, power);
    return logarithm ? shifted : power;
}

static KEEL_INLINE vf32 normalizer_of(vf32 sum, bool logarithm) {
    return logarithm ? vf32_log(sum) : vf32_div(vf32_splat(1.0f), sum);
}

static KEEL_INLINE vf32 normalize(vf32 values, vf32 normalizer, bool logarithm) {
    return logarithm ? vf32_sub(values, normalizer) : vf32_mul(values, normalizer);
}

/* ---- Rows. Each pass covers several, so that one row's reduction overlaps with the next one's loop. ---- */

typedef struct row {
    const float *x;
    float *y;
    float largest, sum;
    vf32 tail; /* a last, partial vector waits here: a load that follows a masked store would stall */
} row;

static KEEL_INLINE void exponentiate_row(row *r, int64_t whole, int64_t rest, bool logarithm) {
    const float *x = r->x;
    float *y = r->y;
    vf32 largest = vf32_splat(r->largest), sum = vf32_zero();
    r->tail = rest ? exponentiate(x + whole, rest, largest, logarithm, &sum) : vf32_zero();
    double total = 0;
    int64_t i = 0;
    do {
        for (int64_t end = min_i64(i + FLOAT_SUM_RUN, whole); i < end; i += VF32_LANES) {
            vf32_store(y + i, exponentiate(x + i, VF32_LANES, largest, logarithm, &sum));
        }
        total += vf32_reduce_sum(sum);
        sum = vf32_zero();
    } while (i < whole);
    r->sum = (float)total;
}

static KEEL_INLINE void normalize_row(const row *r, int64_t whole, int64_t rest, bool logarithm) {
    float *y = r->y;
    vf32 normalizer = normalizer_of(vf32_splat(r->sum), logarithm);
    for (int64_t i = 0; i < whole; i += VF32_LANES)
        vf32_store(y + i, normalize(vf32_load(y + i), normalizer, logarithm));
    if (rest) vf32_store_first(y + whole, normalize(r->tail, normalizer, logarithm), rest);
}

static KEEL_INLINE void softmax_rows_with(bool logarithm, const cpu_call *call, int64_t begin, int64_t end) {
    const along_params *p = call->params;
    int64_t count = p->along.size, rest = count % VF32_LANES, whole = count - rest;
    loop_cursor at;
    loop_seek(&p->units, begin, &at);
    for (int64_t unit = begin; unit < end; unit++, loop_next(&p->units, &at)) {
        const float *x = (const float *)call->inputs[0] + at.offsets[ALONG_INPUT];
        float *y = (float *)call->output + at.offsets[ALONG_OUTPUT];
        row rows[ALONG_ROWS], *stop = rows + along_unit_size(p, &at);
        for (row *r = rows; r < stop; r++) {
            r->x = x + (r - rows) * p->across.strides[ALONG_INPUT];
            r->y = y + (r - rows) * p->across.strides[ALONG_OUTPUT];
            /* This maximum may lose a NaN, which reaches the sum anyway. */
            r->largest = vf32_reduce_max(fold_run(vf32_at_least, -INFINITY, r->x, count));
        }
        for (row *r = rows; r < stop; r++) exponentiate_row(r, whole, rest, logarithm);
        for (row *r = rows; r < stop; r++) normalize_row(r, whole, rest, logarithm);
    }
}

static bool softmax_rows(const cpu_call *call, int64_t begin, int64_t end, void *scratch) {
    (void)scratch;
    if (((const along_params *)call->params)->attrs.log) {
        softmax_rows_with(true, call, begin, end);
    } else {
        softmax_rows_with(false, call, begin, end);
    }
    return true;
}

/* ---- Columns ---- */

static KEEL_INLINE void softmax_vector(float *y, const float *x, const loop_axis *along, int64_t lanes,
                                       bool logarithm) {
    int64_t count = along->size, x_stride = along->strides[ALONG_INPUT], y_stride = along->strides[ALONG_OUTPUT];
    vf32 largest = vf32_splat(-INFINITY);
    for (int64_t i = 0; i < count; i++) largest = vf32_at_least(largest, load_part(x + i * x_stride, lanes));

    double totals[VF32_LANES] = {0};
    for (int64_t i = 0; i < count;) {
        vf32 sum = vf32_zero();
        for (int64_t end = min_i64(i + FLOAT_SUM_TERMS, count); i < end; i++) {
            store_part(y + i * y_stride, exponentiate(x + i * x_stride, lanes, largest, logarithm, &sum), lanes);
        }
        add_to_doubles(totals, sum);
    }
    vf32 normalizer = normalizer_of(load_doubles(totals), logarithm);
    for (int64_t i = 0; i < count; i++) {
        store_part(y + i * y_stride, normalize(load_part(y + i * y_stride, lanes), normalizer, logarithm), lanes);
    }
}

static bool softmax_columns(const cpu_call *call, int64_t begin, int64_t end, void *scratch) {
    (void)scratch;
    const along_params *p = call->params;
    loop_cursor at;
    loop_seek(&p->units, begin, &at);
    for (int64_t unit = begin; unit < end; unit++, loop_next(&p->units, &at)) {
        const float *x = (const float *)call->inputs[0] + at.offsets[ALONG_INPUT];
        float *y = (float *)call->output + at.offsets[ALONG_OUTPUT];
        int64_t width = along_unit_size(p, &at), i = 0;
        for (; i + VF32_LANES <= width; i += VF32_LANES) {
            softmax_vector(y + i, x + i, &p->along, VF32_LANES, p->attrs.log);
        }
        if (i < width) softmax_vector(y + i, x + i, &p->along, width - i, p->attrs.log);
    }
    return true;
}

const along_tasks ISA_NAME(softmax_tasks) = {softmax_rows, softmax_columns};
