/* The compiled stages of all a model's methods, kept by key until they pass one limit in bytes. Safe from any thread.
 */
#ifndef KEEL_EXEC_STAGE_CACHE_H
#define KEEL_EXEC_STAGE_CACHE_H

#include "aten/replay.h"
#include "backends/backend.h"
#include "base/mutex.h"
#include "exec/lru.h"

/* Immutable, apart from what the cache keeps in it. */
typedef struct stage {
    lru_entry cached;
    replay_stage replay;
    executable *plan;

    region memory; /* owns the stage itself too */
    atomic_size_t users;
} stage;

/* A graph as text, and where to append it. */
typedef struct listing {
    enum { LISTING_IR, LISTING_STABLEHLO } form;
    text *out;
} listing;

typedef struct stage_cache {
    const device *device;
    compile_options options;

    mutex planning_lock; /* held while a stage is made or freed; guards `constants`. Taken before `lookup_lock` */
    constant_store constants;

    mutex lookup_lock; /* guards the rest */
    lru stages;
    size_t limit;
} stage_cache;

/* The heap and the device must outlive the cache, which must not move. Allocates nothing. */
void stage_cache_init(stage_cache *cache, heap *memory, const device *d, int threads, uint32_t flags, size_t limit);

/* Every stage that was got must have been released. */
void stage_cache_destroy(stage_cache *cache);

/* Stands for the stage of `p` that begins at `entry`. It is cheap, and allocates nothing. */
static inline hash128 stage_key(const program *p, const replay_entry *entry) {
    return hash_word(replay_key(p, entry), (uintptr_t)p);
}

/* Finds the stage that begins at `entry`, or checks the inputs and makes it. `key` is stage_key's. The caller is then
 * one of its users, and it stays valid, evicted or not, until stage_release. Finding allocates nothing. */
KEEL_MUST_CHECK keel_status stage_cache_get(stage_cache *cache, const program *p, hash128 key,
                                            const replay_entry *entry, stage **out, keel_error *err);

/* NULL is ignored. */
void stage_release(stage_cache *cache, stage *s);

/* Appends the IR of the stage that begins at `entry`, as the back end's passes leave it. */
KEEL_MUST_CHECK keel_status stage_cache_print(stage_cache *cache, const program *p, const replay_entry *entry,
                                              listing wanted, keel_error *err);

#endif
