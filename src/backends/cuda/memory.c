/* The GPU's memory, and copies to and from it. */
#include "backends/cuda/context.h"
#include "backends/cuda/source/kernel.h"

#define MAX_SPARE_BYTES ((size_t)1 << 30)

/* Takes a spare buffer of exactly `bytes`, or of any size if that is 0. */
static void *take_spare(cuda_context *context, size_t bytes) {
    void *address = NULL;
    mutex_lock(&context->lock);
    for (size_t i = context->spare_count; !address && i-- > 0;) {
        device_buffer *spare = &context->spare_buffers[i];
        if (bytes != 0 && spare->capacity != bytes) continue;
        address = spare->handle;
        context->spare_bytes -= spare->capacity;
        *spare = context->spare_buffers[--context->spare_count];
    }
    mutex_unlock(&context->lock);
    return address;
}

static bool keep_spare(cuda_context *context, const device_buffer *buffer) {
    mutex_lock(&context->lock);
    bool has_room =
        context->spare_count < CUDA_MAX_SPARE_BUFFERS && context->spare_bytes + buffer->capacity <= MAX_SPARE_BYTES;
    if (has_room) {
        context->spare_buffers[context->spare_count++] = *buffer;
        context->spare_bytes += buffer->capacity;
    }
    mutex_unlock(&context->lock);
    return has_room;
}

void cuda_free_spares(cuda_context *context) {
    for (void *address; (address = take_spare(context, 0));) context->api.cuMemFree_v2(address);
}

keel_status cuda_allocate(device_context *head, device_buffer *buffer, keel_error *err) {
    cuda_context *context = (cuda_context *)head;
    buffer->handle = take_spare(context, buffer->capacity);
    if (buffer->handle) return KEEL_OK;
    int callers_mode;
    size_t bytes = align_up(buffer->capacity, KERNEL_ALIGNMENT); /* an atomic change to a byte takes its whole word */
    KEEL_TRY(cuda_push(context, &callers_mode, err));
    keel_status status = CUDA_CALL(&context->api, err, cuMemAlloc_v2, &buffer->handle, bytes);
    if (status == KEEL_ERROR_MEMORY) {
        cuda_free_spares(context);
        status = CUDA_CALL(&context->api, err, cuMemAlloc_v2, &buffer->handle, bytes);
    }
    cuda_pop(context, callers_mode);
    return status;
}

void cuda_release_buffer(device_context *head, device_buffer *buffer) {
    cuda_context *context = (cuda_context *)head;
    keel_error ignored;
    int callers_mode;
    if (keep_spare(context, buffer) || cuda_push(context, &callers_mode, &ignored) != KEEL_OK) return;
    context->api.cuMemFree_v2(buffer->handle);
    cuda_pop(context, callers_mode);
}

keel_status cuda_upload(device_lease *lease, device_buffer *to, const void *from, keel_error *err) {
    return CUDA_CALL(&lease->context->api, err, cuMemcpyHtoDAsync_v2, to->handle, from, device_buffer_bytes(to),
                     cuda_stream(lease));
}

keel_status cuda_download(device_lease *lease, void *to, const device_buffer *from, keel_error *err) {
    return CUDA_CALL(&lease->context->api, err, cuMemcpyDtoHAsync_v2, to, from->handle, device_buffer_bytes(from),
                     cuda_stream(lease));
}

keel_status cuda_copy(device_lease *lease, device_buffer *to, const device_buffer *from, keel_error *err) {
    return CUDA_CALL(&lease->context->api, err, cuMemcpyDtoDAsync_v2, to->handle, from->handle,
                     device_buffer_bytes(from), cuda_stream(lease));
}

keel_status cuda_borrow(device_lease *lease, const device_buffer *buffer, keel_error *err) {
    const cuda_context *context = lease->context;
    int owner = -1;
    if (context->api.cuPointerGetAttribute(&owner, CU_POINTER_DEVICE_ORDINAL, buffer->handle) != 0 ||
        owner != context->head.index) {
        return error_set(err, KEEL_ERROR_INPUT, "a tensor that is marked as CUDA memory is not in that of GPU %d",
                         context->head.index);
    }
    CUDA_TRY(&context->api, err, cuEventRecord, lease->event, CU_LEGACY_STREAM);
    return CUDA_CALL(&context->api, err, cuStreamWaitEvent, cuda_stream(lease), lease->event, 0);
}
