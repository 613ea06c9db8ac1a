/* Blocks of elements, widened to scalars: a double for every floating dtype, and an int64 for the rest.
 * All functions are pure. Strides count elements. */
#ifndef KEEL_BACKENDS_CPU_REFERENCE_BLOCK_H
#define KEEL_BACKENDS_CPU_REFERENCE_BLOCK_H

#include <math.h>

#include "base/dtype.h"

/* The elements that a kernel converts at a time. The functions here take any count. */
#define BLOCK_LENGTH 256

void block_load(scalar *out, const void *data, keel_dtype dtype, int64_t stride, int64_t count);

/* Rounds floats and wraps integers to `dtype`. For bool, all that is not 0 is 1. */
void block_store(void *data, keel_dtype dtype, int64_t stride, const scalar *values, int64_t count);

/* Leaves the values as a store and a load would. */
void block_round(scalar *values, keel_dtype dtype, int64_t count);

void block_fill(scalar *out, scalar value, int64_t count);

/* Rounds to a floating dtype, as each step of PyTorch's arithmetic on it does. */
static inline double round_step(double x, keel_dtype dtype) {
    if (dtype_is_half(dtype)) return scalar_cast((scalar){.f = x}, KEEL_FLOAT64, dtype).f;
    return dtype == KEEL_FLOAT64 ? x : (double)(float)x;
}

/* NaN if either is. */
static inline double float_maximum(double x, double y) { return x < y || isnan(y) ? y : x; }
static inline double float_minimum(double x, double y) { return y < x || isnan(y) ? y : x; }

static inline int64_t wrapping_add(int64_t a, int64_t b) { return (int64_t)((uint64_t)a + (uint64_t)b); }
static inline int64_t wrapping_sub(int64_t a, int64_t b) { return (int64_t)((uint64_t)a - (uint64_t)b); }
static inline int64_t wrapping_mul(int64_t a, int64_t b) { return (int64_t)((uint64_t)a * (uint64_t)b); }

#endif
