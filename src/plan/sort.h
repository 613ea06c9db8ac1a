/* A sort that allocates nothing, which qsort does not promise. Safe from any thread. */
#ifndef KEEL_PLAN_SORT_H
#define KEEL_PLAN_SORT_H

#include "base/macros.h"

typedef struct sort_item {
    size_t key, value;
} sort_item;

/* By rising key, and then by rising value. */
void sort_items(sort_item *items, size_t count);

#endif
