/* Loads NVIDIA's libraries, from its wheels or else from the system. They are never unloaded. Safe from any thread. */
#ifndef KEEL_BACKENDS_CUDA_LIBRARIES_H
#define KEEL_BACKENDS_CUDA_LIBRARIES_H

#include "backends/cuda/abi.h"
#include "base/error.h"

#define CUDA_POINTER(name, ...) int (*name)(__VA_ARGS__); // NOLINT(bugprone-macro-parentheses)
typedef struct cuda_api {
    DRIVER_FUNCTIONS(CUDA_POINTER)
    NVRTC_FUNCTIONS(CUDA_POINTER)
    BLAS_FUNCTIONS(CUDA_POINTER)
    DNN_FUNCTIONS(CUDA_POINTER)
} cuda_api;
#undef CUDA_POINTER

/* cuda_load_driver also initialises the driver. cuda_load_libraries takes the newest libraries that suit the driver and
 * a GPU of that architecture, where 90 is sm_90. A failure is KEEL_ERROR_DEVICE, and says what to install. */
KEEL_MUST_CHECK keel_status cuda_load_driver(cuda_api *api, keel_error *err);
KEEL_MUST_CHECK keel_status cuda_load_libraries(cuda_api *api, int architecture, keel_error *err);

/* The newest architecture that NVRTC compiles for and that is not above the GPU's. Fails if there is none. */
KEEL_MUST_CHECK keel_status cuda_choose_target(const cuda_api *api, int architecture, int *target, keel_error *err);

/* The status for what a function of that name returned. A library's "not supported" is KEEL_ERROR_UNSUPPORTED. */
keel_status cuda_status(const cuda_api *api, int result, const char *function, keel_error *err);

#define CUDA_CALL(api, err, function, ...) cuda_status((api), (api)->function(__VA_ARGS__), #function, (err))
#define CUDA_TRY(api, err, function, ...) KEEL_TRY(CUDA_CALL(api, err, function, __VA_ARGS__))

#endif
