/* The vocabulary of simd.h for any processor, through the compiler's generic vectors. Include simd.h instead. */
#ifndef KEEL_BACKENDS_CPU_SIMD_PORTABLE_H
#define KEEL_BACKENDS_CPU_SIMD_PORTABLE_H

#define ISA_NAME(name) name##_portable
#define VF32_LANES 4
#define VF32_REGISTERS 16
#define VF32_HAS_FMA 0

typedef float vf32 __attribute__((vector_size(16)));
typedef int32_t vi32 __attribute__((vector_size(16)));
typedef uint32_t vu32 __attribute__((vector_size(16)));
typedef vi32 vmask;

static KEEL_INLINE vf32 vf32_splat(float x) { return (vf32){x, x, x, x}; }

static KEEL_INLINE vf32 vf32_load(const float *p) {
    vf32 x;
    memcpy(&x, p, sizeof x);
    return x;
}

static KEEL_INLINE void vf32_store(float *p, vf32 x) { memcpy(p, &x, sizeof x); }

static KEEL_INLINE vf32 vf32_load_first(const float *p, int64_t n) {
    return (vf32){n > 0 ? p[0] : 0.0f, n > 1 ? p[1] : 0.0f, n > 2 ? p[2] : 0.0f, n > 3 ? p[3] : 0.0f};
}

static KEEL_INLINE void vf32_store_first(float *p, vf32 x, int64_t n) {
    if (n > 0) p[0] = x[0];
    if (n > 1) p[1] = x[1];
    if (n > 2) p[2] = x[2];
    if (n > 3) p[3] = x[3];
}

/* Without an instruction for them, these conversions are too long to repeat in every unrolled loop. */
#define OUT_OF_LINE __attribute__((noinline, unused))

static OUT_OF_LINE vf32 vf32_load_f16(const uint16_t *p) {
    return (vf32){float16_to_float(p[0]), float16_to_float(p[1]), float16_to_float(p[2]), float16_to_float(p[3])};
}

static OUT_OF_LINE void vf32_store_f16(uint16_t *p, vf32 x) {
    for (int i = 0; i < VF32_LANES; i++) p[i] = float_to_float16(x[i]);
}

static KEEL_INLINE vi32 vi32_splat(int32_t x) { return (vi32){x, x, x, x}; }
static KEEL_INLINE vi32 vi32_load(const int32_t *p) { return (vi32){p[0], p[1], p[2], p[3]}; }
static KEEL_INLINE void vi32_store(int32_t *p, vi32 x) { memcpy(p, &x, sizeof x); }
static KEEL_INLINE vi32 vi32_load_u16(const uint16_t *p) { return (vi32){p[0], p[1], p[2], p[3]}; }

static KEEL_INLINE void vi32_store_u16(uint16_t *p, vi32 x) {
    for (int i = 0; i < VF32_LANES; i++) p[i] = (uint16_t)x[i];
}

static KEEL_INLINE vi32 vi32_load_i8(const int8_t *p) { return (vi32){p[0], p[1], p[2], p[3]}; }
static KEEL_INLINE vi32 vi32_load_u8(const uint8_t *p) { return (vi32){p[0], p[1], p[2], p[3]}; }

static KEEL_INLINE void vi32_store_bytes(void *p, vi32 x) {
    for (int i = 0; i < VF32_LANES; i++) ((uint8_t *)p)[i] = (uint8_t)x[i];
}

static KEEL_INLINE vmask vmask_load(const uint8_t *p) { return (vi32){p[0], p[1], p[2], p[3]} != 0; }

static KEEL_INLINE void vmask_store(uint8_t *p, vmask m) {
    for (int i = 0; i < VF32_LANES; i++) p[i] = m[i] != 0;
}

static KEEL_INLINE vmask vmask_and(vmask a, vmask b) { return a & b; }
static KEEL_INLINE vmask vmask_or(vmask a, vmask b) { return a | b; }
static KEEL_INLINE vmask vmask_xor(vmask a, vmask b) { return a ^ b; }
static KEEL_INLINE vmask vmask_not(vmask m) { return ~m; }
static KEEL_INLINE bool vmask_any(vmask m) { return (m[0] | m[1] | m[2] | m[3]) != 0; }

static KEEL_INLINE vmask vf32_eq(vf32 a, vf32 b) { return a == b; }
static KEEL_INLINE vmask vf32_ne(vf32 a, vf32 b) { return a != b; }
static KEEL_INLINE vmask vf32_lt(vf32 a, vf32 b) { return a < b; }
static KEEL_INLINE vmask vf32_le(vf32 a, vf32 b) { return a <= b; }
static KEEL_INLINE vmask vi32_eq(vi32 a, vi32 b) { return a == b; }
static KEEL_INLINE vmask vi32_lt(vi32 a, vi32 b) { return a < b; }
static KEEL_INLINE vf32 vf32_select(vmask m, vf32 a, vf32 b) { return (vf32)((m & (vi32)a) | (~m & (vi32)b)); }

