/* The steps that change a dtype. A chain composes any other cast from two or three of these. */
#include "backends/cpu/vector/chain.h"
#include "backends/cpu/vector/lanes.h"
#include "backends/cpu/vector/steps/loops.h"

/* ---- VF32_LANES elements of any size ---- */

/* Elements of up to 32 bits fill the lanes of `low`, integers as int32 and halves as float32. */
typedef struct lanes {
    vi64 low, high;
} lanes;

static KEEL_INLINE int64_t size_of(keel_dtype dtype) {
    if (dtype == KEEL_INT8 || dtype == KEEL_UINT8) return 1;
    if (dtype == KEEL_INT16 || dtype == KEEL_UINT16 || dtype_is_half(dtype)) return 2;
    return dtype == KEEL_INT64 || dtype == KEEL_FLOAT64 ? 8 : 4;
}

static KEEL_INLINE lanes load_lanes(keel_dtype dtype, step_operand x, int64_t index) {
    int64_t offset = index * size_of(dtype);
    const void *p = address_in(x, offset);
    switch (dtype) {
    case KEEL_INT8: return (lanes){(vi64)vi32_load_i8(p)};
    case KEEL_UINT8: return (lanes){(vi64)vi32_load_u8(p)};
    case KEEL_INT16: return (lanes){(vi64)vi32_shift_right(vi32_shift_left(vi32_load_u16(p), 16), 16)};
    case KEEL_UINT16: return (lanes){(vi64)vi32_load_u16(p)};
    case KEEL_FLOAT16: return (lanes){(vi64)vf32_load_f16(p)};
    case KEEL_BFLOAT16: return (lanes){(vi64)vf32_load_bf16(p)};
    default: return (lanes){vi64_load(p), size_of(dtype) == 8 ? vector_in(x, offset + VECTOR_BYTES) : (vi64){0}};
    }
}

static KEEL_INLINE void store_lanes(keel_dtype dtype, void *p, lanes x) {
    switch (dtype) {
    case KEEL_INT8: vi32_store_bytes(p, (vi32)x.low); break;
    case KEEL_INT16: vi32_store_u16(p, (vi32)x.low); break;
    case KEEL_FLOAT16: vf32_store_f16(p, (vf32)x.low); break;
    case KEEL_BFLOAT16: vf32_store_bf16(p, (vf32)x.low); break;
    default:
        vi64_store(p, x.low);
        if (size_of(dtype) == 8) vi64_store((char *)p + VECTOR_BYTES, x.high);
    }
}

/* ---- Conversions ---- */

static KEEL_INLINE lanes same(lanes x) { return x; }
static KEEL_INLINE lanes sign_extended(lanes x) {
    return (lanes){vi64_from_half((vi32)x.low, 0), vi64_from_half((vi32)x.low, 1)};
}

static KEEL_INLINE lanes zero_extended(lanes x) {
    x = sign_extended(x);
    return (lanes){x.low & UINT32_MAX, x.high & UINT32_MAX};
}

static KEEL_INLINE lanes low_words(lanes x) { return (lanes){(vi64)vi32_from_pair(x.low, x.high)}; }
static KEEL_INLINE lanes int32_to_float(lanes x) { return (lanes){(vi64)vf32_from_int((vi32)x.low)}; }
static KEEL_INLINE lanes double_to_float(lanes x) { return (lanes){(vi64)vf32_from_pair((vf64)x.low, (vf64)x.high)}; }

static KEEL_INLINE lanes float_to_double(lanes x) {
    return (lanes){(vi64)vf64_from_half((vf32)x.low, 0), (vi64)vf64_from_half((vf32)x.low, 1)};
}

static KEEL_INLINE lanes int32_to_double(lanes x) {
    x = sign_extended(x);
    return (lanes){(vi64)vf64_from_small(x.low), (vi64)vf64_from_small(x.high)};
}

/* Whether every lane is in [-2^51, 2^51), and so can be converted by an addition. */
static KEEL_INLINE bool are_small(lanes x) {
    vu64 offset = (vu64)vi64_splat((int64_t)1 << 51);
    return !vi64_any((vi64)((((vu64)x.low + offset) | ((vu64)x.high + offset)) >> 52));
}

static KEEL_INLINE lanes int64_to_double(lanes x) {
    if (are_small(x)) return (lanes){(vi64)vf64_from_small(x.low), (vi64)vf64_from_small(x.high)};
    return (lanes){(vi64) __builtin_convertvector(x.low, vf64), (vi64) __builtin_convertvector(x.high, vf64)};
}

/* A large integer would be rounded twice on its way through a double. */
static KEEL_INLINE lanes int64_to_float(lanes x) {
    if (are_small(x)) return double_to_float(int64_to_double(x));
    int64_t integers[VF32_LANES];
    float floats[VF32_LANES];
    store_lanes(KEEL_INT64, integers, x);
    for (int i = 0; i < VF32_LANES; i++) floats[i] = (float)integers[i];
    return (lanes){vi64_load(floats)};
}

