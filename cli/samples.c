#include "samples.h"

#include <stdlib.h>

bool samples_add(samples *s, region *memory, int64_t nanoseconds) {
    int64_t *items = region_grow(memory, s->items, s->count, &s->capacity, sizeof *items);
    if (!items) return false;
    s->items = items;
    s->items[s->count++] = nanoseconds;
    return true;
}

static int compare_durations(const void *left, const void *right) {
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

void samples_sort(samples *s) { qsort(s->items, s->count, sizeof *s->items, compare_durations); }

double samples_percentile(const samples *s, int percent) {
    int64_t rank = ceil_div((int64_t)s->count * percent, 100);
    return (double)s->items[max_i64(rank, 1) - 1];
}
