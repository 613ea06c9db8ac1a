/* The kernels that move, select and sample data. */
#ifndef KEEL_BACKENDS_CPU_MOVEMENT_KERNELS_H
#define KEEL_BACKENDS_CPU_MOVEMENT_KERNELS_H

#include "backends/cpu/kernel.h"

/* Members of cpu_vector_kernels. */
extern const cpu_kernel vector_copy_kernel, vector_concat_kernel, vector_update_kernel;
extern const cpu_kernel vector_gather_kernel, vector_scatter_kernel;
extern const cpu_kernel radix_sort_kernel, vector_resample_kernel, vector_grid_sample_kernel;

/* These are plain C and take every site, so they stand as their primitives' reference kernels. */
extern const cpu_kernel argselect_kernel, dense_rank_kernel, search_kernel, nonzero_kernel;
extern const cpu_kernel plain_resample_kernel, plain_grid_sample_kernel;

static inline cpu_input_request request_dense(axis_order order) {
    return (cpu_input_request){.relayout = true, .order = order};
}

#endif
