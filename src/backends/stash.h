/* Where the results of a user's operator wait while the stages that need their shapes are planned: see ir/call.h.
 * Its memory is kept for later calls. One thread at a time. */
#ifndef KEEL_BACKENDS_STASH_H
#define KEEL_BACKENDS_STASH_H

#include "base/heap.h"

/* A stash that is zeroed, apart from `heap`, is empty. */
typedef struct stash {
    heap *heap;
    heap_buffer entries;
    size_t capacity;
    size_t count; /* one past the last tensor that was put */
} stash;

/* Forgets the tensors. */
void stash_clear(stash *s);

/* Makes room for a tensor with the dtype and the valid shape of `type`. NULL if memory runs out. */
KEEL_MUST_CHECK void *stash_put(stash *s, size_t index, const keel_tensor *type);

/* Returns NULL if no tensor was put at `index`. The stash owns the result. */
const keel_tensor *stash_get(const stash *s, size_t index);

/* Call this before each run. It frees memory that has long been too large, as heap_buffer_age does. */
void stash_age(stash *s);

/* Frees the memory. The stash can be used again. */
void stash_free(stash *s);

#endif
