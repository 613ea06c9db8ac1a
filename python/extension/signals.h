/* Long work without the GIL, which Ctrl-C can still end. */
#ifndef KEEL_PYTHON_SIGNALS_H
#define KEEL_PYTHON_SIGNALS_H

#include "extension.h"

#include "base/cancellation.h"

/* The caller releases the GIL into `thread`, and zeroes the rest. */
typedef struct released_gil {
    PyThreadState *thread;
    unsigned steps;
    int64_t next_check; /* 0 before the first read of the clock */
} released_gil;

/* Runs Python's signal handlers now and then, given a released_gil. If one raises, its exception stays set and the
 * result is not 0. Only for the main thread. */
int signals_check(void *context);

/* Wraps signals_check as a cancellation, which does nothing on any thread but the main one. */
cancellation signals_cancellation(const module_state *state, released_gil *gil);

#endif
