/* cuDNN's graph API. As on an H100, the first dozens of its engines use the tensor cores, and want a workspace as large
 * as their operands.
 *
 * With STAND_IN_REAL_CUDNN naming the real graph library, each descriptor is made there too, and that library answers.
 * Wherever Keel gives a handle it gets the JSON in STAND_IN_DEVICE. Plans can then be made with no GPU, and run dry. */
#include "dnn.h"

#include <stdlib.h>
#include <string.h>

#include "base/shared_library.h"

#define FAILED CUDNN_STATUS_INTERNAL_ERROR
#define TENSOR_CORE_ENGINES (stand_in.has_few_engines ? 1 : 26)

struct cudnnContext {
    CUstream stream;
};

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

/* The caller frees the list. */
static void **real_descriptors(descriptor *const *own, int64_t count) {
    void **real = stand_in_create((size_t)(count + 1) * sizeof *real);
    for (int64_t i = 0; i < count; i++) real[i] = own[i]->real;
    return real;
}

static cudnnStatus_t set_real(void *d, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                              int64_t count, const void *values) {
    if (name == CUDNN_ATTR_EXECUTION_PLAN_HANDLE || name == CUDNN_ATTR_ENGINEHEUR_MODE) {
        cudnnBackendAttributeName_t device = name == CUDNN_ATTR_ENGINEHEUR_MODE ? CUDNN_ATTR_ENGINEHEUR_DEVICEPROP
                                                                                : CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP;
        RULE(!REAL(cudnnBackendSetAttribute)(d, device, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &real_device));
    }
    if (type == CUDNN_TYPE_HANDLE) return CUDNN_STATUS_SUCCESS;
    void **real = type == CUDNN_TYPE_BACKEND_DESCRIPTOR ? real_descriptors(values, count) : NULL;
    cudnnStatus_t status = REAL(cudnnBackendSetAttribute)(d, name, type, count, real ? real : values);
    if (real) stand_in_destroy(real);
    return status;
}

static cudnnStatus_t get_real(void *d, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t room,
                              int64_t *count, void *values) {
    void **real = type == CUDNN_TYPE_BACKEND_DESCRIPTOR && room > 0 ? real_descriptors(values, room) : NULL;
    cudnnStatus_t status = REAL(cudnnBackendGetAttribute)(d, name, type, room, count, real ? real : values);
    if (real) stand_in_destroy(real);
    return status;
}

/* ---- Handles and descriptors ---- */

cudnnStatus_t cudnnGetProperty(libraryPropertyType type, int *value) {
    MAY_FAIL(FAILED);
    RULE(type == MINOR_VERSION);
    *value = CUDNN_MINOR;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
    MAY_FAIL_IN_CONTEXT(FAILED);
    if (stand_in.is_refused_by_cudnn) return CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH;
    open_real_library();
    stand_in.handles_made++;
    *handle = stand_in_create_for_good(sizeof **handle);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
    MAY_FAIL_IN_CONTEXT(FAILED);
    stand_in_use_handle(&handle->stream, stream);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t kind, cudnnBackendDescriptor_t *out) {
    MAY_FAIL(FAILED);
    descriptor *d = *out = stand_in_create(sizeof *d);
    d->kind = kind;
    RULE(!real_library || !REAL(cudnnBackendCreateDescriptor)(kind, &d->real));
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t d) {
    RULE(!real_library || !REAL(cudnnBackendDestroyDescriptor)(((descriptor *)d)->real));
    stand_in_destroy(d);
    MAY_FAIL(FAILED);
    return CUDNN_STATUS_SUCCESS;
}

const attribute *find_optional(const descriptor *d, cudnnBackendAttributeName_t name) {
    for (int i = 0; i < d->count; i++) {
        if (d->attributes[i].name == name) return &d->attributes[i];
    }
    return NULL;
}

const attribute *find(const descriptor *d, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type) {
    const attribute *found = find_optional(d, name);
    RULE(found && found->type == type);
    return found;
}

