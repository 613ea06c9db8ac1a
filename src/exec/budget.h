/* Whatever can be made again gives way before a call fails for memory. A call that changes nothing when it fails goes:
 *
 *     retreat steps = {0};
 *     do status = attempt(...);
 *     while (budget_give_way(e, status, &steps));
 *
 * Safe from any thread, outside a run on the caller's own workspace. */
#ifndef KEEL_EXEC_BUDGET_H
#define KEEL_EXEC_BUDGET_H

#include "exec/executor.h"

/* How far one call has gone. Each step includes those before it. */
typedef struct retreat {
    enum {
        RETREAT_NONE,
        RETREAT_IDLE_MEMORY, /* the cached plans, and the memory of the workspaces that are between runs */
        RETREAT_TRANSFORMS,  /* second copies of weights, which plans then do without for some time */
        RETREAT_OWN_PLANS    /* the call must clear the plan cache itself, after each of its stages */
    } step;
    bool began_frugality;
} retreat;

/* After KEEL_ERROR_MEMORY it takes the next step that may help. Returns whether to try again. */
bool budget_give_way(executor *e, keel_status status, retreat *steps);

/* As heap_alloc from the executor's heap, after giving way as far as is needed. */
KEEL_MUST_CHECK void *budget_alloc(executor *e, size_t bytes);

/* Drops the transformed weights, and plans without them until there is room for `at_least` bytes of them, or for all
 * that were dropped if that is more. */
void budget_become_frugal(executor *e, size_t at_least);

/* Is called before each run, so that transformed weights come back once they are likely to fit. */
void budget_count_run(executor *e);

#endif
