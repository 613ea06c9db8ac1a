/* The public functions that look inside: a model's figures, its plans and its IR, and the devices that are here. */
#include <string.h>

#include "api/boundary.h"
#include "exec/batching.h"
#include "exec/model.h"

static keel_status fill_statistics(const keel_model *model, keel_statistics *out, keel_error *err) {
    KEEL_TRY(boundary_require(model, "model", err));
    KEEL_TRY(boundary_require(out, "statistics", err));
    keel_statistics whole = {
        .size = out->size,
        .torch_version = model->module.torch_version,
        .device = model_device(model)->description,
        .threads = model->executor.options.threads,
        .weight_count = model->module.tensor_count,
        .weight_bytes = module_weight_bytes(&model->module),
        .memory_bytes = atomic_load(&model->heap.used),
        .peak_memory_bytes = atomic_load(&model->heap.peak),
        .mapped_bytes = model->cache.size,
        .cache_problem = model->cache_problem,
    };
    return boundary_write_sized(out, &whole, sizeof whole, "statistics", err);
}

keel_status keel_model_statistics(const keel_model *model, keel_statistics *statistics, keel_error *error) {
    keel_error err;
    return boundary_report(fill_statistics(model, statistics, &err), &err, error);
}

const keel_quantized_weight *keel_model_quantized_weight(const keel_model *model, size_t index) {
    return model && index < model->quantized_weight_count ? &model->quantized_weights[index] : NULL;
}

void keel_free(void *memory) {
    if (memory) heap_free_detached(memory);
}

static keel_status describe_plan(const keel_method *method, const keel_tensor *inputs, size_t input_count,
                                 keel_plan **out, keel_error *err) {
    KEEL_TRY(boundary_require(out, "plan", err));
    *out = NULL;
    KEEL_TRY(boundary_require(method, "method", err));
    KEEL_TRY(boundary_require_array(inputs, input_count, "inputs", err));
    return method_prepare(method_of(method), inputs, input_count, NULL, 0, out, err);
}

keel_status keel_method_plan(const keel_method *method, const keel_tensor *inputs, size_t input_count, keel_plan **plan,
                             keel_error *error) {
    keel_error err;
    return boundary_report(describe_plan(method, inputs, input_count, plan, &err), &err, error);
}

static keel_status make_listing(const keel_method *method, const keel_tensor *inputs, size_t input_count,
                                keel_listing form, char **out, keel_error *err) {
    KEEL_TRY(boundary_require(out, "result", err));
    *out = NULL;
    KEEL_TRY(boundary_require(method, "method", err));
    KEEL_TRY(boundary_require_array(inputs, input_count, "inputs", err));
    if (form != KEEL_LISTING_IR && form != KEEL_LISTING_STABLEHLO) {
        return error_set(err, KEEL_ERROR_USAGE, "this version of Keel does not know the listing %d", (int)form);
    }
    heap *memory = &method_of(method)->model->heap;
    text printed = text_make(memory);
    listing wanted = {form == KEEL_LISTING_IR ? LISTING_IR : LISTING_STABLEHLO, &printed};
    keel_status status = method_print_ir(method_of(method), inputs, input_count, wanted, err);
    if (status == KEEL_OK && !printed.failed) *out = heap_alloc(memory, printed.length + 1);
    if (*out) heap_detach(memory, memcpy(*out, text_string(&printed), printed.length + 1));
    text_free(&printed);
    return status == KEEL_OK && !*out ? error_no_memory(err, "the listing") : status;
}

keel_status keel_method_listing(const keel_method *method, const keel_tensor *inputs, size_t input_count,
                                keel_listing form, char **result, keel_error *error) {
    keel_error err;
    return boundary_report(make_listing(method, inputs, input_count, form, result, &err), &err, error);
}

keel_status keel_method_check_rows(const keel_method *method, const keel_tensor *inputs, size_t input_count,
                                   keel_error *error) {
    keel_error err;
    keel_status status = boundary_require(method, "method", &err);
    if (status == KEEL_OK) status = boundary_require_array(inputs, input_count, "inputs", &err);
    if (status == KEEL_OK) status = method_check_rows(method_of(method), inputs, input_count, &err);
    return boundary_report(status, &err, error);
}

const keel_device *keel_known_device(size_t index) { return device_known(index); }

keel_status keel_device_probe(const char *name, char *description, size_t size, keel_error *error) {
    keel_error err;
    keel_status status = boundary_require(name, "name", &err);
    if (status == KEEL_OK) status = boundary_require_array(description, size, "description", &err);
    if (status == KEEL_OK) status = device_probe(name, description, size, &err);
    return boundary_report(status, &err, error);
}
