/* The driver's functions that Keel does not call, and that the real cuDNN wants before it will compile a kernel and
 * load it. It looks some up by names that cuda.h turns into others, so this file does without that header. */
#include "base/macros.h"

#define EXPORTED __attribute__((visibility("default"))) int
#define NOT_SUPPORTED 801

KEEL_PRINTF(1) void stand_in_log(const char *format, ...);

#define ONLY_EXISTS(name) \
    EXPORTED name(void) { return NOT_SUPPORTED; }
#define DOES_NOTHING(name) \
    EXPORTED name(void) { return 0; }

ONLY_EXISTS(cuCtxGetLimit)
ONLY_EXISTS(cuCtxPopCurrent)
ONLY_EXISTS(cuCtxPushCurrent)
ONLY_EXISTS(cuLaunchCooperativeKernel)
ONLY_EXISTS(cuLaunchKernelEx)
ONLY_EXISTS(cuLibraryLoadFromFile)
ONLY_EXISTS(cuLinkAddData)
ONLY_EXISTS(cuLinkComplete)
ONLY_EXISTS(cuLinkCreate)
ONLY_EXISTS(cuLinkDestroy)
ONLY_EXISTS(cuOccupancyMaxPotentialClusterSize)
ONLY_EXISTS(cuStreamGetCtx)
ONLY_EXISTS(cuCtxGetCurrent)
DOES_NOTHING(cuKernelSetAttribute)
DOES_NOTHING(cuLibraryUnload)

EXPORTED cuGetErrorName(int error, const char **name) {
    *name = error ? "an error of the stand-in's" : "success";
    return 0;
}

EXPORTED cuDeviceGetCount(int *count) {
    *count = 1;
    return 0;
}

EXPORTED cuKernelGetAttribute(int *value) {
    *value = 0;
    return 0;
}

EXPORTED cuLibraryLoadData(const void **library, const void *code) {
    *library = code;
    return 0;
}

EXPORTED cuLibraryGetKernel(const void **kernel, const void *library, const char *name) {
    stand_in_log("{\"call\": \"compiled\", \"kernel\": \"%s\"}", name);
    *kernel = library;
    return 0;
}
