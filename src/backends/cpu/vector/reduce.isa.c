/* IR_REDUCE and IR_ARG_REDUCE. Short stretches are combined in vectors, and their results in doubles. */
#include "backends/cpu/reference/block.h"
#include "backends/cpu/vector/along.h"
#include "backends/cpu/vector/lanes.h"

/* `combiner` is a constant in each copy of the loops below. */

static KEEL_INLINE float identity_of(ir_combiner combiner) {
    if (combiner == IR_SUM) return 0.0f;
    return combiner == IR_MAX ? -INFINITY : INFINITY;
}

static KEEL_INLINE vf32 combine_vectors(ir_combiner combiner, vf32 a, vf32 b) {
    if (combiner == IR_SUM) return vf32_add(a, b);
    return combiner == IR_MAX ? vf32_max(a, b) : vf32_min(a, b);
}

static KEEL_INLINE double combine_doubles(ir_combiner combiner, double a, double b) {
    if (combiner == IR_SUM) return a + b;
    return combiner == IR_MAX ? float_maximum(a, b) : float_minimum(a, b);
}

static KEEL_INLINE double reduce_run(ir_combiner combiner, const float *x, int64_t count) {
    if (combiner == IR_MAX) return vf32_reduce_max(fold_run(vf32_max, -INFINITY, x, count));
    if (combiner == IR_MIN) return vf32_reduce_min(fold_run(vf32_min, INFINITY, x, count));
    double total = 0;
    for (int64_t i = 0; i < count; i += FLOAT_SUM_RUN) {
        total += vf32_reduce_sum(fold_run(vf32_add, 0.0f, x + i, min_i64(FLOAT_SUM_RUN, count - i)));
    }
    return total;
}

static KEEL_INLINE void reduce_rows_with(ir_combiner combiner, const cpu_call *call, int64_t begin, int64_t end) {
    const along_params *p = call->params;
    loop_cursor at, run;
    loop_seek(&p->units, begin, &at);
    loop_seek(&p->runs, 0, &run);
    for (int64_t unit = begin; unit < end; unit++, loop_next(&p->units, &at)) {
        const float *x = (const float *)call->inputs[0] + at.offsets[ALONG_INPUT];
        float *output = (float *)call->output + at.offsets[ALONG_OUTPUT];
        int64_t rows = along_unit_size(p, &at);
        double totals[ALONG_ROWS];
        for (int64_t row = 0; row < ALONG_ROWS; row++) totals[row] = identity_of(combiner);
        for (int64_t i = 0; i < p->run_count; i++, loop_next(&p->runs, &run)) {
            for (int64_t row = 0; row < rows; row++) {
                const float *first = x + row * p->across.strides[ALONG_INPUT] + run.offsets[0];
                totals[row] = combine_doubles(combiner, totals[row], reduce_run(combiner, first, p->along.size));
            }
        }
        for (int64_t row = 0; row < rows; row++) output[row] = (float)totals[row];
    }
}

static KEEL_INLINE void combine_into_doubles(ir_combiner combiner, double *totals, vf32 x) {
    float lanes[VF32_LANES] = {0};
    vf32_store(lanes, x);
    for (int i = 0; i < VF32_LANES; i++) totals[i] = combine_doubles(combiner, totals[i], lanes[i]);
}

/* Combines `rows` rows of `vectors` vectors, each of `lanes` lanes, into their totals. */
static KEEL_INLINE void reduce_tile(ir_combiner combiner, double *totals, const float *x, int64_t rows, int64_t stride,
                                    int vectors, int64_t lanes) {
    vf32 partial[STRIP_VECTORS];
    KEEL_UNROLL
    for (int v = 0; v < vectors; v++) partial[v] = vf32_splat(identity_of(combiner));
    for (int64_t row = 0; row < rows; row++) {
        KEEL_UNROLL
        for (int v = 0; v < vectors; v++) {
            partial[v] = combine_vectors(combiner, partial[v], load_part(x + row * stride + v * VF32_LANES, lanes));
        }
    }
    KEEL_UNROLL
    for (int v = 0; v < vectors; v++) combine_into_doubles(combiner, totals + v * VF32_LANES, partial[v]);
}

static KEEL_INLINE void reduce_strip(ir_combiner combiner, double *totals, const float *x, const loop_axis *along,
                                     int64_t width) {
    int64_t stride = along->strides[ALONG_INPUT];
    for (int64_t row = 0; row < along->size; row += FLOAT_SUM_TERMS) {
        int64_t rows = min_i64(FLOAT_SUM_TERMS, along->size - row), i = 0;
        const float *top = x + row * stride;
        for (; i + STRIP_WIDTH <= width; i += STRIP_WIDTH) {
            reduce_tile(combiner, totals + i, top + i, rows, stride, STRIP_VECTORS, VF32_LANES);
        }
        for (; i < width; i += VF32_LANES) {
            reduce_tile(combiner, totals + i, top + i, rows, stride, 1, min_i64(VF32_LANES, width - i));
        }
    }
}

