/* Properties of the ten dtypes, and conversions of single elements. All functions are pure. */
#ifndef KEEL_BASE_DTYPE_H
#define KEEL_BASE_DTYPE_H

#include "base/macros.h"
#include "keel.h"

#define DTYPE_COUNT (KEEL_FLOAT64 + 1)

/* One element of any dtype: `f` for the floating dtypes, and `i` for the integers and bool. */
typedef union scalar {
    int64_t i;
    double f;
} scalar;

static inline bool dtype_is_valid(keel_dtype t) { return t >= KEEL_BOOL && t <= KEEL_FLOAT64; }
static inline bool dtype_is_float(keel_dtype t) { return t >= KEEL_FLOAT16; }
static inline bool dtype_is_half(keel_dtype t) { return t == KEEL_FLOAT16 || t == KEEL_BFLOAT16; }
static inline bool dtype_is_integer(keel_dtype t) { return t >= KEEL_UINT8 && t <= KEEL_INT64; }

/* The dtype that PyTorch computes in: float32 for the two half types, and otherwise `t` itself. */
static inline keel_dtype dtype_compute(keel_dtype t) { return dtype_is_half(t) ? KEEL_FLOAT32 : t; }

/* torch.promote_types. */
keel_dtype dtype_promote(keel_dtype a, keel_dtype b);

/* The extremes of a dtype: the infinities for floats. */
scalar dtype_lowest(keel_dtype t);
scalar dtype_highest(keel_dtype t);

/* Narrowing rounds to nearest even, and keeps NaN and the infinities. */
float float16_to_float(uint16_t bits);
uint16_t float_to_float16(float value);
float bfloat16_to_float(uint16_t bits);
uint16_t float_to_bfloat16(float value);

/* Converts as Tensor.to does on x86-64: integers wrap, floats truncate, and the result is exact in `to`. No value is
 * undefined behaviour. */
scalar scalar_cast(scalar value, keel_dtype from, keel_dtype to);

/* `address` need not be aligned. A stored value must be exact in `t`. */
scalar scalar_load(const void *address, keel_dtype t);
void scalar_store(void *address, keel_dtype t, scalar value);

#endif