static size_t size_of(cudnnBackendAttributeType_t type) {
    bool is_wide = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_DOUBLE || type == CUDNN_TYPE_HANDLE ||
                   type == CUDNN_TYPE_VOID_PTR || type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
    return type == CUDNN_TYPE_BOOLEAN ? 1 : is_wide ? 8 : 4;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t opaque, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count, const void *values) {
    MAY_FAIL(FAILED);
    descriptor *d = opaque;
    RULE(!d->is_final && d->count < (int)COUNT_OF(d->attributes) && count <= MAX_VALUES);
    attribute *added = &d->attributes[d->count++];
    *added = (attribute){name, type, count};
    memcpy(added->values, values, (size_t)count * size_of(type));
    for (int i = 0; type == CUDNN_TYPE_BACKEND_DESCRIPTOR && i < count; i++)
        RULE(((const descriptor *)added->pointers[i])->is_final);
    return real_library ? set_real(d->real, name, type, count, values) : CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t opaque) {
    MAY_FAIL(FAILED);
    descriptor *d = opaque;
    d->is_final = true;
    if (d->kind == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
        const descriptor *config = part_of(d, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
        d->graph = config->graph;
        d->place = config->place;
        stand_in.tf32_choices += d->place < TENSOR_CORE_ENGINES;
    }
    return real_library ? REAL(cudnnBackendFinalize)(d->real) : CUDNN_STATUS_SUCCESS;
}

/* ---- Engines ---- */

static cudnnStatus_t get_own(const descriptor *d, cudnnBackendAttributeName_t name, int64_t *count, void *values) {
    *count = 1;
    if (name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE) {
        *count = d->place < TENSOR_CORE_ENGINES;
        *(cudnnBackendNumericalNote_t *)values = CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
    } else if (name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE) {
        *(int64_t *)values = d->place < TENSOR_CORE_ENGINES ? graph_bytes(d->graph) : 0;
    } else if (name == CUDNN_ATTR_ENGINE_GLOBAL_INDEX) {
        *(int64_t *)values = d->place;
    } else if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS) {
        const descriptor *graph = part_of(d, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
        bool is_fused = find(graph, CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR)->count > 1;
        bool is_refused =
            (is_fused && stand_in.refuses_fusion) || (stand_in.refuses_halves && dtype_is_half(graph_dtype(graph)));
        *count = is_refused ? 0 : TENSOR_CORE_ENGINES + 1;
    } else {
        RULE(name == CUDNN_ATTR_ENGINECFG_ENGINE);
    }
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t get(const descriptor *d, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                         int64_t room, int64_t *count, void *values) {
    RULE(d->is_final && (room >= 1 || name == CUDNN_ATTR_ENGINEHEUR_RESULTS));
    cudnnStatus_t status =
        real_library ? get_real(d->real, name, type, room, count, values) : get_own(d, name, count, values);
    for (int64_t i = 0; !status && type == CUDNN_TYPE_BACKEND_DESCRIPTOR && i < min_i64(room, *count); i++) {
        descriptor *result = ((descriptor **)values)[i];
        bool is_config = name == CUDNN_ATTR_ENGINEHEUR_RESULTS;
        RULE(result->kind == (is_config ? CUDNN_BACKEND_ENGINECFG_DESCRIPTOR : CUDNN_BACKEND_ENGINE_DESCRIPTOR));
        result->is_final = true;
        result->place = is_config ? (int)i : d->place;
        if (!is_config) continue;
        result->graph = part_of(d, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
        result->heuristic = (int)*find(d, CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE)->values;
    }
    return status;
}

cudnnStatus_t cudnnBackendGetAttribute(void *const d, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t room, int64_t *count, void *values) {
    MAY_FAIL(FAILED);
    return get(d, name, type, room, count, values);
}

static void log_plan(const descriptor *plan, int64_t workspace) {
    const descriptor *config = part_of(plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
    void *engine;
    int64_t count, index = -1;
    cudnnBackendNumericalNote_t notes[CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
    RULE(!cudnnBackendCreateDescriptor(CUDNN_BACKEND_ENGINE_DESCRIPTOR, &engine));
    RULE(!get(config, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &count, &engine));
    RULE(!get(engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, 1, &count, &index));
    RULE(!get(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, COUNT_OF(notes), &count, notes));
    RULE(!cudnnBackendDestroyDescriptor(engine));
    bool has_tensor_cores = false;
    while (count > 0) has_tensor_cores |= notes[--count] == CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
    heap memory;
    heap_init(&memory, NULL, 0);
    text graph = text_make(&memory);
    describe_graph(plan->graph, &graph);
    stand_in_log(
        "{%s, \"heuristic\": \"%s\", \"place\": %d, \"engine\": %d, \"tensor_cores\": %d, \"workspace\": %lld}",
        text_string(&graph), config->heuristic == CUDNN_HEUR_MODE_A ? "A" : "fallback", plan->place, (int)index,
        has_tensor_cores, (long long)workspace);
    text_free(&graph);
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t opaque_plan,
                                  cudnnBackendDescriptor_t opaque_pack) {
    MAY_FAIL_IN_CONTEXT(FAILED);
    descriptor *plan = opaque_plan, *pack = opaque_pack;
    RULE(plan->is_final && pack->is_final);
    plan->uses++; /* for ThreadSanitizer to see, if two threads are in one plan */
    int64_t count, bytes;
    RULE(!get(plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &count, &bytes));
    if (getenv("STAND_IN_LOG")) log_plan(plan, bytes);
    void *workspace = find(pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR)->pointers[0];
    /* Filling it shows a workspace that is too small, or that lies on a tensor. */
    stand_in_fill(handle->stream, workspace, 0xFFFF, (size_t)bytes / 2);
    enqueue_graph(handle->stream, plan->graph, pack);
    return CUDNN_STATUS_SUCCESS;
}
