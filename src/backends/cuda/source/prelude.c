/* What all kernels share. It includes no header, since NVRTC has none of its own. */
#include "backends/cuda/source/kernel.h"
#include "base/philox.h"

#undef bool /* C's macro would be expanded into the C++ */

#define QUOTE(...) #__VA_ARGS__
#define SOURCE(...) QUOTE(__VA_ARGS__) "\n"

/* The kernels' C++, which this file's compiler only turns into a string. */
// clang-format off
const char kernel_prelude[] =
    "#define ACROSS(j) for (place j = threadIdx.x; j < width; j += blockDim.x)\n"
    "#ifdef __CUDA_ARCH__\n"
    SOURCE(
    inline float from_float16(unsigned short bits) { float x; asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits)); return x; }
    inline unsigned short to_float16(float x) { unsigned short bits; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); return bits; })
    "#endif\n"
    SOURCE(
    typedef long long i64;
    typedef unsigned long long u64;
    struct addresses { void *at[KERNEL_MAX_OPERANDS]; };

    struct float16 {
        unsigned short bits;
        float16(float x) : bits(to_float16(x)) {}
        operator float() const { return from_float16(bits); }
    };
    struct bfloat16 {
        unsigned short bits;
        bfloat16(float x) : bits(x != x ? 0x7FC0 : (__float_as_uint(x) + 0x7FFF + (__float_as_uint(x) >> 16 & 1)) >> 16) {}
        operator float() const { return __uint_as_float((unsigned)bits << 16); }
    };

    template <class T> T plus(T x, T y) { return (T)((u64)x + (u64)y); }
    template <class T> T times(T x, T y) { return (T)((u64)x * (u64)y); }
    inline float plus(float x, float y) { return x + y; }
    inline float times(float x, float y) { return x * y; }
    inline double plus(double x, double y) { return x + y; }
    inline double times(double x, double y) { return x * y; }
    template <class T> T larger(T x, T y) { return x > y || x != x ? x : y; }
    template <class T> T smaller(T x, T y) { return x < y || x != x ? x : y; }
    template <class T> T latter(T, T y) { return y; }
    inline void add_atomically(float &to, float x) { atomicAdd(&to, x); }
    inline void add_atomically(double &to, double x) { atomicAdd(&to, x); }
    inline void add_atomically(i64 &to, i64 x) { atomicAdd((u64 *)&to, (u64)x); })

    SOURCE(
    inline i64 to_int64(double x) { return fabs(x) < 9223372036854775808.0 ? (i64)x : -9223372036854775807LL - 1; }
    inline u64 to_uint64(double x) { return x >= 9223372036854775808.0 ? to_int64(x - 9223372036854775808.0) ^ 1ULL << 63 : to_int64(x); }
    inline int to_int32(double x) { return fabs(x) < 2147483648.0 ? (int)x : -2147483647 - 1; }
    inline i64 within(i64 i, i64 size) { return i < 0 ? 0 : i < size ? i : size - 1; }
    inline i64 wrapped(i64 i, i64 size) { return within(i < 0 ? i + size : i, size); }
    inline i64 quotient(i64 x, i64 y) { return y == 0 ? 0 : y == -1 ? (i64)(0 - (u64)x) : x / y; }
    inline i64 leftover(i64 x, i64 y) { return y == 0 || y == -1 ? 0 : x % y; }
    template <class T> bool rounded_up(T rest, T y) { return rest != 0 && (rest < 0) != (y < 0); }
    template <class T> T floored_rest(T rest, T y) { return rounded_up(rest, y) ? rest + y : rest; }
    inline u64 wrapping_power(u64 x, u64 y) {
        u64 result = 1;
        for (; y > 0; y /= 2, x *= x) result = y % 2 ? result * x : result;
        return result;
    }
    inline i64 power(i64 x, i64 y) { return y >= 0 ? (i64)wrapping_power(x, y) : x == -1 && y % 2 ? -1 : x == 1 || x == -1; }
    template <class Stored, class T> T floored_quotient(T x, T y) {
        if (y == 0) return x / y;
        T rest = fmod(x, y), exact = (Stored)((T)(Stored)(x - rest) / y);
        if (rounded_up(rest, y)) exact = (Stored)(exact - 1);
        if (exact == 0) return copysign((T)0, x / y);
        return exact - floor(exact) > (T)0.5 ? floor(exact) + 1 : floor(exact);
    })

    SOURCE(
    template <class T, class Combine> T across_block(T value, Combine combine) {
        __shared__ T parts[1024];
        __syncthreads();
        parts[threadIdx.x] = value;
        __syncthreads();
        for (unsigned half = blockDim.x / 2; half > 0; half /= 2) {
            if (threadIdx.x < half) parts[threadIdx.x] = combine(parts[threadIdx.x], parts[threadIdx.x + half]);
            __syncthreads();
        }
        return parts[0];
    }
    template <class T> T block_sum(T value) { return across_block(value, [](T x, T y) { return x + y; }); }

    struct bits128 { u64 low, high; };
    inline bits128 philox(u64 key, u64 low, u64 high) {
        unsigned k0 = key, k1 = key >> 32, c0 = low, c1 = low >> 32, c2 = high, c3 = high >> 32;
        for (int round = 0; round < PHILOX_ROUNDS; round++, k0 += PHILOX_KEY_STEP_0, k1 += PHILOX_KEY_STEP_1) {
            u64 first = (u64)c0 * PHILOX_MULTIPLIER_0, second = (u64)c2 * PHILOX_MULTIPLIER_1;
            c0 = (second >> 32) ^ c1 ^ k0;
            c1 = second;
            c2 = (first >> 32) ^ c3 ^ k1;
            c3 = first;
        }
        return {c0 | (u64)c1 << 32, c2 | (u64)c3 << 32};
    });
// clang-format on
