/* Seeded random numbers, the same on every platform: `test_random random = {seed};`. */
#ifndef KEEL_TESTS_SUPPORT_RANDOM_H
#define KEEL_TESTS_SUPPORT_RANDOM_H

#include "base/dtype.h"

typedef struct test_random {
    uint64_t state;
} test_random;

uint64_t random_bits(test_random *random);

/* From `low` to `high`, both included. */
int64_t random_int(test_random *random, int64_t low, int64_t high);

/* Fills `count` elements with random_int, cast to `dtype`. Sums of small integers are exact in any order. */
void random_fill_ints(test_random *random, void *data, keel_dtype dtype, size_t count, int64_t low, int64_t high);

#endif
