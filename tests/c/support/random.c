#include "random.h"

#include "base/hash.h"

uint64_t random_bits(test_random *random) {
    hash128 next = hash_word((hash128){0}, random->state);
    random->state = next.high;
    return next.low;
}

int64_t random_int(test_random *random, int64_t low, int64_t high) {
    uint64_t choices = (uint64_t)high - (uint64_t)low + 1;
    uint64_t bits = random_bits(random);
    return (int64_t)((uint64_t)low + (choices ? bits % choices : bits));
}

void random_fill_ints(test_random *random, void *data, keel_dtype dtype, size_t count, int64_t low, int64_t high) {
    for (size_t i = 0; i < count; i++) {
        scalar value = scalar_cast((scalar){.i = random_int(random, low, high)}, KEEL_INT64, dtype);
        scalar_store((char *)data + i * keel_dtype_size(dtype), dtype, value);
    }
}
