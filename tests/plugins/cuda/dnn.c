/* cuDNN's graph API, for one convolution. Its first engine uses the tensor cores, and its second does not.
 *
 * With STAND_IN_REAL_CUDNN naming the real graph library, descriptors go there instead, and wherever Keel gives a
 * handle it gets the JSON in STAND_IN_DEVICE. Plans can then be made with no GPU, but not run. */
#include <stdlib.h>
#include <string.h>

#include "base/shared_library.h"
#include "stand_in.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations" /* the handle attributes, which every cuDNN 9 takes */

#define FAILED CUDNN_STATUS_INTERNAL_ERROR

struct cudnnContext {
    CUstream stream;
};

typedef struct attribute {
    cudnnBackendAttributeName_t name;
    cudnnBackendAttributeType_t type;
    int64_t count, values[5];
} attribute;

typedef struct descriptor {
    cudnnBackendDescriptorType_t kind;
    bool is_final, uses_tensor_cores;
    const struct descriptor *operation; /* what it leads to */
    attribute attributes[8];
    int count, uses;
} descriptor;

/* ---- The real library ---- */

static shared_library *real_library;
static void *real_device;
#define REAL(function) ((__typeof__(function) *)shared_library_find(real_library, #function))

static void open_real_library(void) {
    const char *path = getenv("STAND_IN_REAL_CUDNN"), *json = getenv("STAND_IN_DEVICE");
    if (!path || !json || real_library) return;
    keel_error err;
    RULE(shared_library_open(path, LIBRARY_UNTIL_EXIT, &real_library, &err) == KEEL_OK);
    RULE(!REAL(cudnnBackendCreateDescriptor)(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &real_device));
    RULE(!REAL(cudnnBackendSetAttribute)(real_device, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR,
                                         (int64_t)strlen(json), json));
    RULE(!REAL(cudnnBackendFinalize)(real_device));
}

static cudnnStatus_t set_real(void *d, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                              int64_t count, const void *values) {
    if (name == CUDNN_ATTR_EXECUTION_PLAN_HANDLE || name == CUDNN_ATTR_ENGINEHEUR_MODE) {
        cudnnBackendAttributeName_t device = name == CUDNN_ATTR_ENGINEHEUR_MODE ? CUDNN_ATTR_ENGINEHEUR_DEVICEPROP
                                                                                : CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP;
        RULE(!REAL(cudnnBackendSetAttribute)(d, device, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &real_device));
    }
    return type == CUDNN_TYPE_HANDLE ? CUDNN_STATUS_SUCCESS
                                     : REAL(cudnnBackendSetAttribute)(d, name, type, count, values);
}

