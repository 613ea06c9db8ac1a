/* IR_SEARCH. A block of values goes down the search together, one step at a time. A step takes no branch that depends
 * on the data, and the loads of different values overlap. */
#include "backends/cpu/movement/element.h"
#include "backends/cpu/movement/kernels.h"
#include "backends/cpu/reference/kernels.h"

#define CYCLES_PER_STEP 3

typedef struct search_params {
    work work; /* split over values */
    keel_dtype dtype;
    tensor_layout sorted, values;
    bool after_equals;
} search_params;

typedef struct search_block {
    const void *sorted;
    int64_t length, count;
    scalar values[BLOCK_LENGTH];
    int64_t *lows;                 /* the first candidate of each value, and in the end its result */
    int64_t lengths[BLOCK_LENGTH]; /* how many it has left */
} search_block;

static KEEL_INLINE bool goes_left(keel_dtype dtype, const void *sorted, int64_t at, scalar value, bool after_equals) {
    if (dtype_is_float(dtype)) {
        double pivot = double_at(dtype, sorted, at);
        return after_equals ? pivot > value.f : pivot >= value.f;
    }
    int64_t pivot = integer_at(dtype, sorted, at) ^ dtype_order_mask(dtype), sought = value.i ^ dtype_order_mask(dtype);
    return after_equals ? pivot > sought : pivot >= sought;
}

/* A value that has no candidates left reads any element, and stays where it is. */
static KEEL_INLINE void step_each(search_block *restrict b, keel_dtype dtype, bool after_equals) {
    const void *sorted = b->sorted;
    int64_t *lows = b->lows;
    for (int64_t i = 0, count = b->count; i < count; i++) {
        int64_t length = b->lengths[i], is_open = -length >> 63, middle = lows[i] + (length >> 1);
        int64_t goes_right =
            is_open & ((int64_t)goes_left(dtype, sorted, middle & is_open, b->values[i], after_equals) - 1);
        lows[i] += ((length >> 1) + 1) & goes_right;
        b->lengths[i] = (length + goes_right) >> 1;
    }
}

static KEEL_INLINE void step_to_side(search_block *b, keel_dtype dtype, bool after_equals) {
    if (after_equals) {
        step_each(b, dtype, true);
    } else {
        step_each(b, dtype, false);
    }
}

static void step(search_block *b, keel_dtype dtype, bool after_equals) {
    switch (dtype) {
    case KEEL_FLOAT32: step_to_side(b, KEEL_FLOAT32, after_equals); break;
    case KEEL_FLOAT64: step_to_side(b, KEEL_FLOAT64, after_equals); break;
    case KEEL_BFLOAT16: step_to_side(b, KEEL_BFLOAT16, after_equals); break;
    case KEEL_INT64: step_to_side(b, KEEL_INT64, after_equals); break;
    case KEEL_INT32: step_to_side(b, KEEL_INT32, after_equals); break;
    case KEEL_UINT8: step_to_side(b, KEEL_UINT8, after_equals); break;
    default: step_each(b, dtype, after_equals); break;
    }
}

static bool search_values(const cpu_call *call, int64_t begin, int64_t end, void *scratch) {
    const search_params *p = call->params;
    search_block *b = scratch;
    int64_t size = (int64_t)keel_dtype_size(p->dtype), columns = p->values.shape.dims[1];
    b->length = p->sorted.shape.dims[1];
    for (int64_t at = begin; at < end; at += b->count) {
        int64_t row = at / columns, column = at % columns;
        int64_t offset = row * p->values.strides[0] + column * p->values.strides[1];
        b->count = min_i64(BLOCK_LENGTH, min_i64(end - at, columns - column));
        b->sorted = (const char *)call->inputs[0] + row * p->sorted.strides[0] * size;
        b->lows = (int64_t *)call->output + at;
        block_load(b->values, (const char *)call->inputs[1] + offset * size, p->dtype, p->values.strides[1], b->count);
        memset(b->lows, 0, (size_t)b->count * sizeof *b->lows);
        for (int64_t i = 0; i < b->count; i++) b->lengths[i] = b->length;
        for (int64_t span = b->length; span > 0; span /= 2) step(b, p->dtype, p->after_equals);
    }
    return true;
}

static bool choose(const cpu_site *site, cpu_layout_request *request) {
    if (site->inputs[0].layout.strides[1] != 1) request->inputs[0] = request_dense(order_row_major());
    return true;
}

static bool prepare(const cpu_site *site, region *memory, cpu_prepared *out) {
    search_params p = {.dtype = site->inputs[0].dtype,
                       .sorted = site->inputs[0].layout,
                       .values = site->inputs[1].layout,
                       .after_equals = *site->attrs.index != 0};
    int64_t count = shape_count(&p.values.shape);
    double cycles = CYCLES_PER_STEP * (double)count * log2(2 * (double)p.sorted.shape.dims[1]);
    p.work = work_make(search_values, count, cycles, sizeof(search_block), site->threads);
    return reference_keep_work(memory, &p, sizeof p, out);
}

const cpu_kernel search_kernel = {"search", IR_SEARCH, choose, prepare, work_run, NULL};
