#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backends/cuda/source/kernel.h"
#include "base/shared_library.h"
#include "stand_in.h"

#define DEVICE_COUNT 4000 /* Keel remembers a device that failed to open, so a sweep of faults needs many */
#define ADDRESS_BITS 48
#define FAILED CUDA_ERROR_UNKNOWN

/* Relaxed, so that the stand-ins order nothing that ThreadSanitizer should see as a race. */
#define COUNT(field, amount) atomic_fetch_add_explicit(&stand_in.field, (amount), memory_order_relaxed)

cuda_controls stand_in;

struct CUctx_st {
    atomic_int users;
};
static struct CUctx_st contexts[DEVICE_COUNT];

static _Thread_local struct {
    CUcontext stack[8];
    int depth;
    bool is_capturing;
} here;

void stand_in_abort(const char *function, const char *rule) {
    fprintf(stderr, "%s: Keel broke the rule %s\n", function, rule);
    abort();
}

bool stand_in_fails(const char *function) {
    if (COUNT(calls_until_failure, -1) != 1) return false;
    stand_in.failed_call = function;
    return true;
}

bool stand_in_fails_in_context(const char *function) {
    if (here.depth == 0) stand_in_abort(function, "that a context is current");
    return stand_in_fails(function);
}

void *stand_in_create(size_t bytes) {
    COUNT(live_objects, 1);
    void *object = calloc(1, bytes);
    RULE(object);
    return object;
}

void stand_in_destroy(void *object) {
    RULE(object);
    COUNT(live_objects, -1);
    free(object);
}

static CUresult released(void *object, const char *function) {
    stand_in_destroy(object);
    return stand_in_fails_in_context(function) ? FAILED : CUDA_SUCCESS;
}

/* ---- Devices and contexts ---- */

CUresult cuInit(unsigned flags) {
    RULE(flags == 0);
    MAY_FAIL(FAILED);
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **reason) {
    *reason = error == FAILED ? "the test's failure" : "invalid";
    return CUDA_SUCCESS;
}

