/* The steps of integers and bool. A chain does the others in a wider dtype, or writes them in terms of these. */
#include "backends/cpu/vector/steps/divide.h"
#include "backends/cpu/vector/steps/loops.h"

/* ---- Bits, of any dtype ---- */

DEFINE_STEP(copy, vi64, 1, a)
DEFINE_STEP(bitwise_and, vi64, 2, a &b)
DEFINE_STEP(bitwise_or, vi64, 2, a | b)
DEFINE_STEP(bitwise_xor, vi64, 2, a ^ b)
DEFINE_STEP(where_8, int8s, 3, vi64_select((vi64)(a == 0), (vi64)c, (vi64)b))

static bool where_16(const step *s, char *const *bases, int64_t count) {
    step_operand condition = operand_of(s, 0, bases), a = operand_of(s, 1, bases), b = operand_of(s, 2, bases);
    char *result = result_of(s, bases);
    for (int64_t at = 0; at < 2 * count; at += VECTOR_BYTES) {
        int8_t truths __attribute__((vector_size(sizeof(vf32) / 2)));
        memcpy(&truths, address_in(condition, at / 2), sizeof truths);
        vi64 is_false = (vi64) __builtin_convertvector(truths == 0, int16s);
        vi64_store(result + at, vi64_select(is_false, vector_in(b, at), vector_in(a, at)));
    }
    return true;
}

static KEEL_INLINE bool choose_wide(int64_t size, const step *s, char *const *bases, int64_t count) {
    step_operand condition = operand_of(s, 0, bases), a = operand_of(s, 1, bases), b = operand_of(s, 2, bases);
    char *result = result_of(s, bases);
    for (int64_t i = 0; i < count; i += VF32_LANES) {
        vi32 is_false = (vi32)((int32s)vi32_load_u8(address_in(condition, i)) == 0);
        KEEL_UNROLL
        for (int half = 0; half < size / 4; half++) {
            int64_t at = i * size + half * VECTOR_BYTES;
            vi64 mask = size == 4 ? (vi64)is_false : vi64_from_half(is_false, half);
            vi64_store(result + at, vi64_select(mask, vector_in(b, at), vector_in(a, at)));
        }
    }
    return true;
}

static bool where_32(const step *s, char *const *bases, int64_t count) { return choose_wide(4, s, bases, count); }
static bool where_64(const step *s, char *const *bases, int64_t count) { return choose_wide(8, s, bases, count); }

static step_function find_where(size_t element_size) {
    return element_size == 1 ? where_8 : element_size == 2 ? where_16 : element_size == 4 ? where_32 : where_64;
}

/* ---- Arithmetic and comparisons ---- */

/* x86 cannot shift each byte by its own amount, so this shifts by 1, 2 and 4 where the amount has that bit. */
static KEEL_INLINE uint8s shifted_bytes(uint8s x, uint8s amount, bool is_left) {
    KEEL_UNROLL
    for (uint8_t bit = 1; bit < 8; bit *= 2)
        x = (uint8s)vi64_select((vi64)((amount & bit) == 0), (vi64)x, (vi64)(is_left ? x << bit : x >> bit));
    return x & (uint8s)((amount & 0xf8) == 0);
}

