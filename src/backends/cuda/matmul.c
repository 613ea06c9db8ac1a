/* cuBLASLt's matrices are column-major, so it computes the transposed result from the swapped operands. */
#include "backends/cuda/products.h"

enum { RESULT, LEFT, RIGHT };

/* A batch of matrices, each stored as lines of `length` adjacent elements. */
typedef struct matrices {
    int64_t batch, batch_stride, length, lines, line_stride;
    int32_t is_transposed; /* the lines are columns */
} matrices;

static bool as_matrices(const placement *p, matrices *out) {
    const tensor_shape *shape = &p->layout.shape;
    int64_t rows = shape->dims[shape->rank - 2], columns = shape->dims[shape->rank - 1];
    tensor_layout flat;
    if (!layout_reshape(&p->layout, &SHAPE(shape_count_range(shape, 0, shape->rank - 2), rows, columns), &flat))
        return false;
    bool is_transposed = columns > 1 && flat.strides[2] != 1;
    int along = is_transposed ? 1 : 2, across = 3 - along;
    *out = (matrices){flat.shape.dims[0],      flat.strides[0],      flat.shape.dims[along],
                      flat.shape.dims[across], flat.strides[across], is_transposed};
    if (out->lines == 1) out->line_stride = out->length;
    return (out->length == 1 || flat.strides[along] == 1) && out->line_stride >= out->length;
}

bool matmul_can_read(const placement *p) {
    return p->offset % PRODUCT_ALIGNMENT == 0 && as_matrices(p, &(matrices){0});
}

static int blas_dtype(keel_dtype dtype) {
    if (dtype_is_half(dtype)) return dtype == KEEL_FLOAT16 ? BLAS_FLOAT16 : BLAS_BFLOAT16;
    return dtype == KEEL_FLOAT64 ? BLAS_FLOAT64 : BLAS_FLOAT32;
}

static keel_status describe_operand(const cuda_api *api, const placement *p, int role, matmul_plan *plan,
                                    keel_error *err) {
    matrices m;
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
    if (role == RESULT) return KEEL_OK;
    return CUDA_CALL(api, err, cublasLtMatmulDescSetAttribute, plan->operation,
                     role == RIGHT ? BLAS_TRANSPOSE_A : BLAS_TRANSPOSE_B, &m.is_transposed, sizeof m.is_transposed);
}

static keel_status choose(device_lease *lease, void *wishes, matmul_plan *plan, keel_error *err) {
    const cuda_api *api = &lease->context->api;
    CUDA_TRY(api, err, cublasLtMatmulPreferenceSetAttribute, wishes, BLAS_MAX_WORKSPACE,
             &(uint64_t){CUDA_WORKSPACE_BYTES}, sizeof(uint64_t));
    for (int attribute = BLAS_ALIGNMENT_OF_A; attribute <= BLAS_ALIGNMENT_OF_D; attribute++) {
        CUDA_TRY(api, err, cublasLtMatmulPreferenceSetAttribute, wishes, attribute, &(uint32_t){PRODUCT_ALIGNMENT},
                 sizeof(uint32_t));
    }
    int found = 0;
    CUDA_TRY(api, err, cublasLtMatmulAlgoGetHeuristic, lease->blas, plan->operation, plan->layouts[RIGHT],
             plan->layouts[LEFT], plan->layouts[RESULT], plan->layouts[RESULT], wishes, 1, &plan->choice, &found);
    return found > 0 ? KEEL_OK : error_set(err, KEEL_ERROR_UNSUPPORTED, "cuBLASLt has no algorithm for this product");
}

keel_status matmul_prepare(device_lease *lease, const placement operands[3], matmul_plan *plan, keel_error *err) {
    const cuda_api *api = &lease->context->api;
    plan->is_double = operands[RESULT].dtype == KEEL_FLOAT64;
    int compute = plan->is_double ? BLAS_COMPUTE_FLOAT64 : BLAS_COMPUTE_FLOAT32;
    if (lease->context->allows_tf32 && operands[LEFT].dtype == KEEL_FLOAT32) compute = BLAS_COMPUTE_TF32;
    CUDA_TRY(api, err, cublasLtMatmulDescCreate, &plan->operation, compute, blas_dtype(operands[RESULT].dtype));
    for (int role = RESULT; role <= RIGHT; role++) KEEL_TRY(describe_operand(api, &operands[role], role, plan, err));
    void *wishes;
    CUDA_TRY(api, err, cublasLtMatmulPreferenceCreate, &wishes);
    keel_status status = choose(lease, wishes, plan, err);
    api->cublasLtMatmulPreferenceDestroy(wishes);
    return status;
}

keel_status matmul_run(device_lease *lease, const matmul_plan *plan, void *const addresses[3], keel_error *err) {
    static const float single_one = 1;
    static const double double_one = 1, zero = 0; /* zero has the same bits in both */
    const void *one = plan->is_double ? (const void *)&double_one : &single_one;
    return CUDA_CALL(&lease->context->api, err, cublasLtMatmul, lease->blas, plan->operation, one, addresses[RIGHT],
                     plan->layouts[RIGHT], addresses[LEFT], plan->layouts[LEFT], &zero, addresses[RESULT],
                     plan->layouts[RESULT], addresses[RESULT], plan->layouts[RESULT], plan->choice.algorithm,
                     lease->workspace, CUDA_WORKSPACE_BYTES, cuda_stream(lease));
}

void matmul_free(const cuda_api *api, matmul_plan *plan) {
    for (int role = RESULT; role <= RIGHT; role++) {
        if (plan->layouts[role]) api->cublasLtMatrixLayoutDestroy(plan->layouts[role]);
    }
    if (plan->operation) api->cublasLtMatmulDescDestroy(plan->operation);
}