/* The real NVRTC asks for the driver's cache through this. */
CUresult cuGetExportTable(const void **table, const CUuuid *name) {
    (void)name;
    *table = NULL;
    return CUDA_ERROR_NOT_FOUND;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    MAY_FAIL(FAILED);
    *device = ordinal;
    return ordinal < DEVICE_COUNT ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
    MAY_FAIL(FAILED);
    snprintf(name, (size_t)length, "Stand-in %d", device);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    MAY_FAIL(FAILED);
    bool is_major = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
    RULE(device < DEVICE_COUNT && (is_major || attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
    int architecture = stand_in.architecture ? (int)stand_in.architecture : 90;
    *value = is_major ? architecture / 10 : architecture % 10;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    MAY_FAIL(FAILED);
    *context = &contexts[device];
    contexts[device].users++;
    COUNT(live_objects, 1);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    RULE(contexts[device].users-- > 0 && here.depth == 0);
    COUNT(live_objects, -1);
    MAY_FAIL(FAILED);
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    MAY_FAIL(FAILED);
    RULE(atomic_load_explicit(&context->users, memory_order_relaxed) > 0 && here.depth < (int)COUNT_OF(here.stack));
    here.stack[here.depth++] = context;
    COUNT(live_objects, 1);
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    RULE(here.depth > 0 && !here.is_capturing);
    *context = here.stack[--here.depth];
    COUNT(live_objects, -1);
    MAY_FAIL(FAILED);
    return CUDA_SUCCESS;
}

/* ---- Streams and graphs ---- */

typedef struct queued {
    void (*run)(const void *work);
    struct queued *next;
    max_align_t work[];
} queued;

struct CUgraph_st {
    queued *first, *last;
};

struct CUstream_st {
    struct CUgraph_st pending;
    CUgraph capture;
    _Atomic(const void *) user; /* the thread whose work is pending */
};

void stand_in_enqueue(CUstream stream, void (*run)(const void *work), const void *work, size_t bytes) {
    const void *user = atomic_exchange_explicit(&stream->user, &here, memory_order_relaxed);
    RULE(!user || user == &here);
    CUgraph queue = stream->capture ? stream->capture : &stream->pending;
    queued *added = stand_in_create(sizeof *added + bytes);
    added->run = run;
    memcpy(added->work, work, bytes);
    *(queue->last ? &queue->last->next : &queue->first) = added;
    queue->last = added;
}

void stand_in_use_handle(CUstream *last, CUstream stream) {
    RULE(!*last || *last == stream);
    *last = stream;
}

static void run_queue(const void *work) {
    for (const queued *item = *(queued *const *)work; item; item = item->next) item->run(item->work);
}

static void clear(CUgraph queue) {
    for (queued *item = queue->first, *next; item; item = next) {
        next = item->next;
        stand_in_destroy(item);
    }
    *queue = (struct CUgraph_st){0};
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    MAY_FAIL_IN_CONTEXT(FAILED);
    RULE(flags == CU_STREAM_NON_BLOCKING);
    *stream = stand_in_create(sizeof **stream);
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
    RULE(!stream->pending.first && !stream->capture);
    return released(stream, __func__);
}

CUresult cuStreamSynchronize(CUstream stream) {
    RULE(!here.is_capturing);
    run_queue(&stream->pending.first);
    clear(&stream->pending);
    atomic_store_explicit(&stream->user, NULL, memory_order_relaxed);
    MAY_FAIL_IN_CONTEXT(FAILED);
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    MAY_FAIL_IN_CONTEXT(FAILED);
    RULE(mode == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL && !here.is_capturing);
    stream->capture = stand_in_create(sizeof *stream->capture);
    here.is_capturing = true;
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
    clear(graph);
    return released(graph, __func__);
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    RULE(stream->capture && here.is_capturing);
    *graph = stream->capture;
    stream->capture = NULL;
    here.is_capturing = false;
    if (!stand_in_fails_in_context(__func__)) return CUDA_SUCCESS;
    cuGraphDestroy(*graph);
    return FAILED;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *launchable, CUgraph graph, unsigned long long flags) {
    MAY_FAIL_IN_CONTEXT(FAILED);
    RULE(flags == 0);
    *launchable = memcpy(stand_in_create(sizeof *graph), graph, sizeof *graph);
    *graph = (struct CUgraph_st){0};
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec launchable) { return cuGraphDestroy((CUgraph)launchable); }

CUresult cuGraphLaunch(CUgraphExec launchable, CUstream stream) {
    MAY_FAIL_IN_CONTEXT(FAILED);
    COUNT(graph_launches, 1);
    stand_in_enqueue(stream, run_queue, &((CUgraph)launchable)->first, sizeof(queued *));
    return CUDA_SUCCESS;
}

struct CUevent_st {
    CUstream recorded_on;
};

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    MAY_FAIL_IN_CONTEXT(FAILED);
    RULE(flags == CU_EVENT_DISABLE_TIMING);
    *event = stand_in_create(sizeof **event);
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) { return released(event, __func__); }

CUresult cuEventRecord(CUevent event, CUstream stream) {
    MAY_FAIL_IN_CONTEXT(FAILED);
    RULE(!here.is_capturing);
    event->recorded_on = stream;
    return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    MAY_FAIL_IN_CONTEXT(FAILED);
    RULE(flags == 0 && !stream->capture);
    COUNT(default_stream_waits, event->recorded_on == CU_STREAM_LEGACY);
    return CUDA_SUCCESS;
}

/* ---- Memory ---- */

// NOLINTBEGIN(performance-no-int-to-ptr): device addresses are integers
static char *memory_at(CUdeviceptr address) {
    RULE(address >> ADDRESS_BITS != 0);
    return (char *)(uintptr_t)(address & ((1ULL << ADDRESS_BITS) - 1));
}
// NOLINTEND(performance-no-int-to-ptr)

void *stand_in_memory(const void *address) { return memory_at((uintptr_t)address); }

/* New memory is NaN, apart from the workspace, which nothing here touches. */
CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
    MAY_FAIL_IN_CONTEXT(FAILED);
    RULE(bytes > 0 && !here.is_capturing);
    char *memory = malloc(bytes);
    RULE(memory);
    if (bytes < (size_t)16 << 20) memset(memory, 0xff, bytes);
    COUNT(live_objects, 1);
    *address = (uintptr_t)memory | (CUdeviceptr)(here.stack[here.depth - 1] - contexts + 1) << ADDRESS_BITS;
    return CUDA_SUCCESS; // NOLINT(clang-analyzer-unix.Malloc): the address holds it
}

