#include "base/dtype.h"

#include <math.h>
#include <string.h>

static const struct dtype_facts {
    const char *name;
    size_t size;
    int64_t lowest, highest; /* of the integers and bool */
} facts[DTYPE_COUNT] = {
    [KEEL_NO_DTYPE] = {"unknown", 0, 0, 0},
    [KEEL_BOOL] = {"bool", 1, 0, 1},
    [KEEL_UINT8] = {"uint8", 1, 0, UINT8_MAX},
    [KEEL_INT8] = {"int8", 1, INT8_MIN, INT8_MAX},
    [KEEL_INT16] = {"int16", 2, INT16_MIN, INT16_MAX},
    [KEEL_INT32] = {"int32", 4, INT32_MIN, INT32_MAX},
    [KEEL_INT64] = {"int64", 8, INT64_MIN, INT64_MAX},
    [KEEL_FLOAT16] = {"float16", 2, 0, 0},
    [KEEL_BFLOAT16] = {"bfloat16", 2, 0, 0},
    [KEEL_FLOAT32] = {"float32", 4, 0, 0},
    [KEEL_FLOAT64] = {"float64", 8, 0, 0},
};

static const struct dtype_facts *facts_of(keel_dtype t) { return &facts[dtype_is_valid(t) ? t : KEEL_NO_DTYPE]; }

const char *keel_dtype_name(keel_dtype dtype) { return facts_of(dtype)->name; }

size_t keel_dtype_size(keel_dtype dtype) { return facts_of(dtype)->size; }

keel_dtype dtype_promote(keel_dtype a, keel_dtype b) {
    keel_dtype lower = a < b ? a : b;
    keel_dtype higher = a < b ? b : a;
    /* The enum is in order of promotion, apart from two pairs where neither holds the other. */
    if (lower == KEEL_UINT8 && higher == KEEL_INT8) return KEEL_INT16;
    if (lower == KEEL_FLOAT16 && higher == KEEL_BFLOAT16) return KEEL_FLOAT32;
    return higher;
}

scalar dtype_lowest(keel_dtype t) {
    return dtype_is_float(t) ? (scalar){.f = -INFINITY} : (scalar){.i = facts_of(t)->lowest};
}

scalar dtype_highest(keel_dtype t) {
    return dtype_is_float(t) ? (scalar){.f = INFINITY} : (scalar){.i = facts_of(t)->highest};
}

/* ---- The half types ---- */

#define FLOAT_INFINITY_BITS 0x7f800000u
#define HALF_REBIAS ((127u - 15u) << 23) /* between the exponents of float32 and float16, in float32's place */

static uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static uint32_t shift_to_nearest_even(uint32_t bits, uint32_t shift) {
    uint32_t is_odd = (bits >> shift) & 1;
    return (bits + (1u << (shift - 1)) - 1 + is_odd) >> shift;
}

float float16_to_float(uint16_t bits) {
    uint32_t sign = (uint32_t)(bits & 0x8000u) << 16;
    uint32_t magnitude = bits & 0x7fffu;
    if (magnitude >= 0x7c00u) return float_of(sign | FLOAT_INFINITY_BITS | (magnitude << 13));
    if (magnitude < 0x0400u) return float_of(sign | bits_of((float)magnitude * 0x1p-24f));
    return float_of(sign | ((magnitude << 13) + HALF_REBIAS));
}

static uint32_t narrow_magnitude(uint32_t magnitude) {
    if (magnitude > FLOAT_INFINITY_BITS) return 0x7e00u;
    if (magnitude >= bits_of(0x1p16f)) return 0x7c00u;
    if (magnitude >= bits_of(0x1p-14f)) return shift_to_nearest_even(magnitude - HALF_REBIAS, 13);
    if (magnitude < bits_of(0x1p-25f)) return 0;
    uint32_t significand = (magnitude & 0x7fffffu) | 0x800000u;
    return shift_to_nearest_even(significand, 126 - (magnitude >> 23));
}

uint16_t float_to_float16(float value) {
    uint32_t bits = bits_of(value);
    return (uint16_t)(((bits >> 16) & 0x8000u) | narrow_magnitude(bits & 0x7fffffffu));
}

