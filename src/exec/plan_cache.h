/* Caches plans by key, and evicts the least recently used when their total passes a limit in bytes. Safe from any
 * thread. Its lock is never held while a plan is made or freed, so a long compilation delays neither another caller nor
 * a fork. */
#ifndef KEEL_EXEC_PLAN_CACHE_H
#define KEEL_EXEC_PLAN_CACHE_H

#include "backends/backend.h"
#include "exec/lru.h"

/* Every cached object has this as its first member. It is immutable once it is in the cache, apart from the first two
 * fields. */
typedef struct cached_plan {
    lru_entry listed;
    atomic_size_t users;
    region memory; /* owns the plan itself too */
    executable *code;
    struct cached_plan *code_owner; /* a plan whose code it shares and keeps alive, or NULL */
} cached_plan;

/* One thread's promise to make the plan for a key. */
typedef struct plan_claim {
    hash128 key;
    struct plan_claim *next;
} plan_claim;

typedef struct plan_cache {
    heap *heap;
    const backend *backend;
    size_t limit;

    mutex lock; /* guards the rest */
    lru plans;
    plan_claim *claims;
    uint64_t claims_epoch; /* identifies the process that made the claims, so that a fork is noticed */
} plan_cache;

/* `memory` must outlive the cache, which must not move. Allocates nothing. */
void plan_cache_init(plan_cache *cache, heap *memory, const backend *compiler, size_t limit);

/* Every plan that was made or found must have been released. */
void plan_cache_destroy(plan_cache *cache);

/* Allocates a zeroed struct of `bytes` that starts with a cached_plan. The caller is its one user. Returns NULL if
 * memory runs out. */
KEEL_MUST_CHECK void *plan_create(const plan_cache *cache, size_t bytes);

/* Drops a reference to a plan, and frees the plan if that was the last. NULL is ignored. */
void plan_release(const plan_cache *cache, cached_plan *plan);

/* Finds the plan for `claim->key`, and makes the caller one of its users. If there is none, `*found` is NULL and the
 * caller holds the claim, which must not move until plan_cache_fulfil. While another thread holds a claim to that key,
 * it waits, and fails only if that wait is cancelled. Allocates nothing. */
KEEL_MUST_CHECK keel_status plan_cache_find(plan_cache *cache, plan_claim *claim, cancellation cancel,
                                            cached_plan **found, keel_error *err);

/* Ends a claim, with a plan that has its code, or with NULL after a failure. The plan stays valid for the caller's use,
 * evicted or not. One that the cache has no room to list is simply not kept. */
void plan_cache_fulfil(plan_cache *cache, plan_claim *claim, cached_plan *made);

/* Caches a compiled plan, and evicts any other with this key. */
void plan_cache_replace(plan_cache *cache, hash128 key, cached_plan *made);

/* Evicts every plan, and returns how many there were. */
size_t plan_cache_clear(plan_cache *cache);

#endif
