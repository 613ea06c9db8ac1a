/* Matrix products through cuBLASLt, and convolutions and attention through cuDNN. Everything here needs the context to
 * be current. KEEL_ERROR_UNSUPPORTED means that the library has no algorithm for the product. */
#ifndef KEEL_BACKENDS_CUDA_PRODUCTS_H
#define KEEL_BACKENDS_CUDA_PRODUCTS_H

#include "backends/cuda/context.h"
#include "backends/cuda/source/kernel.h"

/* Attention has its queries on the left, its keys on the right, and its mask as the bias. */
enum {
    PRODUCT_RESULT,
    PRODUCT_LEFT,
    PRODUCT_RIGHT,
    PRODUCT_BIAS,
    PRODUCT_RESIDUAL,
    PRODUCT_VALUES = PRODUCT_RESIDUAL,
    PRODUCT_WORKSPACE, /* only for a plan that needs more than a lease has */
    PRODUCT_OPERANDS
};

/* One call of a library. Each operand is aligned to KERNEL_ALIGNMENT. A bias is dense, a residual lies as the result
 * does, and both have the result's dtype. */
typedef struct cuda_product {
    const ir_node *node; /* for its op and attributes */
    cuda_placement operands[PRODUCT_OPERANDS];
    bool has_relu;
} cuda_product;

typedef struct matmul_plan {
    void *operation, *layouts[3];
    blas_choice choice;
    bool is_double;
} matmul_plan;

enum { DNN_SCALE, DNN_HIDDEN_SCORE, DNN_SCALARS };

typedef struct dnn_plan {
    void *descriptors[80]; /* the execution plan is the last; it refers to the others */
    int count;
    size_t workspace_bytes;
    float scalars[DNN_SCALARS];
    bool uses_scalar[DNN_SCALARS];
} dnn_plan;

/* A zeroed plan is empty. Layers repeat, so steps share these. */
typedef struct product_plan {
    matmul_plan matmul;
    dnn_plan dnn; /* in use if it has descriptors */
    keel_status refusal;
    struct product_plan *next;
} product_plan;

/* The plan is empty after a failure. */
KEEL_MUST_CHECK keel_status library_prepare(device_lease *lease, const cuda_product *p, product_plan *plan,
                                            keel_error *err);

/* An operand that is absent has a NULL address. A plan is not safe from two threads, so the caller serialises these
 * calls. The work itself may overlap. */
KEEL_MUST_CHECK keel_status library_run(device_lease *lease, const product_plan *plan, void *const *addresses,
                                        keel_error *err);
void library_free(const cuda_api *api, product_plan *plan);

/* Whether cuBLASLt can read an operand where it lies. It can always read a dense one. */
bool matmul_can_read(const cuda_placement *p);

static inline bool uses_tensor_cores(const cuda_context *context, keel_dtype dtype) {
    return dtype_is_half(dtype) || (dtype == KEEL_FLOAT32 && context->allows_tf32);
}

/* The order in memory of all of a convolution's operands. cuDNN's engines for the tensor cores work channels-last, and
 * its others row-major. An engine that is given the wrong order transposes everything in each call. */
static inline axis_order conv_order(const cuda_context *context, keel_dtype dtype, int rank) {
    return uses_tensor_cores(context, dtype) ? order_channels_last(rank) : order_row_major();
}

/* ---- The cuBLASLt and cuDNN halves of library_prepare, library_run and library_free ---- */

KEEL_MUST_CHECK keel_status matmul_prepare(device_lease *lease, const cuda_product *p, matmul_plan *plan,
                                           keel_error *err);
KEEL_MUST_CHECK keel_status matmul_run(device_lease *lease, const matmul_plan *plan, void *const *addresses,
                                       keel_error *err);
void matmul_free(const cuda_api *api, matmul_plan *plan);

KEEL_MUST_CHECK keel_status dnn_prepare(device_lease *lease, const cuda_product *p, dnn_plan *plan, keel_error *err);
KEEL_MUST_CHECK keel_status dnn_run(device_lease *lease, const dnn_plan *plan, void *const *addresses, keel_error *err);
void dnn_free(const cuda_api *api, dnn_plan *plan);

#endif
