/* The library's link to the process that holds a PJRT plugin. It starts that process, sends it batches of commands, and
 * starts another when one is lost. The processes are numbered by generation, from 0. A link is safe from any thread,
 * and in a forked child. A lease is for one thread at a time. waiting.c says how a wait is cancelled. */
#ifndef KEEL_BACKENDS_PJRT_LINK_H
#define KEEL_BACKENDS_PJRT_LINK_H

#include "backends/pjrt/protocol.h"
#include "base/cancellation.h"
#include "base/hash.h"

typedef struct pjrt_link pjrt_link;
typedef struct pjrt_lease pjrt_lease;

/* Starts nothing. The first process to start fills in `description`, which is as large as the opening's. NULL if memory
 * runs out. */
KEEL_MUST_CHECK pjrt_link *link_create(const pjrt_opening *opening, char *description);

/* Ends the process. Every lease must have ended. */
void link_free(pjrt_link *link);

/* Call this only after a lease has begun. */
bool link_is_gpu(const pjrt_link *link);

/* Returns the current generation, after checking for a process that ended while nobody was waiting for it. */
uint64_t link_generation(pjrt_link *link);

/* Fails with the cause of the latest loss, if that generation is known to be over. */
KEEL_MUST_CHECK keel_status link_check(pjrt_link *link, uint64_t generation, keel_error *err);

/* Frees a buffer or a program, which holds about `bytes` on the device. Small ones wait for the next batch. */
void link_release(pjrt_link *link, uint64_t generation, pjrt_id id, size_t bytes);

/* Starts a process if none is running. Ending a lease drops the commands that it has not sent. */
KEEL_MUST_CHECK keel_status lease_begin(pjrt_link *link, cancellation cancel, pjrt_lease **out, keel_error *err);
void lease_end(pjrt_lease *lease);

pjrt_link *lease_link(const pjrt_lease *lease);
uint64_t lease_generation(const pjrt_lease *lease);

/* The first of `count` new ids. Each must be released once, whether or not its command succeeds. */
pjrt_id lease_new_ids(pjrt_lease *lease, pjrt_id_kind kind, size_t count);

/* Adds a command to the batch, which may have to be sent first. The caller fills `*payload` before its next call here.
 * If `answer` is set, the payload is copied there once the batch has succeeded. */
KEEL_MUST_CHECK keel_status lease_add(pjrt_lease *lease, const pjrt_command *command, void *answer, void **payload,
                                      keel_error *err);

/* What decides how long a batch is waited for. A zeroed struct describes a transfer. */
typedef struct pjrt_work {
    enum { WORK_TRANSFER, WORK_START, WORK_COMPILATION, WORK_RUN } kind;
    hash128 source; /* of the program that is compiled or run */

    /* For a run. */
    int64_t expected;          /* nanoseconds */
    _Atomic(int64_t) *longest; /* the program's longest so far, which the lease keeps up to date */
    size_t donated_results;    /* the results of earlier runs that it consumes */
} pjrt_work;

/* Describes the command that was added last. */
void lease_expect(pjrt_lease *lease, pjrt_work work);

/* Sends the batch and waits for it. After a failure, `*may_have_donated` says whether a run that was to overwrite
 * inputs may have consumed them. It may be NULL. */
KEEL_MUST_CHECK keel_status lease_flush(pjrt_lease *lease, bool *may_have_donated, keel_error *err);

#endif
