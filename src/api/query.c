/* The public questions about a loaded model. A NULL model has no ports, no files and no state. */
#include <string.h>

#include "api/boundary.h"
#include "exec/model.h"

size_t keel_model_input_count(const keel_model *model) { return model ? model->program.input_count : 0; }

size_t keel_model_output_count(const keel_model *model) { return model ? model->program.output_count : 0; }

const keel_port *keel_model_input(const keel_model *model, size_t index) {
    return index < keel_model_input_count(model) ? &model->program.inputs[index].port : NULL;
}

const keel_port *keel_model_output(const keel_model *model, size_t index) {
    return index < keel_model_output_count(model) ? &model->program.outputs[index].port : NULL;
}

int keel_model_has_state(const keel_model *model) { return model && model->has_state; }

typedef const keel_port *(*port_getter)(const keel_model *model, size_t index);

static keel_status find_port(const keel_model *model, port_getter port_at, const char *kind, const char *name,
                             size_t *index, keel_error *err) {
    KEEL_TRY(boundary_require(model, "model", err));
    KEEL_TRY(boundary_require(name, "name", err));
    KEEL_TRY(boundary_require(index, "index", err));
    for (size_t i = 0; port_at(model, i); i++) {
        if (strcmp(port_at(model, i)->name, name) != 0) continue;
        *index = i;
        return KEEL_OK;
    }

    error_set(err, KEEL_ERROR_INPUT, "the model has no %s named '%s'; it has", kind, name);
    if (!port_at(model, 0)) error_append(err, " none");
    for (size_t i = 0; port_at(model, i); i++) error_append(err, "%s '%s'", i > 0 ? "," : "", port_at(model, i)->name);
    return KEEL_ERROR_INPUT;
}

keel_status keel_model_find_input(const keel_model *model, const char *name, size_t *index, keel_error *error) {
    keel_error err;
    return boundary_report(find_port(model, keel_model_input, "input", name, index, &err), &err, error);
}

keel_status keel_model_find_output(const keel_model *model, const char *name, size_t *index, keel_error *error) {
    keel_error err;
    return boundary_report(find_port(model, keel_model_output, "output", name, index, &err), &err, error);
}

static keel_status copy_examples(const keel_model *model, keel_tensor *inputs, size_t count, keel_error *err) {
    KEEL_TRY(boundary_require(model, "model", err));
    KEEL_TRY(boundary_require_array(inputs, count, "inputs", err));
    const program *p = &model->program;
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

keel_status keel_model_example_inputs(const keel_model *model, keel_tensor *inputs, size_t count, keel_error *error) {
    keel_error err;
    return boundary_report(copy_examples(model, inputs, count, &err), &err, error);
}

const char *keel_model_extra_file_name(const keel_model *model, size_t index) {
    return model && index < model->program.extra_file_count ? model->program.extra_files[index].name : NULL;
}

const void *keel_model_extra_file(const keel_model *model, const char *name, size_t *size) {
    if (size) *size = 0;
    if (!model || !name) return NULL;
    for (size_t i = 0; i < model->program.extra_file_count; i++) {
        const program_file *file = &model->program.extra_files[i];
        if (strcmp(file->name, name) != 0) continue;
        if (size) *size = file->size;
        return file->bytes;
    }
    return NULL;
}
