/* Finds out whether a call that has just been recorded fails on its data, so that it can raise where eager would.
 *
 * Each node that can fail is judged in the cheapest way that decides it:
 *   1. The ranges of its operands prove it safe. That covers indices from the host, from a sort or from a pool.
 *   2. A probe runs: a small graph on the CPU with only the check, and the index arithmetic that leads to it.
 *   3. Otherwise only running the pending graph can tell, and the caller has to sync. */
#ifndef KEEL_LAZY_CHECKS_H
#define KEEL_LAZY_CHECKS_H

#include "lazy/session.h"

typedef struct check_outcome {
    bool needs_sync;
    bool doubts_index; /* the check that failed or was left undecided is of an index */
} check_outcome;

/* Judges the nodes from `first` on. If the call takes no integer tensor, then its lowering made all its indices, and
 * they are trusted. Returns KEEL_ERROR_VALUE if the call fails on its data. */
KEEL_MUST_CHECK keel_status checks_judge(lazy_session *s, size_t first, bool takes_integers, check_outcome *out,
                                         keel_error *err);

#endif
