#include "base/region.h"

#include <stdio.h>
#include <string.h>

/* Under AddressSanitizer each allocation is followed by a poisoned gap, as if it had come from malloc. */
#ifdef KEEL_SANITIZE_ADDRESS
#include <sanitizer/asan_interface.h>
#define GAP_BYTES 16
static void poison(void *start, size_t bytes) { __asan_poison_memory_region(start, bytes); }
static void unpoison(void *start, size_t bytes) { __asan_unpoison_memory_region(start, bytes); }
#else
#define GAP_BYTES 0
static void poison(void *start, size_t bytes) { (void)start, (void)bytes; }
static void unpoison(void *start, size_t bytes) { (void)start, (void)bytes; }
#endif

#define ITEM_ALIGNMENT _Alignof(max_align_t)
#define SMALLEST_BLOCK ((size_t)2 << 10)
#define LARGEST_BLOCK ((size_t)64 << 10) /* under the size at which malloc turns to the kernel */
#define FIRST_CAPACITY 8

typedef struct region_block {
    _Alignas(ITEM_ALIGNMENT) struct region_block *older;
    size_t bytes; /* after this header */
} region_block;

region region_make(heap *memory) { return (region){.heap = memory}; }

void region_free(region *r) {
    /* The region itself may lie in one of its blocks. */
    heap *memory = r->heap;
    region_block *block = r->blocks;
    *r = region_make(memory);
    while (block) {
        region_block *older = block->older;
        unpoison(block + 1, block->bytes);
        heap_free(memory, block);
        block = older;
    }
}

static char *take_from_new_block(region *r, size_t bytes) {
    size_t usual = min_size(max_size(r->bytes, SMALLEST_BLOCK), LARGEST_BLOCK);
    /* A large request gets a block to itself, so that the rest of the current one is not wasted. */
    bool is_shared = bytes <= usual / 4;
    size_t size = is_shared ? usual : bytes;
    region_block *block = heap_alloc(r->heap, sizeof *block + size);
    if (!block) return NULL;
    *block = (region_block){r->blocks, size};
    r->blocks = block;
    r->bytes += sizeof *block + size;

    char *start = (char *)(block + 1);
    poison(start, size);
    if (is_shared) {
        r->next = start + bytes;
        r->end = start + size;
    }
    return start;
}

static void *take(region *r, size_t bytes) {
    if (bytes > (size_t)PTRDIFF_MAX) return NULL;
    size_t padded = align_up(bytes + GAP_BYTES, ITEM_ALIGNMENT);
    char *start = r->next;
    if (start && padded <= (size_t)(r->end - start)) {
        r->next = start + padded;
    } else {
        start = take_from_new_block(r, padded);
    }
    if (start) unpoison(start, bytes);
    return start;
}

void *region_alloc(region *r, size_t count, size_t item_size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, item_size, &bytes)) return NULL;
    void *items = take(r, bytes);
    if (items) memset(items, 0, bytes);
    return items;
}

void *region_copy(region *r, const void *source, size_t bytes) {
    void *copy = take(r, bytes);
    if (copy && bytes) memcpy(copy, source, bytes);
    return copy;
}

char *region_string(region *r, const char *source, size_t length) {
    char *copy = length < SIZE_MAX ? take(r, length + 1) : NULL;
    if (!copy) return NULL;
    if (length) memcpy(copy, source, length);
    copy[length] = '\0';
    return copy;
}

char *region_printf(region *r, const char *format, ...) {
    char brief[128];
    va_list args;
    va_start(args, format);
    int length = vsnprintf(brief, sizeof brief, format, args);
    va_end(args);
    if (length < 0) return NULL;
    if ((size_t)length < sizeof brief) return region_string(r, brief, (size_t)length);

    char *string = take(r, (size_t)length + 1);
    if (!string) return NULL;
    va_start(args, format);
    length = vsnprintf(string, (size_t)length + 1, format, args);
    va_end(args);
    return length < 0 ? NULL : string;
}

void *region_grow(region *r, void *items, size_t count, size_t *capacity, size_t item_size) {
    if (count < *capacity) return items;
    if (count > SIZE_MAX / 2) return NULL;
    size_t larger = max_size(2 * count, FIRST_CAPACITY);
    void *copy = region_alloc(r, larger, item_size);
    if (!copy) return NULL;
    if (count) memcpy(copy, items, count * item_size);
    *capacity = larger;
    return copy;
}