/* X(opcode, the dtype, the step's name, type of the lanes, expression). Unsigned lanes wrap. */
#define ARITHMETIC(X)                                                                             \
    X(MAP_ADD, KEEL_INT8, add_8, uint8s, a + b)                                                   \
    X(MAP_ADD, KEEL_INT16, add_16, uint16s, a + b)                                                \
    X(MAP_ADD, KEEL_INT32, add_32, uint32s, a + b)                                                \
    X(MAP_ADD, KEEL_INT64, add_64, vu64, a + b)                                                   \
    X(MAP_SUB, KEEL_INT8, sub_8, uint8s, a - b)                                                   \
    X(MAP_SUB, KEEL_INT16, sub_16, uint16s, a - b)                                                \
    X(MAP_SUB, KEEL_INT32, sub_32, uint32s, a - b)                                                \
    X(MAP_SUB, KEEL_INT64, sub_64, vu64, a - b)                                                   \
    X(MAP_MUL, KEEL_INT8, mul_8, uint16s, (a * b & 0xff) | (a >> 8) * (b & 0xff00))               \
    X(MAP_MUL, KEEL_INT16, mul_16, uint16s, a *b)                                                 \
    X(MAP_MUL, KEEL_INT32, mul_32, uint32s, a *b)                                                 \
    X(MAP_MUL, KEEL_INT64, mul_64, vu64, a *b)                                                    \
    X(MAP_MAX, KEEL_UINT8, max_u8, uint8s, vi64_select((vi64)(a < b), (vi64)b, (vi64)a))          \
    X(MAP_MAX, KEEL_INT8, max_8, int8s, vi64_select((vi64)(a < b), (vi64)b, (vi64)a))             \
    X(MAP_MAX, KEEL_INT16, max_16, int16s, vi64_select((vi64)(a < b), (vi64)b, (vi64)a))          \
    X(MAP_MAX, KEEL_INT32, max_32, int32s, vi64_select((vi64)(a < b), (vi64)b, (vi64)a))          \
    X(MAP_MAX, KEEL_INT64, max_64, vi64, vi64_select(a < b, b, a))                                \
    X(MAP_MIN, KEEL_UINT8, min_u8, uint8s, vi64_select((vi64)(a < b), (vi64)a, (vi64)b))          \
    X(MAP_MIN, KEEL_INT8, min_8, int8s, vi64_select((vi64)(a < b), (vi64)a, (vi64)b))             \
    X(MAP_MIN, KEEL_INT16, min_16, int16s, vi64_select((vi64)(a < b), (vi64)a, (vi64)b))          \
    X(MAP_MIN, KEEL_INT32, min_32, int32s, vi64_select((vi64)(a < b), (vi64)a, (vi64)b))          \
    X(MAP_MIN, KEEL_INT64, min_64, vi64, vi64_select(a < b, a, b))                                \
    /* A negative amount shifts everything out, as one past the width does. */                    \
    X(MAP_SHIFT_LEFT, KEEL_INT8, shift_left_8, uint8s, shifted_bytes(a, b, true))                 \
    X(MAP_SHIFT_RIGHT, KEEL_UINT8, shift_right_u8, uint8s, shifted_bytes(a, b, false))            \
    X(MAP_SHIFT_LEFT, KEEL_INT32, shift_left_32, uint32s, a << (b & 31) & (uint32s)(b >> 5 == 0)) \
    X(MAP_SHIFT_LEFT, KEEL_INT64, shift_left_64, vu64, a << (b & 63) & (vu64)(b >> 6 == 0))       \
    X(MAP_SHIFT_RIGHT, KEEL_INT32, shift_right_32, int32s, a >> ((b | ((b & ~31) != 0)) & 31))    \
    X(MAP_SHIFT_RIGHT, KEEL_INT64, shift_right_64, vi64, a >> ((b | ((b & ~63) != 0)) & 63))

#define COMPARISONS(X)                       \
    X(MAP_EQ, KEEL_INT8, eq_8, int8s, ==)    \
    X(MAP_EQ, KEEL_INT32, eq_32, int32s, ==) \
    X(MAP_EQ, KEEL_INT64, eq_64, vi64, ==)   \
    X(MAP_NE, KEEL_INT8, ne_8, int8s, !=)    \
    X(MAP_NE, KEEL_INT32, ne_32, int32s, !=) \
    X(MAP_NE, KEEL_INT64, ne_64, vi64, !=)   \
    X(MAP_LT, KEEL_UINT8, lt_u8, uint8s, <)  \
    X(MAP_LT, KEEL_INT8, lt_8, int8s, <)     \
    X(MAP_LT, KEEL_INT32, lt_32, int32s, <)  \
    X(MAP_LT, KEEL_INT64, lt_64, vi64, <)    \
    X(MAP_LE, KEEL_UINT8, le_u8, uint8s, <=) \
    X(MAP_LE, KEEL_INT8, le_8, int8s, <=)    \
    X(MAP_LE, KEEL_INT32, le_32, int32s, <=) \
    X(MAP_LE, KEEL_INT64, le_64, vi64, <=)

