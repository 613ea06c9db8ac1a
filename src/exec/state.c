/* A runner's copy of the module's state. On an accelerator each storage is a resident, and otherwise plain bytes. */
#include "exec/state.h"

#include <string.h>

#include "backends/offload/resident.h"
#include "exec/attributes.h"
#include "exec/runner_state.h"
#include "exec/tensors.h"
#include "exec/values.h"

static bool is_resident(const keel_runner *runner) { return model_device(runner->model)->shared != NULL; }

bool state_allocate(keel_runner *runner) {
    keel_model *model = runner->model;
    const aten_module *m = &model->module;
    runner->state = heap_alloc_zeroed(&model->heap, m->storage_count, sizeof *runner->state);
    for (size_t i = 0; runner->state && i < m->storage_count; i++) {
        if (!m->storages[i].is_state) continue;
        resident kept = {model_device(model)->shared, &model->heap, m->storages[i].constant.bytes};
        runner->state[i] = heap_alloc(&model->heap, kept.device ? sizeof kept : kept.bytes);
        if (!runner->state[i]) return false;
        if (kept.device) *(resident *)runner->state[i] = kept;
    }
    return runner->state != NULL;
}

void state_free(keel_runner *runner) {
    held_free(&runner->model->heap, &runner->held);
    for (size_t i = 0; runner->state && i < runner->model->module.storage_count; i++) {
        if (runner->state[i] && is_resident(runner)) resident_clear(runner->state[i]);
        heap_free(&runner->model->heap, runner->state[i]);
    }
    heap_free(&runner->model->heap, runner->state);
}

void state_reset(keel_runner *runner) {
    held_clear(&runner->held);
    const aten_module *m = &runner->model->module;
    for (size_t i = 0; runner->state && i < m->storage_count; i++) {
        const ir_constant *stored = &m->storages[i].constant;
        if (!runner->state[i] || stored->bytes == 0) continue;
        if (is_resident(runner)) {
            resident_borrow(runner->state[i], stored->data);
        } else if (m->storages[i].starts_as_zeros) {
            memset(runner->state[i], 0, stored->bytes);
        } else {
            memcpy(runner->state[i], stored->data, stored->bytes);
        }
    }
}

keel_status state_copy(keel_runner *runner, const keel_runner *original, keel_error *err) {
    const aten_module *m = &runner->model->module;
    if (!held_copy(&runner->model->heap, &runner->held, &original->held))
        return error_no_memory(err, "a runner's state");
    for (size_t i = 0; i < m->storage_count; i++) {
        if (!runner->state[i]) continue;
        if (is_resident(runner)) {
            void *contents = resident_replace(runner->state[i]);
            if (!contents) return error_no_memory(err, "a runner's state");
            KEEL_TRY(resident_copy_out(original->state[i], contents, (cancellation){0}, err));
        } else {
            memcpy(runner->state[i], original->state[i], m->storages[i].constant.bytes);
        }
    }
    return KEEL_OK;
}

keel_status state_fetch(keel_runner *runner, cancellation cancel, keel_error *err) {
    for (size_t i = 0; is_resident(runner) && runner->state && i < runner->model->module.storage_count; i++) {
        if (runner->state[i]) KEEL_TRY(resident_fetch(runner->state[i], cancel, err));
    }
    return KEEL_OK;
}

/* ---- By name ---- */

static keel_status refuse_name(const aten_module *m, const char *name, keel_error *err) {
    error_set(err, KEEL_ERROR_INPUT, "the model has no state named '%s'; it has", name);
    for (size_t i = 0; i < m->state_count; i++) error_append(err, "%s '%s'", i > 0 ? "," : "", m->state[i].port.name);
    return m->state_count == 0 ? error_append(err, " none") : KEEL_ERROR_INPUT;
}

static size_t view_bytes(const program_weight *view) {
    return (size_t)shape_count(&view->layout.shape) * keel_dtype_size(view->dtype);
}

static size_t view_start(const program_weight *view) { return (size_t)view->offset * keel_dtype_size(view->dtype); }

static keel_status check_destination(const char *name, const keel_tensor *out, size_t bytes, keel_error *err) {
    if (!out->data) return KEEL_OK;
    if (!tensor_is_on_host(out) || out->flags & (KEEL_TENSOR_OWNED | KEEL_TENSOR_MANAGED)) {
        return error_set(
            err, KEEL_ERROR_USAGE,
            "state '%s' can be read only into a zeroed tensor, or the caller's buffer in the host's memory", name);
    }
    if (out->capacity >= bytes) return KEEL_OK;
    return error_set(err, KEEL_ERROR_CAPACITY, "state '%s' needs %zu bytes, but its buffer has %zu", name, bytes,
                     out->capacity);
}

static keel_status hand_over(keel_value *attribute, const char *name, keel_tensor *out, keel_error *err) {
    if (attribute->kind != KEEL_VALUE_TENSOR) {
        return error_set(err, KEEL_ERROR_INPUT, "state '%s' is no tensor: read it with keel_runner_get_attribute",
                         name);
    }
    keel_tensor *copy = (keel_tensor *)attribute->tensor;
    KEEL_TRY(check_destination(name, out, copy->capacity, err));
    if (out->data) {
        tensor_shape shape = tensor_shape_of(copy);
        tensor_describe(out, copy->dtype, &shape);
        memcpy(out->data, copy->data, copy->capacity);
    } else {
        *out = *copy;
        *copy = (keel_tensor){0};
    }
    return KEEL_OK;
}

