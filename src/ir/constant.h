/* A constant is a weight, or a value computed from weights alone. All of a model's plans share one copy of it.
 *
 * A weight may be rearranged only while its store is settling (see exec/settle.h), which happens on one thread at load.
 * Any other constant may be rearranged until the compilation that made it publishes it. After that neither changes, so
 * plans read them with no lock, and forked processes share their pages. */
#ifndef KEEL_IR_CONSTANT_H
#define KEEL_IR_CONSTANT_H

#include "base/hash.h"
#include "base/mutex.h"
#include "base/slab.h"

struct ir_packer;

#define PACKING_PARAMS 11

/* A packing rearranges a dense buffer into the order that a kernel reads. Zero the unused parameters, as memcmp
 * compares them. They follow from the constant, its use and the instruction set, never from an input's shape. */
typedef struct ir_packing {
    const struct ir_packer *packer; /* NULL: not packed */
    int64_t params[PACKING_PARAMS];
} ir_packing;

typedef struct ir_packer {
    const char *name; /* unique, and stands for the packer in keys and files */
    size_t (*packed_bytes)(const ir_packing *packing);

    /* `packed` and `plain` are separate buffers. */
    void (*pack)(const ir_packing *packing, const void *plain, void *packed);

    /* These three are set only if packing just permutes the elements. The packed form then replaces the plain one. */
    void (*unpack)(const ir_packing *packing, const void *packed, void *plain);
    size_t (*in_place_scratch_bytes)(const ir_packing *packing);
    void (*pack_in_place)(const ir_packing *packing, void *data, void *scratch);
} ir_packer;

bool packings_equal(const ir_packing *a, const ir_packing *b);

/* Extends the hash `seed` by a packing that has a packer. The result is the same in every process. */
hash128 packing_hash(hash128 seed, const ir_packing *packing);

typedef struct ir_constant {
    void *data;
    size_t bytes;
    hash128 key;          /* identifies the contents: it hashes the weight, or the expression that gave them */
    ir_packing packing;   /* how `data` is arranged */
    ir_packing transform; /* the only transformed copy that kernels may ask for, if it has a packer */
    bool layout_fixed;    /* a reader has chosen `packing`, or wants it plain */
    bool is_weight;       /* its module owns it; otherwise a store does */
    bool is_published;
    bool is_mapped; /* `data` lies in a read-only file, and the heap is only charged for it */

    size_t users; /* under the store's lock */
    struct ir_constant *next_resident;
} ir_constant;

/* Frees `data`, whether it is on the heap or mapped. */
void constant_free_data(heap *memory, ir_constant *constant);

/* Holds a model's folded and transformed constants. It is safe from any thread, except while it is settling. */
typedef struct constant_store {
    heap *heap;
    bool is_settling;
    bool is_dry; /* its plans are only described, so constants are neither computed nor rearranged in fact */
    slab_supply slabs;

    mutex lock; /* guards the rest */
    hash_table by_key;
    ir_constant *residents; /* made while settling, and kept whether or not a plan uses them */
    hash_table on_devices;  /* the copies that an accelerator's plans share */
} constant_store;

/* `memory` must outlive the store, which must not move. Allocates nothing. */
void constant_store_init(constant_store *store, heap *memory);

/* Whether any resident is a transformed copy of another constant. Call it only while settling. */
bool constant_store_has_transforms(const constant_store *store);

/* Releases the transformed copies, so that each lasts only as long as the plans that use it. Returns their bytes. */
size_t constant_store_drop_transforms(constant_store *store);

/* Shrinks the store's table after constants have been freed. */
void constant_store_trim(constant_store *store);

/* Call these two only during a load, when no plan holds a constant. The second adds a resident that is a copy of
 * `*mapped`, which must have `is_mapped` set. It returns false if memory runs out. */
void constant_store_drop_residents(constant_store *store);
KEEL_MUST_CHECK bool constant_store_add_mapped(constant_store *store, const ir_constant *mapped);

/* Every hold must have been freed. */
void constant_store_destroy(constant_store *store);

static inline bool constant_may_change(const constant_store *store, const ir_constant *constant) {
    return store->is_settling || !(constant->is_weight || constant->is_published);
}

/* One plan's references to the constants of a store. A struct with only `store` set is empty. One thread at a time. */
typedef struct constant_holds {
    constant_store *store;
    heap_buffer list;
    size_t count;
    hash_table unpublished;
} constant_holds;

/* Holds the constant with this key. If there is none yet, it sets `*is_new` and makes one of `bytes`, which the caller
 * must fill and no other compilation sees. NULL if memory runs out. */
KEEL_MUST_CHECK ir_constant *constant_hold(constant_holds *holds, hash128 key, size_t bytes, bool *is_new);

/* Shares the new constants, which must all have been filled, with later compilations. A constant stays private to these
 * holds if another compilation has published its key meanwhile, or if the store has no room to list it. */
void constant_holds_publish(constant_holds *holds);

/* Drops every reference. A constant is freed when its last reference goes. */
void constant_holds_free(constant_holds *holds);

#endif
