/* The process's worker threads. A run leases some as a team, and its kernels split their work over the team.
 * Runs that overlap share the CPUs evenly: between two jobs, a team gives workers to a newcomer or takes freed ones.
 * The caller works too, and finishes alone if no worker is free or can be started, as in a forked child at first.
 * There are never more workers than CPUs beside the caller's. They block every signal, and use no CPU while idle. */
#ifndef KEEL_BASE_POOL_H
#define KEEL_BASE_POOL_H

#include <stdatomic.h>

#include "base/error.h"

#define POOL_MAX_THREADS KEEL_MAX_THREADS

/* Counts the pool's users, from any thread. The last release joins the workers. Neither can fail. */
void pool_retain(void);
void pool_release(void);

/* One caller's share of the pool. One thread at a time. */
typedef struct team {
    int threads; /* the number requested, including the caller; fewer workers may have joined */
    int worker_count;
    struct worker *workers;
    unsigned epoch; /* 0 until it has asked for workers */

    /* Any thread may change these, under the pool's lock. */
    struct team *next;
    int dealt;        /* the team's fair share of the workers */
    atomic_int quota; /* the same number, for its caller to read without the lock */
} team;

/* Between the two calls the caller must be a user of the pool, and the team must not move. Workers are leased at the
 * first team_run that has work for them. Neither can fail, and neither allocates. */
void team_begin(team *t, int threads);
void team_end(team *t);

/* `slot` is below the team's `threads`, and no two tasks with one slot run at once, so it can index scratch memory. */
typedef void (*team_task)(void *context, int64_t index, int slot);

/* Runs task(context, i, slot) for each i in [0, count), and returns when all are done. Each slot starts on its own
 * contiguous share of the indices, so repeated runs keep their data in the same caches, and then helps the others.
 * Tasks run in the default floating-point mode. A task must not call team_run. */
void team_run(team *t, int64_t count, team_task task, void *context);

#endif
