/* IR_ARGSORT, IR_ARGSELECT and IR_DENSE_RANK, by radix sorting. */
#include <string.h>

#include "backends/cpu/movement/kernels.h"
#include "backends/cpu/movement/radix.h"
#include "backends/cpu/reference/kernels.h"
#include "backends/cpu/vector/loop.h"

enum { OUTPUT, INPUT, RANKS, OPERANDS };

#define CYCLES_PER_ENTRY 12

/* A heap is offered this many elements at a time. */
#define OFFERED 16

typedef struct sort_params {
    work work; /* split over lines */
    loop_nest lines;
    int64_t count, kept; /* in a line of the input, and of the output */
    int64_t strides[OPERANDS];
    keel_dtype dtype;
    ir_axis_attrs attrs;
} sort_params;

static sort_line line_at(const cpu_call *call, const loop_cursor *at) {
    const sort_params *p = call->params;
    const char *data = (const char *)call->inputs[0] + at->offsets[INPUT] * (int64_t)keel_dtype_size(p->dtype);
    return (sort_line){data, p->dtype, p->strides[INPUT], p->attrs.descending};
}

static bool prepare_lines(const cpu_site *site, range_task task, int64_t entries, region *memory, cpu_prepared *out) {
    const tensor_layout *layouts[] = {&site->output.layout, &site->inputs[0].layout,
                                      &site->inputs[site->input_count - 1].layout};
    sort_params p = {.dtype = site->inputs[0].dtype, .attrs = *site->attrs.along};
    int axis = p.attrs.axis;
    axis_order order = layout_order(layouts[INPUT]);
    p.lines = loop_make(layouts, OPERANDS, &order, ~(1U << axis));
    p.count = layouts[INPUT]->shape.dims[axis];
    p.kept = layouts[OUTPUT]->shape.dims[axis];
    for (int i = 0; i < OPERANDS; i++) p.strides[i] = layouts[i]->strides[axis];
    int64_t lines = p.kept > 0 ? loop_count(&p.lines) : 0;
    double cycles = (double)lines * ((double)p.count + CYCLES_PER_ENTRY * (double)entries / 2);
    p.work = work_make(task, lines, cycles, (size_t)entries * sizeof(sort_entry), site->threads);
    return reference_keep_work(memory, &p, sizeof p, out);
}

/* ---- IR_ARGSORT ---- */

typedef float four_floats __attribute__((vector_size(16)));
typedef int32_t four_truths __attribute__((vector_size(16)));

/* Skips, from `at` on, the blocks in which no float sorts before the one at position `bar`. */
static int64_t skip_losers(const sort_line *line, int64_t at, int64_t count, int64_t bar) {
    const float *x = line->data;
    float sign = line->descending ? 1.0f : -1.0f, limit = sign * x[bar];
    for (; at + OFFERED <= count; at += OFFERED) {
        four_truths loses = {-1, -1, -1, -1};
        KEEL_UNROLL
        for (int i = 0; i < OFFERED; i += 4) {
            four_floats values;
            memcpy(&values, x + at + i, sizeof values);
            loses &= values * sign <= limit;
        }
        int64_t halves[2];
        memcpy(halves, &loses, sizeof halves);
        if ((halves[0] & halves[1]) != -1) break;
    }
    return at;
}

static const sort_entry *top_by_heap(const sort_params *p, const sort_line *line, sort_entry *best) {
    bool can_skip = line->dtype == KEEL_FLOAT32 && line->stride == 1;
    int64_t block = can_skip ? OFFERED : BLOCK_LENGTH;
    radix_load(best, line, 0, p->kept);
    topk_heap_build(best, p->kept);
    for (int64_t at = p->kept; at < p->count; at += block) {
        if (can_skip) at = skip_losers(line, at, p->count, best[0].position);
        int64_t count = min_i64(block, p->count - at);
        radix_load(best + p->kept, line, at, count);
        topk_heap_offer(best, p->kept, best + p->kept, count);
    }
    topk_heap_sort(best, p->kept);
    return best;
}

static bool has_ties(const sort_entry *sorted, int64_t count) {
    for (int64_t i = 1; i < count; i++) {
        if (sorted[i].key == sorted[i - 1].key) return true;
    }
    return false;
}

/* Without ties, every method gives the same answer, and the radix sort is the quickest. With them, only PyTorch's own
 * steps give its order. Lines tend to be alike, so `had_ties` lets the next one go straight to those. */
static const sort_entry *top_of_line(const sort_params *p, const sort_line *line, sort_entry *items, bool *had_ties) {
    if (topk_uses_heap(p->count, p->kept)) return top_by_heap(p, line, items);
    if (!*had_ties) {
        int64_t examined = min_i64(p->kept + 1, p->count); /* one more shows a tie for the last place */
        radix_load(items, line, 0, p->count);
        const sort_entry *top = radix_select(items, items + p->count, p->count, 0, examined);
        if (!has_ties(top, examined)) return top;
    }
    radix_load(items, line, 0, p->count);
    topk_select(items, p->count, p->kept);
    *had_ties = has_ties(items, p->kept);
    return items;
}

