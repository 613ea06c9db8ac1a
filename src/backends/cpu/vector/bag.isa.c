#include "backends/cpu/vector/bag.h"

#include "backends/cpu/vector/lanes.h"

/* Rows are fetched this many cache lines ahead, across the ends of bags: enough to keep the memory system full. */
#define LINES_AHEAD 64

typedef struct bag_reader {
    const bag_params *p;
    const void *table, *weights;
    const int64_t *indices;
    int64_t first, end;      /* the indices of this bag */
    int64_t ahead, last_end; /* how many rows to fetch ahead, and where this thread's indices end */
} bag_reader;

/* The index is not checked yet, so the address is formed without pointer arithmetic. */
static KEEL_INLINE void prefetch_columns(const bag_reader *r, int64_t element_size, int64_t at, int64_t column,
                                         int64_t count) {
    uint64_t element = (uint64_t)r->indices[at] * (uint64_t)r->p->row_stride + (uint64_t)column;
    uintptr_t address = (uintptr_t)r->table + (uintptr_t)(element * (uint64_t)element_size);
    for (int64_t byte = 0; byte < count * element_size; byte += CACHE_LINE_BYTES) {
        prefetch_l1((const void *)(address + (uintptr_t)byte)); /* NOLINT(performance-no-int-to-ptr) */
    }
}

/* As in PyTorch, a NaN is the maximum only if it comes first. */
static KEEL_INLINE vf32 take_row(bool is_max, bool is_first, vf32 total, vf32 row, vf32 weight) {
    if (!is_max) return vf32_fma(row, weight, total);
    return is_first ? row : vf32_select(vf32_gt(row, total), row, total);
}

static KEEL_INLINE bool fill_tile(keel_dtype dtype, bool is_max, const bag_reader *r, float *output, int64_t column,
                                  int vectors, int64_t lanes) {
    const bag_params *p = r->p;
    vf32 totals[STRIP_VECTORS];
    KEEL_UNROLL
    for (int v = 0; v < vectors; v++) totals[v] = vf32_zero();
    int64_t taken = 0;
    for (int64_t at = r->first; at < r->end; at++) {
        if (at + r->ahead < r->last_end) {
            prefetch_columns(r, dtype == KEEL_FLOAT32 ? 4 : 2, at + r->ahead, column, vectors * VF32_LANES);
        }
        int64_t index = r->indices[at];
        if ((uint64_t)index >= (uint64_t)p->rows) return false;
        if (index == p->attrs.padding_row) continue;
        vf32 weight = vf32_splat(r->weights ? load_element(p->weight_dtype, r->weights, at) : 1.0f);
        KEEL_UNROLL
        for (int v = 0; v < vectors; v++) {
            vf32 row = load_part_as(dtype, r->table, index * p->row_stride + column + v * VF32_LANES, lanes);
            totals[v] = take_row(is_max, taken == 0, totals[v], row, weight);
        }
        taken++;
    }
    KEEL_UNROLL
    for (int v = 0; v < vectors; v++) {
        if (p->attrs.mode == IR_BAG_MEAN && taken > 0) totals[v] = vf32_div(totals[v], vf32_splat((float)taken));
        store_part(output + column + v * VF32_LANES, totals[v], lanes);
    }
    return true;
}

static KEEL_INLINE bool fill_bag_with(keel_dtype dtype, bool is_max, const bag_reader *r, float *output) {
    int64_t width = r->p->width, i = 0;
    for (; i + STRIP_WIDTH <= width; i += STRIP_WIDTH) {
        if (!fill_tile(dtype, is_max, r, output, i, STRIP_VECTORS, VF32_LANES)) return false;
    }
    for (; i < width; i += VF32_LANES) {
        if (!fill_tile(dtype, is_max, r, output, i, 1, min_i64(VF32_LANES, width - i))) return false;
    }
    return true;
}

static bool fill_bag(const bag_reader *r, float *output) {
    keel_dtype dtype = r->p->table_dtype;
    if (r->p->attrs.mode == IR_BAG_MAX) return fill_bag_with(dtype, true, r, output);
    if (dtype == KEEL_FLOAT32) return fill_bag_with(KEEL_FLOAT32, false, r, output);
    if (dtype == KEEL_FLOAT16) return fill_bag_with(KEEL_FLOAT16, false, r, output);
    return fill_bag_with(KEEL_BFLOAT16, false, r, output);
}

static bool fill_bags(const cpu_call *call, int64_t begin, int64_t end, void *scratch) {
    (void)scratch;
    const bag_params *p = call->params;
    const int64_t *bounds = call->inputs[BAG_BOUNDS];
    int64_t element_size = p->table_dtype == KEEL_FLOAT32 ? 4 : 2;
    int64_t strip = min_i64(p->width, STRIP_WIDTH);
    bag_reader r = {.p = p,
                    .table = call->inputs[BAG_TABLE],
                    .weights = p->weight_dtype == KEEL_NO_DTYPE ? NULL : call->inputs[BAG_WEIGHTS],
                    .indices = call->inputs[BAG_INDICES],
                    .end = bounds[begin],
                    .ahead = LINES_AHEAD / max_i64(ceil_div(strip * element_size, CACHE_LINE_BYTES), 4),
                    .last_end = bounds[end]};
    if (r.end < 0 || r.end > r.last_end || r.last_end > p->index_count) return false;
    for (int64_t at = r.end; at < min_i64(r.end + r.ahead, r.last_end); at++) {
        prefetch_columns(&r, element_size, at, 0, strip);
    }
    for (int64_t bag = begin; bag < end; bag++) {
        r.first = r.end;
        r.end = bounds[bag + 1];
        if (r.end < r.first || r.end > r.last_end) return false;
        if (!fill_bag(&r, (float *)call->output + bag * p->width)) return false;
    }
    return true;
}

const range_task ISA_NAME(bag_task) = fill_bags;
