#include "backends/cuda/libraries.h"

#include <stdio.h>
#include <string.h>

#include "base/packages.h"
#include "base/shared_library.h"

/* Where a wheel puts a library. Without the wheel, the system searches for its file name. */
typedef struct library_name {
    const char *folder, *file;
} library_name;

#ifdef _WIN32
#define DRIVER_FILE "nvcuda.dll"
#define DNN_FILE(part) "cudnn_" part "64_9.dll"
#define DNN_FOLDER "nvidia/cudnn/bin"
#define BUILTINS_FILE "nvrtc-builtins64_%d%d.dll"
static const library_name nvrtc_names[] = {{"nvidia/cu13/bin/x86_64", "nvrtc64_130_0.dll"},
                                           {"nvidia/cuda_nvrtc/bin", "nvrtc64_120_0.dll"}};
static const library_name blas_names[] = {{"nvidia/cu13/bin/x86_64", "cublasLt64_13.dll"},
                                          {"nvidia/cublas/bin", "cublasLt64_12.dll"}};
#else
#define DRIVER_FILE "libcuda.so.1"
#define DNN_FILE(part) "libcudnn_" part ".so.9"
#define DNN_FOLDER "nvidia/cudnn/lib"
#define BUILTINS_FILE "libnvrtc-builtins.so.%d.%d"
static const library_name nvrtc_names[] = {{"nvidia/cu13/lib", "libnvrtc.so.13"},
                                           {"nvidia/cuda_nvrtc/lib", "libnvrtc.so.12"}};
static const library_name blas_names[] = {{"nvidia/cu13/lib", "libcublasLt.so.13"},
                                          {"nvidia/cublas/lib", "libcublasLt.so.12"}};
#endif

/* The graph library loads the others as it needs them, and may abort if one is missing. */
static const library_name dnn_names[] = {{DNN_FOLDER, DNN_FILE("graph")}};
static const char *const dnn_parts[] = {DNN_FILE("engines_precompiled"), DNN_FILE("engines_runtime_compiled"),
                                        DNN_FILE("heuristic")};

typedef struct found_library {
    shared_library *handle;
    package_path path;
} found_library;

static keel_status open_any(const library_name *names, size_t count, const char *wheel, found_library *out,
                            keel_error *err) {
    for (size_t i = 0; i < count; i++) {
        char relative[128];
        snprintf(relative, sizeof relative, "%s/%s", names[i].folder, names[i].file);
        if (packages_find(relative, &out->path))
            return shared_library_open(out->path.text, LIBRARY_UNTIL_EXIT, &out->handle, err);
    }
    keel_error later;
    for (size_t i = 0; i < count; i++) {
        snprintf(out->path.text, sizeof out->path.text, "%s", names[i].file);
        if (shared_library_open(names[i].file, LIBRARY_UNTIL_EXIT, &out->handle, i == 0 ? err : &later) == KEEL_OK)
            return KEEL_OK;
    }
    return error_append(err, "; install it, or the Python package %s", wheel);
}

static keel_status open_beside(const found_library *library, const char *file, keel_error *err) {
    const char *slash = strrchr(library->path.text, '/');
    char path[sizeof library->path.text + 64];
    snprintf(path, sizeof path, "%.*s%s", slash ? (int)(slash + 1 - library->path.text) : 0, library->path.text, file);
    shared_library *opened;
    return shared_library_open(path, LIBRARY_UNTIL_EXIT, &opened, err);
}

typedef struct api_symbol {
    const char *name;
    size_t offset;
} api_symbol;

#define SYMBOL(name, ...) {#name, offsetof(cuda_api, name)},
#define BIND(FUNCTIONS, library, api, err) bind((const api_symbol[]){FUNCTIONS(SYMBOL){NULL}}, library, api, err)

static keel_status bind(const api_symbol *symbols, const found_library *library, cuda_api *api, keel_error *err) {
    for (; symbols->name; symbols++) {
        shared_function function = shared_library_find(library->handle, symbols->name);
        if (!function)
            return error_set(err, KEEL_ERROR_DEVICE, "'%s' lacks %s, so it is too old", library->path.text,
                             symbols->name);
        memcpy((char *)api + symbols->offset, &function, sizeof function);
    }
    return KEEL_OK;
}

keel_status cuda_load_driver(cuda_api *api, keel_error *err) {
    found_library driver = {.path = {DRIVER_FILE}};
    if (shared_library_open(DRIVER_FILE, LIBRARY_UNTIL_EXIT, &driver.handle, err) != KEEL_OK) {
        return error_context(err, "CUDA needs NVIDIA's driver");
    }
    KEEL_TRY(BIND(DRIVER_FUNCTIONS, &driver, api, err));
    return CUDA_CALL(api, err, cuInit, 0);
}

