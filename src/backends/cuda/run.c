/* Runs a program's steps. The second time that a lease runs them at the same addresses it records a CUDA graph, and
 * from then on it launches that. */
#include "backends/cuda/program.h"

#define RECORDINGS_PER_LEASE 4

typedef struct recording {
    hash128 addresses;
    void *graph; /* NULL until it is recorded */
    bool cannot_be_recorded;
} recording;

typedef struct lease_recordings {
    const device_lease *lease;
    struct lease_recordings *next;
    recording items[RECORDINGS_PER_LEASE];
    size_t made;
    char *addresses[]; /* of the inputs and outputs, in the run that is under way */
} lease_recordings;

void cuda_free_recordings(const cuda_api *api, cuda_program *program, bool is_current) {
    for (lease_recordings *own = atomic_load(&program->recordings), *next; own; own = next) {
        next = own->next;
        for (size_t i = 0; is_current && i < RECORDINGS_PER_LEASE; i++) {
            if (own->items[i].graph) api->cuGraphExecDestroy(own->items[i].graph);
        }
        heap_free(program->memory.heap, own);
    }
}

static lease_recordings *recordings_of(cuda_program *program, const device_lease *lease) {
    lease_recordings *own = atomic_load(&program->recordings);
    while (own && own->lease != lease) own = own->next;
    if (own) return own;
    own = heap_alloc_zeroed(program->memory.heap, 1, sizeof *own + (size_t)program->external_count * sizeof(char *));
    if (!own) return NULL;
    own->lease = lease;
    own->next = atomic_load(&program->recordings);
    while (!atomic_compare_exchange_weak(&program->recordings, &own->next, own)) {
    }
    return own;
}

typedef struct cuda_run_state {
    device_lease *lease;
    const cuda_api *api;
    cuda_program *program;
    device_buffer *const *inputs, *const *outputs;
    lease_recordings *own;
    bool has_written;
    keel_error *err;
} cuda_run_state;

/* ---- Steps ---- */

static keel_status launch_step(const cuda_run_state *r, const cuda_step *step) {
    cuda_program *p = r->program;
    void *addresses[KERNEL_MAX_OPERANDS] = {0};
    for (int i = 0; i < step->operand_count; i++) {
        int buffer = step->operands[i].buffer;
        char *start = buffer < p->external_count
                          ? r->own->addresses[buffer]
                          : (char *)r->lease->arena.handle + p->blocks[buffer - p->external_count].offset;
        addresses[i] = start + step->operands[i].offset;
    }
    if (step->matmul) return matmul_run(r->lease, step->matmul, addresses, r->err);
    if (!step->conv) {
        return CUDA_CALL(r->api, r->err, cuLaunchKernel, p->kernels[step->kernel], step->blocks, 1, 1, step->threads, 1,
                         1, 0, cuda_stream(r->lease), (void *[]){addresses}, NULL);
    }
    mutex_lock(&p->conv_lock);
    keel_status status = conv_run(r->lease, step->conv, addresses, r->err);
    mutex_unlock(&p->conv_lock);
    return status;
}

static keel_status launch_steps(cuda_run_state *r) {
    for (size_t i = 0; i < r->program->step_count; i++) {
        KEEL_TRY(launch_step(r, &r->program->steps[i]));
        r->has_written |= r->program->steps[i].writes_input;
    }
    return KEEL_OK;
}

/* Another thread can spoil a capture, so a failure only means that the steps go on being launched one by one. */
static void *record(cuda_run_state r) {
    void *graph = NULL, *launchable = NULL;
    if (r.api->cuStreamBeginCapture_v2(r.lease->stream, CU_CAPTURE_THREAD_LOCAL) != 0) return NULL;
    bool is_whole = launch_steps(&r) == KEEL_OK;
    if (r.api->cuStreamEndCapture(r.lease->stream, &graph) != 0) return NULL;
    if (is_whole && r.api->cuGraphInstantiateWithFlags(&launchable, graph, 0) != 0) launchable = NULL;
    r.api->cuGraphDestroy(graph);
    return launchable;
}

