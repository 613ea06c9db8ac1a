#include <math.h>
#include <stdarg.h>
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
    bool is_capturing, was_relaxed_outside;
    CUstreamCaptureMode mode;
    char *stacks; /* for the threads of a block */
} here;

/* For the calls that cuda.h calls potentially unsafe. */
#define SPOILS_NO_CAPTURE \
    (!here.is_capturing && !(stand_in.another_is_capturing && here.mode == CU_STREAM_CAPTURE_MODE_GLOBAL))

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

void stand_in_log(const char *format, ...) {
    const char *path = getenv("STAND_IN_LOG");
    FILE *log = path ? fopen(path, "a") : NULL;
    if (!log) return;
    va_list arguments;
    va_start(arguments, format);
    vfprintf(log, format, arguments);
    va_end(arguments);
    fputc('\n', log);
    fclose(log);
}

void stand_in_pretend(void *result, keel_dtype dtype, bool has_relu) {
    scalar_store(result, dtype, (scalar){.f = has_relu ? NAN : 0});
}

void *stand_in_create_for_good(size_t bytes) {
    void *object = calloc(1, bytes);
    RULE(object);
    return object;
}

void *stand_in_create(size_t bytes) {
    COUNT(live_objects, 1);
    return stand_in_create_for_good(bytes);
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

CUresult cuDriverGetVersion(int *version) {
    MAY_FAIL(FAILED);
    *version = stand_in.driver_version ? (int)stand_in.driver_version : 13000;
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
    return CUDA_SUCCESS;
}

/* Putting a mode back cannot fail. */
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    if (*mode == CU_STREAM_CAPTURE_MODE_RELAXED && here.mode != *mode) MAY_FAIL(FAILED);
    CUstreamCaptureMode previous = here.mode;
    here.mode = *mode;
    *mode = previous;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    MAY_FAIL(FAILED);
    RULE(atomic_load_explicit(&context->users, memory_order_relaxed) > 0 && here.depth < (int)COUNT_OF(here.stack));
    if (here.depth == 0) here.was_relaxed_outside = here.mode == CU_STREAM_CAPTURE_MODE_RELAXED;
    here.stack[here.depth++] = context;
    COUNT(live_objects, 1);
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    RULE(here.depth > 0 && !here.is_capturing);
    *context = here.stack[--here.depth];
    RULE(here.depth > 0 || here.mode == CU_STREAM_CAPTURE_MODE_GLOBAL || here.was_relaxed_outside);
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

static void append(CUgraph queue, void (*run)(const void *work), const void *work, size_t bytes) {
    queued *added = stand_in_create(sizeof *added + bytes);
    added->run = run;
    memcpy(added->work, work, bytes);
    *(queue->last ? &queue->last->next : &queue->first) = added;
    queue->last = added;
}

void stand_in_enqueue(CUstream stream, void (*run)(const void *work), const void *work, size_t bytes) {
    const void *user = atomic_exchange_explicit(&stream->user, &here, memory_order_relaxed);
    RULE(!user || user == &here);
    append(stream->capture ? stream->capture : &stream->pending, run, work, bytes);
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
    *stream = stand_in_create_for_good(sizeof **stream);
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
    RULE(SPOILS_NO_CAPTURE);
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
    COUNT(captures, 1);
    return CUDA_SUCCESS;
}

CUresult cuGraphCreate(CUgraph *graph, unsigned flags) {
    MAY_FAIL_IN_CONTEXT(FAILED);
    RULE(flags == 0);
    *graph = stand_in_create(sizeof **graph);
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
    stand_in_log("{\"call\": \"graph\"}");
    stand_in_enqueue(stream, run_queue, &((CUgraph)launchable)->first, sizeof(queued *));
    return CUDA_SUCCESS;
}

struct CUevent_st {
    CUstream recorded_on;
};

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    MAY_FAIL_IN_CONTEXT(FAILED);
    RULE(flags == CU_EVENT_DISABLE_TIMING);
    *event = stand_in_create_for_good(sizeof **event);
    return CUDA_SUCCESS;
}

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
    RULE(bytes > 0 && SPOILS_NO_CAPTURE);
    stand_in_log("{\"call\": \"allocate\", \"bytes\": %zu}", bytes);
    char *memory = malloc(bytes);
    RULE(memory);
    if (bytes < (size_t)16 << 20 && !stand_in.is_dry) memset(memory, 0xff, bytes);
    COUNT(live_objects, 1);
    *address = (uintptr_t)memory | (CUdeviceptr)(here.stack[here.depth - 1] - contexts + 1) << ADDRESS_BITS;
    return CUDA_SUCCESS; // NOLINT(clang-analyzer-unix.Malloc): the address holds it
}

