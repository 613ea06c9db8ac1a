/* The public questions about a loaded model. A NULL model has no ports, no files and no state. */
#include <string.h>

#include "api/boundary.h"
#include "exec/model.h"

const keel_method *keel_model_method(const keel_model *model, size_t index) {
    return model && index < model->module.program_count ? &model->methods[index].description : NULL;
}

static const keel_method *default_method(const keel_model *model) {
    if (!model || !model->module.forward) return NULL;
    return keel_model_method(model, (size_t)(model->module.forward - model->module.programs));
}

static keel_status find_method(const keel_model *model, const char *name, const keel_method **out, keel_error *err) {
    KEEL_TRY(boundary_require(out, "method", err));
    *out = NULL;
    KEEL_TRY(boundary_require(model, "model", err));
    for (size_t i = 0; name && !*out && i < model->module.program_count; i++) {
        if (strcmp(keel_model_method(model, i)->name, name) == 0) *out = keel_model_method(model, i);
    }
    if (!*out && (!name || strcmp(name, "forward") == 0)) *out = default_method(model);
    if (*out) return KEEL_OK;

    error_set(err, name ? KEEL_ERROR_INPUT : KEEL_ERROR_USAGE, "the model has no method named '%s'; choose one of",
              name ? name : "forward");
    for (size_t i = 0; i < model->module.program_count; i++) {
        error_append(err, "%s '%s'", i > 0 ? "," : "", keel_model_method(model, i)->name);
    }
    return err->status;
}

keel_status keel_model_find_method(const keel_model *model, const char *name, const keel_method **method,
                                   keel_error *error) {
    keel_error err;
    return boundary_report(find_method(model, name, method, &err), &err, error);
}

size_t keel_model_input_count(const keel_model *model) {
    return default_method(model) ? default_method(model)->input_count : 0;
}

size_t keel_model_output_count(const keel_model *model) {
    return default_method(model) ? default_method(model)->output_count : 0;
}

const keel_port *keel_model_input(const keel_model *model, size_t index) {
    return index < keel_model_input_count(model) ? default_method(model)->inputs[index] : NULL;
}

const keel_port *keel_model_output(const keel_model *model, size_t index) {
    return index < keel_model_output_count(model) ? default_method(model)->outputs[index] : NULL;
}

int keel_model_has_state(const keel_model *model) { return keel_model_state(model, 0) != NULL; }

const keel_port *keel_model_state(const keel_model *model, size_t index) {
    return model && index < model->module.state_count ? &model->module.state[index].port : NULL;
}

static keel_status find_port(const keel_method *method, bool is_input, const char *name, size_t *index,
                             keel_error *err) {
    KEEL_TRY(boundary_require(method, "method", err));
    KEEL_TRY(boundary_require(name, "name", err));
    KEEL_TRY(boundary_require(index, "index", err));
    const keel_port *const *ports = is_input ? method->inputs : method->outputs;
    size_t count = is_input ? method->input_count : method->output_count;
    for (size_t i = 0; i < count; i++) {
        if (strcmp(ports[i]->name, name) != 0) continue;
        *index = i;
        return KEEL_OK;
    }

    error_set(err, KEEL_ERROR_INPUT, "the model has no %s named '%s'; it has", is_input ? "input" : "output", name);
    if (count == 0) error_append(err, " none");
    for (size_t i = 0; i < count; i++) error_append(err, "%s '%s'", i > 0 ? "," : "", ports[i]->name);
    return KEEL_ERROR_INPUT;
}

keel_status keel_method_find_input(const keel_method *method, const char *name, size_t *index, keel_error *error) {
    keel_error err;
    return boundary_report(find_port(method, true, name, index, &err), &err, error);
}

keel_status keel_model_find_input(const keel_model *model, const char *name, size_t *index, keel_error *error) {
    const keel_method *forward;
    KEEL_TRY(keel_model_find_method(model, NULL, &forward, error));
    return keel_method_find_input(forward, name, index, error);
}

keel_status keel_method_find_output(const keel_method *method, const char *name, size_t *index, keel_error *error) {
    keel_error err;
    return boundary_report(find_port(method, false, name, index, &err), &err, error);
}

keel_status keel_model_find_output(const keel_model *model, const char *name, size_t *index, keel_error *error) {
    const keel_method *forward;
    KEEL_TRY(keel_model_find_method(model, NULL, &forward, error));
    return keel_method_find_output(forward, name, index, error);
}

static keel_status copy_examples(const keel_method *m, keel_tensor *inputs, size_t count, keel_error *err) {
    KEEL_TRY(boundary_require(m, "method", err));
    KEEL_TRY(boundary_require_array(inputs, count, "inputs", err));
    const program *p = method_of(m)->program;
    if (count != p->input_count) {
        return error_set(err, KEEL_ERROR_INPUT, "the model has %zu inputs, but `count` is %zu", p->input_count, count);
    }
    if (count > 0 && !p->examples) {
        return error_set(err, KEEL_ERROR_FORMAT, "the file has no usable example inputs: %s", p->examples_problem);
    }
    for (size_t i = 0; i < count; i++) {
        inputs[i] = p->examples[i];
        inputs[i].flags = KEEL_TENSOR_READ_ONLY;
    }
    return KEEL_OK;
}

keel_status keel_method_example_inputs(const keel_method *method, keel_tensor *inputs, size_t count,
                                       keel_error *error) {
    keel_error err;
    return boundary_report(copy_examples(method, inputs, count, &err), &err, error);
}

keel_status keel_model_example_inputs(const keel_model *model, keel_tensor *inputs, size_t count, keel_error *error) {
    const keel_method *forward;
    KEEL_TRY(keel_model_find_method(model, NULL, &forward, error));
    return keel_method_example_inputs(forward, inputs, count, error);
}

const char *keel_model_extra_file_name(const keel_model *model, size_t index) {
    return model && index < model->module.extra_file_count ? model->module.extra_files[index].name : NULL;
}

const void *keel_model_extra_file(const keel_model *model, const char *name, size_t *size) {
    if (size) *size = 0;
    if (!model || !name) return NULL;
    for (size_t i = 0; i < model->module.extra_file_count; i++) {
        const module_file *file = &model->module.extra_files[i];
        if (strcmp(file->name, name) != 0) continue;
        if (size) *size = file->size;
        return file->bytes;
    }
    return NULL;
}
