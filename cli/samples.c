#include "samples.h"

#include <stdlib.h>

void samples_add(samples *s, int64_t nanoseconds) {
    s->items = make_room(s->items, s->count, sizeof *s->items);
    s->items[s->count++] = nanoseconds;
}

static int compare_durations(const void *left, const void *right) {
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

void samples_sort(samples *s) { qsort(s->items, s->count, sizeof *s->items, compare_durations); }

double samples_percentile(const samples *s, int percent) {
    size_t rank = (s->count * (size_t)percent + 99) / 100;
    return (double)s->items[rank > 0 ? rank - 1 : 0];
}