CUresult cuMemFree(CUdeviceptr address) {
    RULE(SPOILS_NO_CAPTURE);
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
    /* In a dry run, only what the trial of a plan reads is real. Indices are zeros. */
    if (stand_in.is_dry && copy->bytes != sizeof(double)) {
        memset(copy->to, 0, min_size(copy->bytes, 4096));
    } else {
        memcpy(copy->to, copy->from, copy->bytes);
    }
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

typedef struct fill_work {
    uint16_t *to, value;
    size_t count;
} fill_work;

static void run_fill(const void *work) {
    const fill_work *fill = work;
    for (size_t i = 0; i < fill->count && !stand_in.is_dry; i++) fill->to[i] = fill->value;
}

void stand_in_fill(CUstream stream, const void *address, uint16_t value, size_t count) {
    stand_in_enqueue(stream, run_fill, &(fill_work){stand_in_memory(address), value, count}, sizeof(fill_work));
}

CUresult cuMemsetD16Async(CUdeviceptr to, unsigned short value, size_t count, CUstream stream) {
    MAY_FAIL_IN_CONTEXT(FAILED);
    RULE(to % 2 == 0);
    stand_in_fill(stream, (void *)(uintptr_t)to, value, count); // NOLINT(performance-no-int-to-ptr)
    return CUDA_SUCCESS;
}

/* ---- Kernels. An image is the path of a library for the host, or the real NVRTC's, which loads but does not run ----
 */

typedef struct kernel_addresses {
    void *at[KERNEL_MAX_OPERANDS];
} kernel_addresses;
_Static_assert(KERNEL_MAX_OPERANDS == 18, "host_kernels.inc has the number too");

/* What host_kernels.inc gives each library. */
typedef void (*grid_runner)(shared_function kernel, const kernel_addresses *operands, unsigned blocks, unsigned threads,
                            char *stacks, unsigned stack_bytes);

struct CUfunc_st {
    shared_function kernel;
    grid_runner run_grid;
    CUfunction next;
};

struct CUmod_st {
    shared_library *library;
    CUfunction functions;
};

typedef struct kernel_work {
    struct CUfunc_st function;
    kernel_addresses operands;
    unsigned blocks, threads;
} kernel_work;

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    MAY_FAIL_IN_CONTEXT(FAILED);
    RULE(SPOILS_NO_CAPTURE);
    *module = stand_in_create(sizeof **module);
    bool is_cubin = memcmp(image, "\177ELF", 4) == 0, is_ptx = memcmp(image, "//\n", 3) == 0;
    stand_in_log("{\"call\": \"module\", \"image\": \"%s\"}", is_cubin ? "cubin" : is_ptx ? "ptx" : "host");
    keel_error err;
    RULE(is_cubin || is_ptx || stand_in.is_dry ||
         shared_library_open(image, LIBRARY_UNTIL_EXIT, &(*module)->library, &err) == KEEL_OK);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    MAY_FAIL_IN_CONTEXT(FAILED);
    *function = stand_in_create(sizeof **function);
    (*function)->next = module->functions;
    module->functions = *function;
    if (!module->library) return CUDA_SUCCESS;
    (*function)->kernel = shared_library_find(module->library, name);
    (*function)->run_grid = (grid_runner)shared_library_find(module->library, "run_grid");
    return (*function)->kernel ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuModuleUnload(CUmodule module) {
    RULE(SPOILS_NO_CAPTURE);
    for (CUfunction function = module->functions, next; function; function = next) {
        next = function->next;
        stand_in_destroy(function);
    }
    return released(module, __func__);
}

static void run_kernel(const void *work) {
    const kernel_work *launch = work;
    if (stand_in.is_dry) return;
    RULE(launch->function.kernel);
    enum { STACK_BYTES = (32 << 10) + 64 }; /* so that their tops are in different sets of the cache */
    if (!here.stacks) here.stacks = stand_in_create_for_good((size_t)1024 * STACK_BYTES);
    launch->function.run_grid(launch->function.kernel, &launch->operands, launch->blocks, launch->threads, here.stacks,
                              STACK_BYTES);
}

static kernel_work read_launch(const CUDA_KERNEL_NODE_PARAMS *p) {
    RULE(p->gridDimX >= 1 && p->gridDimX <= INT32_MAX && p->blockDimX % 32 == 0 && p->blockDimX - 1 < 1024);
    RULE(p->gridDimY * p->gridDimZ * p->blockDimY * p->blockDimZ == 1 && p->sharedMemBytes == 0);
    RULE(p->func && !p->extra && !p->kern && !p->ctx);
    kernel_work launch = {*p->func, *(const kernel_addresses *)p->kernelParams[0], p->gridDimX, p->blockDimX};
    for (int i = 0; i < KERNEL_MAX_OPERANDS && launch.operands.at[i]; i++)
        launch.operands.at[i] = stand_in_memory(launch.operands.at[i]);
    return launch;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned grid_y, unsigned grid_z, unsigned threads,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void **parameters,
                        void **extra) {
    MAY_FAIL_IN_CONTEXT(FAILED);
    kernel_work launch = read_launch(&(CUDA_KERNEL_NODE_PARAMS){function, blocks, grid_y, grid_z, threads, block_y,
                                                                block_z, shared_bytes, parameters, extra});
    COUNT(kernel_launches, 1);
    stand_in_log("{\"call\": \"kernel\", \"blocks\": %u, \"threads\": %u}", blocks, threads);
    stand_in_enqueue(stream, run_kernel, &launch, sizeof launch);
    return CUDA_SUCCESS;
}

/* Each node must wait for the one before. */
CUresult cuGraphAddKernelNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *earlier, size_t earlier_count,
                              const CUDA_KERNEL_NODE_PARAMS *parameters) {
    MAY_FAIL_IN_CONTEXT(FAILED);
    RULE(graph->last ? earlier_count == 1 && *earlier == (CUgraphNode)graph->last : earlier_count == 0);
    kernel_work launch = read_launch(parameters);
    append(graph, run_kernel, &launch, sizeof launch);
    *node = (CUgraphNode)graph->last;
    return CUDA_SUCCESS;
}
