/* Where a run's outputs go: the caller's buffers, the runner's, or new memory for the caller to own. */
#include "base/platform.h"
#include "exec/runner_state.h"
#include "exec/tensors.h"

static bool is_callers_buffer(const keel_tensor *output) {
    return output->data && !(output->flags & (KEEL_TENSOR_MANAGED | KEEL_TENSOR_OWNED));
}

static keel_status check_callers_buffer(const program *p, const run_request *request, const replay_stage *last,
                                        size_t index, keel_error *err) {
    const keel_tensor *output = &request->outputs[index];
    const replay_output *result = &last->outputs[index];
    const char *name = p->outputs[index].port.name;
    size_t bytes = replay_output_bytes(result);
    if (output->capacity < bytes) {
        return error_set(err, KEEL_ERROR_CAPACITY, "output '%s' is %s%s and needs %zu bytes, but its buffer has %zu",
                         name, keel_dtype_name(result->dtype), shape_format(&result->shape).text, bytes,
                         output->capacity);
    }
    if ((uintptr_t)output->data % keel_dtype_size(dtype_real(result->dtype)) != 0) {
        return error_set(err, KEEL_ERROR_USAGE, "the buffer for output '%s' is not aligned for %s", name,
                         keel_dtype_name(result->dtype));
    }
    memory_range range = range_at(output->data, bytes);
    for (size_t i = 0; i < request->input_count; i++) {
        if (!ranges_overlap(range, tensor_range(&request->inputs[i]))) continue;
        return error_set(err, KEEL_ERROR_USAGE, "the buffer for output '%s' overlaps input '%s'", name,
                         p->inputs[i].port.name);
    }
    for (size_t i = 0; i < index; i++) {
        const keel_tensor *other = &request->outputs[i];
        if (!is_callers_buffer(other)) continue;
        if (!ranges_overlap(range, range_at(other->data, replay_output_bytes(&last->outputs[i])))) continue;
        return error_set(err, KEEL_ERROR_USAGE, "the buffers for outputs '%s' and '%s' overlap",
                         p->outputs[i].port.name, name);
    }
    return KEEL_OK;
}

static bool holds_an_input(const heap_buffer *block, const run_request *request) {
    memory_range range = range_at(block->data, block->capacity);
    for (size_t i = 0; block->data && i < request->input_count; i++) {
        if (ranges_overlap(range, tensor_range(&request->inputs[i]))) return true;
    }
    return false;
}

void outputs_age(keel_runner *runner, const run_request *request, bool is_urgent) {
    runner_output *outputs = runner_method_of(runner, request)->outputs;
    for (size_t i = 0; !runner->is_spare && i < 2 * request->output_count; i++) {
        heap_buffer *block = &outputs[i / 2].managed[i % 2];
        if ((!is_urgent && block->largest <= HEAP_BUFFER_SLACK) || holds_an_input(block, request)) continue;
        (is_urgent ? heap_buffer_free : heap_buffer_age)(&runner->model->heap, block);
    }
}

/* A thread that has received this many large outputs in a row is likely to ask for more. */
#define STEADY_STREAK 8

/* The C library keeps a freed block for the thread that allocated it. That saves a steady caller its page faults, but
 * after a burst it would leave a few outputs resident for each thread. So the pages are discarded, unless the caller is
 * steady. */
void *outputs_allocate_owned(keel_model *model, size_t bytes) {
    void *block = heap_alloc(&model->heap, bytes);
    if (bytes < HEAP_SMALLEST_DISCARD) return block;
    uintptr_t receiver = thread_identity();
    if (atomic_exchange(&model->last_receiver, receiver) != receiver) atomic_store(&model->receiver_streak, 0);
    if (atomic_fetch_add(&model->receiver_streak, 1) < STEADY_STREAK) heap_discard_when_freed(&model->heap, block);
    return block;
}

static bool could_be_an_input(const program *p, keel_dtype dtype) {
    for (size_t i = 0; i < p->input_count; i++) {
        if (p->inputs[i].port.dtype == dtype || p->inputs[i].port.flags & KEEL_PORT_ANY_SHAPE) return true;
    }
    return false;
}

