/* Memory for weights. Most are smaller than a huge page, and kernels run a tenth faster when they lie on one anyway, so
 * they are cut from large shared slabs. A slab is freed with its last block. One thread at a time for a supply. */
#ifndef KEEL_BASE_SLAB_H
#define KEEL_BASE_SLAB_H

#include "base/heap.h"

/* Hands out blocks from its current slab. A zeroed supply is empty. */
typedef struct slab_supply {
    struct slab *current;
    size_t supplied; /* bytes so far */
} slab_supply;

/* As heap_alloc, and likewise freed by heap_free, from any thread. It uses no slab for the first few bytes, nor where
 * the heap has a limit or the user's allocator, which must both see what is really asked for. */
KEEL_MUST_CHECK void *slab_alloc(heap *memory, slab_supply *supply, size_t bytes);

/* Releases the current slab. The blocks that were handed out stay valid, and the supply can be used again. */
void slab_supply_free(slab_supply *supply);

#endif
