#include "backends/cpu/vector/bag.h"

#include "backends/cpu/vector/lanes.h"
#include "ir/quantization.h"

/* Rows are fetched this far ahead, across the ends of bags: enough to keep the memory system full. */
#define ROWS_AHEAD 48

/* The commonest kind of bag takes a row in pieces this wide, since memory serves adjacent lines faster together. */
#define WIDE_VECTORS (2 * STRIP_VECTORS)
#define WIDE_ROWS_AHEAD 20

/* A copy of what the inner loop reads, which the compiler can keep in registers. */
typedef struct bag_reader {
    const char *table;
    const int64_t *indices;
    int64_t rows, row_bytes;
    const uint16_t *scales;
    int64_t groups;
    int group_shift;
    int64_t first, end; /* the indices of this bag */
    int64_t last_end;   /* where this thread's indices end */
} bag_reader;

/* The bytes that so many values of a row take. uint8 stands for nibbles. */
static KEEL_INLINE int64_t bytes_of(keel_dtype dtype, int64_t count) {
    if (dtype_is_byte(dtype)) return dtype == KEEL_INT8 ? count : count / 2;
    return count * (dtype == KEEL_FLOAT32 ? 4 : 2);
}

static KEEL_INLINE void prefetch_row(keel_dtype dtype, const bag_reader *r, int64_t at, int64_t column, int64_t count) {
    int64_t index = r->indices[at];
    if ((uint64_t)index >= (uint64_t)r->rows) return;
    const char *row = r->table + index * r->row_bytes + bytes_of(dtype, column);
    KEEL_UNROLL
    for (int64_t i = 0; i < WIDE_VECTORS * (int64_t)sizeof(vf32); i += CACHE_LINE_BYTES) {
        if (i < bytes_of(dtype, count)) prefetch_l1(row + i);
    }
    if (dtype_is_byte(dtype)) prefetch_l2(r->scales + index * r->groups + (column >> r->group_shift));
}

/* Each lane takes the word that holds its nibble. */
static KEEL_INLINE vf32 load_nibbles(const char *row, int64_t column, int64_t lanes) {
    static const int32_t to_top[] = {1 << 28, 1 << 20, 1 << 12, 1 << 4, 1 << 24, 1 << 16, 1 << 8, 1,
                                     1 << 28, 1 << 20, 1 << 12, 1 << 4, 1 << 24, 1 << 16, 1 << 8, 1};
    int32_t words[2] = {0};
    memcpy(words, row + column / NIBBLES_IN_WORD * 4, lanes > NIBBLES_IN_WORD ? 8 : 4);
    vi32 word = vi32_splat(words[0]);
    if (VF32_LANES > NIBBLES_IN_WORD)
        word = vi32_select(vmask_first(NIBBLES_IN_WORD % VF32_LANES), word, vi32_splat(words[1]));
    vi32 at_top = vi32_mul(word, vi32_load(to_top + column % NIBBLES_IN_WORD));
    return vf32_from_int(vi32_sub(vi32_shift_right_logical(at_top, 28), vi32_splat(NIBBLE_OFFSET)));
}

static KEEL_INLINE vf32 load_scale(const bag_reader *r, int64_t index, int64_t column) {
    return vf32_from_bf16_bits(vi32_splat(r->scales[index * r->groups + (column >> r->group_shift)]));
}

/* `column` is a multiple of the lanes, and a group has at least eight values. */
static KEEL_INLINE vf32 load_values(keel_dtype dtype, const bag_reader *r, int64_t index, int64_t column,
                                    int64_t lanes) {
    const char *row = r->table + index * r->row_bytes;
    if (!dtype_is_byte(dtype)) return load_part_as(dtype, row, column, lanes);
    vf32 scale = load_scale(r, index, column);
    if (VF32_LANES > NIBBLES_IN_WORD && lanes > NIBBLES_IN_WORD) {
        scale = vf32_select(vmask_first(NIBBLES_IN_WORD % VF32_LANES), scale,
                            load_scale(r, index, column + NIBBLES_IN_WORD));
    }
    if (dtype == KEEL_UINT8) return vf32_mul(load_nibbles(row, column, lanes), scale);
    return vf32_mul(vf32_from_int(load_bytes_part(KEEL_INT8, row + column, lanes)), scale);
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
    vf32 totals[WIDE_VECTORS];
    KEEL_UNROLL
    for (int v = 0; v < vectors; v++) totals[v] = vf32_zero();

    int64_t taken = 0, ahead = vectors == WIDE_VECTORS ? WIDE_ROWS_AHEAD : ROWS_AHEAD;
    for (int64_t at = r.first; at < r.end; at++) {
        if (at + ahead < r.last_end) prefetch_row(dtype, &r, at + ahead, column, vectors * VF32_LANES);
        int64_t index = r.indices[at];
        if ((uint64_t)index >= (uint64_t)r.rows) return false;
        if (!is_plain && index == p->attrs.padding_row) continue;
        vf32 weight = vf32_splat(has_weights ? load_element(p->weight_dtype, call->inputs[BAG_WEIGHTS], at) : 1.0f);
        KEEL_UNROLL
        for (int v = 0; v < vectors; v++) {
            vf32 row = load_values(dtype, &r, index, column + v * VF32_LANES, lanes);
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
    bool takes_wide_pieces = is_plain && dtype == KEEL_FLOAT32;
    for (int64_t bag = begin; bag < end; bag++) {
        r.first = r.end;
        r.end = bounds[bag + 1];
        if (r.end < r.first || r.end > r.last_end) return false;
        float *output = (float *)call->output + bag * width;
        int64_t i = 0;
        for (; takes_wide_pieces && i + WIDE_VECTORS * VF32_LANES <= width; i += WIDE_VECTORS * VF32_LANES) {
            if (!fill_tile(dtype, is_plain, call, r, output, i, WIDE_VECTORS, VF32_LANES)) return false;
        }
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
                    .row_bytes = dtype_is_byte(dtype) ? p->row_stride : bytes_of(dtype, p->row_stride),
                    .scales = dtype_is_byte(dtype) ? call->inputs[BAG_SCALES] : NULL,
                    .groups = p->groups,
                    .group_shift = p->group_shift,
                    .end = bounds[begin],
                    .last_end = bounds[end]};
    if (r.end < 0 || r.end > r.last_end || r.last_end > p->index_count) return false;
    for (int64_t at = r.end; at < min_i64(r.end + ROWS_AHEAD, r.last_end); at++)
        prefetch_row(dtype, &r, at, 0, p->width);

    if (p->attrs.mode == IR_BAG_MAX || p->weight_dtype != KEEL_NO_DTYPE || p->attrs.padding_row >= 0) {
        return fill_bags_with(dtype, false, call, r, begin, end);
    }
    if (dtype == KEEL_FLOAT32) return fill_bags_with(KEEL_FLOAT32, true, call, r, begin, end);
    if (dtype == KEEL_INT8) return fill_bags_with(KEEL_INT8, true, call, r, begin, end);
    if (dtype == KEEL_UINT8) return fill_bags_with(KEEL_UINT8, true, call, r, begin, end);
    if (dtype == KEEL_FLOAT16) return fill_bags_with(KEEL_FLOAT16, true, call, r, begin, end);
    return fill_bags_with(KEEL_BFLOAT16, true, call, r, begin, end);
}

const range_task ISA_NAME(bag_task) = fill_bags;
