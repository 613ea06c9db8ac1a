/* Only keys are compared here, so each detail of these algorithms decides where a tie goes. */
#include "backends/cpu/reference/topk.h"

#define SELECTED_BY_INSERTION 3
#define SORTED_BY_INSERTION 16

static void swap(sort_entry *a, sort_entry *b) {
    sort_entry first = *a;
    *a = *b;
    *b = first;
}

static void insertion_sort(sort_entry *items, int64_t count) {
    for (int64_t i = 1; i < count; i++) {
        for (int64_t at = i; at > 0 && items[at].key < items[at - 1].key; at--) swap(&items[at], &items[at - 1]);
    }
}

/* Takes the entry at `top` down to a leaf, by the right child on a tie, and then up as far as it belongs. */
static void sift(sort_entry *heap, int64_t count, int64_t top) {
    sort_entry item = heap[top];
    int64_t at = top;
    for (int64_t child; (child = 2 * at + 1) < count; at = child) {
        if (child + 1 < count) child += heap[child + 1].key >= heap[child].key;
        heap[at] = heap[child];
    }
    for (; at > top && heap[(at - 1) / 2].key < item.key; at = (at - 1) / 2) heap[at] = heap[(at - 1) / 2];
    heap[at] = item;
}

void topk_heap_build(sort_entry *heap, int64_t kept) {
    for (int64_t top = kept / 2 - 1; top >= 0; top--) sift(heap, kept, top);
}

void topk_heap_offer(sort_entry *heap, int64_t kept, sort_entry *items, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        if (items[i].key >= heap[0].key) continue;
        swap(&items[i], heap);
        sift(heap, kept, 0);
    }
}

void topk_heap_sort(sort_entry *heap, int64_t kept) {
    while (--kept > 0) {
        swap(&heap[kept], heap);
        sift(heap, kept, 0);
    }
}

static void heap_select(sort_entry *items, int64_t count, int64_t kept) {
    topk_heap_build(items, kept);
    topk_heap_offer(items, kept, items + kept, count - kept);
}

static void heap_sort(sort_entry *items, int64_t count, int64_t kept) {
    heap_select(items, count, kept);
    topk_heap_sort(items, kept);
}

static sort_entry *median(sort_entry *a, sort_entry *b, sort_entry *c) {
    if (a->key < b->key) return b->key < c->key ? b : a->key < c->key ? c : a;
    return a->key < c->key ? a : b->key < c->key ? c : b;
}

/* Hoare's partition, around the median of three. Returns where the second part begins. */
static int64_t partition(sort_entry *items, int64_t count) {
    swap(items, median(&items[1], &items[count / 2], &items[count - 1]));
    for (int64_t low = 1, high = count - 1;; low++, high--) {
        while (items[low].key < items[0].key) low++;
        while (items[0].key < items[high].key) high--;
        if (low >= high) return low;
        swap(&items[low], &items[high]);
    }
}

/* After this many partitions a heap takes over, so that no input takes quadratic time. */
static int most_partitions(int64_t count) { return count > 1 ? 2 * (63 - __builtin_clzll((uint64_t)count)) : 0; }

static void quickselect(sort_entry *items, int64_t count, int64_t place) {
    for (int left = most_partitions(count); count > SELECTED_BY_INSERTION; left--) {
        if (left == 0) {
            heap_select(items, count, place + 1);
            swap(items, &items[place]);
            return;
        }
        int64_t cut = partition(items, count), skipped = cut <= place ? cut : 0;
        count = cut <= place ? count - cut : cut;
        items += skipped;
        place -= skipped;
    }
    insertion_sort(items, count);
}

static void quicksort(sort_entry *items, int64_t count, int left) {
    if (count <= SORTED_BY_INSERTION) {
        insertion_sort(items, count);
    } else if (left == 0) {
        heap_sort(items, count, count);
    } else {
        int64_t cut = partition(items, count);
        quicksort(items, cut, left - 1);
        quicksort(items + cut, count - cut, left - 1);
    }
}

void topk_select(sort_entry *items, int64_t count, int64_t kept) {
    if (topk_uses_heap(count, kept)) {
        heap_sort(items, count, kept);
        return;
    }
    quickselect(items, count, kept - 1);
    quicksort(items, kept - 1, most_partitions(kept - 1));
}