static keel_status launch(cuda_run_state *r) {
    if (r->lease->context->avoids_graphs) return launch_steps(r);
    lease_recordings *own = r->own;
    hash128 key = {(uintptr_t)r->lease->arena.handle, r->lease->arena.capacity};
    key = hash_bytes(key, own->addresses, (size_t)r->program->external_count * sizeof(char *));
    for (size_t i = 0; i < min_size(own->made, RECORDINGS_PER_LEASE); i++) {
        recording *known = &own->items[i];
        if (!hash_equal(known->addresses, key)) continue;
        if (!known->graph && !known->cannot_be_recorded) known->graph = record(*r);
        known->cannot_be_recorded = !known->graph;
        if (!known->graph) return launch_steps(r);
        CUDA_TRY(r->api, r->err, cuGraphLaunch, known->graph, cuda_stream(r->lease));
        r->has_written = true;
        return KEEL_OK;
    }
    recording *oldest = &own->items[own->made++ % RECORDINGS_PER_LEASE];
    if (oldest->graph) r->api->cuGraphExecDestroy(oldest->graph);
    *oldest = (recording){key};
    return launch_steps(r);
}

/* ---- Buffers. A caller's that is too loosely aligned for the libraries gets a stand-in after the arena. ---- */

static device_buffer *external(const cuda_run_state *r, int index) {
    if (!r->program->external_uses[index]) return NULL;
    return index < r->program->input_count ? r->inputs[index] : r->outputs[index - r->program->input_count];
}

static size_t spilled_bytes(const device_buffer *buffer) {
    return buffer && (uintptr_t)buffer->handle % PRODUCT_ALIGNMENT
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

static keel_status bind_buffers(const cuda_run_state *r) {
    const cuda_program *p = r->program;
    size_t used = align_up(p->head.arena_bytes, TENSOR_ALIGNMENT), bytes = used;
    for (int i = 0; i < p->external_count; i++) bytes += spilled_bytes(external(r, i));
    KEEL_TRY(reserve_arena(r, bytes));
    for (int i = 0; i < p->external_count; i++) {
        const device_buffer *buffer = external(r, i);
        r->own->addresses[i] = buffer ? buffer->handle : NULL;
        if (spilled_bytes(buffer) == 0) continue;
        r->own->addresses[i] = (char *)r->lease->arena.handle + used;
        used += spilled_bytes(buffer);
        if (i < p->input_count) KEEL_TRY(cuda_copy(r->lease, &(device_buffer){r->own->addresses[i]}, buffer, r->err));
    }
    return KEEL_OK;
}

static keel_status return_spills(const cuda_run_state *r) {
    for (int i = 0; i < r->program->external_count; i++) {
        device_buffer *buffer = external(r, i);
        if (spilled_bytes(buffer) == 0 || !(r->program->external_uses[i] & BUFFER_IS_WRITTEN)) continue;
        device_buffer spill = *buffer;
        spill.handle = r->own->addresses[i];
        KEEL_TRY(cuda_copy(r->lease, buffer, &spill, r->err));
    }
    return KEEL_OK;
}

keel_status cuda_run(device_lease *lease, const device_program *head, device_buffer *const *inputs,
                     device_buffer *const *outputs, bool *has_written, keel_error *err) {
    cuda_program *program = (cuda_program *)head;
    cuda_run_state r = {lease,   &lease->context->api,          program, inputs,
                        outputs, recordings_of(program, lease), false,   err};
    if (!r.own) return error_no_memory(err, "a run's buffers");
    keel_status status = bind_buffers(&r);
    if (status == KEEL_OK) status = launch(&r);
    if (status == KEEL_OK) status = return_spills(&r);
    *has_written |= r.has_written;
    return status;
}
