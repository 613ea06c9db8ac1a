#include "backends/offload/resident.h"

#include <string.h>

void resident_clear(resident *r) {
    shared_device_release(r->device, &r->buffer);
    heap_buffer_free(r->heap, &r->host_memory);
    r->at = (residence){0};
}

void *resident_replace(resident *r) {
    if (!heap_buffer_reserve(r->heap, &r->host_memory, r->bytes, 0)) return NULL;
    resident_borrow(r, r->host_memory.data);
    return r->host_memory.data;
}

keel_status resident_check(const resident *r, keel_error *err) {
    static const char advice[] = "reset the runner, or give the tensor new contents";
    if (r->at.host || r->bytes == 0) return KEEL_OK;
    if (!r->at.is_on_device) {
        return error_set(err, KEEL_ERROR_DEVICE, "a tensor was lost when %s failed while writing to it; %s",
                         r->device->name, advice);
    }
    if (shared_device_check(r->device, &r->buffer, err) == KEEL_OK) return KEEL_OK;
    return error_context(err, "a tensor was lost with all that %s held; %s. The cause", r->device->name, advice);
}

keel_status resident_copy_out(const resident *r, void *to, cancellation cancel, keel_error *err) {
    KEEL_TRY(resident_check(r, err));
    if (r->bytes == 0) return KEEL_OK;
    if (r->at.host) {
        memcpy(to, r->at.host, r->bytes);
        return KEEL_OK;
    }
    device_scope scope = {r->device, cancel};
    return scope_end(&scope, scope_download(&scope, to, &r->buffer, err), err);
}

void *resident_host_room(resident *r, keel_error *err) {
    if (heap_buffer_reserve(r->heap, &r->host_memory, r->bytes, 0)) return r->host_memory.data;
    error_set(err, KEEL_ERROR_MEMORY, "out of memory for the host's copy of %zu bytes", r->bytes);
    return NULL;
}

keel_status resident_fetch(resident *r, cancellation cancel, keel_error *err) {
    if (r->at.host) return KEEL_OK;
    void *room = resident_host_room(r, err);
    if (!room) return KEEL_ERROR_MEMORY;
    KEEL_TRY(resident_copy_out(r, room, cancel, err));
    r->at.host = room;
    return KEEL_OK;
}