/* NVRTC loads its builtins library by name, which fails in a wheel, so that is loaded here first. A failure is ignored,
 * because outside a wheel NVRTC may find the library itself. */
static keel_status load_nvrtc(cuda_api *api, bool needs_12, keel_error *err) {
    found_library nvrtc;
    KEEL_TRY(open_any(nvrtc_names + needs_12, COUNT_OF(nvrtc_names) - needs_12,
                      needs_12 ? "nvidia-cuda-nvrtc-cu12" : "nvidia-cuda-nvrtc", &nvrtc, err));
    KEEL_TRY(BIND(NVRTC_FUNCTIONS, &nvrtc, api, err));
    int major, minor;
    CUDA_TRY(api, err, nvrtcVersion, &major, &minor);
    char builtins[64];
    snprintf(builtins, sizeof builtins, BUILTINS_FILE, major, minor);
    open_beside(&nvrtc, builtins, &(keel_error){0});
    return KEEL_OK;
}

static keel_status load_libraries(cuda_api *api, bool needs_12, keel_error *err) {
    KEEL_TRY(load_nvrtc(api, needs_12, err));
    found_library library;
    KEEL_TRY(open_any(blas_names + needs_12, COUNT_OF(blas_names) - needs_12,
                      needs_12 ? "nvidia-cublas-cu12" : "nvidia-cublas", &library, err));
    KEEL_TRY(BIND(BLAS_FUNCTIONS, &library, api, err));
    KEEL_TRY(
        open_any(dnn_names, COUNT_OF(dnn_names), needs_12 ? "nvidia-cudnn-cu12" : "nvidia-cudnn-cu13", &library, err));
    for (size_t i = 0; i < COUNT_OF(dnn_parts); i++) {
        if (open_beside(&library, dnn_parts[i], err) != KEEL_OK) return error_context(err, "cuDNN 9 is incomplete");
    }
    return BIND(DNN_FUNCTIONS, &library, api, err);
}

/* CUDA 13 needs a driver of its own version, and has dropped the GPUs before Turing. */
keel_status cuda_load_libraries(cuda_api *api, int architecture, keel_error *err) {
    int driver;
    CUDA_TRY(api, err, cuDriverGetVersion, &driver);
    bool needs_12 = driver < 13000 || architecture < 75;
    keel_status status = load_libraries(api, needs_12, err);
    if (status == KEEL_OK || !needs_12) return status;
    return error_context(err, "an sm_%d GPU with a driver for CUDA %d.%d needs CUDA 12's libraries", architecture,
                         driver / 1000, driver % 1000 / 10);
}

keel_status cuda_choose_target(const cuda_api *api, int architecture, int *target, keel_error *err) {
    int count, known[256];
    CUDA_TRY(api, err, nvrtcGetNumSupportedArchs, &count);
    if (count > (int)COUNT_OF(known)) return error_set(err, KEEL_ERROR_DEVICE, "NVRTC lists %d architectures", count);
    CUDA_TRY(api, err, nvrtcGetSupportedArchs, known);
    *target = 0;
    for (int i = 0; i < count; i++) {
        if (known[i] <= architecture && known[i] > *target) *target = known[i];
    }
    return *target ? KEEL_OK : error_set(err, KEEL_ERROR_DEVICE, "NVRTC is too new for an sm_%d GPU", architecture);
}

static bool starts_with(const char *text, const char *start) { return strncmp(text, start, strlen(start)) == 0; }

keel_status cuda_status(const cuda_api *api, int result, const char *function, keel_error *err) {
    if (result == 0) return KEEL_OK;
    bool is_blas = starts_with(function, "cublas"), is_dnn = starts_with(function, "cudnn");
    if ((is_blas && result == BLAS_NOT_SUPPORTED) || (is_dnn && DNN_IS_NOT_SUPPORTED(result))) {
        return error_set(err, KEEL_ERROR_UNSUPPORTED, "%s does not support this case (status %d)", function, result);
    }
    if ((is_blas && result == BLAS_OUT_OF_MEMORY) || (is_dnn && DNN_IS_OUT_OF_MEMORY(result))) {
        return error_set(err, KEEL_ERROR_MEMORY, "%s ran out of memory (status %d)", function, result);
    }
    if (is_blas || is_dnn || starts_with(function, "nvrtc")) {
        return error_set(err, KEEL_ERROR_DEVICE, "%s failed with status %d", function, result);
    }
    const char *reason = NULL;
    if (result == CU_STUB_LIBRARY) reason = DRIVER_FILE " is the toolkit's stub, and not a driver";
    if (!reason) api->cuGetErrorString(result, &reason);
    return error_set(err, result == CU_OUT_OF_MEMORY ? KEEL_ERROR_MEMORY : KEEL_ERROR_DEVICE,
                     "%s failed with CUDA error %d: %s", function, result, reason ? reason : "no reason given");
}
