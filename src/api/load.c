/* The public functions that load and free a model. */
#include "api/boundary.h"
#include "base/system.h"
#include "exec/model.h"
#include "exec/weight_cache.h"
#include "exec/weight_selection.h"
#include "formats/pt2.h"

/* A file may hold other programs beside the default one. They need not be runnable until they are called. */
static keel_status check_support(const keel_model *model, keel_error *err) {
    const aten_module *m = &model->module;
    for (size_t i = 0; i < m->program_count; i++) {
        if (!m->forward || m->forward == &m->programs[i]) KEEL_TRY(method_check_support(&model->methods[i], err));
    }
    return KEEL_OK;
}

/* Reads everything but the weights, and maps those from the cache. If the cache lacks them, it chooses the weights to
 * quantise and empties the module again. Here and below, `cache` may be NULL. */
static keel_status read_without_data(keel_model *model, const source *file, const char *cache,
                                     weight_selection *selection, keel_error *err) {
    aten_module *m = &model->module, empty = *m;
    m->skips_data = true;
    KEEL_TRY(pt2_read(file, m, err));
    if (cache && weight_cache_find(cache, &model->executor, m, &model->cache)) return KEEL_OK;
    keel_quantization bits = model->executor.options.quantize;
    if (bits != KEEL_QUANTIZE_NONE) KEEL_TRY(weight_selection_run(selection, m, (int)bits, err));
    module_free(m);
    *m = empty;
    return KEEL_OK;
}

static keel_status read_file(keel_model *model, const source *file, const char *cache, keel_error *err) {
    aten_module *m = &model->module;
    weight_selection selection = weight_selection_make(&model->heap);
    m->wants_fingerprint = cache != NULL;
    m->codings = &selection.codings;
    bool looks_first = cache || model->executor.options.quantize != KEEL_QUANTIZE_NONE;
    keel_status status = looks_first ? read_without_data(model, file, cache, &selection, err) : KEEL_OK;
    if (status == KEEL_OK && !model->cache.bytes) status = pt2_read(file, m, err);
    m->codings = NULL;
    weight_selection_free(&selection);
    return status;
}

/* The model works as well without its cache, so a failure here is only noted. */
static void fill_cache(keel_model *model, const char *cache, settling outcome) {
    keel_error problem;
    if (weight_cache_fill(cache, &model->executor, &model->module, outcome, &model->cache, &problem) == KEEL_OK) return;
    const char *kept = region_printf(&model->module.memory, "%s", problem.message);
    model->cache_problem = kept ? kept : "out of memory";
}

static keel_status read_module(keel_model *model, const source *file, const char *cache, keel_error *err) {
    KEEL_TRY(read_file(model, file, cache, err));
    bool is_mapped = model->cache.bytes != NULL;
    KEEL_TRY(model_start(model, err));
    bool only_inspects = model->executor.options.flags & KEEL_LOAD_INSPECT;
    if (!only_inspects) KEEL_TRY(check_support(model, err));
    model->executor.constants.is_dry = only_inspects;
    if (!is_mapped) {
        settling outcome = settle_weights(&model->executor, &model->module);
        if (cache && !only_inspects) fill_cache(model, cache, outcome);
    }
    /* An accelerator uploads a runner's first state straight from the module. */
    if (!model_device(model)->shared) module_drop_zeroed_state(&model->module);
    return KEEL_OK;
}

static keel_status read_path(keel_model *model, const char *path, const char *cache, keel_error *err) {
    source file;
    KEEL_TRY(source_open(path, &model->heap, &file, err));
    keel_status status = read_module(model, &file, cache, err);
    source_close(&file);
    return status == KEEL_OK ? KEEL_OK : error_context(err, "%s", path);
}

static keel_status add_operators(user_operators *all, const keel_load_options *options, keel_error *err) {
    KEEL_TRY(boundary_require_array(options->operators, options->operator_count, "options->operators", err));
    KEEL_TRY(boundary_require_array(options->libraries, options->library_count, "options->libraries", err));
    for (size_t i = 0; i < options->operator_count; i++) KEEL_TRY(user_operators_add(all, &options->operators[i], err));
    for (size_t i = 0; i < options->library_count; i++) {
        KEEL_TRY(boundary_require(options->libraries[i], "options->libraries[i]", err));
        KEEL_TRY(user_operators_add_library(all, options->libraries[i], err));
    }
    return KEEL_OK;
}

/* One of `file` and `path` is NULL. */
static keel_status load_source(const source *file, const char *path, const keel_load_options *given, keel_model **out,
                               keel_error *err) {
    keel_load_options options;
    keel_model *model;
    KEEL_TRY(boundary_read_options(given, &options, sizeof options, err));
    KEEL_TRY(model_create(&options, &model, err));

    keel_status status = add_operators(&model->operators, &options, err);
    if (status == KEEL_OK)
        status = path ? read_path(model, path, options.cache, err) : read_module(model, file, options.cache, err);
    if (status != KEEL_OK) {
        model_release(model);
        return status;
    }
    *out = model;
    return KEEL_OK;
}

/* Numbers in the file must parse the same way whatever rounding and traps the host has chosen. */
static keel_status load_in_default_mode(const source *file, const char *path, const keel_load_options *options,
                                        keel_model **out, keel_error *err) {
    float_mode hosts;
    float_mode_enter(&hosts);
    keel_status status = load_source(file, path, options, out, err);
    float_mode_leave(&hosts);
    return status;
}

static keel_status load_path(const char *path, const keel_load_options *options, keel_model **out, keel_error *err) {
    KEEL_TRY(boundary_require(out, "model", err));
    *out = NULL;
    KEEL_TRY(boundary_require(path, "path", err));
    return load_in_default_mode(NULL, path, options, out, err);
}

static keel_status load_memory(const void *bytes, size_t size, const keel_load_options *options, keel_model **out,
                               keel_error *err) {
    KEEL_TRY(boundary_require(out, "model", err));
    *out = NULL;
    KEEL_TRY(boundary_require_array(bytes, size, "bytes", err));

    source file = source_from_memory(bytes ? bytes : "", size);
    return load_in_default_mode(&file, NULL, options, out, err);
}

keel_status keel_model_load(const char *path, const keel_load_options *options, keel_model **model, keel_error *error) {
    keel_error err;
    return boundary_report(load_path(path, options, model, &err), &err, error);
}

keel_status keel_model_load_memory(const void *bytes, size_t size, const keel_load_options *options, keel_model **model,
                                   keel_error *error) {
    keel_error err;
    return boundary_report(load_memory(bytes, size, options, model, &err), &err, error);
}

void keel_model_free(keel_model *model) {
    if (model) model_release(model);
}
