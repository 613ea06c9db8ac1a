/* The epilogue on sums that are still in registers, for `*.isa.c` files. */
#ifndef KEEL_BACKENDS_CPU_CONTRACTION_EPILOGUE_SIMD_H
#define KEEL_BACKENDS_CPU_CONTRACTION_EPILOGUE_SIMD_H

#include "backends/cpu/contraction/epilogue.h"
#include "backends/cpu/simd/simd.h"

/* The widest panel that leaves registers for enough rows. */
#define MAX_VECTORS (VF32_REGISTERS >= 32 ? 4 : 3)

/* The shape of some sums: row-major, `vectors` to a row. `rows` and `vectors` must be constants. */
typedef struct sum_shape {
    int rows, vectors;
    int64_t stored_rows; /* the rest are dropped */
    int64_t last_lanes;  /* of each row's last vector */
} sum_shape;

static KEEL_INLINE int64_t lanes_of(sum_shape shape, int index) {
    return index == shape.vectors - 1 ? shape.last_lanes : VF32_LANES;
}

static KEEL_INLINE void combine_columns(vf32 (*combine)(vf32, vf32), const float *operands, vf32 sums[],
                                        sum_shape shape) {
    KEEL_UNROLL
    for (int v = 0; v < shape.vectors; v++) {
        vf32 operand = load_part(operands + v * VF32_LANES, lanes_of(shape, v));
        KEEL_UNROLL
        for (int i = 0; i < shape.rows; i++)
            sums[i * shape.vectors + v] = combine(sums[i * shape.vectors + v], operand);
    }
}

/* Keeps the compiler from working out the address of every vector ahead of time, for which it has no registers. */
static KEEL_INLINE int64_t next_row(int64_t offset, int64_t stride) {
    offset += stride;
    __asm__("" : "+r"(offset));
    return offset;
}

static KEEL_INLINE void add_rows(const float *addend, int64_t stride, vf32 sums[], sum_shape shape) {
    int64_t offset = 0;
    KEEL_UNROLL
    for (int i = 0; i < shape.rows; i++, offset = next_row(offset, stride)) {
        if (i >= shape.stored_rows) continue;
        KEEL_UNROLL
        for (int v = 0; v < shape.vectors; v++) {
            vf32 x = load_part(addend + offset + v * VF32_LANES, lanes_of(shape, v));
            sums[i * shape.vectors + v] = vf32_add(sums[i * shape.vectors + v], x);
        }
    }
}

static KEEL_INLINE void store_rows(float *out, int64_t stride, const vf32 sums[], sum_shape shape) {
    int64_t offset = 0;
    KEEL_UNROLL
    for (int i = 0; i < shape.rows; i++, offset = next_row(offset, stride)) {
        if (i >= shape.stored_rows) continue;
        KEEL_UNROLL
        for (int v = 0; v < shape.vectors; v++)
            store_part(out + offset + v * VF32_LANES, sums[i * shape.vectors + v], lanes_of(shape, v));
    }
}

static KEEL_INLINE void clamp_all(const epilogue *program, vf32 sums[], int count) {
    if (program->has_low) {
        KEEL_UNROLL
        for (int i = 0; i < count; i++) sums[i] = vf32_at_least(sums[i], vf32_splat(program->low));
    }
    if (program->has_high) {
        KEEL_UNROLL
        for (int i = 0; i < count; i++) sums[i] = vf32_at_most(sums[i], vf32_splat(program->high));
    }
}

/* Applies the epilogue to the sums and stores them from `column` on. The caller must then call epilogue_activate. */
static KEEL_INLINE void epilogue_store(const epilogue_target *s, int64_t column, vf32 sums[], sum_shape shape) {
    if (s->bias) combine_columns(vf32_add, s->bias + column, sums, shape);
    if (s->scale) combine_columns(vf32_mul, s->scale + column, sums, shape);
    if (s->shift) combine_columns(vf32_add, s->shift + column, sums, shape);
    if (s->addend) add_rows(s->addend + column, s->stride, sums, shape);
    if (s->program) clamp_all(s->program, sums, shape.rows * shape.vectors);
    store_rows(s->out + column, s->stride, sums, shape);
}

#endif
