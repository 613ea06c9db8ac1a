typedef float element;
#include "backends/cpu/contraction/planar.inc"
#include "backends/cpu/contraction/sink_simd.h"

static void finish(const sink *to, const void *sums, int64_t count) {
    const sink s = *to; /* which no store can alias */
    const epilogue program = *s.program;

    /* Adding -0 and multiplying by 1 change no bit. */
    vf32 bias = vf32_splat(s.bias ? *s.bias : -0.0f), scale = vf32_splat(s.scale ? *s.scale : 1);
    vf32 shift = vf32_splat(s.shift ? *s.shift : -0.0f);
    for (int64_t i = 0; i < count; i += VF32_LANES) {
        int64_t lanes = min_i64(VF32_LANES, count - i);
        vf32 x = vf32_add(vf32_mul(vf32_add(load_part((const float *)sums + i, lanes), bias), scale), shift);
        if (s.addend) x = vf32_add(x, load_part(s.addend + i, lanes));
        clamp_all(&program, &x, 1);
        store_part(s.out + i, x, lanes);
    }
    sink_activate(&s, 1, count);
}

const planar_kernels ISA_NAME(planar_float32_table) = {LANES, multiply, copy, finish};
