/* The few functions and constants of NVIDIA's libraries that Keel uses, so that building needs no CUDA toolkit. Handles
 * are `void *`, enumerations are `int`, and every function returns 0 or an error's number. The tests' stand-ins, which
 * are built against the real headers, check them. */
#ifndef KEEL_BACKENDS_CUDA_ABI_H
#define KEEL_BACKENDS_CUDA_ABI_H

#include "base/macros.h"

typedef struct kernel_node_parameters {
    void *function;
    unsigned grid[3], block[3], shared_bytes;
    void **parameters, **extra, *unused[2];
} kernel_node_parameters;

#define DRIVER_FUNCTIONS(X)                                                                                          \
    X(cuInit, unsigned)                                                                                              \
    X(cuDriverGetVersion, int *)                                                                                     \
    X(cuGetErrorString, int, const char **)                                                                          \
    X(cuDeviceGet, int *, int)                                                                                       \
    X(cuDeviceGetName, char *, int, int)                                                                             \
    X(cuDeviceGetAttribute, int *, int, int)                                                                         \
    X(cuDevicePrimaryCtxRetain, void **, int)                                                                        \
    X(cuCtxPushCurrent_v2, void *)                                                                                   \
    X(cuCtxPopCurrent_v2, void **)                                                                                   \
    X(cuThreadExchangeStreamCaptureMode, int *)                                                                      \
    X(cuMemAlloc_v2, void **, size_t)                                                                                \
    X(cuMemFree_v2, void *)                                                                                          \
    X(cuMemcpyHtoDAsync_v2, void *, const void *, size_t, void *)                                                    \
    X(cuMemcpyDtoHAsync_v2, void *, const void *, size_t, void *)                                                    \
    X(cuMemcpyDtoDAsync_v2, void *, const void *, size_t, void *)                                                    \
    X(cuMemsetD16Async, void *, unsigned short, size_t, void *)                                                      \
    X(cuPointerGetAttribute, void *, int, const void *)                                                              \
    X(cuStreamCreate, void **, unsigned)                                                                             \
    X(cuStreamSynchronize, void *)                                                                                   \
    X(cuStreamWaitEvent, void *, void *, unsigned)                                                                   \
    X(cuStreamBeginCapture_v2, void *, int)                                                                          \
    X(cuStreamEndCapture, void *, void **)                                                                           \
    X(cuEventCreate, void **, unsigned)                                                                              \
    X(cuEventRecord, void *, void *)                                                                                 \
    X(cuGraphCreate, void **, unsigned)                                                                              \
    X(cuGraphAddKernelNode_v2, void **, void *, void *const *, size_t, const kernel_node_parameters *)               \
    X(cuGraphInstantiateWithFlags, void **, void *, unsigned long long)                                              \
    X(cuGraphLaunch, void *, void *)                                                                                 \
    X(cuGraphDestroy, void *)                                                                                        \
    X(cuGraphExecDestroy, void *)                                                                                    \
    X(cuModuleLoadData, void **, const void *)                                                                       \
    X(cuModuleGetFunction, void **, void *, const char *)                                                            \
    X(cuModuleUnload, void *)                                                                                        \
    X(cuLaunchKernel, void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **, \
      void **)

enum { CU_OUT_OF_MEMORY = 2, CU_STUB_LIBRARY = 34 };
enum { CU_CAPABILITY_MAJOR = 75, CU_CAPABILITY_MINOR = 76 };
enum { CU_POINTER_DEVICE_ORDINAL = 9, CU_NON_BLOCKING = 1, CU_NO_TIMING = 2 };
enum { CU_CAPTURE_THREAD_LOCAL = 1, CU_CAPTURE_RELAXED = 2 };
#define CU_LEGACY_STREAM ((void *)1)

#define NVRTC_FUNCTIONS(X)                                                                                    \
    X(nvrtcVersion, int *, int *)                                                                             \
    X(nvrtcGetNumSupportedArchs, int *)                                                                       \
    X(nvrtcGetSupportedArchs, int *)                                                                          \
    X(nvrtcCreateProgram, void **, const char *, const char *, int, const char *const *, const char *const *) \
    X(nvrtcDestroyProgram, void **)                                                                           \
    X(nvrtcCompileProgram, void *, int, const char *const *)                                                  \
    X(nvrtcGetProgramLogSize, void *, size_t *)                                                               \
    X(nvrtcGetProgramLog, void *, char *)                                                                     \
    X(nvrtcGetPTXSize, void *, size_t *)                                                                      \
    X(nvrtcGetPTX, void *, char *)                                                                            \
    X(nvrtcGetCUBINSize, void *, size_t *)                                                                    \
    X(nvrtcGetCUBIN, void *, char *)

