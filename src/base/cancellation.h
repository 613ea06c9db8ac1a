/* Lets a caller end long work. It is checked only on the caller's thread. */
#ifndef KEEL_BASE_CANCELLATION_H
#define KEEL_BASE_CANCELLATION_H

#include "base/error.h"

/* If `poll` is NULL, the work is never cancelled. The creator owns `context`, which must outlive the work. */
typedef struct cancellation {
    keel_status (*poll)(void *context, keel_error *err); /* a status other than KEEL_OK ends the work */
    void *context;
} cancellation;

static inline keel_status cancellation_check(cancellation c, keel_error *err) {
    return c.poll ? c.poll(c.context, err) : KEEL_OK;
}

#endif
