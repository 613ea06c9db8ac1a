/* The interface between the kernel of IR_LINALG and its routines. Each routine is written once, in an .inc file, for a
 * type that it knows as `element`. The file of each element type includes them. Nothing here allocates or fails. */
#ifndef KEEL_BACKENDS_CPU_LINALG_JOB_H
#define KEEL_BACKENDS_CPU_LINALG_JOB_H

#include "backends/cpu/linalg/interruption.h"
#include "backends/cpu/linalg/product.h"
#include "backends/cpu/linalg/rows.h"
#include "ir/linalg.h"

/* One matrix of the batch, on one thread. Every tensor is dense and row-major. */
typedef struct linalg_job {
    uint32_t flags;
    int64_t rows, columns; /* of the first input */
    int64_t count;         /* the second input's first size */
    const void *inputs[LINALG_MAX_INPUTS];
    void *results[LINALG_MAX_RESULTS];
    const row_kernels *kernels;
    const multiplier *multiplier; /* NULL if products are to be plain loops */
    interruption *interruption;

    /* A routine first takes all the scratch memory that it needs. If `scratch` is NULL, it then returns at once, which
     * lets planning measure that memory. */
    char *scratch;
    size_t scratch_used;
} linalg_job;

static inline void *job_take(linalg_job *job, int64_t count, size_t item_size) {
    size_t offset = job->scratch_used;
    job->scratch_used += align_up((size_t)count * item_size, TENSOR_ALIGNMENT);
    return job->scratch ? job->scratch + offset : NULL;
}

/* Counts some operations, and says whether the run is cancelled. If so, a routine may leave any values in its
 * results. */
static inline bool job_is_interrupted(const linalg_job *job, int64_t operations) {
    return interruption_count(job->interruption, operations);
}

typedef void (*linalg_function)(linalg_job *job);

/* NULL for a routine that the type lacks. */
extern const linalg_function linalg_float32[LINALG_ROUTINE_COUNT], linalg_float64[LINALG_ROUTINE_COUNT],
    linalg_complex64[LINALG_ROUTINE_COUNT], linalg_complex128[LINALG_ROUTINE_COUNT];

#endif
