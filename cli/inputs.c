#include "inputs.h"

#include <stdio.h>
#include <string.h>

#include "formats/npy.h"
#include "platform.h"
#include "tensors.h"

/* Inputs are filled in as files are read. One that is still to come has no data. */
typedef struct gathering {
    const keel_model *model;
    region *memory;
    keel_tensor *inputs;
    size_t count;
} gathering;

static bool is_same_kind(keel_dtype a, keel_dtype b) {
    return (dtype_is_float(a) && dtype_is_float(b)) || (dtype_is_integer(a) && dtype_is_integer(b));
}

static keel_status find_next_input(const gathering *g, size_t *index, keel_error *err) {
    for (*index = 0; *index < g->count; ++*index) {
        if (!g->inputs[*index].data) return KEEL_OK;
    }
    return error_set(err, KEEL_ERROR_INPUT, "too many arrays: the model takes %zu", g->count);
}

/* A NULL `name` is the first input that has no array yet. */
static keel_status assign(const gathering *g, const char *name, const keel_tensor *array, keel_error *err) {
    size_t index;
    KEEL_TRY(name ? keel_model_find_input(g->model, name, &index, err) : find_next_input(g, &index, err));
    const keel_port *port = keel_model_input(g->model, index);
    keel_tensor *input = &g->inputs[index];
    if (input->data) return error_set(err, KEEL_ERROR_INPUT, "input '%s' is given twice", port->name);
    KEEL_TRY(copy_dense(array, g->memory, input, err));

    /* NumPy's defaults are rarely the model's. A change of kind is more likely a mistake, and the run refuses it. */
    if (array->dtype == port->dtype || !is_same_kind(array->dtype, port->dtype)) return KEEL_OK;
    if (convert_dense(input, port->dtype, g->memory, err) != KEEL_OK) {
        return error_context(err, "input '%s'", port->name);
    }
    fprintf(stderr, "keel: note: converted input '%s' from %s to %s\n", port->name, keel_dtype_name(array->dtype),
            keel_dtype_name(port->dtype));
    return KEEL_OK;
}

/* numpy.savez calls the arrays that it is given by position arr_0, arr_1 and so on, and stores them in that order. */
static const char *own_name(const gathering *g, const npy_array *array) {
    size_t index;
    if (!array->name || strncmp(array->name, "arr_", 4) != 0) return array->name;
    return keel_model_find_input(g->model, array->name, &index, NULL) == KEEL_OK ? array->name : NULL;
}

static keel_status assign_all(const gathering *g, const npy_array *arrays, size_t count, keel_error *err) {
    for (size_t i = 0; i < count; i++) KEEL_TRY(assign(g, own_name(g, &arrays[i]), &arrays[i].tensor, err));
    return KEEL_OK;
}

static keel_status read_file(const gathering *g, const char *name, const char *path, keel_error *err) {
    source file;
    KEEL_TRY(source_open(path, g->memory->heap, &file, err));
    region scratch = region_make(g->memory->heap);
    npy_array *arrays;
    size_t count;
    keel_status status = npy_read(&file, name, &scratch, &arrays, &count, err);
    if (status == KEEL_OK) status = name ? assign(g, name, &arrays->tensor, err) : assign_all(g, arrays, count, err);
    region_free(&scratch);
    source_close(&file);
    return status == KEEL_OK ? KEEL_OK : error_context(err, "%s", path);
}

/* NAME=FILE, or FILE, which may itself have an equals sign in it. */
static keel_status read_argument(const gathering *g, const char *argument, keel_error *err) {
    const char *equals = strchr(argument, '=');
    if (!equals || platform_exists(argument)) return read_file(g, NULL, argument, err);
    const char *name = region_string(g->memory, argument, (size_t)(equals - argument));
    return name ? read_file(g, name, equals + 1, err) : error_no_memory(err, "a name");
}

static keel_status copy_examples(const gathering *g, keel_error *err) {
    if (keel_model_example_inputs(g->model, g->inputs, g->count, err) != KEEL_OK) {
        return error_append(err, "; pass inputs with -i NAME=FILE.npy");
    }
    for (size_t i = 0; i < g->count; i++) KEEL_TRY(copy_dense(&g->inputs[i], g->memory, &g->inputs[i], err));
    return KEEL_OK;
}

keel_status inputs_gather(const keel_model *model, const options *o, region *memory, keel_tensor **out,
                          keel_error *err) {
    size_t count = keel_model_input_count(model);
    gathering g = {model, memory, REGION_NEW(memory, keel_tensor, count), count};
    if (!g.inputs) return error_no_memory(err, "the inputs");
    *out = g.inputs;
    if (o->input_count == 0) return copy_examples(&g, err);

    for (size_t i = 0; i < o->input_count; i++) KEEL_TRY(read_argument(&g, o->inputs[i], err));
    for (size_t i = 0; i < count; i++) {
        if (g.inputs[i].data) continue;
        const char *name = keel_model_input(model, i)->name;
        return error_set(err, KEEL_ERROR_INPUT, "input '%s' is missing: pass it with -i %s=FILE.npy", name, name);
    }
    return KEEL_OK;
}