float bfloat16_to_float(uint16_t bits) { return float_of((uint32_t)bits << 16); }

uint16_t float_to_bfloat16(float value) {
    return isnan(value) ? 0x7fc0u : (uint16_t)shift_to_nearest_even(bits_of(value), 16);
}

/* ---- Single elements ---- */

static int64_t wrap_integer(int64_t value, keel_dtype to) {
    switch (to) {
    case KEEL_BOOL: return value != 0;
    case KEEL_UINT8: return (uint8_t)value;
    case KEEL_INT8: return (int8_t)value;
    case KEEL_INT16: return (int16_t)value;
    case KEEL_INT32: return (int32_t)value;
    default: return value;
    }
}

/* x86 turns NaN and all that is out of range into the lowest integer. PyTorch reaches uint8 through int64, and the
 * other narrow dtypes through int32. */
static int64_t truncate_float(double value, keel_dtype to) {
    if (to == KEEL_BOOL) return value != 0;
    if (to == KEEL_INT64 || to == KEEL_UINT8) return fabs(value) < 0x1p63 ? (int64_t)value : INT64_MIN;
    return fabs(value) < 0x1p31 ? (int64_t)value : INT32_MIN;
}

scalar scalar_cast(scalar value, keel_dtype from, keel_dtype to) {
    bool from_float = dtype_is_float(from);
    if (!dtype_is_float(to)) return (scalar){.i = wrap_integer(from_float ? truncate_float(value.f, to) : value.i, to)};
    if (to == KEEL_FLOAT64) return (scalar){.f = from_float ? value.f : (double)value.i};

    /* The half types are reached through float32, as in PyTorch, although that rounds twice. */
    float single = from_float ? (float)value.f : (float)value.i;
    if (to == KEEL_FLOAT16) single = float16_to_float(float_to_float16(single));
    if (to == KEEL_BFLOAT16) single = bfloat16_to_float(float_to_bfloat16(single));
    return (scalar){.f = single};
}

typedef union element {
    uint8_t u8;
    int8_t i8;
    uint16_t u16;
    int16_t i16;
    int32_t i32;
    float f32;
    scalar wide;
} element;

/* Constant sizes let the compiler turn each copy into one move. */
static KEEL_INLINE void copy_element(void *to, const void *from, keel_dtype t) {
    switch (facts_of(t)->size) {
    case 1: memcpy(to, from, 1); break;
    case 2: memcpy(to, from, 2); break;
    case 4: memcpy(to, from, 4); break;
    case 8: memcpy(to, from, 8); break;
    default: break;
    }
}

scalar scalar_load(const void *address, keel_dtype t) {
    element stored = {.wide = {0}};
    copy_element(&stored, address, t);
    switch (t) {
    case KEEL_BOOL: return (scalar){.i = stored.u8 != 0};
    case KEEL_UINT8: return (scalar){.i = stored.u8};
    case KEEL_INT8: return (scalar){.i = stored.i8};
    case KEEL_INT16: return (scalar){.i = stored.i16};
    case KEEL_INT32: return (scalar){.i = stored.i32};
    case KEEL_FLOAT16: return (scalar){.f = float16_to_float(stored.u16)};
    case KEEL_BFLOAT16: return (scalar){.f = bfloat16_to_float(stored.u16)};
    case KEEL_FLOAT32: return (scalar){.f = stored.f32};
    default: return stored.wide;
    }
}

void scalar_store(void *address, keel_dtype t, scalar value) {
    element stored = {.wide = value};
    switch (t) {
    case KEEL_BOOL: stored.u8 = value.i != 0; break;
    case KEEL_UINT8:
    case KEEL_INT8: stored.u8 = (uint8_t)value.i; break;
    case KEEL_INT16: stored.i16 = (int16_t)value.i; break;
    case KEEL_INT32: stored.i32 = (int32_t)value.i; break;
    case KEEL_FLOAT16: stored.u16 = float_to_float16((float)value.f); break;
    case KEEL_BFLOAT16: stored.u16 = float_to_bfloat16((float)value.f); break;
    case KEEL_FLOAT32: stored.f32 = (float)value.f; break;
    default: break;
    }
    copy_element(address, &stored, t);
}
