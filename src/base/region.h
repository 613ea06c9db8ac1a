/* Many small allocations that are freed together. One thread at a time. Every allocating function returns NULL when
 * memory runs out or a size overflows, and the region stays usable. */
#ifndef KEEL_BASE_REGION_H
#define KEEL_BASE_REGION_H

#include "base/heap.h"

typedef struct region {
    heap *heap;
    struct region_block *blocks;
    char *next, *end;
    size_t bytes; /* taken from the heap so far */
} region;

/* Allocates nothing. `memory` must outlive the region. A region may be moved by assignment. */
region region_make(heap *memory);

/* Frees everything. The region can be used again. */
void region_free(region *r);

/* `count` zeroed items, aligned for any scalar type. A count of 0 succeeds. */
KEEL_MUST_CHECK void *region_alloc(region *r, size_t count, size_t item_size);
#define REGION_NEW(r, type, count) ((type *)region_alloc((r), (count), sizeof(type)))

KEEL_MUST_CHECK void *region_copy(region *r, const void *source, size_t bytes);

/* A NUL-terminated copy of `length` bytes. */
KEEL_MUST_CHECK char *region_string(region *r, const char *source, size_t length);
KEEL_MUST_CHECK KEEL_PRINTF(2) char *region_printf(region *r, const char *format, ...);

/* Returns an array that holds the first `count` of `items` and has room for one more: `items` itself if `*capacity`
 * allows, or else a copy of twice the size, with `*capacity` updated. */
KEEL_MUST_CHECK void *region_grow(region *r, void *items, size_t count, size_t *capacity, size_t item_size);

#endif
