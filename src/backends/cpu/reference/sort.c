/* IR_ARGSORT. Each element becomes an integer key that rises in the order wanted, and positions break ties. That order
 * is total, so the result is stable whichever algorithm finds it. For topk, a row that has ties is redone by topk.h. */
#include "backends/cpu/reference/rows.h"
#include "backends/cpu/reference/topk.h"

/* A heap is faster while it keeps at most 1 / SELECTION_SHARE of a row. */
#define SELECTION_SHARE 8
#define INSERTION_LENGTH 8

static bool precedes(sort_entry a, sort_entry b) {
    return a.key < b.key || (a.key == b.key && a.position < b.position);
}

/* Both zeros have one key, and every NaN has the largest. */
static int64_t sort_key(scalar value, keel_dtype dtype) {
    if (!dtype_is_float(dtype)) return value.i ^ dtype_order_mask(dtype);
    if (isnan(value.f)) return INT64_MAX;
    return value.i < 0 ? -(value.i & INT64_MAX) : value.i;
}

/* The heap's root is the entry that sorts last. Puts `item` at `hole` or below it. */
static void sift_down(sort_entry *items, int64_t count, int64_t hole, sort_entry item) {
    for (int64_t child = 2 * hole + 1; child < count; child = 2 * hole + 1) {
        if (child + 1 < count && precedes(items[child], items[child + 1])) child++;
        if (!precedes(item, items[child])) break;
        items[hole] = items[child];
        hole = child;
    }
    items[hole] = item;
}

/* Leaves the `kept` entries that sort first at the front, in no order. */
static void select_first(sort_entry *items, int64_t count, int64_t kept) {
    for (int64_t i = kept / 2 - 1; i >= 0; i--) sift_down(items, kept, i, items[i]);
    for (int64_t i = kept; i < count; i++) {
        if (precedes(items[i], items[0])) sift_down(items, kept, 0, items[i]);
    }
}

static void insertion_sort(sort_entry *items, int64_t count) {
    for (int64_t i = 1; i < count; i++) {
        sort_entry item = items[i];
        int64_t hole = i;
        for (; hole > 0 && precedes(item, items[hole - 1]); hole--) items[hole] = items[hole - 1];
        items[hole] = item;
    }
}

static void merge(const sort_entry *from, int64_t middle, int64_t count, sort_entry *to) {
    int64_t left = 0;
    int64_t right = middle;
    for (int64_t i = 0; i < count; i++) {
        bool take_left = right >= count || (left < middle && precedes(from[left], from[right]));
        to[i] = from[take_left ? left++ : right++];
    }
}

/* Returns whichever of the two arrays ends up sorted. */
static const sort_entry *merge_sort(sort_entry *items, sort_entry *spare, int64_t count) {
    for (int64_t at = 0; at < count; at += INSERTION_LENGTH) {
        insertion_sort(items + at, min_i64(INSERTION_LENGTH, count - at));
    }
    for (int64_t width = INSERTION_LENGTH; width < count; width *= 2) {
        for (int64_t at = 0; at < count; at += 2 * width) {
            merge(items + at, min_i64(width, count - at), min_i64(2 * width, count - at), spare + at);
        }
        sort_entry *merged = spare;
        spare = items;
        items = merged;
    }
    return items;
}

static void fill_entries(const row_params *p, const scalar *values, sort_entry *items) {
    for (int64_t i = 0; i < p->input.row.count; i++) {
        int64_t key = sort_key(values[i], p->input.row.dtype);
        items[i] = (sort_entry){p->attrs.descending ? ~key : key, i};
    }
}

static bool has_ties(const sort_entry *sorted, int64_t count) {
    for (int64_t i = 1; i < count; i++) {
        if (sorted[i].key == sorted[i - 1].key) return true;
    }
    return false;
}

static bool sort_rows(const cpu_call *call, int64_t first, int64_t end, void *scratch) {
    scalar *values = scratch;
    const row_params *p = call->params;
    int64_t count = p->input.row.count;
    int64_t kept = p->output.row.count;
    int64_t examined = min_i64(kept + p->attrs.is_topk, count); /* one more shows a tie for the last place */
    bool selects = kept <= count / SELECTION_SHARE;
    sort_entry *items = (sort_entry *)(values + count);
    for (int64_t row = first; row < end; row++) {
        rows_load(&p->input, call->inputs[0], row, values);
        fill_entries(p, values, items);
        if (selects) select_first(items, count, examined);
        const sort_entry *sorted = merge_sort(items, items + count, selects ? examined : count);
        if (p->attrs.is_topk && has_ties(sorted, examined)) {
            fill_entries(p, values, items);
            topk_select(items, count, kept);
            sorted = items;
        }
        for (int64_t i = 0; i < kept; i++) values[i].i = sorted[i].position;
        rows_store(&p->output, call->output, row, values);
    }
    return true;
}

static bool prepare_argsort(const cpu_site *site, region *memory, cpu_prepared *out) {
    /* The row's values, and two arrays of entries. */
    row_params p = row_params_make(site, sort_rows, (int)(1 + 2 * sizeof(sort_entry) / sizeof(scalar)));
    return reference_keep_work(memory, &p, sizeof p, out);
}

const cpu_kernel reference_argsort_kernel = {"reference argsort", IR_ARGSORT, reference_accept,
                                             prepare_argsort,     work_run,   NULL};
