/* The source of all of Keel's memory: the user's allocator, behind a count and a limit. Safe from any thread. */
#ifndef KEEL_BASE_HEAP_H
#define KEEL_BASE_HEAP_H

#include <stdatomic.h>

#include "base/error.h"

typedef struct heap {
    keel_allocator allocator;
    size_t limit; /* 0 is none */
    atomic_size_t used;
    atomic_size_t peak;
    atomic_size_t last_refused; /* the size of the latest request that failed */
} heap;

/* `allocator` is copied. NULL selects the C library's allocator, which asks for huge pages for large blocks. */
void heap_init(heap *memory, const keel_allocator *allocator, size_t limit);

/* Allocates a zeroed struct whose first member is a new heap, and counts the struct against that heap. Returns NULL if
 * memory runs out. */
KEEL_MUST_CHECK void *heap_create_holder(const keel_allocator *allocator, size_t limit, size_t bytes);

/* Uninitialised memory aligned to TENSOR_ALIGNMENT, or NULL if the allocator fails or the limit would be passed.
 * A request for 0 bytes succeeds. */
KEEL_MUST_CHECK void *heap_alloc(heap *memory, size_t bytes);

/* As heap_alloc, from another allocator, which is asked for HEAP_OVERHEAD bytes more. */
#define HEAP_OVERHEAD TENSOR_ALIGNMENT
KEEL_MUST_CHECK void *heap_alloc_from(heap *memory, keel_allocator allocator, size_t bytes);

/* Whether the limit would allow this many more bytes at the moment. */
bool heap_has_room(const heap *memory, size_t bytes);

/* Rounds up the size of a much-used block so that it can lie wholly on huge pages. A small size is unchanged, and so is
 * any size if the heap has a limit. */
size_t heap_fill_huge_pages(const heap *memory, size_t bytes);

/* As heap_alloc, for `count` zeroed items. NULL also if the product overflows. */
KEEL_MUST_CHECK void *heap_alloc_zeroed(heap *memory, size_t count, size_t item_size);

/* NULL is ignored. A struct may free itself through the heap that it holds. */
void heap_free(heap *memory, void *block);

/* Marks a block so that its pages return to the system as soon as it is freed. The C library may otherwise keep them
 * resident for good, as glibc does in each thread's arena. It ignores NULL, a smaller block, and one from the user's
 * allocator. */
#define HEAP_SMALLEST_DISCARD ((size_t)128 << 10)
void heap_discard_when_freed(const heap *memory, void *block);

/* Calls heap_discard_when_freed and then heap_free. */
void heap_free_pages(heap *memory, void *block);

/* Counts bytes that lie elsewhere, as in a mapped file, until they are refunded. False if they would pass the limit. */
bool heap_charge(heap *memory, size_t bytes);
void heap_refund(heap *memory, size_t bytes);

/* Takes a block out of the heap's count, so that it can outlive the heap. heap_free_detached then frees it. */
void heap_detach(heap *memory, void *block);
void heap_free_detached(void *block);

/* Memory that is kept and reused. A zeroed buffer is empty. One thread at a time. */
typedef struct heap_buffer {
    void *data;
    size_t capacity;
    size_t largest; /* the largest request since `data` was allocated */
    unsigned age;   /* calls of heap_buffer_age since the last request of about that size */
} heap_buffer;

/* Makes room for `bytes` and keeps the first `keep` of them. `data` is then never NULL. Growth that keeps anything is
 * geometric. False if memory runs out: the buffer is then unchanged, or empty if `keep` was 0. */
KEEL_MUST_CHECK bool heap_buffer_reserve(heap *memory, heap_buffer *buffer, size_t bytes, size_t keep);
void heap_buffer_free(heap *memory, heap_buffer *buffer);

/* Call heap_buffer_age on working memory before each run. It frees a buffer that has been more than HEAP_BUFFER_SLACK
 * too large for HEAP_BUFFER_MAX_AGE runs in a row. */
#define HEAP_BUFFER_MAX_AGE 32
#define HEAP_BUFFER_SLACK ((size_t)2 << 20)
static inline void heap_buffer_age(heap *memory, heap_buffer *buffer) {
    if (buffer->largest > HEAP_BUFFER_SLACK && ++buffer->age > HEAP_BUFFER_MAX_AGE) heap_buffer_free(memory, buffer);
}

#endif
