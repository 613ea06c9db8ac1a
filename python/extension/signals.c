#include "signals.h"

#include "base/system.h"

/* Taking the GIL can mean waiting for another thread, so a run looks for Ctrl-C only this often. */
#define SIGNAL_CHECK_NANOSECONDS 100000000
/* A small model's step costs little more than reading the clock. */
#define STEPS_PER_CLOCK_READ 8

int signals_check(void *context) {
    released_gil *gil = context;
    if (++gil->steps % STEPS_PER_CLOCK_READ != 0) return 0;
    int64_t now = system_nanoseconds();
    if (gil->next_check == 0) gil->next_check = now + SIGNAL_CHECK_NANOSECONDS;
    if (now < gil->next_check) return 0;

    gil->next_check = now + SIGNAL_CHECK_NANOSECONDS;
    PyEval_RestoreThread(gil->thread);
    int has_raised = PyErr_CheckSignals() != 0;
    gil->thread = PyEval_SaveThread();
    return has_raised;
}

static keel_status poll_signals(void *gil, keel_error *err) {
    return signals_check(gil) ? error_set(err, KEEL_ERROR_CANCELLED, "interrupted") : KEEL_OK;
}

cancellation signals_cancellation(const module_state *state, released_gil *gil) {
    return (cancellation){PyThread_get_thread_ident() == state->main_thread ? poll_signals : NULL, gil};
}
