#include "base/slab.h"

#include "base/platform.h"

#define FIRST_BYTES_WITHOUT_SLAB ((size_t)128 << 10)

/* Pages that are never touched cost nothing, so a slab can be generous. */
#define SLAB_BYTES ((size_t)64 << 20)

typedef struct slab {
    _Alignas(TENSOR_ALIGNMENT) atomic_size_t users; /* its blocks, and its supply while it is current */
    size_t used;
} slab;

static void *cut_block(void *context, size_t bytes, size_t alignment) {
    slab *s = context;
    size_t start = align_up(s->used, alignment);
    s->used = start + bytes;
    atomic_fetch_add(&s->users, 1);
    return (char *)s + start;
}

static void drop_user(void *context, void *block) {
    (void)block;
    slab *s = context;
    if (atomic_fetch_sub(&s->users, 1) == 1) platform_allocator().release(NULL, s);
}

static bool make_room(slab_supply *supply, size_t bytes) {
    if (supply->current && bytes + HEAP_OVERHEAD + TENSOR_ALIGNMENT <= SLAB_BYTES - supply->current->used) return true;
    slab *fresh = platform_allocator().allocate(NULL, SLAB_BYTES, TENSOR_ALIGNMENT);
    if (!fresh) return false;
    atomic_init(&fresh->users, 1);
    fresh->used = sizeof *fresh;
    slab_supply_free(supply);
    supply->current = fresh;
    return true;
}

void *slab_alloc(heap *memory, slab_supply *supply, size_t bytes) {
    bool may_share = memory->limit == 0 && memory->allocator.allocate == platform_allocator().allocate;
    if (!may_share || bytes > SLAB_BYTES / 4) return heap_alloc(memory, bytes);
    supply->supplied += bytes;
    if (supply->supplied <= FIRST_BYTES_WITHOUT_SLAB || !make_room(supply, bytes)) return heap_alloc(memory, bytes);
    return heap_alloc_from(memory, (keel_allocator){cut_block, drop_user, supply->current}, bytes);
}

void slab_supply_free(slab_supply *supply) {
    if (supply->current) drop_user(supply->current, NULL);
    supply->current = NULL;
}