/* As on x86-64, NaN and whatever is out of range give the least integer, here and below. */
static KEEL_INLINE lanes float_to_int32(lanes x) {
    vmask fits = vf32_lt(vf32_abs((vf32)x.low), vf32_splat(0x1p31f));
    return (lanes){(vi64)vi32_select(fits, vf32_to_int((vf32)x.low), vi32_splat(INT32_MIN))};
}

static KEEL_INLINE vf64 within(vf64 x, double limit) { return vf64_select(vf64_abs(x) < limit, x, vf64_splat(-limit)); }

static KEEL_INLINE vi64 truncated_small(vf64 x) {
    return VF32_HAS_FMA ? vi64_from_small(vf64_trunc(x)) : __builtin_convertvector(x, vi64);
}

static KEEL_INLINE lanes double_to_int32(lanes x) {
    return low_words(
        (lanes){truncated_small(within((vf64)x.low, 0x1p31)), truncated_small(within((vf64)x.high, 0x1p31))});
}

static KEEL_INLINE vi64 truncated(vf64 x) {
    if (!vi64_any(~(vf64_abs(x) < 0x1p51))) return truncated_small(x);
    return __builtin_convertvector(within(x, 0x1p63), vi64);
}

static KEEL_INLINE lanes double_to_int64(lanes x) { return (lanes){truncated((vf64)x.low), truncated((vf64)x.high)}; }

static KEEL_INLINE vf32 nearest_float16(vf32 x) {
    uint16_t halves[VF32_LANES];
    vf32_store_f16(halves, x);
    return vf32_load_f16(halves);
}

DEFINE_STEP(round_float16, vf32, 1, nearest_float16(a))
DEFINE_STEP(round_bfloat16, vf32, 1, vf32_from_bf16_bits(vf32_to_bf16_bits(a)))

/* ---- Steps ---- */

static KEEL_INLINE bool cast_blocks(keel_dtype from, keel_dtype to, lanes (*convert)(lanes), const step *s,
                                    char *const *bases, int64_t count) {
    step_operand x = operand_of(s, 0, bases);
    char *result = result_of(s, bases);
    for (int64_t i = 0; i < count; i += VF32_LANES) {
        store_lanes(to, result + i * size_of(to), convert(load_lanes(from, x, i)));
    }
    return true;
}

/* X(the step's name, from, to, conversion) */
#define CASTS(X)                                                         \
    X(int8_to_int32_step, KEEL_INT8, KEEL_INT32, same)                   \
    X(uint8_to_int32_step, KEEL_UINT8, KEEL_INT32, same)                 \
    X(int16_to_int32_step, KEEL_INT16, KEEL_INT32, same)                 \
    X(uint16_to_int32_step, KEEL_UINT16, KEEL_INT32, same)               \
    X(int32_to_int8_step, KEEL_INT32, KEEL_INT8, same)                   \
    X(int32_to_int16_step, KEEL_INT32, KEEL_INT16, same)                 \
    X(uint8_to_int64_step, KEEL_UINT8, KEEL_INT64, sign_extended)        \
    X(int32_to_int64_step, KEEL_INT32, KEEL_INT64, sign_extended)        \
    X(uint32_to_int64_step, KEEL_UINT32, KEEL_INT64, zero_extended)      \
    X(int64_to_int32_step, KEEL_INT64, KEEL_INT32, low_words)            \
    X(int8_to_float_step, KEEL_INT8, KEEL_FLOAT32, int32_to_float)       \
    X(uint8_to_float_step, KEEL_UINT8, KEEL_FLOAT32, int32_to_float)     \
    X(int32_to_float_step, KEEL_INT32, KEEL_FLOAT32, int32_to_float)     \
    X(int64_to_float_step, KEEL_INT64, KEEL_FLOAT32, int64_to_float)     \
    X(int32_to_double_step, KEEL_INT32, KEEL_FLOAT64, int32_to_double)   \
    X(int64_to_double_step, KEEL_INT64, KEEL_FLOAT64, int64_to_double)   \
    X(float_to_int8_step, KEEL_FLOAT32, KEEL_INT8, float_to_int32)       \
    X(float_to_int32_step, KEEL_FLOAT32, KEEL_INT32, float_to_int32)     \
    X(double_to_int32_step, KEEL_FLOAT64, KEEL_INT32, double_to_int32)   \
    X(double_to_int64_step, KEEL_FLOAT64, KEEL_INT64, double_to_int64)   \
    X(float_to_double_step, KEEL_FLOAT32, KEEL_FLOAT64, float_to_double) \
    X(double_to_float_step, KEEL_FLOAT64, KEEL_FLOAT32, double_to_float) \
    X(float16_to_float_step, KEEL_FLOAT16, KEEL_FLOAT32, same)           \
    X(bfloat16_to_float_step, KEEL_BFLOAT16, KEEL_FLOAT32, same)         \
    X(float_to_float16_step, KEEL_FLOAT32, KEEL_FLOAT16, same)           \
    X(float_to_bfloat16_step, KEEL_FLOAT32, KEEL_BFLOAT16, same)

