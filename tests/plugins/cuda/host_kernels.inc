/* C++ that stands for CUDA's built-ins, so that a kernel runs on the host as one block of one thread. */
#include <math.h>

#define __global__
#define __shared__
#define __launch_bounds__(threads)

static const struct { unsigned x; } blockIdx = {0}, threadIdx = {0}, blockDim = {1}, gridDim = {1};

static void __syncthreads() {}
template <class T> static void atomicAdd(T *to, T x) { *to += x; }
static unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
static float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
static double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
static float from_float16(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
static unsigned short to_float16(float x) { return __builtin_bit_cast(unsigned short, (_Float16)x); }
