#include <string.h>

#include "stand_in.h"

#define FAILED CUBLAS_STATUS_INTERNAL_ERROR
#define ALGORITHM 0xA160

struct cublasLtContext {
    CUstream stream;
};

typedef struct operation {
    cublasComputeType_t compute;
    cudaDataType_t scale;
    int32_t transposes[2];
    uint32_t epilogue;
    const void *bias;
} operation;

typedef struct layout {
    keel_dtype dtype;
    int64_t rows, columns, stride, batch_stride;
    int32_t batch;
} layout;

typedef struct preference {
    uint64_t workspace, alignments[4];
    uint32_t reductions;
} preference;

static cublasStatus_t released(void *object, const char *function) {
    stand_in_destroy(object);
    return stand_in_fails(function) ? FAILED : CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t store(void *to, size_t room, const void *from, size_t bytes) {
    RULE(bytes == room);
    memcpy(to, from, bytes);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle) {
    MAY_FAIL_IN_CONTEXT(FAILED);
    *handle = stand_in_create_for_good(sizeof **handle);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *out, cublasComputeType_t compute, cudaDataType_t scale) {
    MAY_FAIL(FAILED);
    RULE(scale == (compute == CUBLAS_COMPUTE_64F ? CUDA_R_64F : CUDA_R_32F));
    RULE(compute == CUBLAS_COMPUTE_32F || compute == CUBLAS_COMPUTE_64F || compute == CUBLAS_COMPUTE_32F_FAST_TF32);
    if (compute == CUBLAS_COMPUTE_32F_FAST_TF32) stand_in.tf32_choices++;
    *out = memcpy(stand_in_create(sizeof(operation)),
                  &(operation){compute, scale, .epilogue = CUBLASLT_EPILOGUE_DEFAULT}, sizeof(operation));
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t op, cublasLtMatmulDescAttributes_t name,
                                              const void *value, size_t bytes) {
    MAY_FAIL(FAILED);
    if (name == CUBLASLT_MATMUL_DESC_EPILOGUE)
        return store(&((operation *)op)->epilogue, sizeof(uint32_t), value, bytes);
    if (name == CUBLASLT_MATMUL_DESC_BIAS_POINTER) return store(&((operation *)op)->bias, sizeof(void *), value, bytes);
    RULE(name == CUBLASLT_MATMUL_DESC_TRANSA || name == CUBLASLT_MATMUL_DESC_TRANSB);
    return store(&((operation *)op)->transposes[name == CUBLASLT_MATMUL_DESC_TRANSB], sizeof(int32_t), value, bytes);
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t op) { return released(op, __func__); }

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *out, cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t stride) {
    static const keel_dtype dtypes[] = {[CUDA_R_16F] = KEEL_FLOAT16,
                                        [CUDA_R_16BF] = KEEL_BFLOAT16,
                                        [CUDA_R_32F] = KEEL_FLOAT32,
                                        [CUDA_R_64F] = KEEL_FLOAT64};
    MAY_FAIL(FAILED);
    RULE(type < COUNT_OF(dtypes) && dtypes[type] && stride >= (int64_t)rows);
    *out = memcpy(stand_in_create(sizeof(layout)),
                  &(layout){dtypes[type], (int64_t)rows, (int64_t)columns, stride, 0, 1}, sizeof(layout));
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t matrix, cublasLtMatrixLayoutAttribute_t name,
                                                const void *value, size_t bytes) {
    MAY_FAIL(FAILED);
    if (name == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT)
        return store(&((layout *)matrix)->batch, sizeof(int32_t), value, bytes);
    RULE(name == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);
    return store(&((layout *)matrix)->batch_stride, sizeof(int64_t), value, bytes);
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t matrix) { return released(matrix, __func__); }

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *out) {
    MAY_FAIL(FAILED);
    *out = memcpy(stand_in_create(sizeof(preference)),
                  &(preference){0, {256, 256, 256, 256}, CUBLASLT_REDUCTION_SCHEME_MASK}, sizeof(preference));
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t wishes,
                                                    cublasLtMatmulPreferenceAttributes_t name, const void *value,
                                                    size_t bytes) {
    MAY_FAIL(FAILED);
    if (name == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
        return store(&((preference *)wishes)->workspace, sizeof(uint64_t), value, bytes);
    if (name == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK)
        return store(&((preference *)wishes)->reductions, sizeof(uint32_t), value, bytes);
    RULE(name >= CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES && name <= CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES);
    return store(&((preference *)wishes)->alignments[name - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES],
                 sizeof(uint32_t), value, bytes);
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t wishes) { return released(wishes, __func__); }

/* The algorithm remembers what it was promised, and the product holds Keel to that. */
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t op,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t wishes, int room,
                                              cublasLtMatmulHeuristicResult_t results[], int *found) {
    MAY_FAIL_IN_CONTEXT(FAILED);
    RULE(handle && op && room >= 1 && c == d && ((layout *)a)->dtype == ((layout *)b)->dtype);
    keel_dtype dtype = ((layout *)c)->dtype;
    uint32_t epilogue = ((operation *)op)->epilogue;
    RULE(dtype == ((layout *)a)->dtype || dtype == dtype_compute(((layout *)a)->dtype));
    RULE(!dtype_is_half(dtype) || ((preference *)wishes)->reductions == CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    RULE(epilogue == CUBLASLT_EPILOGUE_DEFAULT || (epilogue && !(epilogue & ~CUBLASLT_EPILOGUE_RELU_BIAS)));
    RULE(!(epilogue & CUBLASLT_EPILOGUE_BIAS) == !((operation *)op)->bias);
    bool is_refused = stand_in.refuses_fusion && epilogue != CUBLASLT_EPILOGUE_DEFAULT;
    is_refused |= stand_in.refuses_halves && dtype_is_half(((layout *)a)->dtype);
    if (is_refused || ((layout *)c)->batch > UINT16_MAX) return CUBLAS_STATUS_NOT_SUPPORTED;
    results[0] = (cublasLtMatmulHeuristicResult_t){.algo.data = {ALGORITHM}};
    memcpy(&results[0].algo.data[1], wishes, sizeof(preference));
    *found = 1;
    return CUBLAS_STATUS_SUCCESS;
}

/* Element (batch, i, j) is at batch * strides[0] + i * strides[1] + j * strides[2], after any transposition. */
typedef struct matrix {
    char *memory;
    keel_dtype dtype;
    int64_t sizes[3], strides[3];
} matrix;

static matrix view(const void *address, const layout *l, int32_t transposition, uint64_t alignment) {
    RULE((uintptr_t)address % alignment == 0 && (transposition == CUBLAS_OP_N || transposition == CUBLAS_OP_T));
    if (transposition == CUBLAS_OP_T)
        return (matrix){
            stand_in_memory(address), l->dtype, {l->batch, l->columns, l->rows}, {l->batch_stride, l->stride, 1}};
    return (matrix){
        stand_in_memory(address), l->dtype, {l->batch, l->rows, l->columns}, {l->batch_stride, 1, l->stride}};
}

static char *element(const matrix *m, int64_t batch, int64_t i, int64_t j) {
    return m->memory +
           (batch * m->strides[0] + i * m->strides[1] + j * m->strides[2]) * (int64_t)keel_dtype_size(m->dtype);
}

/* A matrix that is absent has no memory. */
typedef struct multiplication {
    matrix a, b, c, d, bias;
    bool has_relu;
} multiplication;

static double value_at(const matrix *m, int64_t batch, int64_t i, int64_t j) {
    return m->memory ? scalar_load(element(m, batch, i, j), m->dtype).f : 0;
}

static void multiply(const void *work) {
    const multiplication *m = work;
    const matrix *d = &m->d;
    if (stand_in.is_dry) stand_in_pretend(d->memory, d->dtype, m->has_relu);
    for (int64_t at = 0; !stand_in.is_dry && at < d->sizes[0] * d->sizes[1] * d->sizes[2]; at++) {
        int64_t batch = at / d->sizes[2] / d->sizes[1], i = at / d->sizes[2] % d->sizes[1], j = at % d->sizes[2];
        double sum = value_at(&m->c, batch, i, j) + value_at(&m->bias, batch, i, j);
        for (int64_t k = 0; k < m->a.sizes[2]; k++) sum += value_at(&m->a, batch, i, k) * value_at(&m->b, batch, k, j);
        scalar result = {.f = m->has_relu ? stand_in_relu(sum) : sum};
        scalar_store(element(d, batch, i, j), d->dtype, scalar_cast(result, KEEL_FLOAT64, d->dtype));
    }
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t descriptor, const void *alpha,
                              const void *a, cublasLtMatrixLayout_t a_layout, const void *b,
                              cublasLtMatrixLayout_t b_layout, const void *beta, const void *c,
                              cublasLtMatrixLayout_t c_layout, void *d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t *algorithm, void *workspace, size_t workspace_bytes,
                              cudaStream_t stream) {
    MAY_FAIL_IN_CONTEXT(FAILED);
    const operation *op = (const operation *)descriptor;
    keel_dtype scale = op->scale == CUDA_R_64F ? KEEL_FLOAT64 : KEEL_FLOAT32;
    RULE(scalar_load(alpha, scale).f == 1 && scalar_load(beta, scale).f == (c != d) && c_layout == d_layout);
    RULE(algorithm->data[0] == ALGORITHM && workspace_bytes >= algorithm->data[1] && stand_in_memory(workspace));
    multiplication m = {view(a, (const layout *)a_layout, op->transposes[0], algorithm->data[2]),
                        view(b, (const layout *)b_layout, op->transposes[1], algorithm->data[3]),
                        .d = view(d, (const layout *)d_layout, CUBLAS_OP_N, algorithm->data[5]),
                        .has_relu = op->epilogue & CUBLASLT_EPILOGUE_RELU};
    if (c != d) m.c = view(c, (const layout *)c_layout, CUBLAS_OP_N, algorithm->data[4]);
    if (op->bias) m.bias = (matrix){stand_in_memory(op->bias), m.d.dtype, .strides = {0, 1, 0}};
    RULE((uintptr_t)op->bias % 16 == 0 && m.a.sizes[0] == m.d.sizes[0] && m.b.sizes[0] == m.d.sizes[0]);
    RULE(m.a.sizes[1] == m.d.sizes[1] && m.a.sizes[2] == m.b.sizes[1] && m.b.sizes[2] == m.d.sizes[2]);
    stand_in_log("{\"call\": \"matmul\", \"operands\": \"%s\", \"result\": \"%s\", \"tf32\": %d, \"batch\": %d, "
                 "\"bias\": %d, \"residual\": %d, \"relu\": %d}",
                 keel_dtype_name(m.a.dtype), keel_dtype_name(m.d.dtype), op->compute == CUBLAS_COMPUTE_32F_FAST_TF32,
                 (int)m.d.sizes[0], op->bias != NULL, c != d, m.has_relu);
    stand_in_use_handle(&handle->stream, stream);
    stand_in_enqueue(stream, multiply, &m, sizeof m);
    return CUBLAS_STATUS_SUCCESS;
}