#define DEFINE_ARITHMETIC(opcode, dtype, name, type, expression) DEFINE_STEP(name, type, 2, expression)
#define DEFINE_RELATION(opcode, dtype, name, type, relation) DEFINE_COMPARISON(name, type, relation)
ARITHMETIC(DEFINE_ARITHMETIC)
COMPARISONS(DEFINE_RELATION)

/* ---- The four divisions of int64 ---- */

static KEEL_INLINE bool is_floored(const step *s) { return s->opcode == MAP_DIV_FLOOR || s->opcode == MAP_REMAINDER; }
static KEEL_INLINE bool gives_quotient(const step *s) { return s->opcode <= MAP_DIV_FLOOR; }

/* Below 2^50, a rounded quotient of doubles never reaches the next whole number. Returns how many elements it did. */
static KEEL_INLINE int64_t divide_small(const step *s, int64_t *result, step_operand a, step_operand b, int64_t count) {
    if (!VF32_HAS_FMA) return 0;
    bool floors = is_floored(s), keeps_quotient = gives_quotient(s);
    int64_t i = 0;
    for (; i + VF64_LANES <= count; i += VF64_LANES) {
        vi64 x = vector_in(a, i * 8), y = vector_in(b, i * 8);
        vu64 offset = (vu64)vi64_splat((int64_t)1 << 50);
        if (vi64_any((vi64)((((vu64)x + offset) | ((vu64)y + offset)) >> 51) | (y == 0))) break;
        vf64 dividend = vf64_from_small(x), divisor = vf64_from_small(y), ratio = dividend / divisor;
        vf64 quotient = floors ? vf64_floor(ratio) : vf64_trunc(ratio);
        vi64_store(result + i, vi64_from_small(keeps_quotient ? quotient : vf64_fnma(quotient, divisor, dividend)));
    }
    return i;
}

static bool divide(const step *s, char *const *bases, int64_t count) {
    step_operand a = operand_of(s, 0, bases), b = operand_of(s, 1, bases);
    int64_t *result = (int64_t *)result_of(s, bases);
    int64_t done = divide_small(s, result, a, b, count);
    return done == count || divide_int64((map_opcode)s->opcode, result + done, address_in(a, done * 8), a.mask,
                                         address_in(b, done * 8), b.mask, count - done);
}

/* ---- Finding them ---- */

static bool ignores_sign(map_opcode opcode) {
    return opcode == MAP_ADD || opcode == MAP_SUB || opcode == MAP_MUL || opcode == MAP_EQ || opcode == MAP_NE ||
           opcode == MAP_SHIFT_LEFT;
}

static step_function find(map_opcode opcode, keel_dtype dtype) {
    static const keel_dtype signed_of_size[] = {[1] = KEEL_INT8, [2] = KEEL_INT16, [4] = KEEL_INT32, [8] = KEEL_INT64};
    if (opcode == MAP_AND) return bitwise_and;
    if (opcode == MAP_OR) return bitwise_or;
    if (opcode == MAP_XOR) return bitwise_xor;
    if (opcode >= MAP_DIV_TRUNC && opcode <= MAP_REMAINDER) return dtype == KEEL_INT64 ? divide : NULL;
    if (ignores_sign(opcode) || dtype == KEEL_BOOL) dtype = signed_of_size[keel_dtype_size(dtype)];
#define CASE(its_opcode, its_dtype, name, ...) \
    case (its_opcode)*DTYPE_COUNT + (its_dtype): return name;
    switch ((int)opcode * DTYPE_COUNT + (int)dtype) {
        ARITHMETIC(CASE)
        COMPARISONS(CASE)
    default: return NULL;
    }
}

const integer_steps ISA_NAME(integer_table) = {find, find_where, copy};
