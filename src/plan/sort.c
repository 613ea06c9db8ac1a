#include "plan/sort.h"

static bool is_before(sort_item a, sort_item b) { return a.key < b.key || (a.key == b.key && a.value < b.value); }

static void sift_down(sort_item *items, size_t place, size_t count) {
    sort_item item = items[place];
    for (size_t child = 2 * place + 1; child < count; child = 2 * place + 1) {
        if (child + 1 < count && is_before(items[child], items[child + 1])) child++;
        if (!is_before(item, items[child])) break;
        items[place] = items[child];
        place = child;
    }
    items[place] = item;
}

void sort_items(sort_item *items, size_t count) {
    for (size_t i = count / 2; i-- > 0;) sift_down(items, i, count);
    for (size_t end = count; end-- > 1;) {
        sort_item largest = items[0];
        items[0] = items[end];
        items[end] = largest;
        sift_down(items, 0, end);
    }
}
