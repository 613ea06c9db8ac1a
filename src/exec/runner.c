/* A runner's life, and its state. */
#include <string.h>

#include "backends/offload/resident.h"
#include "base/system.h"
#include "exec/runner_state.h"

static bool allocate_parts(keel_runner *runner) {
    heap *memory = &runner->model->heap;
    const program *p = &runner->model->program;
    runner->inputs = heap_alloc_zeroed(memory, p->input_count, sizeof *runner->inputs);
    runner->outputs = heap_alloc_zeroed(memory, p->output_count, sizeof *runner->outputs);
    runner->state = heap_alloc_zeroed(memory, p->storage_count, sizeof *runner->state);
    if (!runner->inputs || !runner->outputs || !runner->state) return false;
    for (size_t i = 0; i < p->storage_count; i++) {
        if (!p->storages[i].is_state) continue;
        resident kept = {runner->model->device.shared, memory, p->storages[i].constant.bytes};
        runner->state[i] = heap_alloc(memory, kept.device ? sizeof kept : kept.bytes);
        if (!runner->state[i]) return false;
        if (kept.device) *(resident *)runner->state[i] = kept;
    }
    return true;
}

void runner_reset(keel_runner *runner) {
    const program *p = &runner->model->program;
    for (size_t i = 0; i < p->storage_count; i++) {
        const ir_constant *stored = &p->storages[i].constant;
        if (!runner->state[i] || stored->bytes == 0) continue;
        if (runner->model->device.shared) {
            resident_show(runner->state[i], stored->data);
        } else {
            memcpy(runner->state[i], stored->data, stored->bytes);
        }
    }
}

static keel_status copy_state(keel_runner *runner, const keel_runner *original, keel_error *err) {
    const program *p = &runner->model->program;
    for (size_t i = 0; i < p->storage_count; i++) {
        if (!runner->state[i]) continue;
        if (runner->model->device.shared) {
            void *contents = resident_replace(runner->state[i]);
            if (!contents) return error_no_memory(err, "a runner's state");
            KEEL_TRY(resident_copy_out(original->state[i], contents, err));
        } else {
            memcpy(runner->state[i], original->state[i], p->storages[i].constant.bytes);
        }
    }
    return KEEL_OK;
}

static keel_status create(keel_model *model, const keel_runner *original, bool is_spare, keel_runner **out,
                          keel_error *err) {
    *out = NULL;
    keel_runner *runner = heap_alloc_zeroed(&model->heap, 1, sizeof *runner);
    if (!runner) return error_no_memory(err, "a runner");
    runner->model = model;
    runner->is_spare = is_spare;
    if (!is_spare) model_retain(model);
    if (!allocate_parts(runner)) {
        runner_free(runner);
        return error_no_memory(err, "a runner's state");
    }
    if (original && copy_state(runner, original, err) != KEEL_OK) {
        runner_free(runner);
        return err->status;
    }
    if (original) {
        memcpy(runner->random_key, original->random_key, sizeof runner->random_key);
    } else {
        runner_reset(runner);
        runner_seed(runner, system_random_seed());
    }
    *out = runner;
    return KEEL_OK;
}

keel_status runner_create(keel_model *model, keel_runner **out, keel_error *err) {
    return create(model, NULL, false, out, err);
}

keel_status runner_create_spare(keel_model *model, keel_runner **out, keel_error *err) {
    return create(model, NULL, true, out, err);
}

keel_status runner_clone(const keel_runner *original, keel_runner **out, keel_error *err) {
    return create(original->model, original, false, out, err);
}

void runner_seed(keel_runner *runner, uint64_t seed) {
    runner->random_key[0] = (int64_t)seed;
    runner->random_key[1] = 0;
}

void runner_free(keel_runner *runner) {
    if (!runner) return;
    keel_model *model = runner->model;
    heap *memory = &model->heap;
    const program *p = &model->program;
    for (size_t i = 0; runner->state && i < p->storage_count; i++) {
        if (runner->state[i] && model->device.shared) resident_clear(runner->state[i]);
        heap_free(memory, runner->state[i]);
    }
    for (size_t i = 0; runner->inputs && i < p->input_count; i++) heap_buffer_free(memory, &runner->inputs[i].staging);
    for (size_t i = 0; runner->outputs && i < p->output_count; i++) {
        heap_buffer_free(memory, &runner->outputs[i].managed[0]);
        heap_buffer_free(memory, &runner->outputs[i].managed[1]);
    }
    heap_free(memory, runner->state);
    heap_free(memory, runner->inputs);
    heap_free(memory, runner->outputs);
    heap_buffer_free(memory, &runner->arena);
    heap_buffer_free(memory, &runner->pointers);
    heap_buffer_free(memory, &runner->journal.buffer);
    device_staging_free(memory, &runner->staging);
    carrier_free(memory, &runner->carrier);
    stage_release(&model->stages, runner->first_stage);
    bool holds_model = !runner->is_spare;
    heap_free(memory, runner);
    if (holds_model) model_release(model);
}