/* ---- Handles and descriptors ---- */

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
    MAY_FAIL_IN_CONTEXT(FAILED);
    if (stand_in.is_refused_by_cudnn) return CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH;
    open_real_library();
    stand_in.handles_made++;
    *handle = stand_in_create(sizeof **handle);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
    stand_in_destroy(handle);
    MAY_FAIL_IN_CONTEXT(FAILED);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
    MAY_FAIL_IN_CONTEXT(FAILED);
    stand_in_use_handle(&handle->stream, stream);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t kind, cudnnBackendDescriptor_t *out) {
    MAY_FAIL(FAILED);
    if (real_library) return REAL(cudnnBackendCreateDescriptor)(kind, out);
    *out = memcpy(stand_in_create(sizeof(descriptor)), &(descriptor){kind}, sizeof(descriptor));
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t d) {
    if (real_library) return REAL(cudnnBackendDestroyDescriptor)(d);
    stand_in_destroy(d);
    MAY_FAIL(FAILED);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t opaque, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count, const void *values) {
    MAY_FAIL(FAILED);
    if (real_library) return set_real(opaque, name, type, count, values);
    descriptor *d = opaque;
    RULE(!d->is_final && d->count < (int)COUNT_OF(d->attributes) && count <= 5);
    bool is_narrow = type == CUDNN_TYPE_DATA_TYPE || type == CUDNN_TYPE_FLOAT || type == CUDNN_TYPE_CONVOLUTION_MODE ||
                     type == CUDNN_TYPE_HEUR_MODE;
    attribute *added = &d->attributes[d->count++];
    *added = (attribute){name, type, count};
    memcpy(added->values, values, (size_t)count * (is_narrow ? 4 : 8));
    if (type != CUDNN_TYPE_BACKEND_DESCRIPTOR) return CUDNN_STATUS_SUCCESS;
    const descriptor *part = *(descriptor *const *)values;
    RULE(part->is_final);
    d->operation = name == CUDNN_ATTR_OPERATIONGRAPH_OPS ? part : part->operation;
    d->uses_tensor_cores = part->uses_tensor_cores;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t opaque) {
    MAY_FAIL(FAILED);
    if (real_library) return REAL(cudnnBackendFinalize)(opaque);
    descriptor *d = opaque;
    d->is_final = true;
    if (d->kind == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR && d->uses_tensor_cores) stand_in.tf32_choices++;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(void *const opaque, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t room, int64_t *count, void *values) {
    MAY_FAIL(FAILED);
    if (real_library && name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE) stand_in.real_plans++;
    if (real_library) return REAL(cudnnBackendGetAttribute)(opaque, name, type, room, count, values);
    const descriptor *d = opaque;
    RULE(d->is_final && room >= 1);
    *count = 1;
    if (name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE) {
        *count = d->uses_tensor_cores;
        *(cudnnBackendNumericalNote_t *)values = CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
    } else if (name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE) {
        *(int64_t *)values = 1024;
    } else {
        bool is_heuristic = name == CUDNN_ATTR_ENGINEHEUR_RESULTS;
        RULE(type == CUDNN_TYPE_BACKEND_DESCRIPTOR && (is_heuristic || name == CUDNN_ATTR_ENGINECFG_ENGINE));
        *count = is_heuristic ? min_i64(room, 2) : 1;
        for (int64_t i = 0; i < *count; i++) {
            descriptor *result = ((descriptor **)values)[i];
            RULE(result->kind == (is_heuristic ? CUDNN_BACKEND_ENGINECFG_DESCRIPTOR : CUDNN_BACKEND_ENGINE_DESCRIPTOR));
            *result = (descriptor){result->kind, true, is_heuristic ? i == 0 : d->uses_tensor_cores, d->operation};
        }
    }
    return CUDNN_STATUS_SUCCESS;
}

/* ---- Convolving ---- */

static const attribute *find(const descriptor *d, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type) {
    int i = 0;
    while (i < d->count && d->attributes[i].name != name) i++;
    RULE(i < d->count && d->attributes[i].type == type);
    return &d->attributes[i];
}

static const int64_t *numbers(const descriptor *d, cudnnBackendAttributeName_t name) {
    return find(d, name, CUDNN_TYPE_INT64)->values;
}

static const descriptor *part_of(const descriptor *d, cudnnBackendAttributeName_t name) {
    const descriptor *part;
    memcpy(&part, find(d, name, CUDNN_TYPE_BACKEND_DESCRIPTOR)->values, sizeof(void *));
    return part;
}

/* Missing axes have size 1. */
typedef struct tensor {
    char *memory;
    keel_dtype dtype;
    int64_t sizes[5], strides[5];
} tensor;

typedef struct convolution {
    tensor image, weight, windows;
    int64_t strides[3], dilations[3], padding[3];
    bool is_backward;
} convolution;

static tensor bind_tensor(const descriptor *d, const descriptor *pack) {
    static const keel_dtype dtypes[] = {[CUDNN_DATA_HALF] = KEEL_FLOAT16,
                                        [CUDNN_DATA_BFLOAT16] = KEEL_BFLOAT16,
                                        [CUDNN_DATA_FLOAT] = KEEL_FLOAT32,
                                        [CUDNN_DATA_DOUBLE] = KEEL_FLOAT64};
    const attribute *ids = find(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64),
                    *sizes = find(d, CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64);
    int i = 0;
    while (i < ids->count && ids->values[i] != *numbers(d, CUDNN_ATTR_TENSOR_UNIQUE_ID)) i++;
    void *address;
    memcpy(&address, &find(pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR)->values[i],
           sizeof address);
    RULE(i < ids->count && sizes->count >= 4 &&
         (uintptr_t)address % (uintptr_t)*numbers(d, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT) == 0);
    tensor t = {stand_in_memory(address),
                dtypes[*find(d, CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE)->values],
                {[4] = 1}};
    memcpy(t.sizes, sizes->values, (size_t)sizes->count * sizeof(int64_t));
    memcpy(t.strides, numbers(d, CUDNN_ATTR_TENSOR_STRIDES), sizeof t.strides);
    return t;
}

static int64_t count_from(const tensor *t, int axis) {
    return axis == 5 ? 1 : t->sizes[axis] * count_from(t, axis + 1);
}

static void unravel(const tensor *t, int64_t position, int64_t at[5]) {
    for (int axis = 4; axis >= 0; position /= t->sizes[axis--]) at[axis] = position % t->sizes[axis];
}

static char *element(const tensor *t, const int64_t at[5]) {
    int64_t offset = 0;
    for (int axis = 0; axis < 5; axis++) offset += at[axis] * t->strides[axis];
    return t->memory + offset * (int64_t)keel_dtype_size(t->dtype);
}

/* The element of the image under a tap of a window, unless that is padding. */
static bool find_tap(const convolution *c, const int64_t window[5], const int64_t tap[5], int64_t at[5]) {
    int64_t groups = c->image.sizes[1] / c->weight.sizes[1];
    at[0] = window[0];
    at[1] = window[1] / (c->weight.sizes[0] / groups) * c->weight.sizes[1] + tap[1];
    for (int axis = 2; axis < 5; axis++) {
        at[axis] = window[axis] * c->strides[axis - 2] + tap[axis] * c->dilations[axis - 2] - c->padding[axis - 2];
        if (at[axis] < 0 || at[axis] >= c->image.sizes[axis]) return false;
    }
    return true;
}

static void convolve(const void *work) {
    const convolution *c = work;
    const tensor *out = c->is_backward ? &c->image : &c->windows, *in = c->is_backward ? &c->windows : &c->image;
    tensor sums = *out;
    sums.dtype = KEEL_FLOAT64;
    sums.memory = stand_in_create((size_t)count_from(out, 0) * sizeof(double));
    int64_t window[5], tap[5], pixel[5], taps = count_from(&c->weight, 1);
    for (int64_t i = 0; i < count_from(&c->windows, 0); i++) {
        unravel(&c->windows, i, window);
        for (int64_t j = 0; j < taps; j++) {
            unravel(&c->weight, window[1] * taps + j, tap);
            if (!find_tap(c, window, tap, pixel)) continue;
            double x = scalar_load(element(in, c->is_backward ? window : pixel), in->dtype).f;
            *(double *)element(&sums, c->is_backward ? pixel : window) +=
                x * scalar_load(element(&c->weight, tap), in->dtype).f;
        }
    }
    for (int64_t i = 0; i < count_from(out, 0); i++) {
        unravel(out, i, pixel);
        scalar_store(element(out, pixel), out->dtype,
                     scalar_cast(scalar_load(element(&sums, pixel), KEEL_FLOAT64), KEEL_FLOAT64, out->dtype));
    }
    stand_in_destroy(sums.memory);
}

static void read_window(const descriptor *window, convolution *c) {
    RULE(*find(window, CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE)->values ==
         CUDNN_CROSS_CORRELATION);
    for (int i = 0; i < *numbers(window, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS); i++) {
        c->strides[i] = numbers(window, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES)[i];
        c->dilations[i] = numbers(window, CUDNN_ATTR_CONVOLUTION_DILATIONS)[i];
        c->padding[i] = numbers(window, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS)[i];
        int64_t padded =
            c->image.sizes[2 + i] + c->padding[i] + numbers(window, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS)[i];
        RULE(c->windows.sizes[2 + i] ==
             (padded - (c->weight.sizes[2 + i] - 1) * c->dilations[i] - 1) / c->strides[i] + 1);
    }
}

#define ROLE(forward, backward)                                           \
    (c.is_backward ? CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_##backward \
                   : CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_##forward)

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t opaque_plan,
                                  cudnnBackendDescriptor_t opaque_pack) {
    MAY_FAIL_IN_CONTEXT(FAILED);
    descriptor *plan = opaque_plan, *pack = opaque_pack;
    RULE(!real_library && plan->is_final && pack->is_final &&
         *find(pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR)->values);
    plan->uses++; /* for ThreadSanitizer to see, if two threads are in one plan */
    const descriptor *op = plan->operation;
    convolution c = {.is_backward = op->kind == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR};
    c.image = bind_tensor(part_of(op, ROLE(X, DX)), pack);
    c.weight = bind_tensor(part_of(op, ROLE(W, W)), pack);
    c.windows = bind_tensor(part_of(op, ROLE(Y, DY)), pack);
    read_window(part_of(op, ROLE(CONV_DESC, CONV_DESC)), &c);
    cudnnBackendAttributeType_t type = c.image.dtype == KEEL_FLOAT64 ? CUDNN_TYPE_DOUBLE : CUDNN_TYPE_FLOAT;
    RULE(scalar_load(find(op, ROLE(ALPHA, ALPHA), type)->values, dtype_compute(c.image.dtype)).f == 1 &&
         *find(op, ROLE(BETA, BETA), type)->values == 0);
    stand_in_enqueue(handle->stream, convolve, &c, sizeof c);
    return CUDNN_STATUS_SUCCESS;
}
