#include "base/dtype.h"

#include <math.h>
#include <string.h>

#define ROW(dtype, ...) [dtype] = {__VA_ARGS__},
static const dtype_row rows[DTYPE_COUNT] = {[KEEL_NO_DTYPE] = {.name = "unknown"}, DTYPES(ROW)};

const dtype_row *dtype_row_of(keel_dtype t) { return &rows[dtype_is_valid(t) ? t : KEEL_NO_DTYPE]; }

const char *keel_dtype_name(keel_dtype dtype) { return dtype_row_of(dtype)->name; }

size_t keel_dtype_size(keel_dtype dtype) { return dtype_row_of(dtype)->size; }

/* Whether every dtype of one category promotes to those of the other: bool, then integers, then floats. */
static bool is_of_lower_category(keel_dtype a, keel_dtype b) {
    return a == KEEL_BOOL || (dtype_is_integer(a) && dtype_is_float(b));
}

keel_dtype dtype_promote(keel_dtype a, keel_dtype b) {
    if (dtype_is_complex(a) || dtype_is_complex(b)) return dtype_complex(dtype_promote(dtype_real(a), dtype_real(b)));
    if (is_of_lower_category(a, b)) return b;
    if (is_of_lower_category(b, a)) return a;
    for (keel_dtype x = a; x != KEEL_NO_DTYPE; x = dtype_row_of(x)->promotes_to) {
        for (keel_dtype y = b; y != KEEL_NO_DTYPE; y = dtype_row_of(y)->promotes_to) {
            if (x == y) return x;
        }
    }
    return KEEL_NO_DTYPE;
}

scalar dtype_lowest(keel_dtype t) {
    if (dtype_is_float(t)) return (scalar){.f = -INFINITY};
    return (scalar){.i = dtype_kind_of(t) == DTYPE_SIGNED ? ~dtype_highest(t).i : 0};
}

scalar dtype_highest(keel_dtype t) {
    if (dtype_is_float(t)) return (scalar){.f = INFINITY};
    if (!dtype_is_integer(t)) return (scalar){.i = 1};
    uint64_t all_bits = UINT64_MAX >> (64 - 8 * keel_dtype_size(t));
    return (scalar){.i = (int64_t)(dtype_is_unsigned(t) ? all_bits : all_bits >> 1)};
}

/* ---- The half types ---- */

#define FLOAT_INFINITY_BITS 0x7f800000u
#define HALF_REBIAS ((127u - 15u) << 23) /* float32's exponent bias less float16's, shifted into place */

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
    case KEEL_UINT16: return (uint16_t)value;
    case KEEL_UINT32: return (uint32_t)value;
    case KEEL_INT8: return (int8_t)value;
    case KEEL_INT16: return (int16_t)value;
    case KEEL_INT32: return (int32_t)value;
    default: return value;
    }
}

/* x86 turns NaN and all that is out of range into the lowest integer. It has no conversion to uint64, so
 * compilers take 2^63 from a large value first. */
static int64_t truncate_float(double value, keel_dtype to) {
    if (to == KEEL_BOOL) return value != 0;
    if (to == KEEL_UINT64 && value >= 0x1p63) return truncate_float(value - 0x1p63, KEEL_INT64) ^ INT64_MIN;
    if (dtype_truncated_through(to) == KEEL_INT32) return fabs(value) < 0x1p31 ? (int64_t)value : INT32_MIN;
    return fabs(value) < 0x1p63 ? (int64_t)value : INT64_MIN;
}

scalar scalar_cast(scalar value, keel_dtype from, keel_dtype to) {
    bool from_float = dtype_is_float(from);
    if (!dtype_is_float(to)) return (scalar){.i = wrap_integer(from_float ? truncate_float(value.f, to) : value.i, to)};
    if (from == KEEL_UINT64) {
        uint64_t number = (uint64_t)value.i;
        return scalar_cast((scalar){.f = to == KEEL_FLOAT64 ? (double)number : (float)number}, KEEL_FLOAT64, to);
    }
    if (to == KEEL_FLOAT64) return (scalar){.f = from_float ? value.f : (double)value.i};

    /* The half types are reached through float32, as in PyTorch, although that rounds twice. */
    float single = from_float ? (float)value.f : (float)value.i;
    if (to == KEEL_FLOAT16) single = float16_to_float(float_to_float16(single));
    if (to == KEEL_BFLOAT16) single = bfloat16_to_float(float_to_bfloat16(single));
    return (scalar){.f = single};
}

typedef union element_bits {
    uint8_t u8;
    int8_t i8;
    uint16_t u16;
    int16_t i16;
    uint32_t u32;
    int32_t i32;
    float f32;
    scalar wide;
} element_bits;

/* Constant sizes let the compiler turn each copy into one move. */
static KEEL_INLINE void copy_element(void *to, const void *from, keel_dtype t) {
    switch (keel_dtype_size(t)) {
    case 1: memcpy(to, from, 1); break;
    case 2: memcpy(to, from, 2); break;
    case 4: memcpy(to, from, 4); break;
    case 8: memcpy(to, from, 8); break;
    default: break;
    }
}

scalar scalar_load(const void *address, keel_dtype t) {
    element_bits stored = {.wide = {0}};
    copy_element(&stored, address, t);
    switch (t) {
    case KEEL_BOOL: return (scalar){.i = stored.u8 != 0};
    case KEEL_UINT8: return (scalar){.i = stored.u8};
    case KEEL_UINT16: return (scalar){.i = stored.u16};
    case KEEL_UINT32: return (scalar){.i = stored.u32};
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
    element_bits stored = {.wide = value};
    switch (t) {
    case KEEL_BOOL: stored.u8 = value.i != 0; break;
    case KEEL_UINT8:
    case KEEL_INT8: stored.u8 = (uint8_t)value.i; break;
    case KEEL_UINT16:
    case KEEL_INT16: stored.i16 = (int16_t)value.i; break;
    case KEEL_UINT32:
    case KEEL_INT32: stored.i32 = (int32_t)value.i; break;
    case KEEL_FLOAT16: stored.u16 = float_to_float16((float)value.f); break;
    case KEEL_BFLOAT16: stored.u16 = float_to_bfloat16((float)value.f); break;
    case KEEL_FLOAT32: stored.f32 = (float)value.f; break;
    default: break;
    }
    copy_element(address, &stored, t);
}
