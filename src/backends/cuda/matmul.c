/* cuBLASLt's matrices are column-major, so it computes the transposed result from the swapped operands. */
#include "backends/cuda/products.h"

/* A batch of matrices, each stored as lines of `length` adjacent elements. */
typedef struct blas_matrices {
    int64_t batch, batch_stride, length, lines, line_stride;
    int32_t is_transposed; /* the lines are columns */
} blas_matrices;

static bool as_matrices(const cuda_placement *p, blas_matrices *out) {
    const tensor_shape *shape = &p->layout.shape;
    int64_t rows = shape->dims[shape->rank - 2], columns = shape->dims[shape->rank - 1];
    tensor_layout flat;
    if (!layout_reshape(&p->layout, &SHAPE(shape_count_range(shape, 0, shape->rank - 2), rows, columns), &flat))
        return false;
    bool is_transposed = columns > 1 && flat.strides[2] != 1;
    int along = is_transposed ? 1 : 2, across = 3 - along;
    *out = (blas_matrices){flat.shape.dims[0],      flat.strides[0],      flat.shape.dims[along],
                           flat.shape.dims[across], flat.strides[across], is_transposed};
    if (out->lines == 1) out->line_stride = out->length;
    return (out->length == 1 || flat.strides[along] == 1) && out->line_stride >= out->length;
}

bool matmul_can_read(const cuda_placement *p) {
    return p->offset % KERNEL_ALIGNMENT == 0 && as_matrices(p, &(blas_matrices){0});
}

static int blas_dtype(keel_dtype dtype) {
    if (dtype_is_half(dtype)) return dtype == KEEL_FLOAT16 ? BLAS_FLOAT16 : BLAS_BFLOAT16;
    return dtype == KEEL_FLOAT64 ? BLAS_FLOAT64 : BLAS_FLOAT32;
}

static keel_status describe_operand(const cuda_api *api, const cuda_placement *p, int role, matmul_plan *plan,
                                    keel_error *err) {
    blas_matrices m;
    if (!as_matrices(p, &m) || max_i64(max_i64(m.batch, m.lines), m.line_stride) > INT32_MAX) {
        return error_set(err, KEEL_ERROR_UNSUPPORTED, "a matrix is too large for cuBLASLt");
    }
    void **layout = &plan->layouts[role];
    CUDA_TRY(api, err, cublasLtMatrixLayoutCreate, layout, blas_dtype(p->dtype), (uint64_t)m.length, (uint64_t)m.lines,
             m.line_stride);
    if (m.batch > 1) {
        CUDA_TRY(api, err, cublasLtMatrixLayoutSetAttribute, *layout, BLAS_BATCH_COUNT, &(int32_t){(int32_t)m.batch},
                 sizeof(int32_t));
        CUDA_TRY(api, err, cublasLtMatrixLayoutSetAttribute, *layout, BLAS_BATCH_STRIDE, &m.batch_stride,
                 sizeof m.batch_stride);
    }
    if (role == PRODUCT_RESULT) return KEEL_OK;
    return CUDA_CALL(api, err, cublasLtMatmulDescSetAttribute, plan->operation,
                     role == PRODUCT_RIGHT ? BLAS_TRANSPOSE_A : BLAS_TRANSPOSE_B, &m.is_transposed,
                     sizeof m.is_transposed);
}

static keel_status choose(device_lease *lease, void *preference, const cuda_product *p, matmul_plan *plan,
                          keel_error *err) {
    const cuda_api *api = &lease->context->api;
    CUDA_TRY(api, err, cublasLtMatmulPreferenceSetAttribute, preference, BLAS_MAX_WORKSPACE,
             &(uint64_t){CUDA_WORKSPACE_BYTES}, sizeof(uint64_t));
    for (int attribute = BLAS_ALIGNMENT_OF_A; attribute <= BLAS_ALIGNMENT_OF_D; attribute++) {
        CUDA_TRY(api, err, cublasLtMatmulPreferenceSetAttribute, preference, attribute, &(uint32_t){KERNEL_ALIGNMENT},
                 sizeof(uint32_t));
    }
    /* Otherwise a product that is split along its depth could round each part to a half. */
    if (dtype_is_half(p->operands[PRODUCT_RESULT].dtype)) {
        CUDA_TRY(api, err, cublasLtMatmulPreferenceSetAttribute, preference, BLAS_REDUCTION_SCHEMES,
                 &(uint32_t){BLAS_REDUCE_IN_COMPUTE_TYPE}, sizeof(uint32_t));
    }
    int found = 0;
    void **layouts = plan->layouts;
    CUDA_TRY(api, err, cublasLtMatmulAlgoGetHeuristic, lease->blas, plan->operation, layouts[PRODUCT_RIGHT],
             layouts[PRODUCT_LEFT], layouts[PRODUCT_RESULT], layouts[PRODUCT_RESULT], preference, 1, &plan->choice,
             &found);
    return found > 0 ? KEEL_OK : error_set(err, KEEL_ERROR_UNSUPPORTED, "cuBLASLt has no algorithm for this product");
}

