/* A map program applied in place to a block of floats: the last step of a matmul's or a convolution's epilogue. */
#ifndef KEEL_BACKENDS_CPU_VECTOR_ACTIVATION_H
#define KEEL_BACKENDS_CPU_VECTOR_ACTIVATION_H

#include "base/region.h"
#include "base/system.h"
#include "ir/map.h"

/* Immutable once prepared, so any number of threads may apply it at once. */
typedef struct activation {
    void (*apply)(const struct activation *self, float *block, int64_t rows, int64_t columns, int64_t row_stride);
} activation;

/* `program` has one float32 input and a float32 result, and all of its instructions are float32 or bool. The result
 * lives in `memory`, and may point into `program`. NULL if memory runs out. */
KEEL_MUST_CHECK const activation *activation_prepare(map_program program, isa_level isa, region *memory);

/* Touches only the `columns` floats of each row. It cannot fail, and takes at most 32 KB of stack. */
static inline void activation_apply(const activation *a, float *block, int64_t rows, int64_t columns,
                                    int64_t row_stride) {
    a->apply(a, block, rows, columns, row_stride);
}

#endif