typedef struct blas_choice {
    uint64_t algorithm[8];
    size_t workspace_bytes;
    int state;
    int unused[5];
} blas_choice;

#define BLAS_FUNCTIONS(X)                                                                                         \
    X(cublasLtCreate, void **)                                                                                    \
    X(cublasLtMatmulDescCreate, void **, int, int)                                                                \
    X(cublasLtMatmulDescSetAttribute, void *, int, const void *, size_t)                                          \
    X(cublasLtMatmulDescDestroy, void *)                                                                          \
    X(cublasLtMatrixLayoutCreate, void **, int, uint64_t, uint64_t, int64_t)                                      \
    X(cublasLtMatrixLayoutSetAttribute, void *, int, const void *, size_t)                                        \
    X(cublasLtMatrixLayoutDestroy, void *)                                                                        \
    X(cublasLtMatmulPreferenceCreate, void **)                                                                    \
    X(cublasLtMatmulPreferenceSetAttribute, void *, int, const void *, size_t)                                    \
    X(cublasLtMatmulPreferenceDestroy, void *)                                                                    \
    X(cublasLtMatmulAlgoGetHeuristic, void *, void *, void *, void *, void *, void *, void *, int, blas_choice *, \
      int *)                                                                                                      \
    X(cublasLtMatmul, void *, void *, const void *, const void *, void *, const void *, void *, const void *,     \
      const void *, void *, void *, void *, const void *, void *, size_t, void *)

enum { BLAS_OUT_OF_MEMORY = 3, BLAS_NOT_SUPPORTED = 15 };
enum { BLAS_FLOAT32 = 0, BLAS_FLOAT64 = 1, BLAS_FLOAT16 = 2, BLAS_BFLOAT16 = 14 };
enum { BLAS_COMPUTE_FLOAT32 = 68, BLAS_COMPUTE_FLOAT64 = 70, BLAS_COMPUTE_TF32 = 77 };
enum { BLAS_TRANSPOSE_A = 3, BLAS_TRANSPOSE_B = 4, BLAS_BATCH_COUNT = 5, BLAS_BATCH_STRIDE = 6 };
enum { BLAS_EPILOGUE = 7, BLAS_BIAS_POINTER = 8, BLAS_WITH_RELU = 2, BLAS_WITH_BIAS = 4 };
enum { BLAS_MAX_WORKSPACE = 1, BLAS_REDUCTION_SCHEMES = 3, BLAS_ALIGNMENT_OF_A = 5, BLAS_ALIGNMENT_OF_D = 8 };
enum { BLAS_REDUCE_IN_COMPUTE_TYPE = 2 };

#define DNN_FUNCTIONS(X)                                                      \
    X(cudnnGetProperty, int, int *)                                           \
    X(cudnnCreate, void **)                                                   \
    X(cudnnSetStream, void *, void *)                                         \
    X(cudnnBackendCreateDescriptor, int, void **)                             \
    X(cudnnBackendDestroyDescriptor, void *)                                  \
    X(cudnnBackendSetAttribute, void *, int, int, int64_t, const void *)      \
    X(cudnnBackendGetAttribute, void *, int, int, int64_t, int64_t *, void *) \
    X(cudnnBackendFinalize, void *)                                           \
    X(cudnnBackendExecute, void *, void *, void *)

#define DNN_IS_NOT_SUPPORTED(status) ((status) / 1000 == 3)
#define DNN_IS_OUT_OF_MEMORY(status) ((status) == 4003 || (status) == 4004)

enum { DNN_MINOR_VERSION = 1 };
enum { DNN_FLOAT32 = 0, DNN_FLOAT64 = 1, DNN_FLOAT16 = 2, DNN_INT32 = 4, DNN_BFLOAT16 = 9, DNN_BOOL = 11 };
enum { DNN_REDUCE_SUM = 0, DNN_REDUCE_MAX = 3, DNN_PROPAGATE_NAN = 1 };
enum { DNN_CROSS_CORRELATION = 1, DNN_HEURISTIC_FALLBACK = 2, DNN_HEURISTIC_A = 3 };
enum {
    DNN_NOTE_TENSOR_CORE = 0,
    DNN_NOTE_DOWN_CONVERTS = 1,
    DNN_NOTE_REDUCED_PRECISION = 2,
    DNN_NOTE_NONDETERMINISTIC = 4
};