static bool sort_lines(const cpu_call *call, int64_t begin, int64_t end, void *scratch) {
    const sort_params *p = call->params;
    sort_entry *items = scratch;
    bool had_ties = !dtype_is_float(p->dtype) || dtype_is_half(p->dtype);
    loop_cursor at;
    loop_seek(&p->lines, begin, &at);
    for (int64_t i = begin; i < end; i++, loop_next(&p->lines, &at)) {
        sort_line line = line_at(call, &at);
        if (!p->attrs.is_topk) radix_load(items, &line, 0, p->count);
        const sort_entry *sorted = p->attrs.is_topk ? top_of_line(p, &line, items, &had_ties)
                                                    : radix_select(items, items + p->count, p->count, 0, p->kept);
        int64_t *out = (int64_t *)call->output + at.offsets[OUTPUT], stride = p->strides[OUTPUT];
        for (int64_t k = 0, kept = p->kept; k < kept; k++) out[k * stride] = sorted[k].position;
    }
    return true;
}

static bool prepare_sort(const cpu_site *site, region *memory, cpu_prepared *out) {
    int axis = site->attrs.along->axis;
    int64_t count = site->inputs[0].layout.shape.dims[axis], kept = site->output.layout.shape.dims[axis];
    bool uses_heap = site->attrs.along->is_topk && topk_uses_heap(count, kept);
    return prepare_lines(site, sort_lines, uses_heap ? kept + BLOCK_LENGTH : 2 * count, memory, out);
}

const cpu_kernel radix_sort_kernel = {"sort", IR_ARGSORT, reference_follow_inputs, prepare_sort, work_run, NULL};

/* ---- IR_ARGSELECT ---- */

static int64_t clamp(int64_t x, int64_t low, int64_t high) { return min_i64(max_i64(x, low), high); }

static bool select_in_lines(const cpu_call *call, int64_t begin, int64_t end, void *scratch) {
    const sort_params *p = call->params;
    sort_entry *items = scratch;
    loop_cursor at;
    loop_seek(&p->lines, begin, &at);
    for (int64_t i = begin; i < end; i++, loop_next(&p->lines, &at)) {
        const int64_t *ranks = (const int64_t *)call->inputs[1] + at.offsets[RANKS];
        int64_t *out = (int64_t *)call->output + at.offsets[OUTPUT], first = p->count - 1, last = 0;
        for (int64_t k = 0; k < p->kept; k++) {
            int64_t rank = clamp(ranks[k * p->strides[RANKS]], 0, p->count - 1);
            first = min_i64(first, rank);
            last = max_i64(last, rank);
        }
        sort_line line = line_at(call, &at);
        radix_load(items, &line, 0, p->count);
        const sort_entry *sorted = radix_select(items, items + p->count, p->count, first, last + 1);
        for (int64_t k = 0; k < p->kept; k++) {
            out[k * p->strides[OUTPUT]] = sorted[clamp(ranks[k * p->strides[RANKS]], first, last) - first].position;
        }
    }
    return true;
}

static bool prepare_select(const cpu_site *site, region *memory, cpu_prepared *out) {
    int64_t count = site->inputs[0].layout.shape.dims[site->attrs.along->axis];
    return prepare_lines(site, select_in_lines, 2 * count, memory, out);
}

const cpu_kernel argselect_kernel = {"select", IR_ARGSELECT, reference_accept, prepare_select, work_run, NULL};

/* ---- IR_DENSE_RANK ---- */

/* For keys that lie close together: `table` has a place for each. */
static void rank_by_table(int64_t *ranks, const sort_entry *items, int64_t count, radix_key_range range,
                          int64_t *table) {
    memset(table, 0, (range.span + 1) * sizeof *table);
    for (int64_t i = 0; i < count; i++) table[items[i].key - range.low] = 1;
    for (int64_t key = 0, rank = -1; key <= (int64_t)range.span; key++) table[key] = rank += table[key];
    for (int64_t i = 0; i < count; i++) ranks[i] = table[items[i].key - range.low];
}

static bool rank_line(const cpu_call *call, int64_t begin, int64_t end, void *scratch) {
    (void)begin;
    (void)end;
    const sort_params *p = call->params;
    sort_entry *items = scratch, *spare = items + p->count;
    int64_t *ranks = call->output, count = p->count, nan_key = radix_nan_key(p->dtype);
    sort_line line = line_at(call, &(loop_cursor){0});
    radix_load(items, &line, 0, count);
    radix_key_range range = radix_range(items, count);
    bool has_nan = dtype_is_float(p->dtype) && (uint64_t)range.low + range.span == (uint64_t)nan_key;
    if (!has_nan && range.span < (uint64_t)count * (sizeof *spare / sizeof(int64_t))) {
        rank_by_table(ranks, items, count, range, (void *)spare);
        return true;
    }
    const sort_entry *sorted = radix_select(items, spare, count, 0, count);
    ranks[sorted[0].position] = 0;
    for (int64_t i = 1, rank = 0; i < count; i++) {
        rank += (sorted[i].key != sorted[i - 1].key) | (has_nan && sorted[i].key == nan_key);
        ranks[sorted[i].position] = rank;
    }
    return true;
}

static bool prepare_dense_rank(const cpu_site *site, region *memory, cpu_prepared *out) {
    cpu_site along_first = *site;
    along_first.attrs.along = &(ir_axis_attrs){0};
    return prepare_lines(&along_first, rank_line, 2 * site->output.layout.shape.dims[0], memory, out);
}

const cpu_kernel dense_rank_kernel = {"dense rank",       IR_DENSE_RANK, reference_accept,
                                      prepare_dense_rank, work_run,      NULL};
