/* Gives a run its buffers. A caller's buffer that is not aligned enough is replaced by a copy after the arena. */
#include "backends/cuda/program.h"

typedef struct cuda_run_state {
    device_lease *lease;
    const cuda_api *api;
    cuda_program *program;
    device_buffer *const *inputs, *const *outputs;
    keel_error *err;
} cuda_run_state;

static device_buffer *external(const cuda_run_state *r, int index) {
    if (!r->program->external_uses[index]) return NULL;
    return index < r->program->input_count ? r->inputs[index] : r->outputs[index - r->program->input_count];
}

static size_t spilled_bytes(const device_buffer *buffer) {
    return buffer && (uintptr_t)buffer->handle % KERNEL_ALIGNMENT
               ? align_up(device_buffer_bytes(buffer), TENSOR_ALIGNMENT)
               : 0;
}

static keel_status reserve_arena(const cuda_run_state *r, size_t bytes) {
    device_buffer *arena = &r->lease->arena, larger = {.capacity = bytes};
    if (arena->capacity >= bytes) return KEEL_OK;
    KEEL_TRY(cuda_wait(r->lease, r->err));
    if (arena->handle) r->api->cuMemFree_v2(arena->handle);
    *arena = (device_buffer){0};
    KEEL_TRY(cuda_allocate(&r->lease->context->head, &larger, r->err));
    *arena = larger;
    return KEEL_OK;
}

static keel_status bind_buffers(const cuda_run_state *r, replay *steps) {
    const cuda_program *p = r->program;
    size_t used = p->head.arena_bytes, bytes = used;
    for (int i = 0; i < p->external_count; i++) bytes += spilled_bytes(external(r, i));
    KEEL_TRY(reserve_arena(r, bytes));
    for (int i = 0; i < p->external_count; i++) {
        const device_buffer *buffer = external(r, i);
        size_t spilled = spilled_bytes(buffer);
        void *address = spilled > 0 ? (char *)r->lease->arena.handle + used : buffer ? buffer->handle : NULL;
        replay_bind(steps, i, address);
        used += spilled;
        if (spilled > 0 && i < p->input_count) KEEL_TRY(cuda_copy(r->lease, &(device_buffer){address}, buffer, r->err));
    }
    return KEEL_OK;
}

static keel_status return_spills(const cuda_run_state *r) {
    size_t used = r->program->head.arena_bytes;
    for (int i = 0; i < r->program->external_count; i++) {
        device_buffer *buffer = external(r, i);
        if (spilled_bytes(buffer) == 0) continue;
        device_buffer spill = *buffer;
        spill.handle = (char *)r->lease->arena.handle + used;
        used += spilled_bytes(buffer);
        if (r->program->external_uses[i] & BUFFER_IS_WRITTEN) KEEL_TRY(cuda_copy(r->lease, buffer, &spill, r->err));
    }
    return KEEL_OK;
}

keel_status cuda_run(device_lease *lease, const device_program *head, device_buffer *const *inputs,
                     device_buffer *const *outputs, bool *has_written, keel_error *err) {
    cuda_run_state r = {lease, &lease->context->api, (cuda_program *)head, inputs, outputs, err};
    replay *steps = replay_of(r.program, lease);
    if (!steps) return error_no_memory(err, "a run's buffers");
    KEEL_TRY(bind_buffers(&r, steps));
    KEEL_TRY(replay_launch(steps, has_written, err));
    return return_spills(&r);
}
