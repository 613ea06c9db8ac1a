/* IR_SCAN. Each total is a double or an int64, and takes its elements strictly in order, as PyTorch's does. So a
 * running sum of weights never falls. The speed comes from doing several lines at once. */
#include "backends/cpu/reference/block.h"
#include "backends/cpu/vector/along.h"

/* The elements of a line that are converted at a time, if its dtype has no loops. */
#define PIECE_LENGTH 256

/* ---- Loops over float32, float64 and int64. The dtype and the combiner are constants in each copy. ---- */

static KEEL_INLINE scalar next_total(keel_dtype dtype, ir_combiner combiner, scalar total, const void *x, int64_t i) {
    if (dtype == KEEL_INT64) {
        int64_t value = ((const int64_t *)x)[i];
        if (combiner == IR_SUM) return (scalar){.i = wrapping_add(total.i, value)};
        if (combiner == IR_PRODUCT) return (scalar){.i = wrapping_mul(total.i, value)};
        return (scalar){.i = combiner == IR_MAX ? max_i64(total.i, value) : min_i64(total.i, value)};
    }
    double value = dtype == KEEL_FLOAT32 ? ((const float *)x)[i] : ((const double *)x)[i];
    if (combiner == IR_SUM) return (scalar){.f = total.f + value};
    if (combiner == IR_PRODUCT) return (scalar){.f = total.f * value};

    /* A running extreme seldom changes. With a predicted branch, no element waits for the one before it. */
    if (__builtin_expect(combiner == IR_MAX ? value <= total.f : value >= total.f, true)) return total;
    return (scalar){.f = combiner == IR_MAX ? float_maximum(total.f, value) : float_minimum(total.f, value)};
}

static KEEL_INLINE void store_total(keel_dtype dtype, void *y, int64_t i, scalar total) {
    if (dtype == KEEL_FLOAT32) {
        ((float *)y)[i] = (float)total.f;
    } else if (dtype == KEEL_FLOAT64) {
        ((double *)y)[i] = total.f;
    } else {
        ((int64_t *)y)[i] = total.i;
    }
}

/* Stretches of adjacent elements. Each y may be its x. */
typedef struct scan_runs {
    const void *x[SCAN_ROWS];
    void *y[SCAN_ROWS];
    int64_t length;
    int count;
} scan_runs;

/* Scans along the runs, with one total for each run. */
static KEEL_INLINE void scan_along(keel_dtype dtype, ir_combiner combiner, scalar *totals, const scan_runs *at,
                                   int first, int count) {
    scan_runs own = *at;
    scalar running[SCAN_ROWS];
    KEEL_UNROLL
    for (int row = 0; row < count; row++) running[row] = totals[first + row];
    for (int64_t i = 0; i < own.length; i++) {
        KEEL_UNROLL
        for (int row = 0; row < count; row++)
            running[row] = next_total(dtype, combiner, running[row], own.x[first + row], i);
        KEEL_UNROLL
        for (int row = 0; row < count; row++) store_total(dtype, own.y[first + row], i, running[row]);
    }
    KEEL_UNROLL
    for (int row = 0; row < count; row++) totals[first + row] = running[row];
}

/* If `is_across`, there is one run, and a total for each of its elements. */
static KEEL_INLINE void scan_pieces(keel_dtype dtype, ir_combiner combiner, scalar *totals, const scan_runs *at,
                                    bool is_across) {
    if (is_across) {
        scan_runs own = *at;
        for (int64_t i = 0; i < own.length; i++) {
            scalar total = totals[i] = next_total(dtype, combiner, totals[i], own.x[0], i);
            store_total(dtype, own.y[0], i, total);
        }
    } else if (at->count == SCAN_ROWS && dtype != KEEL_INT64 && combiner <= IR_PRODUCT) {
        scan_along(dtype, combiner, totals, at, 0, SCAN_ROWS);
    } else {
        for (int row = 0; row < at->count; row++) scan_along(dtype, combiner, totals, at, row, 1);
    }
}

static KEEL_INLINE void scan_in(keel_dtype dtype, ir_combiner combiner, scalar *totals, const scan_runs *at,
                                bool is_across) {
    switch (combiner) {
    case IR_SUM: scan_pieces(dtype, IR_SUM, totals, at, is_across); break;
    case IR_PRODUCT: scan_pieces(dtype, IR_PRODUCT, totals, at, is_across); break;
    case IR_MAX: scan_pieces(dtype, IR_MAX, totals, at, is_across); break;
    default: scan_pieces(dtype, IR_MIN, totals, at, is_across); break;
    }
}

