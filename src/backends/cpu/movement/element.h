/* Single elements, for plain loops that are inlined once for each dtype. Strides and indices count elements. */
#ifndef KEEL_BACKENDS_CPU_MOVEMENT_ELEMENT_H
#define KEEL_BACKENDS_CPU_MOVEMENT_ELEMENT_H

#include <math.h>
#include <string.h>

#include "base/dtype.h"

static KEEL_INLINE float float_from_bits(uint32_t bits) {
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

/* As float_to_bfloat16, in a form that a loop can keep in vectors. */
static KEEL_INLINE uint16_t nearest_bfloat16(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return (uint16_t)((bits & INT32_MAX) > 0x7f800000 ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

/* Of float32 or a half type. */
static KEEL_INLINE float float_at(keel_dtype dtype, const void *data, int64_t index) {
    if (dtype == KEEL_FLOAT32) return ((const float *)data)[index];
    uint16_t bits = ((const uint16_t *)data)[index];
    return dtype == KEEL_BFLOAT16 ? float_from_bits((uint32_t)bits << 16) : float16_to_float(bits);
}

static KEEL_INLINE void set_float(keel_dtype dtype, void *data, int64_t index, float x) {
    if (dtype == KEEL_FLOAT32) {
        ((float *)data)[index] = x;
    } else {
        ((uint16_t *)data)[index] = dtype == KEEL_BFLOAT16 ? nearest_bfloat16(x) : float_to_float16(x);
    }
}

/* Of any floating dtype. */
static KEEL_INLINE double double_at(keel_dtype dtype, const void *data, int64_t index) {
    return dtype == KEEL_FLOAT64 ? ((const double *)data)[index] : float_at(dtype, data, index);
}

static KEEL_INLINE void set_double(keel_dtype dtype, void *data, int64_t index, double x) {
    if (dtype == KEEL_FLOAT64) {
        ((double *)data)[index] = x;
    } else {
        set_float(dtype, data, index, (float)x);
    }
}

/* Of bool or any integer dtype, as a scalar holds it. */
static KEEL_INLINE int64_t integer_at(keel_dtype dtype, const void *data, int64_t index) {
    switch (dtype) {
    case KEEL_BOOL:
    case KEEL_UINT8: return ((const uint8_t *)data)[index];
    case KEEL_INT8: return ((const int8_t *)data)[index];
    case KEEL_UINT16: return ((const uint16_t *)data)[index];
    case KEEL_INT16: return ((const int16_t *)data)[index];
    case KEEL_UINT32: return ((const uint32_t *)data)[index];
    case KEEL_INT32: return ((const int32_t *)data)[index];
    default: return ((const int64_t *)data)[index];
    }
}

/* It wraps. For uint8, int32 and int64. */
static KEEL_INLINE void set_integer(keel_dtype dtype, void *data, int64_t index, int64_t x) {
    if (dtype == KEEL_UINT8) {
        ((uint8_t *)data)[index] = (uint8_t)x;
    } else if (dtype == KEEL_INT32) {
        ((int32_t *)data)[index] = (int32_t)x;
    } else {
        ((int64_t *)data)[index] = x;
    }
}

#endif
