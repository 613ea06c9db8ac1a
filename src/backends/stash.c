#include "backends/stash.h"

#include "base/shape.h"

typedef struct stash_entry {
    keel_tensor tensor; /* no `data` if it is absent */
    heap_buffer memory;
} stash_entry;

void stash_clear(stash *s) {
    while (s->count > 0) ((stash_entry *)s->entries.data)[--s->count].tensor.data = NULL;
}

void *stash_put(stash *s, size_t index, const keel_tensor *type) {
    if (index >= s->capacity) {
        if (!heap_buffer_reserve(s->heap, &s->entries, (index + 1) * sizeof(stash_entry),
                                 s->capacity * sizeof(stash_entry))) {
            return NULL;
        }
        while (s->capacity <= index) ((stash_entry *)s->entries.data)[s->capacity++] = (stash_entry){0};
    }
    stash_entry *e = (stash_entry *)s->entries.data + index;
    tensor_shape shape = tensor_shape_of(type);
    e->tensor = *type;
    e->tensor.capacity = (size_t)shape_count(&shape) * keel_dtype_size(type->dtype);
    e->tensor.data = heap_buffer_reserve(s->heap, &e->memory, e->tensor.capacity, 0) ? e->memory.data : NULL;
    s->count = max_size(s->count, index + 1);
    return e->tensor.data;
}

const keel_tensor *stash_get(const stash *s, size_t index) {
    const stash_entry *entries = s->entries.data;
    return index < s->count && entries[index].tensor.data ? &entries[index].tensor : NULL;
}

void stash_age(stash *s) {
    stash_clear(s);
    for (size_t i = 0; i < s->capacity; i++) heap_buffer_age(s->heap, &((stash_entry *)s->entries.data)[i].memory);
}

void stash_free(stash *s) {
    for (size_t i = 0; i < s->capacity; i++) heap_buffer_free(s->heap, &((stash_entry *)s->entries.data)[i].memory);
    heap_buffer_free(s->heap, &s->entries);
    *s = (stash){.heap = s->heap};
}