/* ---- Any dtype ---- */

/* Scans `count` pieces that start at the offsets, and are as far apart as the rows. */
static void scan_at(const cpu_call *call, scalar *totals, const int64_t *offsets, int count, int64_t length,
                    bool is_across) {
    const along_params *p = call->params;
    keel_dtype from = p->dtypes[ALONG_INPUT], to = p->dtypes[ALONG_OUTPUT];
    keel_dtype dtype = dtype_is_float(from) ? dtype_compute(from) : KEEL_INT64;
    scalar buffers[SCAN_ROWS][PIECE_LENGTH];
    char *outputs[SCAN_ROWS];
    scan_runs at = {.length = length, .count = count};
    for (int row = 0; row < count; row++) {
        const char *x = along_element(call, ALONG_INPUT, offsets[ALONG_INPUT] + row * p->across.strides[ALONG_INPUT]);
        outputs[row] = along_element(call, ALONG_OUTPUT, offsets[ALONG_OUTPUT] + row * p->across.strides[ALONG_OUTPUT]);
        if (dtype_is_half(from)) p->casts->widen((float *)buffers[row], from, x, length);
        if (dtype == KEEL_INT64 && from != dtype) block_load(buffers[row], x, from, 1, length);
        at.x[row] = from == dtype ? (const void *)x : buffers[row];
        at.y[row] = to == dtype ? (void *)outputs[row] : buffers[row];
    }
    if (dtype == KEEL_FLOAT32) scan_in(KEEL_FLOAT32, p->attrs.combiner, totals, &at, is_across);
    if (dtype == KEEL_FLOAT64) scan_in(KEEL_FLOAT64, p->attrs.combiner, totals, &at, is_across);
    if (dtype == KEEL_INT64) scan_in(KEEL_INT64, p->attrs.combiner, totals, &at, is_across);
    for (int row = 0; row < count; row++) {
        if (dtype_is_half(to)) p->casts->narrow(outputs[row], to, (const float *)buffers[row], length);
        if (dtype == KEEL_INT64 && to != dtype) block_store(outputs[row], to, 1, buffers[row], length);
    }
}

static void offsets_of(const along_params *p, const loop_cursor *unit, int64_t across, int64_t along, int64_t *out) {
    for (int i = ALONG_INPUT; i <= ALONG_OUTPUT; i++) {
        out[i] = unit->offsets[i] + across * p->across.strides[i] + along * p->along.strides[i];
    }
}

static bool scan_rows(const cpu_call *call, int64_t begin, int64_t end, void *scratch) {
    (void)scratch;
    const along_params *p = call->params;
    scalar identity = ir_identity(p->attrs.combiner, p->dtypes[ALONG_INPUT]), totals[SCAN_ROWS];
    loop_cursor at;
    loop_seek(&p->units, begin, &at);
    for (int64_t unit = begin; unit < end; unit++, loop_next(&p->units, &at)) {
        for (int64_t row = 0, rows = along_unit_size(p, &at); row < rows; row += SCAN_ROWS) {
            block_fill(totals, identity, SCAN_ROWS);
            for (int64_t i = 0, offsets[2]; i < p->along.size; i += PIECE_LENGTH) {
                offsets_of(p, &at, row, i, offsets);
                scan_at(call, totals, offsets, (int)min_i64(SCAN_ROWS, rows - row),
                        min_i64(PIECE_LENGTH, p->along.size - i), false);
            }
        }
    }
    return true;
}

static bool scan_columns(const cpu_call *call, int64_t begin, int64_t end, void *scratch) {
    const along_params *p = call->params;
    scalar *totals = scratch;
    loop_cursor at;
    loop_seek(&p->units, begin, &at);
    for (int64_t unit = begin; unit < end; unit++, loop_next(&p->units, &at)) {
        int64_t width = along_unit_size(p, &at);
        block_fill(totals, ir_identity(p->attrs.combiner, p->dtypes[ALONG_INPUT]), width);
        for (int64_t row = 0; row < p->along.size; row++) {
            for (int64_t i = 0, offsets[2]; i < width; i += PIECE_LENGTH) {
                offsets_of(p, &at, i, row, offsets);
                scan_at(call, totals + i, offsets, 1, min_i64(PIECE_LENGTH, width - i), true);
            }
        }
    }
    return true;
}

const along_tasks scan_tasks = {scan_rows, scan_columns};
