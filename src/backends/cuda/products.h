/* Matrix products through cuBLASLt, and convolutions through cuDNN. A plan is made once, and may be run under many
 * leases at once. Its three operands are the result, the left input and the right, each aligned to PRODUCT_ALIGNMENT.
 * Everything here needs the context to be current. KEEL_ERROR_UNSUPPORTED means that the library has no way. */
#ifndef KEEL_BACKENDS_CUDA_PRODUCTS_H
#define KEEL_BACKENDS_CUDA_PRODUCTS_H

#include "backends/cuda/context.h"
#include "backends/cuda/source/kernel.h"

#define PRODUCT_ALIGNMENT 16

/* Zero is empty. A plan is freed after a failure too. */
typedef struct matmul_plan {
    void *operation, *layouts[3];
    blas_choice choice;
    bool is_double;
} matmul_plan;

/* Whether cuBLASLt can read an operand where it lies. It can always read a dense one. */
bool matmul_can_read(const placement *p);

KEEL_MUST_CHECK keel_status matmul_prepare(device_lease *lease, const placement operands[3], matmul_plan *plan,
                                           keel_error *err);
KEEL_MUST_CHECK keel_status matmul_run(device_lease *lease, const matmul_plan *plan, void *const addresses[3],
                                       keel_error *err);
void matmul_free(const cuda_api *api, matmul_plan *plan);

typedef struct conv_plan {
    void *descriptors[10]; /* the plan is the last; it refers to the others */
    int count;
} conv_plan;

/* The operands are dense, and have one dtype. */
KEEL_MUST_CHECK keel_status conv_prepare(device_lease *lease, const ir_conv_attrs *attrs, const placement operands[3],
                                         conv_plan *plan, keel_error *err);

/* cuDNN's plans are not safe from two threads, so the caller serialises these calls. The work itself may overlap. */
KEEL_MUST_CHECK keel_status conv_run(device_lease *lease, const conv_plan *plan, void *const addresses[3],
                                     keel_error *err);
void conv_free(const cuda_api *api, conv_plan *plan);

#endif
