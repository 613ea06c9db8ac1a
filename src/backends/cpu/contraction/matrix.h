/* The right operand of a product: `depth` rows, which are summed over, of some columns. */
#ifndef KEEL_BACKENDS_CPU_CONTRACTION_MATRIX_H
#define KEEL_BACKENDS_CPU_CONTRACTION_MATRIX_H

#include "base/dtype.h"

typedef struct matrix {
    const void *data;
    keel_dtype dtype; /* int8 and uint8 are codes, which are always packed */
    int64_t depth_stride, column_stride;
} matrix;

/* Unlike keel_dtype_size, this is evaluated at compile time for a constant dtype. */
static inline int64_t element_bytes(keel_dtype dtype) {
    if (dtype == KEEL_FLOAT32 || dtype == KEEL_INT32) return 4;
    return dtype_is_half(dtype) ? 2 : dtype == KEEL_FLOAT64 || dtype == KEEL_INT64 ? 8 : 1;
}

static inline const void *element_at(const void *data, keel_dtype dtype, int64_t index) {
    return (const char *)data + index * element_bytes(dtype);
}

/* The part of a matrix that starts at one element. */
static inline matrix matrix_at(const matrix *whole, int64_t depth, int64_t column) {
    matrix part = *whole;
    part.data = element_at(whole->data, whole->dtype, depth * whole->depth_stride + column * whole->column_stride);
    return part;
}

#endif
