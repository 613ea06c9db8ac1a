#include "backends/cuda/context.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

keel_status cuda_push(const cuda_context *context, keel_error *err) {
    return CUDA_CALL(&context->api, err, cuCtxPushCurrent_v2, context->primary);
}

void cuda_pop(const cuda_context *context) { context->api.cuCtxPopCurrent_v2(&(void *){NULL}); }

/* ---- Leases. Making and destroying one needs the context to be current. ---- */

static void destroy_lease(device_lease *lease) {
    const cuda_api *api = &lease->context->api;
    if (lease->dnn) api->cudnnDestroy(lease->dnn);
    if (lease->blas) api->cublasLtDestroy(lease->blas);
    if (lease->arena.handle) api->cuMemFree_v2(lease->arena.handle);
    if (lease->workspace) api->cuMemFree_v2(lease->workspace);
    if (lease->event) api->cuEventDestroy_v2(lease->event);
    if (lease->stream) api->cuStreamDestroy_v2(lease->stream);
    free(lease);
}

static keel_status fill_lease(const cuda_api *api, device_lease *lease, keel_error *err) {
    CUDA_TRY(api, err, cuStreamCreate, &lease->stream, CU_NON_BLOCKING);
    CUDA_TRY(api, err, cuEventCreate, &lease->event, CU_NO_TIMING);
    CUDA_TRY(api, err, cuMemAlloc_v2, &lease->workspace, CUDA_WORKSPACE_BYTES);
    CUDA_TRY(api, err, cublasLtCreate, &lease->blas);
    CUDA_TRY(api, err, cudnnCreate, &lease->dnn);
    return CUDA_CALL(api, err, cudnnSetStream, lease->dnn, lease->stream);
}

static keel_status create_lease(cuda_context *context, device_lease **out, keel_error *err) {
    device_lease *lease = calloc(1, sizeof *lease);
    if (!lease) return error_no_memory(err, "a stream");
    lease->context = context;
    keel_status status = fill_lease(&context->api, lease, err);
    /* What a library refuses here is the GPU, and not some part of a model. */
    if (status == KEEL_ERROR_UNSUPPORTED) status = err->status = KEEL_ERROR_DEVICE;
    if (status == KEEL_OK) {
        *out = lease;
    } else {
        destroy_lease(lease);
    }
    return status;
}

keel_status cuda_begin(device_context *head, device_lease **out, keel_error *err) {
    cuda_context *context = (cuda_context *)head;
    KEEL_TRY(cuda_push(context, err));
    mutex_lock(&context->lock);
    *out = context->free_leases;
    if (*out) context->free_leases = (*out)->next_free;
    mutex_unlock(&context->lock);
    keel_status status = *out ? KEEL_OK : create_lease(context, out, err);
    if (status != KEEL_OK) cuda_pop(context);
    return status;
}

keel_status cuda_wait(device_lease *lease, keel_error *err) {
    if (lease->may_be_busy) CUDA_TRY(&lease->context->api, err, cuStreamSynchronize, lease->stream);
    lease->may_be_busy = false;
    return KEEL_OK;
}

void cuda_end(device_lease *lease) {
    cuda_context *context = lease->context;
    keel_error reported_already;
    cuda_wait(lease, &reported_already);
    cuda_pop(context);
    mutex_lock(&context->lock);
    lease->next_free = context->free_leases;
    context->free_leases = lease;
    mutex_unlock(&context->lock);
}

/* ---- The device ---- */

static keel_status parse_argument(const char *argument, cuda_context *context, keel_error *err) {
    for (const char *part = argument; part && *part;) {
        size_t length = strcspn(part, ":");
        if (part == argument && length < 6 && strspn(part, "0123456789") == length) {
            context->head.index = (int)strtol(part, NULL, 10);
        } else if (span_equals(part, length, "tf32")) {
            context->allows_tf32 = true;
        } else if (span_equals(part, length, "nographs")) {
            context->avoids_graphs = true;
        } else {
            return error_set(err, KEEL_ERROR_DEVICE, "expected cuda[:N][:tf32][:nographs], but got cuda:%s", argument);
        }
        part += length + (part[length] == ':');
    }
    return KEEL_OK;
}

static keel_status describe_device(cuda_context *context, keel_error *err) {
    const cuda_api *api = &context->api;
    if (CUDA_CALL(api, err, cuDeviceGet, &context->device, context->head.index) != KEEL_OK) {
        return error_context(err, "GPU %d cannot be opened", context->head.index);
    }
    int major, minor;
    char name[40] = "";
    CUDA_TRY(api, err, cuDeviceGetAttribute, &major, CU_CAPABILITY_MAJOR, context->device);
    CUDA_TRY(api, err, cuDeviceGetAttribute, &minor, CU_CAPABILITY_MINOR, context->device);
    CUDA_TRY(api, err, cuDeviceGetName, name, sizeof name - 1, context->device);
    context->architecture = major * 10 + minor;
    snprintf(context->head.description, sizeof context->head.description, "%s, sm_%d", name, context->architecture);
    return KEEL_OK;
}

/* cuDNN wants its first handle to be made with no other under way, so the first lease is made here. */
static keel_status start(const char *argument, cuda_context *context, keel_error *err) {
    KEEL_TRY(parse_argument(argument, context, err));
    KEEL_TRY(cuda_load(&context->api, err));
    KEEL_TRY(describe_device(context, err));
    CUDA_TRY(&context->api, err, cuDevicePrimaryCtxRetain, &context->primary, context->device);
    device_lease *first;
    KEEL_TRY(cuda_begin(&context->head, &first, err));
    cuda_end(first);
    return KEEL_OK;
}

keel_status cuda_open(const char *argument, device_context **out, keel_error *err) {
    cuda_context *context = calloc(1, sizeof *context);
    if (!context) return error_no_memory(err, "a device");
    mutex_init(&context->lock);
    keel_status status = start(argument, context, err);
    if (status == KEEL_OK) {
        *out = &context->head;
    } else {
        cuda_close(&context->head);
    }
    return status;
}

void cuda_close(device_context *head) {
    cuda_context *context = (cuda_context *)head;
    keel_error ignored;
    bool is_current = context->primary && cuda_push(context, &ignored) == KEEL_OK;
    while (context->free_leases) {
        device_lease *lease = context->free_leases;
        context->free_leases = lease->next_free;
        if (is_current) {
            destroy_lease(lease);
        } else {
            free(lease);
        }
    }
    if (is_current) {
        cuda_free_spares(context);
        cuda_pop(context);
    }
    if (context->primary) context->api.cuDevicePrimaryCtxRelease_v2(context->device);
    mutex_destroy(&context->lock);
    free(context);
}
