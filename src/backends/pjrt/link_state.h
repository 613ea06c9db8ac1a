/* What a link holds, for the files that make it up. */
#ifndef KEEL_BACKENDS_PJRT_LINK_STATE_H
#define KEEL_BACKENDS_PJRT_LINK_STATE_H

#include "backends/pjrt/link.h"
#include "base/child.h"
#include "base/mutex.h"

/* A channel's memory grows to hold a whole run's batch, up to this size. More is kept only during one lease. */
#define MOST_CHANNEL_BYTES ((size_t)32 << 20)

/* The link's lock guards all but the first two fields. */
typedef struct pjrt_process {
    child_process *child;
    uint64_t generation;

    size_t lease_count;
    size_t users;               /* counts those leases, the link, and callers that are ending it */
    size_t alive[PJRT_ID_STEP]; /* the ids of each kind that have not been released */
    pjrt_lease *idle;
    size_t idle_count;
    heap_buffer releases; /* the ids that the process has yet to be told of */
    size_t release_count, release_bytes;

    child_channel *abandoned; /* whose batch was cancelled since a run last completed, or NULL */
    int64_t stuck_after;      /* the time from which that batch counts as stuck, if it is not done */
    keel_error loss;          /* set once the process is lost */
} pjrt_process;

struct pjrt_link {
    heap heap;
    pjrt_opening opening;
    char *description;
    bool is_gpu;
    _Atomic(uint64_t) generation;
    _Atomic(pjrt_id) last_id;
    _Atomic(uint64_t) starter; /* the epoch of the process whose thread is starting a child, or 0 */

    mutex lock;            /* guards the rest */
    pjrt_process *current; /* or NULL */
    keel_error loss;       /* the latest */
    hash_table slow_work;  /* the patience, in milliseconds, for each piece of work that has been cancelled */
};

struct pjrt_lease {
    pjrt_link *link;
    pjrt_process *process;
    pjrt_lease *next_idle;
    child_channel *channel; /* NULL before the first command, and after a batch that got no answer */
    heap_buffer answers;

    cancellation cancel;
    size_t made[PJRT_ID_STEP]; /* the ids of each kind that are of no use if this lease fails */

    /* The batch. */
    size_t bytes, answer_count;
    pjrt_work work;
};

static inline pjrt_batch *batch_of(const child_channel *channel) { return channel_memory_of(channel).data; }

/* Needs the lock. */
static inline bool has_unfinished_work(const pjrt_process *p) {
    return p->abandoned && !batch_of(p->abandoned)->is_done;
}

/* ---- In link.c. The caller is one of the process's users. ---- */

/* Ends the process's generation, unless it has already ended. The first cause is kept, and is left in `*cause`. */
void process_retire(pjrt_link *link, pjrt_process *p, keel_error *cause);

/* As process_retire, for a process that has stopped answering by itself, with its own report as the cause. */
keel_status process_report_loss(pjrt_link *link, pjrt_process *p, keel_error *err);

/* ---- In batch.c ---- */

void lease_clear_batch(pjrt_lease *lease);

/* Sends a batch with nothing but releases. If that loses the process, whoever needs what it held is told. */
void lease_send_releases(pjrt_lease *lease);

/* ---- In waiting.c ---- */

/* Hands over the batch and waits. After a failure the lease has no channel. */
KEEL_MUST_CHECK keel_status lease_await_answer(pjrt_lease *lease, keel_error *err);

#endif
