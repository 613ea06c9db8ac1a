/* Before a call fails for lack of memory, Keel frees whatever it can make again, and retries. Write a call that changes
 * nothing when it fails like this:
 *
 *     reclaim_state reclaimed = {0};
 *     do status = attempt(...);
 *     while (budget_reclaim(e, status, &reclaimed));
 *
 * Safe from any thread, but not while the caller's own workspace is in a run. */
#ifndef KEEL_EXEC_BUDGET_H
#define KEEL_EXEC_BUDGET_H

#include "exec/executor.h"

/* How much has been freed for one call. Each level includes those before it. */
typedef struct reclaim_state {
    enum {
        RECLAIM_NONE,
        RECLAIM_IDLE_MEMORY, /* the cached plans, and the memory of the workspaces that are between runs */
        RECLAIM_TRANSFORMS,  /* second copies of weights, which plans then do without for some time */
        RECLAIM_OWN_PLANS    /* the call must clear the plan cache itself, after each of its stages */
    } level;
    bool began_frugality;
} reclaim_state;

/* If `status` is KEEL_ERROR_MEMORY, frees the next level that may help. Returns whether to try again. */
bool budget_reclaim(executor *e, keel_status status, reclaim_state *reclaimed);

/* As heap_alloc from the executor's heap, but reclaims as much memory as it needs first. */
KEEL_MUST_CHECK void *budget_alloc(executor *e, size_t bytes);

/* Drops the transformed weights, and makes new plans do without them. They come back when the heap has room for all
 * that was dropped, and for at least `at_least` bytes. */
void budget_become_frugal(executor *e, size_t at_least);

/* Call this before each run, so that transformed weights come back once they are likely to fit. */
void budget_count_run(executor *e);

#endif