typedef enum dnn_pointwise_mode {
    DNN_ADD = 0,
    DNN_MUL = 1,
    DNN_DIV = 6,
    DNN_SUB = 9,
    DNN_EXP = 13,
    DNN_LOG = 15,
    DNN_RELU = 100,
    DNN_AT_LEAST = 303,
    DNN_INDEX = 501,
    DNN_SELECT = 601
} dnn_pointwise_mode;

typedef enum dnn_descriptor_kind {
    DNN_POINTWISE = 0,
    DNN_CONVOLUTION = 1,
    DNN_ENGINE = 2,
    DNN_ENGINE_CONFIG = 3,
    DNN_HEURISTIC = 4,
    DNN_PLAN = 5,
    DNN_FORWARD = 10,
    DNN_BACKWARD_DATA = 12,
    DNN_POINTWISE_OPERATION = 13,
    DNN_GRAPH = 15,
    DNN_VARIANT_PACK = 16,
    DNN_TENSOR = 17,
    DNN_MATMUL = 18,
    DNN_MATMUL_OPERATION = 19,
    DNN_REDUCTION = 21,
    DNN_REDUCTION_OPERATION = 22
} dnn_descriptor_kind;

typedef enum dnn_value_type {
    DNN_AS_HANDLE = 0,
    DNN_AS_DTYPE = 1,
    DNN_AS_BOOL = 2,
    DNN_AS_INT64 = 3,
    DNN_AS_FLOAT = 4,
    DNN_AS_DOUBLE = 5,
    DNN_AS_POINTER = 6,
    DNN_AS_CONVOLUTION_MODE = 7,
    DNN_AS_HEURISTIC_MODE = 8,
    DNN_AS_NAN_PROPAGATION = 10,
    DNN_AS_NOTE = 11,
    DNN_AS_POINTWISE_MODE = 14,
    DNN_AS_DESCRIPTOR = 15,
    DNN_AS_REDUCTION = 18
} dnn_value_type;

typedef enum dnn_attribute {
    DNN_POINTWISE_MODE = 0,
    DNN_POINTWISE_DTYPE,
    DNN_POINTWISE_NAN_PROPAGATION,
    DNN_POINTWISE_AXIS = 9,
    DNN_CONVOLUTION_DTYPE = 100,
    DNN_CONVOLUTION_MODE,
    DNN_CONVOLUTION_DILATIONS,
    DNN_CONVOLUTION_STRIDES,
    DNN_CONVOLUTION_PADDING_AFTER,
    DNN_CONVOLUTION_PADDING_BEFORE,
    DNN_CONVOLUTION_SPATIAL_RANK,
    DNN_HEURISTIC_MODE = 200,
    DNN_HEURISTIC_GRAPH,
    DNN_HEURISTIC_RESULTS,
    DNN_CONFIG_ENGINE = 300,
    DNN_PLAN_HANDLE = 400,
    DNN_PLAN_CONFIG,
    DNN_PLAN_WORKSPACE,
    DNN_FORWARD_ALPHA = 700,       /* then beta, the convolution, the weight, the input and the output */
    DNN_BACKWARD_DATA_ALPHA = 706, /* likewise, with those of the convolution that it transposes */
    DNN_POINTWISE_SETTINGS = 750,
    DNN_POINTWISE_FIRST,
    DNN_POINTWISE_SECOND,
    DNN_POINTWISE_RESULT,
    DNN_POINTWISE_FIRST_SCALE,
    DNN_POINTWISE_SECOND_SCALE,
    DNN_POINTWISE_THIRD = 758,
    DNN_GRAPH_HANDLE = 800,
    DNN_GRAPH_OPERATIONS,
    DNN_TENSOR_ALIGNMENT = 900,
    DNN_TENSOR_DTYPE,
    DNN_TENSOR_SIZES,
    DNN_TENSOR_STRIDES,
    DNN_TENSOR_ID = 906,
    DNN_TENSOR_IS_VIRTUAL,
    DNN_TENSOR_IS_BY_VALUE,
    DNN_PACK_IDS = 1000,
    DNN_PACK_POINTERS,
    DNN_PACK_WORKSPACE = 1003,
    DNN_ENGINE_NOTES = 1303,
    DNN_MATMUL_DTYPE = 1500,
    DNN_MATMUL_LEFT = 1520, /* then the right operand, the result and the settings */
    DNN_REDUCTION_OPERATOR = 1600,
    DNN_REDUCTION_DTYPE,
    DNN_REDUCTION_INPUT = 1610 /* then the result and the settings */
} dnn_attribute;

#endif