static keel_status point_at_bias(const cuda_api *api, const matmul_plan *plan, const void *bias, keel_error *err) {
    return CUDA_CALL(api, err, cublasLtMatmulDescSetAttribute, plan->operation, BLAS_BIAS_POINTER, &bias, sizeof bias);
}

keel_status matmul_prepare(device_lease *lease, const cuda_product *p, matmul_plan *plan, keel_error *err) {
    const cuda_api *api = &lease->context->api;
    keel_dtype dtype = p->operands[PRODUCT_LEFT].dtype;
    plan->is_double = dtype == KEEL_FLOAT64;
    int compute = plan->is_double ? BLAS_COMPUTE_FLOAT64 : BLAS_COMPUTE_FLOAT32;
    if (lease->context->allows_tf32 && dtype == KEEL_FLOAT32) compute = BLAS_COMPUTE_TF32;
    CUDA_TRY(api, err, cublasLtMatmulDescCreate, &plan->operation, compute, blas_dtype(dtype_compute(dtype)));
    for (int role = PRODUCT_RESULT; role <= PRODUCT_RIGHT; role++)
        KEEL_TRY(describe_operand(api, &p->operands[role], role, plan, err));

    bool has_bias = placement_exists(&p->operands[PRODUCT_BIAS]);
    uint32_t epilogue = (has_bias ? BLAS_WITH_BIAS : 0) | (p->has_relu ? BLAS_WITH_RELU : 0);
    if (epilogue)
        CUDA_TRY(api, err, cublasLtMatmulDescSetAttribute, plan->operation, BLAS_EPILOGUE, &epilogue, sizeof epilogue);
    /* The choice of an algorithm looks at this address only for its alignment. */
    if (has_bias) KEEL_TRY(point_at_bias(api, plan, (char *)lease->workspace + KERNEL_ALIGNMENT, err));

    void *preference;
    CUDA_TRY(api, err, cublasLtMatmulPreferenceCreate, &preference);
    keel_status status = choose(lease, preference, p, plan, err);
    api->cublasLtMatmulPreferenceDestroy(preference);
    return status;
}

keel_status matmul_run(device_lease *lease, const matmul_plan *plan, void *const *addresses, keel_error *err) {
    static const float single_one = 1;
    static const double double_one = 1, zero = 0; /* zero has the same bits in both */
    const cuda_api *api = &lease->context->api;
    const void *one = plan->is_double ? (const void *)&double_one : &single_one;
    void *const *layouts = plan->layouts, *result = addresses[PRODUCT_RESULT], *residual = addresses[PRODUCT_RESIDUAL];
    if (addresses[PRODUCT_BIAS]) KEEL_TRY(point_at_bias(api, plan, addresses[PRODUCT_BIAS], err));
    return CUDA_CALL(api, err, cublasLtMatmul, lease->blas, plan->operation, one, addresses[PRODUCT_RIGHT],
                     layouts[PRODUCT_RIGHT], addresses[PRODUCT_LEFT], layouts[PRODUCT_LEFT], residual ? one : &zero,
                     residual ? residual : result, layouts[PRODUCT_RESULT], result, layouts[PRODUCT_RESULT],
                     plan->choice.algorithm, lease->workspace, CUDA_WORKSPACE_BYTES, cuda_stream(lease));
}

void matmul_free(const cuda_api *api, matmul_plan *plan) {
    for (int role = PRODUCT_RESULT; role <= PRODUCT_RIGHT; role++) {
        if (plan->layouts[role]) api->cublasLtMatrixLayoutDestroy(plan->layouts[role]);
    }
    if (plan->operation) api->cublasLtMatmulDescDestroy(plan->operation);
    *plan = (matmul_plan){0};
}
