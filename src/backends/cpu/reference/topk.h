/* Which of some equal elements torch.topk takes, and in what order. PyTorch leaves that open, but a detector's
 * saturated scores are often equal, and its boxes then follow from the choice. So this takes the steps of PyTorch's CPU
 * kernel on Linux: a heap for a small share of the row, and otherwise a quickselect and a quicksort. Pure. */
#ifndef KEEL_BACKENDS_CPU_REFERENCE_TOPK_H
#define KEEL_BACKENDS_CPU_REFERENCE_TOPK_H

#include "base/macros.h"

typedef struct sort_entry {
    int64_t key, position;
} sort_entry;

/* Leaves the `kept` entries with the least keys at the front, in order. `kept` is from 1 to `count`. */
void topk_select(sort_entry *items, int64_t count, int64_t kept);

static inline bool topk_uses_heap(int64_t count, int64_t kept) { return kept * 64 <= count; }

/* These do topk_select in steps, for the case in which it uses a heap. The heap starts as the first `kept` entries, and
 * is offered the others in order. One whose key is not below the heap's first changes nothing, and may be left out. */
void topk_heap_build(sort_entry *heap, int64_t kept);
void topk_heap_offer(sort_entry *heap, int64_t kept, sort_entry *items, int64_t count);
void topk_heap_sort(sort_entry *heap, int64_t kept);

#endif
