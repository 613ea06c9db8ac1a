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

double random_float(test_random *random, double low, double high) {
    return low + (high - low) * ((double)(random_bits(random) >> 11) * 0x1p-53);
}

static void store(void *data, size_t index, keel_dtype dtype, scalar value, keel_dtype from) {
    scalar_store((char *)data + index * keel_dtype_size(dtype), dtype, scalar_cast(value, from, dtype));
}

void random_fill(test_random *random, void *data, keel_dtype dtype, size_t count, double low, double high) {
    for (size_t i = 0; i < count; i++)
        store(data, i, dtype, (scalar){.f = random_float(random, low, high)}, KEEL_FLOAT64);
}

void random_fill_ints(test_random *random, void *data, keel_dtype dtype, size_t count, int64_t low, int64_t high) {
    for (size_t i = 0; i < count; i++) store(data, i, dtype, (scalar){.i = random_int(random, low, high)}, KEEL_INT64);
}