static KEEL_INLINE void reduce_columns_with(ir_combiner combiner, const cpu_call *call, int64_t begin, int64_t end,
                                            double *totals) {
    const along_params *p = call->params;
    loop_cursor at, run;
    loop_seek(&p->units, begin, &at);
    loop_seek(&p->runs, 0, &run);
    for (int64_t unit = begin; unit < end; unit++, loop_next(&p->units, &at)) {
        const float *x = (const float *)call->inputs[0] + at.offsets[ALONG_INPUT];
        int64_t width = along_unit_size(p, &at);
        for (int64_t i = 0; i < width; i += VF32_LANES) {
            for (int lane = 0; lane < VF32_LANES; lane++) totals[i + lane] = identity_of(combiner);
        }
        for (int64_t i = 0; i < p->run_count; i++, loop_next(&p->runs, &run)) {
            reduce_strip(combiner, totals, x + run.offsets[0], &p->along, width);
        }
        float *output = (float *)call->output + at.offsets[ALONG_OUTPUT];
        for (int64_t i = 0; i < width; i++) output[i] = (float)totals[i];
    }
}

static bool reduce_rows(const cpu_call *call, int64_t begin, int64_t end, void *scratch) {
    (void)scratch;
    switch (((const along_params *)call->params)->attrs.combiner) {
    case IR_SUM: reduce_rows_with(IR_SUM, call, begin, end); break;
    case IR_MAX: reduce_rows_with(IR_MAX, call, begin, end); break;
    default: reduce_rows_with(IR_MIN, call, begin, end); break;
    }
    return true;
}

static bool reduce_columns(const cpu_call *call, int64_t begin, int64_t end, void *scratch) {
    switch (((const along_params *)call->params)->attrs.combiner) {
    case IR_SUM: reduce_columns_with(IR_SUM, call, begin, end, scratch); break;
    case IR_MAX: reduce_columns_with(IR_MAX, call, begin, end, scratch); break;
    default: reduce_columns_with(IR_MIN, call, begin, end, scratch); break;
    }
    return true;
}

const along_tasks ISA_NAME(reduce_tasks) = {reduce_rows, reduce_columns};

/* ---- Positions of extremes ---- */

/* The first element that is `wanted` or NaN. */
static int64_t find_first(const float *x, int64_t count, float wanted) {
    int64_t i = 0;
    for (; i + VF32_LANES < count; i += VF32_LANES) {
        vf32 values = vf32_load(x + i);
        if (vmask_any(vmask_or(vf32_eq(values, vf32_splat(wanted)), vf32_is_nan(values)))) break;
    }
    while (i + 1 < count && x[i] != wanted && !isnan(x[i])) i++;
    return i;
}

static bool arg_reduce_rows(const cpu_call *call, int64_t begin, int64_t end, void *scratch) {
    (void)scratch;
    const along_params *p = call->params;
    int64_t count = p->along.size;
    loop_cursor at;
    loop_seek(&p->units, begin, &at);
    for (int64_t unit = begin; unit < end; unit++, loop_next(&p->units, &at)) {
        int64_t *output = (int64_t *)call->output + at.offsets[ALONG_OUTPUT];
        for (int64_t row = 0; row < along_unit_size(p, &at); row++) {
            const float *x =
                (const float *)call->inputs[0] + at.offsets[ALONG_INPUT] + row * p->across.strides[ALONG_INPUT];
            double extreme = p->attrs.combiner == IR_MAX ? reduce_run(IR_MAX, x, count) : reduce_run(IR_MIN, x, count);
            output[row] = find_first(x, count, (float)extreme);
        }
    }
    return true;
}

/* A minimum is the maximum of the negated values, so `sign` is 0 or -0. */
static void arg_reduce_vector(int64_t *output, const float *x, const loop_axis *along, int64_t lanes, vf32 sign) {
    vf32 best = vf32_splat(-INFINITY);
    vi32 position = vi32_splat(0);
    for (int64_t row = 0; row < along->size; row++) {
        vf32 values = vf32_xor(load_part(x + row * along->strides[ALONG_INPUT], lanes), sign);
        vmask keeps = vmask_or(vf32_le(values, best), vf32_is_nan(best));
        best = vf32_select(keeps, best, values);
        position = vi32_select(keeps, position, vi32_splat((int32_t)row));
    }
    int32_t positions[VF32_LANES];
    vi32_store(positions, position);
    for (int64_t i = 0; i < lanes; i++) output[i] = positions[i];
}

static bool arg_reduce_columns(const cpu_call *call, int64_t begin, int64_t end, void *scratch) {
    (void)scratch;
    const along_params *p = call->params;
    vf32 sign = vf32_splat(p->attrs.combiner == IR_MAX ? 0.0f : -0.0f);
    loop_cursor at;
    loop_seek(&p->units, begin, &at);
    for (int64_t unit = begin; unit < end; unit++, loop_next(&p->units, &at)) {
        const float *x = (const float *)call->inputs[0] + at.offsets[ALONG_INPUT];
        int64_t *output = (int64_t *)call->output + at.offsets[ALONG_OUTPUT];
        int64_t width = along_unit_size(p, &at);
        for (int64_t i = 0; i < width; i += VF32_LANES) {
            arg_reduce_vector(output + i, x + i, &p->along, min_i64(VF32_LANES, width - i), sign);
        }
    }
    return true;
}

const along_tasks ISA_NAME(arg_reduce_tasks) = {arg_reduce_rows, arg_reduce_columns};
