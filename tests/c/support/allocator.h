/* An allocator that counts its calls and fails on request. Safe from any thread. */
#ifndef KEEL_TESTS_SUPPORT_ALLOCATOR_H
#define KEEL_TESTS_SUPPORT_ALLOCATOR_H

#include <stdatomic.h>

#include "base/heap.h"

/* Zero never fails. New memory is filled with 0xff, which is NaN in every floating dtype. */
typedef struct test_allocator {
    atomic_size_t requests; /* failed ones included */
    atomic_size_t live;     /* blocks not yet released */
    atomic_size_t failures;
    atomic_size_t failing_request; /* counted from 1; 0 is none */
} test_allocator;

/* The hooks for keel_load_options or heap_init. `allocator` must outlive what it allocates. */
keel_allocator test_allocator_hooks(test_allocator *allocator);

/* Zeroes `allocator`, and makes `memory` a heap over it with no limit. */
void test_heap_init(heap *memory, test_allocator *allocator);

/* Lets `successes` more requests through, fails the next one only, and zeroes `failures`. A sweep raises `successes`
 * until a whole attempt leaves `failures` at 0. */
void test_allocator_fail_after(test_allocator *allocator, size_t successes);
void test_allocator_never_fail(test_allocator *allocator);

#endif