static KEEL_INLINE vf32 vf32_add(vf32 a, vf32 b) { return a + b; }
static KEEL_INLINE vf32 vf32_sub(vf32 a, vf32 b) { return a - b; }
static KEEL_INLINE vf32 vf32_mul(vf32 a, vf32 b) { return a * b; }
static KEEL_INLINE vf32 vf32_div(vf32 a, vf32 b) { return a / b; }
static KEEL_INLINE vf32 vf32_fma(vf32 a, vf32 b, vf32 c) { return a * b + c; }
static KEEL_INLINE vf32 vf32_fnma(vf32 a, vf32 b, vf32 c) { return c - a * b; }

static KEEL_INLINE vf32 each_lane(float (*function)(float), vf32 x) {
    return (vf32){function(x[0]), function(x[1]), function(x[2]), function(x[3])};
}

static KEEL_INLINE vf32 vf32_sqrt(vf32 x) { return each_lane(sqrtf, x); }
static KEEL_INLINE vf32 vf32_round(vf32 x) { return each_lane(rintf, x); }
static KEEL_INLINE vf32 vf32_floor(vf32 x) { return each_lane(floorf, x); }
static KEEL_INLINE vf32 vf32_ceil(vf32 x) { return each_lane(ceilf, x); }
static KEEL_INLINE vf32 vf32_trunc(vf32 x) { return each_lane(truncf, x); }

static KEEL_INLINE vf32 vf32_at_least(vf32 x, vf32 low) { return vf32_select(x < low, low, x); }
static KEEL_INLINE vf32 vf32_at_most(vf32 x, vf32 high) { return vf32_select(x > high, high, x); }
static KEEL_INLINE vf32 vf32_max(vf32 a, vf32 b) { return vf32_select((a < b) | vf32_ne(b, b), b, a); }
static KEEL_INLINE vf32 vf32_min(vf32 a, vf32 b) { return vf32_select((a > b) | vf32_ne(b, b), b, a); }

static KEEL_INLINE vi32 vf32_bits(vf32 x) { return (vi32)x; }
static KEEL_INLINE vf32 vf32_from_bits(vi32 x) { return (vf32)x; }
static KEEL_INLINE vf32 vf32_from_int(vi32 x) { return __builtin_convertvector(x, vf32); }

static KEEL_INLINE vi32 vf32_to_int(vf32 x) {
    vmask in_range = (x >= -0x1p31f) & (x < 0x1p31f);
    return __builtin_convertvector(vf32_select(in_range, x, vf32_splat(0.0f)), vi32);
}

static KEEL_INLINE vi32 vi32_add(vi32 a, vi32 b) { return (vi32)((vu32)a + (vu32)b); }
static KEEL_INLINE vi32 vi32_sub(vi32 a, vi32 b) { return (vi32)((vu32)a - (vu32)b); }
static KEEL_INLINE vi32 vi32_mul(vi32 a, vi32 b) { return (vi32)((vu32)a * (vu32)b); }
static KEEL_INLINE vi32 vi32_max(vi32 a, vi32 b) { return (a & (a > b)) | (b & (a <= b)); }
static KEEL_INLINE vi32 vi32_and(vi32 a, vi32 b) { return a & b; }
static KEEL_INLINE vi32 vi32_or(vi32 a, vi32 b) { return a | b; }
static KEEL_INLINE vi32 vi32_xor(vi32 a, vi32 b) { return a ^ b; }
static KEEL_INLINE vi32 vi32_shift_left(vi32 x, int count) { return (vi32)((vu32)x << count); }
static KEEL_INLINE vi32 vi32_shift_right(vi32 x, int count) { return x >> count; }
static KEEL_INLINE vi32 vi32_shift_right_logical(vi32 x, int count) { return (vi32)((vu32)x >> count); }

static KEEL_INLINE float fold_lanes(vf32 (*combine)(vf32, vf32), vf32 x) {
    x = combine(x, (vf32){x[2], x[3], x[0], x[1]});
    return combine(x, (vf32){x[1], x[0], x[3], x[2]})[0];
}

static KEEL_INLINE float vf32_reduce_sum(vf32 x) { return fold_lanes(vf32_add, x); }
static KEEL_INLINE float vf32_reduce_max(vf32 x) { return fold_lanes(vf32_max, x); }
static KEEL_INLINE float vf32_reduce_min(vf32 x) { return fold_lanes(vf32_min, x); }

static KEEL_INLINE void vf32_transpose(vf32 rows[VF32_LANES]) {
    vf32 a = rows[0], b = rows[1], c = rows[2], d = rows[3];
    KEEL_UNROLL
    for (int i = 0; i < VF32_LANES; i++) rows[i] = (vf32){a[i], b[i], c[i], d[i]};
}

static KEEL_INLINE vf32 vf32_permute(vf32 x, vi32 lanes) {
    return (vf32){x[lanes[0]], x[lanes[1]], x[lanes[2]], x[lanes[3]]};
}

static KEEL_INLINE vf32 vf32_swap_lanes(vf32 x, int distance) {
    return (vf32){x[distance], x[1 ^ distance], x[2 ^ distance], x[3 ^ distance]};
}

#endif
