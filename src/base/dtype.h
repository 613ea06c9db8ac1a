/* Properties of the dtypes, and conversions of single elements. All functions are pure. */
#ifndef KEEL_BASE_DTYPE_H
#define KEEL_BASE_DTYPE_H

#include "base/dtype_table.h"
#include "base/macros.h"

/* One element of any real dtype: `f` for the floating dtypes, and `i` for the integers and bool. A uint64 is held as
 * its bits, so one of 2^63 or more reads as negative. */
typedef union scalar {
    int64_t i;
    double f;
} scalar;

/* The compiler evaluates this for a constant dtype, which kernels that are specialised for each dtype rely on. */
static inline dtype_kind dtype_kind_of(keel_dtype t) {
#define DTYPE_KIND(dtype, kind, ...) [dtype] = (kind),
    static const unsigned char kinds[DTYPE_COUNT] = {DTYPES(DTYPE_KIND)};
#undef DTYPE_KIND
    return (unsigned)t < DTYPE_COUNT ? (dtype_kind)kinds[t] : DTYPE_UNKNOWN;
}

static inline bool dtype_is_valid(keel_dtype t) { return dtype_kind_of(t) != DTYPE_UNKNOWN; }
static inline bool dtype_is_float(keel_dtype t) { return dtype_kind_of(t) == DTYPE_FLOAT; }
static inline bool dtype_is_half(keel_dtype t) { return t == KEEL_FLOAT16 || t == KEEL_BFLOAT16; }
static inline bool dtype_is_unsigned(keel_dtype t) { return dtype_kind_of(t) == DTYPE_UNSIGNED; }
static inline bool dtype_is_integer(keel_dtype t) { return dtype_is_unsigned(t) || dtype_kind_of(t) == DTYPE_SIGNED; }
static inline bool dtype_is_complex(keel_dtype t) { return dtype_kind_of(t) == DTYPE_COMPLEX; }
static inline bool dtype_is_inexact(keel_dtype t) { return dtype_is_float(t) || dtype_is_complex(t); }

/* The dtype of the real and imaginary parts of a complex dtype. Any other dtype is returned as it is. */
static inline keel_dtype dtype_real(keel_dtype t) {
    return t == KEEL_COMPLEX64 ? KEEL_FLOAT32 : t == KEEL_COMPLEX128 ? KEEL_FLOAT64 : t;
}

/* The complex dtype that holds a floating or complex one. */
static inline keel_dtype dtype_complex(keel_dtype t) {
    return dtype_real(t) == KEEL_FLOAT64 ? KEEL_COMPLEX128 : KEEL_COMPLEX64;
}

/* The dtype that PyTorch computes in: float32 for the two half types, and otherwise `t` itself. */
static inline keel_dtype dtype_compute(keel_dtype t) { return dtype_is_half(t) ? KEEL_FLOAT32 : t; }

/* torch.promote_types. KEEL_NO_DTYPE where that has no answer, as for uint16 with another integer. */
keel_dtype dtype_promote(keel_dtype a, keel_dtype b);

/* The extremes of a dtype: the infinities for floats. */
scalar dtype_lowest(keel_dtype t);
scalar dtype_highest(keel_dtype t);

/* Narrowing rounds to nearest even, and keeps NaN and the infinities. */
float float16_to_float(uint16_t bits);
uint16_t float_to_float16(float value);
float bfloat16_to_float(uint16_t bits);
uint16_t float_to_bfloat16(float value);

/* XOR the `i` of two scalars with this mask, and a signed comparison then orders them as their dtype does. */
static inline int64_t dtype_order_mask(keel_dtype t) { return t == KEEL_UINT64 ? INT64_MIN : 0; }

/* PyTorch converts a float to a narrow integer through this dtype, which decides what a value out of range gives. */
static inline keel_dtype dtype_truncated_through(keel_dtype t) {
    if (t == KEEL_UINT8 || t == KEEL_UINT32) return KEEL_INT64;
    return keel_dtype_size(t) < sizeof(int32_t) ? KEEL_INT32 : t;
}

/* Converts as Tensor.to does on x86-64: integers wrap, floats truncate, and the result is exact in `to`. No value is
 * undefined behaviour. */
scalar scalar_cast(scalar value, keel_dtype from, keel_dtype to);

/* `address` need not be aligned. A stored value must be exact in `t`. */
scalar scalar_load(const void *address, keel_dtype t);
void scalar_store(void *address, keel_dtype t, scalar value);

#endif
