#include "api/load.h"

#include <string.h>

#include "api/boundary.h"
#include "base/system.h"
#include "formats/pt2.h"

/* What a list of gaps leaves free in a message, for the path before it and the advice after it. */
#define MESSAGE_RESERVE 400

keel_status load_refuse_gaps(const program *p, keel_error *err) {
    if (p->gap_count == 0) return KEEL_OK;
    error_set(err, KEEL_ERROR_UNSUPPORTED, "the model needs what Keel %s lacks:", keel_version());
    for (size_t i = 0; i < p->gap_count; i++) {
        const program_gap *gap = &p->gaps[i];
        if (i > 0 && strlen(err->message) + strlen(gap->name) + MESSAGE_RESERVE > sizeof err->message) {
            error_append(err, " and %zu more, which `keel info` lists", p->gap_count - i);
            break;
        }
        error_append(err, "%s %s", i > 0 ? "," : "", gap->name);
        if (gap->uses > 1) error_append(err, " (%zu uses)", gap->uses);
    }
    return error_append(err, ". Calling run_decompositions() before saving replaces many operators with simpler ones");
}

static keel_status read_program(keel_model *model, const source *file, bool allow_gaps, keel_error *err) {
    KEEL_TRY(pt2_read(file, &model->program, err));
    if (model->program.gap_count == 0) model_start(model);
    return allow_gaps ? KEEL_OK : load_refuse_gaps(&model->program, err);
}

static keel_status read_path(keel_model *model, const char *path, bool allow_gaps, keel_error *err) {
    source file;
    KEEL_TRY(source_open(path, &model->heap, &file, err));
    keel_status status = read_program(model, &file, allow_gaps, err);
    source_close(&file);
    return status == KEEL_OK ? KEEL_OK : error_context(err, "%s", path);
}

/* One of `file` and `path` is NULL. */
static keel_status load_source(const source *file, const char *path, const keel_load_options *given, bool allow_gaps,
                               keel_model **out, keel_error *err) {
    keel_load_options options;
    keel_model *model;
    KEEL_TRY(boundary_read_options(given, &options, sizeof options, err));
    KEEL_TRY(model_create(&options, &model, err));

    keel_status status = path ? read_path(model, path, allow_gaps, err) : read_program(model, file, allow_gaps, err);
    if (status != KEEL_OK) {
        model_release(model);
        return status;
    }
    *out = model;
    return KEEL_OK;
}

/* Numbers in the file must parse the same way whatever rounding and traps the host has chosen. */
static keel_status load_in_default_mode(const source *file, const char *path, const keel_load_options *options,
                                        bool allow_gaps, keel_model **out, keel_error *err) {
    float_mode hosts;
    float_mode_enter(&hosts);
    keel_status status = load_source(file, path, options, allow_gaps, out, err);
    float_mode_leave(&hosts);
    return status;
}

static keel_status load_path(const char *path, const keel_load_options *options, bool allow_gaps, keel_model **out,
                             keel_error *err) {
    KEEL_TRY(boundary_require(out, "model", err));
    *out = NULL;
    KEEL_TRY(boundary_require(path, "path", err));
    return load_in_default_mode(NULL, path, options, allow_gaps, out, err);
}

static keel_status load_memory(const void *bytes, size_t size, const keel_load_options *options, keel_model **out,
                               keel_error *err) {
    KEEL_TRY(boundary_require(out, "model", err));
    *out = NULL;
    KEEL_TRY(boundary_require_array(bytes, size, "bytes", err));

    source file = source_from_memory(bytes ? bytes : "", size);
    return load_in_default_mode(&file, NULL, options, false, out, err);
}

keel_status load_with_gaps(const char *path, const keel_load_options *options, keel_model **out, keel_error *err) {
    return load_path(path, options, true, out, err);
}

keel_status keel_model_load(const char *path, const keel_load_options *options, keel_model **model, keel_error *error) {
    keel_error err;
    return boundary_report(load_path(path, options, false, model, &err), &err, error);
}

keel_status keel_model_load_memory(const void *bytes, size_t size, const keel_load_options *options, keel_model **model,
                                   keel_error *error) {
    keel_error err;
    return boundary_report(load_memory(bytes, size, options, model, &err), &err, error);
}

void keel_model_free(keel_model *model) {
    if (model) model_release(model);
}