static keel_status bind_output(keel_runner *runner, const run_request *request, const replay_stage *last, size_t index,
                               keel_error *err) {
    keel_model *model = runner->model;
    const keel_tensor *given = &request->outputs[index];
    const char *name = request->method->program->outputs[index].port.name;
    runner_output *output = &runner_method_of(runner, request)->outputs[index];
    size_t bytes = replay_output_bytes(&last->outputs[index]);
    if (!tensor_is_on_host(given) &&
        (!is_callers_buffer(given) || given->device_type != device_dlpack_type(model_device(model)))) {
        return error_set(err, KEEL_ERROR_USAGE,
                         "output '%s' has device type %d, but only a caller's buffer on the model's own device can lie "
                         "outside the host's memory",
                         name, given->device_type);
    }
    if (!tensor_is_on_host(given) && given->device_index != device_dlpack_index(model_device(model))) {
        return error_set(err, KEEL_ERROR_USAGE, "output '%s' is on GPU %d, but the model is on GPU %d", name,
                         given->device_index, device_dlpack_index(model_device(model)));
    }
    if (is_callers_buffer(given)) {
        output->data = given->data;
        output->capacity = given->capacity;
        return check_callers_buffer(request->method->program, request, last, index, err);
    }
    if (given->data && given->flags & KEEL_TENSOR_OWNED) {
        return error_set(err, KEEL_ERROR_USAGE,
                         "output '%s' still owns the memory of an earlier run; pass it to keel_tensor_free first",
                         name);
    }
    output->capacity = bytes;
    if (runner->is_spare || given->flags & KEEL_TENSOR_OWNED) {
        output->flags = KEEL_TENSOR_OWNED;
        output->data = outputs_allocate_owned(model, bytes);
    } else {
        heap_buffer *block = &output->managed[holds_an_input(&output->managed[0], request)];
        if (block != output->managed && holds_an_input(block, request)) {
            return error_set(err, KEEL_ERROR_USAGE,
                             "an input is output '%s' of a run before the last, which has expired", name);
        }
        output->flags = KEEL_TENSOR_MANAGED;
        bool has_room = heap_buffer_reserve(&model->heap, block, bytes, 0);

        /* Feeding this output back will need the second block, and a run at known shapes must not allocate. */
        heap_buffer *second = &output->managed[1];
        if (has_room && !holds_an_input(second, request) &&
            could_be_an_input(request->method->program, last->outputs[index].dtype)) {
            has_room = heap_buffer_reserve(&model->heap, second, bytes, 0);
        }
        output->data = has_room ? block->data : NULL;
    }
    if (output->data) return KEEL_OK;
    return error_set(err, KEEL_ERROR_MEMORY, "out of memory for the %zu bytes of output '%s'", bytes, name);
}

keel_status outputs_bind(keel_runner *runner, const run_request *request, const replay_stage *last, void **pointers,
                         keel_error *err) {
    for (size_t i = 0; i < last->output_count; i++) {
        KEEL_TRY(bind_output(runner, request, last, i, err));
        pointers[i] = runner_method_of(runner, request)->outputs[i].data;
    }
    return KEEL_OK;
}

static tensor_layout layout_for_host(const program *p, const stage *last, size_t index) {
    const tensor_shape *written = &last->replay.outputs[index].shape;
    size_t first_loose = p->output_count - p->loose_output_count;
    if (index >= first_loose) {
        const axis_order *chosen = last->bound.code->loose_orders;
        return layout_dense(written, chosen ? &chosen[index - first_loose] : NULL);
    }
    const axis_order *order = &p->slots[p->outputs[index].value.i].order;
    tensor_shape shape = *written;
    for (int place = 0; place < shape.rank; place++) shape.dims[order->axes[place]] = written->dims[place];
    return layout_dense(&shape, order);
}

keel_status outputs_bind_to_host(const run_request *request, const stage *last, void **pointers, keel_error *err) {
    for (size_t i = 0; i < last->replay.output_count; i++) {
        tensor_layout layout = layout_for_host(request->method->program, last, i);
        KEEL_TRY(request->host->allocate(request->host, i, last->replay.outputs[i].dtype, &layout, &pointers[i], err));
    }
    return KEEL_OK;
}

void outputs_publish(keel_runner *runner, const run_request *request, const replay_stage *last) {
    for (size_t i = 0; i < last->output_count; i++) {
        runner_output *output = &runner_method_of(runner, request)->outputs[i];
        keel_tensor *given = &request->outputs[i];
        if (output->flags == KEEL_TENSOR_OWNED) heap_detach(&runner->model->heap, output->data);
        tensor_describe(given, last->outputs[i].dtype, &last->outputs[i].shape);
        if (tensor_is_on_host(given)) given->device_type = given->device_index = 0;
        given->data = output->data;
        given->capacity = output->capacity;
        given->flags = output->flags;
        output->flags = 0;
    }
}

void outputs_discard(keel_runner *runner, const run_request *request) {
    for (size_t i = 0; i < request->output_count; i++) {
        runner_output *output = &runner_method_of(runner, request)->outputs[i];
        if (output->flags == KEEL_TENSOR_OWNED) heap_free(&runner->model->heap, output->data);
        output->flags = 0;
    }
}
