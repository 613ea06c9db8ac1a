/* IR_SOFTMAX, in three passes: the maximum, the sum of exponentials, and the result. The output may be the input. */
#include "backends/cpu/vector/along.h"
#include "backends/cpu/vector/elementary.h"
#include "backends/cpu/vector/lanes.h"

/* Returns the exponentials. It leaves them in `y`, or for a log-softmax, their arguments. */
static KEEL_INLINE vf32 exponentiate(float *y, const float *x, vf32 largest, int64_t lanes, bool logarithm) {
    vf32 shifted = vf32_sub(keep_part(load_part(x, lanes), lanes, -INFINITY), largest);
    vf32 power = vf32_exp(shifted);
    store_part(y, logarithm ? shifted : power, lanes);
    return power;
}

static KEEL_INLINE vf32 normalizer_of(vf32 sum, bool logarithm) {
    return logarithm ? vf32_log(sum) : vf32_div(vf32_splat(1.0f), sum);
}

static KEEL_INLINE void normalize(float *y, vf32 normalizer, int64_t lanes, bool logarithm) {
    vf32 values = load_part(y, lanes);
    store_part(y, logarithm ? vf32_sub(values, normalizer) : vf32_mul(values, normalizer), lanes);
}

/* ---- Rows. Each pass covers several, so that one row's reduction overlaps with the next one's loop. ---- */

#define ROWS_AT_ONCE 4

static KEEL_INLINE float exponentiate_row(float *y, const float *x, int64_t count, float largest, bool logarithm) {
    double total = 0;
    for (int64_t i = 0; i < count;) {
        int64_t end = min_i64(i + FLOAT_SUM_RUN, count);
        vf32 sum = vf32_zero();
        for (; i + VF32_LANES <= end; i += VF32_LANES) {
            sum = vf32_add(sum, exponentiate(y + i, x + i, vf32_splat(largest), VF32_LANES, logarithm));
        }
        if (i < end) sum = vf32_add(sum, exponentiate(y + i, x + i, vf32_splat(largest), end - i, logarithm));
        total += vf32_reduce_sum(sum);
        i = end;
    }
    return (float)total;
}

static KEEL_INLINE void normalize_row(float *y, int64_t count, float sum, bool logarithm) {
    vf32 normalizer = normalizer_of(vf32_splat(sum), logarithm);
    int64_t i = 0;
    for (; i + VF32_LANES <= count; i += VF32_LANES) normalize(y + i, normalizer, VF32_LANES, logarithm);
    if (i < count) normalize(y + i, normalizer, count - i, logarithm);
}

static KEEL_INLINE void softmax_rows_with(bool logarithm, const cpu_call *call, int64_t begin, int64_t end) {
    const along_params *p = call->params;
    int64_t count = p->along.size, most_rows = count <= FLOAT_SUM_RUN ? ROWS_AT_ONCE : 1;
    loop_cursor at;
    loop_seek(&p->units, begin, &at);
    for (int64_t first = begin; first < end; first += most_rows) {
        int64_t rows = min_i64(most_rows, end - first);
        const float *x[ROWS_AT_ONCE];
        float *y[ROWS_AT_ONCE], largest[ROWS_AT_ONCE], sums[ROWS_AT_ONCE];
        for (int64_t i = 0; i < rows; i++, loop_next(&p->units, &at)) {
            x[i] = (const float *)call->inputs[0] + at.offsets[ALONG_INPUT];
            y[i] = (float *)call->output + at.offsets[ALONG_OUTPUT];
            largest[i] = vf32_reduce_max(fold_run(vf32_max, -INFINITY, x[i], count));
        }
        for (int64_t i = 0; i < rows; i++) sums[i] = exponentiate_row(y[i], x[i], count, largest[i], logarithm);
        for (int64_t i = 0; i < rows; i++) normalize_row(y[i], count, sums[i], logarithm);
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
    for (int64_t row = 0; row < count; row++) largest = vf32_max(largest, load_part(x + row * x_stride, lanes));

    vf32 total = vf32_zero();
    for (int64_t row = 0; row < count;) {
        vf32 sum = vf32_zero();
        for (int64_t end = min_i64(row + FLOAT_SUM_TERMS, count); row < end; row++) {
            sum = vf32_add(sum, exponentiate(y + row * y_stride, x + row * x_stride, largest, lanes, logarithm));
        }
        total = vf32_add(total, sum);
    }
    vf32 normalizer = normalizer_of(total, logarithm);
    for (int64_t row = 0; row < count; row++) normalize(y + row * y_stride, normalizer, lanes, logarithm);
}

static bool softmax_columns(const cpu_call *call, int64_t begin, int64_t end, void *scratch) {
    (void)scratch;
    const along_params *p = call->params;
    loop_cursor at;
    loop_seek(&p->units, begin, &at);
    for (int64_t unit = begin; unit < end; unit++, loop_next(&p->units, &at)) {
        const float *x = (const float *)call->inputs[0] + at.offsets[ALONG_INPUT];
        float *y = (float *)call->output + at.offsets[ALONG_OUTPUT];
        int64_t width = along_strip_width(p, &at), i = 0;
        for (; i + VF32_LANES <= width; i += VF32_LANES) {
            softmax_vector(y + i, x + i, &p->along, VF32_LANES, p->attrs.log);
        }
        if (i < width) softmax_vector(y + i, x + i, &p->along, width - i, p->attrs.log);
    }
    return true;
}

const along_tasks ISA_NAME(softmax_tasks) = {softmax_rows, softmax_columns};
