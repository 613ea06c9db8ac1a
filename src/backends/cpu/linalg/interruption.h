/* How the threads of a factorisation learn that its run is cancelled. Each has an `interruption` of its own. */
#ifndef KEEL_BACKENDS_CPU_LINALG_INTERRUPTION_H
#define KEEL_BACKENDS_CPU_LINALG_INTERRUPTION_H

#include <stdatomic.h>

#include "base/cancellation.h"
#include "base/macros.h"

#define OPERATIONS_BETWEEN_POLLS (1 << 22)

typedef struct interruption {
    _Atomic keel_status *status; /* shared by all */
    cancellation cancel;         /* empty, except on the caller's thread */
    keel_error *err;
    int64_t operations; /* since the last poll */
} interruption;

/* Counts some work, and says whether the run is cancelled. */
static inline bool interruption_count(interruption *i, int64_t operations) {
    if (atomic_load_explicit(i->status, memory_order_relaxed) != KEEL_OK) return true;
    if ((i->operations += operations) < OPERATIONS_BETWEEN_POLLS) return false;
    i->operations = 0;
    keel_status status = cancellation_check(i->cancel, i->err);
    if (status != KEEL_OK) atomic_store(i->status, status);
    return status != KEEL_OK;
}

#endif
