#include "backends/cpu/vector/bag.h"

#include "backends/cpu/vector/lanes.h"

/* Rows are fetched this far ahead, across the ends of bags: enough to keep the memory system full. */
#define ROWS_AHEAD 48

/* A copy of what the inner loop reads, which the compiler can keep in registers. */
typedef struct bag_reader {
    const char *table;
    const int64_t *indices;
    int64_t rows, row_bytes;
    int64_t first, end; /* the indices of this bag */
    int64_t last_end;   /* where this thread's indices end */
} bag_reader;

static KEEL_INLINE int64_t size_of(keel_dtype dtype) { return dtype == KEEL_FLOAT32 ? 4 : 2; }

static KEEL_INLINE void prefetch_row(const bag_reader *r, int64_t at, int64_t first_byte, int64_t bytes) {
    int64_t index = r->indices[at];
    if ((uint64_t)index >= (uint64_t)r->rows) return;
    const char *row = r->table + index * r->row_bytes + first_byte;
    KEEL_UNROLL
    for (int64_t i = 0; i < STRIP_WIDTH * (int64_t)sizeof(float); i += CACHE_LINE_BYTES) {
        if (i < bytes) prefetch_l2(row + i);
    }
}

/* As in PyTorch, a NaN is the maximum only if it comes first. */
static KEEL_INLINE vf32 take_row(bool is_max, bool is_first, vf32 total, vf32 row, vf32 weight) {
    if (!is_max) return vf32_fma(row, weight, total);
    return is_first ? row : vf32_select(vf32_gt(row, total), row, total);
}

/* A plain bag is a sum or a mean, with no weights and no padding row. */
static KEEL_INLINE bool fill_tile(keel_dtype dtype, bool is_plain, const cpu_call *call, bag_reader r, float *output,
                                  int64_t column, int vectors, int64_t lanes) {
    const bag_params *p = call->params;
    bool is_max = !is_plain && p->attrs.mode == IR_BAG_MAX;
    bool has_weights = !is_plain && p->weight_dtype != KEEL_NO_DTYPE;
    vf32 totals[STRIP_VECTORS];
    KEEL_UNROLL
    for (int v = 0; v < vectors; v++) totals[v] = vf32_zero();

    int64_t taken = 0;
    for (int64_t at = r.first; at < r.end; at++) {
        if (at + ROWS_AHEAD < r.last_end) {
            prefetch_row(&r, at + ROWS_AHEAD, column * size_of(dtype), vectors * VF32_LANES * size_of(dtype));
        }
        int64_t index = r.indices[at];
        if ((uint64_t)index >= (uint64_t)r.rows) return false;
        if (!is_plain && index == p->attrs.padding_row) continue;
        vf32 weight = vf32_splat(has_weights ? load_element(p->weight_dtype, call->inputs[BAG_WEIGHTS], at) : 1.0f);
        KEEL_UNROLL
        for (int v = 0; v < vectors; v++) {
            vf32 row = load_part_as(dtype, r.table + index * r.row_bytes, column + v * VF32_LANES, lanes);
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

static KEEL_INLINE bool fill_bags_with(keel_dtype dtype, bool is_plain, const cpu_call *call, bag_reader r,
                                       int64_t begin, int64_t end) {
    const int64_t *bounds = call->inputs[BAG_BOUNDS];
    int64_t width = ((const bag_params *)call->params)->width;
    for (int64_t bag = begin; bag < end; bag++) {
        r.first = r.end;
        r.end = bounds[bag + 1];
        if (r.end < r.first || r.end > r.last_end) return false;
        float *output = (float *)call->output + bag * width;
        int64_t i = 0;
        for (; i + STRIP_WIDTH <= width; i += STRIP_WIDTH) {
            if (!fill_tile(dtype, is_plain, call, r, output, i, STRIP_VECTORS, VF32_LANES)) return false;
        }
        for (; i + 2 * VF32_LANES <= width; i += 2 * VF32_LANES) {
            if (!fill_tile(dtype, is_plain, call, r, output, i, 2, VF32_LANES)) return false;
        }
        for (; i < width; i += VF32_LANES) {
            if (!fill_tile(dtype, is_plain, call, r, output, i, 1, min_i64(VF32_LANES, width - i))) return false;
        }
    }
    return true;
}

static bool fill_bags(const cpu_call *call, int64_t begin, int64_t end, void *scratch) {
    (void)scratch;
    const bag_params *p = call->params;
    const int64_t *bounds = call->inputs[BAG_BOUNDS];
    keel_dtype dtype = p->table_dtype;
    bag_reader r = {.table = call->inputs[BAG_TABLE],
                    .indices = call->inputs[BAG_INDICES],
                    .rows = p->rows,
                    .row_bytes = p->row_stride * size_of(dtype),
                    .end = bounds[begin],
                    .last_end = bounds[end]};
    if (r.end < 0 || r.end > r.last_end || r.last_end > p->index_count) return false;
    int64_t first_bytes = p->width * size_of(dtype);
    for (int64_t at = r.end; at < min_i64(r.end + ROWS_AHEAD, r.last_end); at++) prefetch_row(&r, at, 0, first_bytes);

    if (p->attrs.mode == IR_BAG_MAX || p->weight_dtype != KEEL_NO_DTYPE || p->attrs.padding_row >= 0) {
        return fill_bags_with(dtype, false, call, r, begin, end);
    }
    if (dtype == KEEL_FLOAT32) return fill_bags_with(KEEL_FLOAT32, true, call, r, begin, end);
    if (dtype == KEEL_FLOAT16) return fill_bags_with(KEEL_FLOAT16, true, call, r, begin, end);
    return fill_bags_with(KEEL_BFLOAT16, true, call, r, begin, end);
}

const range_task ISA_NAME(bag_task) = fill_bags;
