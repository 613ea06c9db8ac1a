#include "memory.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "settings.h"

#define SMALL_SHARE 65536
#define HUGE_PAGE ((size_t)2 << 20)

/* The header lies just before each block. */
typedef struct counted_header {
    void *start;
    size_t bytes;
} counted_header;

static atomic_size_t used, limit = SIZE_MAX / 2;

void memory_allow_more(size_t bytes) { atomic_store(&limit, atomic_load(&used) + bytes); }

/* As with the library's own allocator, a large block gets huge pages. */
static void *allocate_counted(void *context, size_t bytes, size_t alignment) {
    (void)context;
    size_t most = atomic_load(&limit), before = atomic_load(&used);
    do {
        if (bytes > most || before > most - bytes) return NULL;
    } while (!atomic_compare_exchange_weak(&used, &before, before + bytes));

    size_t lead = alignment > sizeof(counted_header) ? alignment : sizeof(counted_header);
    void *start;
    if (posix_memalign(&start, bytes >= HUGE_PAGE ? HUGE_PAGE : lead, lead + bytes) != 0) {
        atomic_fetch_sub(&used, bytes);
        return NULL;
    }
#ifdef MADV_HUGEPAGE
    if (bytes >= HUGE_PAGE) madvise(start, bytes - bytes % HUGE_PAGE, MADV_HUGEPAGE);
#endif
    counted_header *block = (counted_header *)((char *)start + lead);
    block[-1] = (counted_header){start, bytes};
    return block;
}

static void release_counted(void *context, void *memory) {
    (void)context;
    counted_header h = ((counted_header *)memory)[-1];
    atomic_fetch_sub(&used, h.bytes);
    free(h.start);
}

const keel_allocator counted_allocator = {allocate_counted, release_counted, NULL};

bool memory_hold(size_t *share, size_t bytes, size_t body_limit) {
    static atomic_size_t held;
    size_t change = bytes - *share, total = atomic_fetch_add(&held, change) + change;
    *share = bytes;
    return bytes <= SMALL_SHARE || total <= HELD_BODIES * body_limit;
}