CUresult cuMemFree(CUdeviceptr address) {
    RULE(!here.is_capturing);
    return released(memory_at(address), __func__);
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address) {
    MAY_FAIL(FAILED);
    RULE(attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
    *(int *)value = (int)(address >> ADDRESS_BITS) - 1;
    return address >> ADDRESS_BITS ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

typedef struct copy_work {
    void *to;
    const void *from;
    size_t bytes;
} copy_work;

static void run_copy(const void *work) {
    const copy_work *copy = work;
    memcpy(copy->to, copy->from, copy->bytes);
}

static CUresult enqueue_copy(copy_work copy, CUstream stream, const char *function) {
    if (stand_in_fails_in_context(function)) return FAILED;
    RULE(!stream->capture);
    COUNT(bytes_copied, (int64_t)copy.bytes);
    stand_in_enqueue(stream, run_copy, &copy, sizeof copy);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
    return enqueue_copy((copy_work){memory_at(to), from, bytes}, stream, __func__);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return enqueue_copy((copy_work){to, memory_at(from), bytes}, stream, __func__);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return enqueue_copy((copy_work){memory_at(to), memory_at(from), bytes}, stream, __func__);
}

/* ---- Kernels. An image is the path of a library for the host, or a real cubin, which can be loaded but not run. ----
 */

struct CUmod_st {
    shared_library *library;
};

typedef struct kernel_addresses {
    void *at[KERNEL_MAX_OPERANDS];
} kernel_addresses;

typedef struct kernel_work {
    void (*function)(kernel_addresses operands);
    kernel_addresses operands;
} kernel_work;

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    MAY_FAIL_IN_CONTEXT(FAILED);
    RULE(!here.is_capturing);
    *module = stand_in_create(sizeof **module);
    keel_error err;
    RULE(memcmp(image, "\177ELF", 4) == 0 ||
         shared_library_open(image, LIBRARY_UNTIL_EXIT, &(*module)->library, &err) == KEEL_OK);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    MAY_FAIL_IN_CONTEXT(FAILED);
    *function = module->library ? (CUfunction)shared_library_find(module->library, name) : NULL;
    return *function || !module->library ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuModuleUnload(CUmodule module) { return released(module, __func__); }

static void run_kernel(const void *work) {
    const kernel_work *launch = work;
    launch->function(launch->operands);
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned grid_y, unsigned grid_z, unsigned threads,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void **parameters,
                        void **extra) {
    MAY_FAIL_IN_CONTEXT(FAILED);
    RULE(function && blocks >= 1 && blocks <= INT32_MAX && threads >= 1 && threads <= 1024);
    RULE(grid_y * grid_z * block_y * block_z == 1 && shared_bytes == 0 && !extra);
    kernel_work launch = {(void (*)(kernel_addresses))function, *(const kernel_addresses *)parameters[0]};
    for (int i = 0; i < KERNEL_MAX_OPERANDS && launch.operands.at[i]; i++)
        launch.operands.at[i] = stand_in_memory(launch.operands.at[i]);
    COUNT(kernel_launches, 1);
    stand_in_enqueue(stream, run_kernel, &launch, sizeof launch);
    return CUDA_SUCCESS;
}
