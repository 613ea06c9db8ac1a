/* Weights, and the values computed from weights alone, each held once and shared by all of a model's plans.
 * A store and its constants change only under their owner's planning lock. Running plans read `data` without it. */
#ifndef KEEL_IR_CONSTANT_H
#define KEEL_IR_CONSTANT_H

#include "base/hash.h"
#include "base/slab.h"

struct ir_packer;

/* A rearrangement of a dense buffer into the order that a kernel reads it. Compared with memcmp, so zero what is
 * unused. The parameters follow from the constant, its use and the instruction set, and never from an input's shape. */
typedef struct ir_packing {
    const struct ir_packer *packer; /* NULL: not packed */
    int64_t params[11];
} ir_packing;

typedef struct ir_packer {
    const char *name;
    size_t (*packed_bytes)(const ir_packing *packing);

    /* `packed` and `plain` are separate buffers. */
    void (*pack)(const ir_packing *packing, const void *plain, void *packed);

    /* The rest is set only where packing just permutes the elements. The packed form then replaces the plain one. */
    void (*unpack)(const ir_packing *packing, const void *packed, void *plain);
    size_t (*in_place_scratch_bytes)(const ir_packing *packing);
    void (*pack_in_place)(const ir_packing *packing, void *data, void *scratch);
} ir_packer;

typedef struct ir_constant {
    void *data;
    size_t bytes;
    hash128 key;        /* stands for the contents: the weight's identity, or the expression that gave them */
    ir_packing packing; /* how `data` is arranged */
    bool layout_fixed;  /* a plan reads `data`, so it can no longer be rearranged */
    bool is_weight;     /* its program owns it; otherwise a store does, and counts `users` */
    size_t users;
} ir_constant;

typedef struct constant_store {
    heap *heap;
    hash_table by_key;
    slab_supply slabs;
    hash_table on_devices; /* the copies that an accelerator's plans share */
} constant_store;

/* Returns the constant with this key, with one more user, or NULL. */
ir_constant *constant_find(constant_store *store, hash128 key);

/* Adds an uninitialised constant with one user. The key must be new. `is_lasting` says that plans for all shapes are
 * likely to share it. NULL if memory runs out. */
KEEL_MUST_CHECK ir_constant *constant_add(constant_store *store, hash128 key, size_t bytes, bool is_lasting);

/* Drops one user, and frees the constant with its last. */
void constant_release(constant_store *store, ir_constant *constant);

/* Every constant must have been released. */
void constant_store_free(constant_store *store);

/* The constants of a store that one plan uses. With only `store` set it is empty. */
typedef struct constant_holds {
    constant_store *store;
    heap_buffer list;
    size_t count;
} constant_holds;

/* Takes over one use of `constant`. If memory runs out, it drops that use and returns false. */
KEEL_MUST_CHECK bool constant_hold(constant_holds *holds, ir_constant *constant);

/* Drops every use. */
void constant_holds_free(constant_holds *holds);

#endif
