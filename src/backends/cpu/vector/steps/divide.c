#include "backends/cpu/vector/steps/divide.h"

__extension__ typedef unsigned __int128 uint128;

static uint64_t negated_if(uint64_t mask, uint64_t x) { return (x ^ mask) - mask; }
static uint64_t sign_mask(int64_t x) { return x < 0 ? UINT64_MAX : 0; }

/* Barrett's method, for a dividend of at most 2^63: the product with the reciprocal is short by at most 1. */
static uint64_t quotient_by_reciprocal(uint64_t dividend, uint64_t divisor, uint64_t reciprocal) {
    uint64_t quotient = (uint64_t)((uint128)dividend * reciprocal >> 64);
    return quotient + (dividend - quotient * divisor >= divisor);
}

/* Magnitudes are divided, so that INT64_MIN / -1 wraps. */
static KEEL_INLINE bool divide_each(bool has_one_divisor, map_opcode opcode, int64_t *result, const int64_t *x,
                                    int64_t x_mask, const int64_t *y, int64_t count) {
    uint64_t floors = opcode == MAP_DIV_FLOOR || opcode == MAP_REMAINDER ? UINT64_MAX : 0;
    int64_t first = y[0];
    if (first == 0) return false;
    uint64_t reciprocal = UINT64_MAX / negated_if(sign_mask(first), (uint64_t)first);
    for (int64_t i = 0; i < count; i++) {
        int64_t a = x[i & x_mask], b = has_one_divisor ? first : y[i];
        if (b == 0) return false;
        uint64_t dividend = negated_if(sign_mask(a), (uint64_t)a), divisor = negated_if(sign_mask(b), (uint64_t)b);
        uint64_t quotient =
            has_one_divisor ? quotient_by_reciprocal(dividend, divisor, reciprocal) : dividend / divisor;
        uint64_t is_negative = sign_mask(a ^ b);
        quotient = negated_if(is_negative, quotient + (floors & is_negative & (quotient * divisor != dividend)));
        result[i] = (int64_t)(opcode <= MAP_DIV_FLOOR ? quotient : (uint64_t)a - quotient * (uint64_t)b);
    }
    return true;
}

bool divide_int64(map_opcode opcode, int64_t *result, const int64_t *x, int64_t x_mask, const int64_t *y,
                  int64_t y_mask, int64_t count) {
    return y_mask == 0 ? divide_each(true, opcode, result, x, x_mask, y, count)
                       : divide_each(false, opcode, result, x, x_mask, y, count);
}