static keel_status get_attribute_tensor(keel_runner *runner, const char *name, keel_tensor *out, keel_error *err) {
    keel_value *attribute;
    KEEL_TRY(attributes_get(runner, name, &attribute, err));
    keel_status status = hand_over(attribute, name, out, err);
    values_free(attribute);
    return status;
}

keel_status state_get(keel_runner *runner, const char *name, keel_tensor *out, keel_error *err) {
    keel_model *model = runner->model;
    if (model->module.script) return get_attribute_tensor(runner, name, out, err);
    const module_state_tensor *found = module_find_state(&model->module, name);
    if (!found) return refuse_name(&model->module, name, err);
    const program_weight *view = found->view;
    size_t bytes = view_bytes(view);
    KEEL_TRY(check_destination(name, out, bytes, err));

    const char *contents = runner->state[view->storage];
    if (is_resident(runner) && bytes > 0) {
        resident *kept = runner->state[view->storage];
        KEEL_TRY(resident_fetch(kept, (cancellation){0}, err));
        contents = kept->at.host;
    }
    if (!out->data) {
        void *data = budget_alloc(&model->executor, bytes);
        if (!data) return error_no_memory(err, "a copy of the state");
        heap_detach(&model->heap, data);
        *out = (keel_tensor){.data = data, .capacity = bytes, .flags = KEEL_TENSOR_OWNED};
    }
    tensor_describe(out, view->dtype, &view->layout.shape);
    tensor_layout dense = layout_dense(&view->layout.shape, NULL);
    if (bytes > 0)
        layout_copy(out->data, &dense, contents + view_start(view), &view->layout, keel_dtype_size(view->dtype));
    return KEEL_OK;
}

static keel_status check_value(const module_state_tensor *target, const keel_tensor *value, keel_error *err) {
    const char *name = target->port.name;
    const program_weight *view = target->view;
    if (value->rank < 0 || value->rank > KEEL_MAX_RANK) {
        return error_set(err, KEEL_ERROR_INPUT, "state '%s' has %d dimensions, but its new value has %d", name,
                         target->port.rank, value->rank);
    }
    tensor_shape shape = tensor_shape_of(value);
    if (value->dtype != view->dtype || !shape_equal(&shape, &view->layout.shape)) {
        return error_set(err, KEEL_ERROR_INPUT, "state '%s' is %s %s, but its new value is %s %s", name,
                         keel_dtype_name(view->dtype), shape_format(&view->layout.shape).text,
                         keel_dtype_name(value->dtype), shape_format(&shape).text);
    }
    if (view_bytes(view) == 0 || (value->data && tensor_is_on_host(value))) return KEEL_OK;
    return error_set(err, KEEL_ERROR_INPUT, "the new value of state '%s' has no data in the host's memory", name);
}

/* Does everything that can fail before a resident is written. A resident that is replaced whole is not fetched, because
 * its old contents may have been lost. */
static keel_status prepare_resident(resident *kept, const program_weight *view, keel_error *err) {
    if (!resident_host_room(kept, err)) return KEEL_ERROR_MEMORY;
    axis_order order = layout_order(&view->layout);
    bool is_whole = view_bytes(view) == kept->bytes && layout_is_dense(&view->layout, &order);
    return is_whole ? KEEL_OK : resident_fetch(kept, (cancellation){0}, err);
}

static void write_value(keel_runner *runner, const program_weight *view, const keel_tensor *value) {
    char *contents = runner->state[view->storage];
    if (is_resident(runner)) {
        resident *kept = runner->state[view->storage];
        contents = kept->host_memory.data;
        if (kept->at.host && kept->at.host != contents) memcpy(contents, kept->at.host, kept->bytes);
        resident_borrow(kept, contents);
    }
    tensor_layout given = tensor_layout_of(value);
    layout_copy(contents + view_start(view), &view->layout, value->data, &given, keel_dtype_size(view->dtype));
}

keel_status state_set(keel_runner *runner, const char *const *names, const keel_tensor *values, size_t count,
                      keel_error *err) {
    const aten_module *m = &runner->model->module;
    if (m->script) return attributes_set(runner, names, NULL, values, count, err);
    for (size_t i = 0; i < count; i++) {
        const module_state_tensor *target = module_find_state(m, names[i]);
        if (!target) return refuse_name(m, names[i], err);
        KEEL_TRY(check_value(target, &values[i], err));
        if (!is_resident(runner) || view_bytes(target->view) == 0) continue;
        KEEL_TRY(prepare_resident(runner->state[target->view->storage], target->view, err));
    }
    for (size_t i = 0; i < count; i++) {
        const program_weight *view = module_find_state(m, names[i])->view;
        if (view_bytes(view) > 0) write_value(runner, view, &values[i]);
    }
    return KEEL_OK;
}
