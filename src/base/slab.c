#include "base/slab.h"

#include "base/platform.h"

#define FIRST_BYTES_WITHOUT_SLAB ((size_t)128 << 10)

/* Each slab is about as large as all that came before it, so that a small model reserves little address space. */
#define LARGEST_SLAB ((size_t)64 << 20)

/* Giving back a slab's unused end splits its last huge page, which would slow a smaller slab too much. */
#define SMALLEST_TRIMMED (4 * HUGE_PAGE)

typedef struct slab {
    _Alignas(TENSOR_ALIGNMENT) atomic_size_t users; /* one for each block, and one while it is current */
    size_t used, bytes;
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
    size_t room = bytes + HEAP_OVERHEAD + TENSOR_ALIGNMENT;
    if (supply->current && room <= supply->current->bytes - supply->current->used) return true;
    size_t size = min_size(align_up(max_size(sizeof(slab) + room, supply->supplied), HUGE_PAGE), LARGEST_SLAB);
    slab *fresh = platform_allocator().allocate(NULL, size, TENSOR_ALIGNMENT);
    if (!fresh) return false;
    atomic_init(&fresh->users, 1);
    fresh->used = sizeof *fresh;
    fresh->bytes = size;
    slab_supply_free(supply);
    supply->current = fresh;
    return true;
}

void *slab_alloc(heap *memory, slab_supply *supply, size_t bytes) {
    bool may_share = memory->limit == 0 && memory->allocator.allocate == platform_allocator().allocate;
    if (!may_share || bytes > LARGEST_SLAB / 4) return heap_alloc(memory, bytes);
    supply->supplied += bytes;
    if (supply->supplied <= FIRST_BYTES_WITHOUT_SLAB || !make_room(supply, bytes)) return heap_alloc(memory, bytes);
    return heap_alloc_from(memory, (keel_allocator){cut_block, drop_user, supply->current}, bytes);
}

void slab_supply_free(slab_supply *supply) {
    slab *s = supply->current;
    if (!s) return;
    if (s->used >= SMALLEST_TRIMMED) platform_discard_pages((char *)s + s->used, s->bytes - s->used);
    drop_user(s, NULL);
    supply->current = NULL;
}
