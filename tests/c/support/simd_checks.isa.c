#include "support/simd_checks.h"

#include <float.h>

#include "backends/cpu/simd/simd.h"
#include "support/guarded.h"
#include "support/test.h"

static const float awkward[] = {0.0f,    -0.0f,        1,       -1,       0.5f,     -0.5f,     1.5f,        2.5f,
                                -2.5f,   3.7f,         8388609, 65519,    65520,    1e-7f,     1.00390625f, 1.01171875f,
                                FLT_MIN, FLT_TRUE_MIN, FLT_MAX, -FLT_MAX, INFINITY, -INFINITY, NAN};

static void expect_lanes(vf32 actual, float expected) {
    float lanes[VF32_LANES];
    vf32_store(lanes, actual);
    for (int i = 0; i < VF32_LANES; i++) assert_true(isnan(expected) ? isnan(lanes[i]) : lanes[i] == expected);
}

static void expect_ints(vi32 actual, uint32_t expected) {
    int32_t lanes[VF32_LANES];
    vi32_store(lanes, actual);
    for (int i = 0; i < VF32_LANES; i++) assert_int_equal((uint32_t)lanes[i], expected);
}

static void expect_mask(vmask actual, bool expected) {
    assert_true(vmask_any(actual) == expected && vmask_all(actual) == expected);
    expect_lanes(vf32_select(actual, vf32_splat(1), vf32_zero()), expected);
}

static void check_pair(float a, float b) {
    vf32 x = vf32_splat(a), y = vf32_splat(b);
    expect_lanes(vf32_add(x, y), a + b);
    expect_lanes(vf32_sub(x, y), a - b);
    expect_lanes(vf32_mul(x, y), a * b);
    expect_lanes(vf32_div(x, y), a / b);
    expect_lanes(vf32_fma(x, y, x), VF32_HAS_FMA ? fmaf(a, b, a) : a * b + a);
    expect_lanes(vf32_fnma(x, y, x), VF32_HAS_FMA ? fmaf(-a, b, a) : a - a * b);
    expect_lanes(vf32_copysign(x, y), copysignf(a, b));
    float largest = isunordered(a, b) ? NAN : fmaxf(a, b), least = isunordered(a, b) ? NAN : fminf(a, b);
    expect_lanes(vf32_max(x, y), largest);
    expect_lanes(vf32_min(x, y), least);
    if (!isnan(b)) {
        expect_lanes(vf32_at_least(x, y), largest);
        expect_lanes(vf32_at_most(x, y), least);
    }
    expect_mask(vf32_eq(x, y), a == b);
    expect_mask(vf32_ne(x, y), a != b);
    expect_mask(vf32_lt(x, y), a < b);
    expect_mask(vf32_ge(x, y), a >= b);
    expect_mask(vmask_and(vf32_le(x, y), vf32_ge(x, y)), a == b);
    expect_mask(vmask_or(vf32_lt(x, y), vf32_eq(x, y)), a <= b);
    expect_mask(vmask_xor(vf32_le(x, y), vf32_eq(x, y)), a < b);
}

static void check_arithmetic(void) {
    for (size_t i = 0; i < COUNT_OF(awkward); i++) {
        float a = awkward[i];
        vf32 x = vf32_splat(a);
        expect_lanes(vf32_abs(x), fabsf(a));
        expect_lanes(vf32_neg(x), -a);
        expect_lanes(vf32_sqrt(x), sqrtf(a));
        expect_lanes(vf32_round(x), rintf(a));
        expect_lanes(vf32_floor(x), floorf(a));
        expect_lanes(vf32_ceil(x), ceilf(a));
        expect_lanes(vf32_trunc(x), truncf(a));
        if (fabsf(a) < 1e9f) expect_lanes(vf32_from_int(vf32_to_int(x)), truncf(a));
        for (size_t j = 0; j < COUNT_OF(awkward); j++) check_pair(a, awkward[j]);
    }
    for (int n = -252; n <= 254; n++) expect_lanes(vf32_scale(vf32_splat(1.3f), vf32_splat((float)n)), ldexpf(1.3f, n));
}

static void check_integers(void) {
    static const int32_t values[] = {0, 1, -1, 77, -65536, INT32_MAX, INT32_MIN};
    for (size_t i = 0; i < COUNT_OF(values) * COUNT_OF(values); i++) {
        int32_t a = values[i / COUNT_OF(values)], b = values[i % COUNT_OF(values)];
        uint32_t u = (uint32_t)a, v = (uint32_t)b;
        vi32 x = vi32_splat(a), y = vi32_splat(b);
        expect_ints(vi32_add(x, y), u + v);
        expect_ints(vi32_sub(x, y), u - v);
        expect_ints(vi32_mul(x, y), u * v);
        expect_ints(vi32_and(x, y), u & v);
        expect_ints(vi32_or(x, y), u | v);
        expect_ints(vi32_xor(x, y), u ^ v);
        expect_ints(vi32_shift_left(x, 5), u << 5);
        expect_ints(vi32_shift_right(x, 5), (uint32_t)(a >> 5));
        expect_ints(vi32_shift_right_logical(x, 5), u >> 5);
        expect_mask(vi32_eq(x, y), a == b);
        expect_mask(vi32_lt(x, y), a < b);
    }
}

