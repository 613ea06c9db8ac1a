/* Checks a finished plan without using the planner's lifetimes: it plays the plan's writes and reads in order, and sees
 * that every read finds the value that it expects. It touches no shared state, so it is safe from any thread. */
#ifndef KEEL_PLAN_OVERLAP_CHECK_H
#define KEEL_PLAN_OVERLAP_CHECK_H

#include "base/heap.h"

typedef struct plan_access {
    size_t offset, bytes;
    size_t value; /* any number that names what is written, or what is expected */
    bool is_write;
} plan_access;

/* Fails with KEEL_ERROR_INTERNAL on a read of bytes that hold anything else, or if scratch memory runs out. */
KEEL_MUST_CHECK keel_status plan_check_overlaps(const plan_access *accesses, size_t count, heap *memory,
                                                keel_error *err);

#endif
