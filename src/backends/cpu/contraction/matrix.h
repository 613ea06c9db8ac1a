/* The right operand of a product: `depth` rows, which are summed over, of some columns. */
#ifndef KEEL_BACKENDS_CPU_CONTRACTION_MATRIX_H
#define KEEL_BACKENDS_CPU_CONTRACTION_MATRIX_H

#include "base/dtype.h"

typedef struct matrix {
    const void *data;
    keel_dtype dtype; /* float32, float16 or bfloat16 */
    int64_t depth_stride, column_stride;
} matrix;

static inline int64_t float_bytes(keel_dtype dtype) { return dtype == KEEL_FLOAT32 ? 4 : 2; }

static inline const void *element_at(const void *data, keel_dtype dtype, int64_t index) {
    return (const char *)data + index * float_bytes(dtype);
}

/* The part of a matrix that starts at one element. */
static inline matrix matrix_at(const matrix *whole, int64_t depth, int64_t column) {
    matrix part = *whole;
    part.data = element_at(whole->data, whole->dtype, depth * whole->depth_stride + column * whole->column_stride);
    return part;
}

#endif