static void check_halves(void) {
    uint16_t halves[VF32_LANES];
    for (uint32_t bits = 0; bits <= UINT16_MAX; bits++) {
        vi32_store_u16(halves, vi32_splat((int32_t)bits));
        expect_lanes(vf32_load_f16(halves), float16_to_float((uint16_t)bits));
        expect_lanes(vf32_load_bf16(halves), bfloat16_to_float((uint16_t)bits));
    }
    for (size_t i = 0; i < COUNT_OF(awkward); i++) {
        vf32_store_f16(halves, vf32_splat(awkward[i]));
        expect_lanes(vf32_load_f16(halves), float16_to_float(float_to_float16(awkward[i])));
        vf32_store_bf16(halves, vf32_splat(awkward[i]));
        expect_lanes(vf32_load_bf16(halves), bfloat16_to_float(float_to_bfloat16(awkward[i])));
    }
}

/* 1, 2, 3 and so on. */
static vf32 counting(void) {
    float lanes[VF32_LANES];
    for (int i = 0; i < VF32_LANES; i++) lanes[i] = (float)i + 1;
    return vf32_load(lanes);
}

static void check_partial_access(void) {
    guarded_buffer buffer = guarded_alloc(sizeof(vf32), GUARD_AFTER);
    void *end = (char *)buffer.data + sizeof(vf32);
    for (int n = 1; n <= VF32_LANES; n++) {
        vf32 kept = vf32_select(vmask_first(n), counting(), vf32_zero());
        expect_mask(vmask_xor(vmask_first(n), vf32_le(counting(), vf32_splat((float)n))), false);
        vf32_store_first((float *)end - n, counting(), n);
        expect_mask(vf32_eq(vf32_load_first((float *)end - n, n), kept), true);
        vf32_store_f16_first((uint16_t *)end - n, counting(), n);
        expect_mask(vf32_eq(vf32_load_f16_first((uint16_t *)end - n, n), kept), true);
        vf32_store_bf16_first((uint16_t *)end - n, counting(), n);
        expect_mask(vf32_eq(vf32_load_bf16_first((uint16_t *)end - n, n), kept), true);

        uint8_t *bytes = (uint8_t *)end - n;
        vmask_store_first(bytes, vmask_first(n - 1), n);
        for (int i = 0; i < n; i++) assert_int_equal(bytes[i], i < n - 1);
        bytes[n - 1] = 0x80;
        expect_mask(vmask_xor(vmask_load_first(bytes, n), vmask_first(n)), false);
    }
    guarded_free(&buffer);
}

static void check_across_lanes(void) {
    assert_true(2 * vf32_reduce_sum(counting()) == VF32_LANES * (VF32_LANES + 1));
    vf32 rows[VF32_LANES];
    for (int i = 0; i < VF32_LANES; i++) {
        vmask lane = vf32_eq(counting(), vf32_splat((float)i + 1));
        assert_true(vf32_reduce_max(vf32_select(lane, vf32_splat(99), counting())) == 99);
        assert_true(vf32_reduce_min(vf32_select(lane, vf32_splat(-99), counting())) == -99);
        assert_true(isnan(vf32_reduce_max(vf32_select(lane, vf32_splat(NAN), counting()))));
        assert_true(isnan(vf32_reduce_min(vf32_select(lane, vf32_splat(NAN), counting()))));
        expect_lanes(vf32_permute(counting(), vi32_splat(i)), (float)i + 1);
        rows[i] = vf32_add(counting(), vf32_splat(100 * ((float)i + 1)));
    }
    vf32_transpose(rows);
    for (int i = 0; i < VF32_LANES; i++) expect_lanes(vf32_fnma(counting(), vf32_splat(100), rows[i]), (float)i + 1);
}

const simd_checks ISA_NAME(simd_check_table) = {{
    [SIMD_ARITHMETIC] = check_arithmetic,
    [SIMD_INTEGERS] = check_integers,
    [SIMD_HALVES] = check_halves,
    [SIMD_PARTIAL_ACCESS] = check_partial_access,
    [SIMD_ACROSS_LANES] = check_across_lanes,
}};