#define DEFINE_CAST(name, from, to, convert)                             \
    static bool name(const step *s, char *const *bases, int64_t count) { \
        return cast_blocks(from, to, convert, s, bases, count);          \
    }
CASTS(DEFINE_CAST)

static step_function find(keel_dtype from, keel_dtype to) {
    if (from == KEEL_BOOL) from = KEEL_UINT8;
    /* A float that int32 cannot hold has a low byte of 0, whichever integer it passes through. */
    if (to == KEEL_UINT8) to = KEEL_INT8;
    if (to == KEEL_UINT16) to = KEEL_INT16;
#define CASE(name, its_from, its_to, convert) \
    case (its_from)*DTYPE_COUNT + (its_to): return name;
    switch ((int)from * DTYPE_COUNT + (int)to) {
        CASTS(CASE)
    default: return NULL;
    }
}

/* ---- One operation on bfloat16. Its even and its odd elements become floats with no shuffle. ---- */

static KEEL_INLINE uint32s rounded_high_half(vf32 x) {
    uint32s bits = (uint32s)x;
    return (bits + 0x7fff + (bits >> 16 & 1)) | (uint32s)floats_are_nan((vi64)x);
}

static KEEL_INLINE bool operate_on_bfloat16(vf32 (*formula)(vf32, vf32), const step *s, char *const *bases,
                                            int64_t count) {
    step_operand a = operand_of(s, 0, bases), b = operand_of(s, 1, bases);
    uint32_t a_shift = s->operands[0].base == CHAIN_CONSTANTS ? 0 : 16,
             b_shift = s->operands[1].base == CHAIN_CONSTANTS ? 0 : 16;
    char *result = result_of(s, bases);
    for (int64_t i = 0; i < 2 * count; i += VECTOR_BYTES) {
        uint32s x = (uint32s)vector_in(a, i), y = (uint32s)vector_in(b, i);
        vf32 even = formula((vf32)(x << a_shift), (vf32)(y << b_shift));
        vf32 odd = formula((vf32)(x & UINT32_MAX << a_shift), (vf32)(y & UINT32_MAX << b_shift));
        vi64_store(result + i, (vi64)(rounded_high_half(even) >> 16 | (rounded_high_half(odd) & 0xffff0000)));
    }
    return true;
}

static KEEL_INLINE vf32 root_of_first(vf32 x, vf32 unused) { return (void)unused, vf32_sqrt(x); }
static KEEL_INLINE vf32 rounded_first(vf32 x, vf32 unused) { return (void)unused, vf32_round(x); }

#define ON_BFLOAT16(X)                        \
    X(MAP_ADD, add_bfloat16, vf32_add)        \
    X(MAP_SUB, sub_bfloat16, vf32_sub)        \
    X(MAP_MUL, mul_bfloat16, vf32_mul)        \
    X(MAP_DIV, div_bfloat16, vf32_div)        \
    X(MAP_MAX, max_bfloat16, vf32_max)        \
    X(MAP_SQRT, sqrt_bfloat16, root_of_first) \
    X(MAP_ROUND, round_to_whole_bfloat16, rounded_first)

#define DEFINE_ON_BFLOAT16(opcode, name, formula)                        \
    static bool name(const step *s, char *const *bases, int64_t count) { \
        return operate_on_bfloat16(formula, s, bases, count);            \
    }
ON_BFLOAT16(DEFINE_ON_BFLOAT16)

static step_function find_on_bfloat16(map_opcode opcode) {
#define TRY_OPCODE(its_opcode, name, formula) \
    if (opcode == (its_opcode)) return name;
    ON_BFLOAT16(TRY_OPCODE)
    return NULL;
}

/* ---- Runs of halves, for other kernels ---- */

static void widen(float *to, keel_dtype dtype, const void *from, int64_t count) {
    if (dtype == KEEL_FLOAT16) {
        widen_run(to, KEEL_FLOAT16, from, 0, count);
    } else {
        widen_run(to, KEEL_BFLOAT16, from, 0, count);
    }
}

static void narrow(void *to, keel_dtype dtype, const float *from, int64_t count) {
    uint16_t *halves = to;
    int64_t rest = count % VF32_LANES, whole = count - rest;
    if (dtype == KEEL_FLOAT16) {
        for (int64_t i = 0; i < whole; i += VF32_LANES) vf32_store_f16(halves + i, vf32_load(from + i));
        if (rest) vf32_store_f16_first(halves + whole, vf32_load_first(from + whole, rest), rest);
    } else {
        for (int64_t i = 0; i < whole; i += VF32_LANES) vf32_store_bf16(halves + i, vf32_load(from + i));
        if (rest) vf32_store_bf16_first(halves + whole, vf32_load_first(from + whole, rest), rest);
    }
}

const cast_steps ISA_NAME(cast_table) = {find, round_float16, round_bfloat16, find_on_bfloat16, widen, narrow};
