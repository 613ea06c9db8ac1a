#include "exec/budget.h"

#include "exec/workspace.h"

/* Runs before transformed weights may first come back. It doubles each time that they have to go, so that a load under
 * which they never fit for long soon stops paying to make them. */
#define FIRST_PATIENCE 32

/* A request this many times larger than all that could give way will fail anyway, and should not slow the next. */
#define HOPELESS_FACTOR 8

void budget_become_frugal(executor *e, size_t at_least) {
    size_t dropped = constant_store_drop_transforms(&e->constants);
    mutex_lock(&e->lock);
    e->transform_bytes = max_size(e->transform_bytes, max_size(dropped, at_least));
    e->frugal_patience = min_size(max_size(2 * e->frugal_patience, FIRST_PATIENCE), SIZE_MAX / 2);
    e->frugal_runs = 0;
    atomic_store(&e->is_frugal, true);
    mutex_unlock(&e->lock);
}

void budget_count_run(executor *e) {
    if (!atomic_load_explicit(&e->is_frugal, memory_order_relaxed)) return;
    mutex_lock(&e->lock);
    if (++e->frugal_runs > e->frugal_patience && heap_has_room(e->heap, e->transform_bytes)) {
        atomic_store(&e->is_frugal, false);
    }
    mutex_unlock(&e->lock);
}

static bool is_hopeless(heap *memory) {
    return atomic_load(&memory->last_refused) / HOPELESS_FACTOR > max_size(memory->limit, atomic_load(&memory->used));
}

/* Returns whether the step that it took may help. */
static bool take_next_step(executor *e, retreat *steps) {
    workspaces_shed(e);
    size_t plan_count = plan_cache_clear(&e->plans);
    constant_store_trim(&e->constants);
    if (++steps->step == RETREAT_TRANSFORMS) {
        steps->began_frugality = !atomic_load(&e->is_frugal);
        if (steps->began_frugality) {
            budget_become_frugal(e, 0);
        } else {
            steps->step++;
        }
    }
    /* A run of one stage has kept no plan but the one that it needs. */
    return steps->step < RETREAT_OWN_PLANS || (steps->step == RETREAT_OWN_PLANS && plan_count > 1);
}

bool budget_give_way(executor *e, keel_status status, retreat *steps) {
    if (status != KEEL_ERROR_MEMORY) return false;
    if (!is_hopeless(e->heap) && take_next_step(e, steps)) return true;
    /* The call does not fit either way, so the ones after it need not do without. */
    if (steps->began_frugality) atomic_store(&e->is_frugal, false);
    return false;
}

void *budget_alloc(executor *e, size_t bytes) {
    retreat steps = {0};
    void *block;
    do block = heap_alloc(e->heap, bytes);
    while (budget_give_way(e, block ? KEEL_OK : KEEL_ERROR_MEMORY, &steps));
    return block;
}
