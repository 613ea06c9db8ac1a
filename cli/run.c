/* keel run */
#include <inttypes.h>
#include <math.h>

#include "commands.h"
#include "formats/npy.h"
#include "job.h"
#include "output_file.h"
#include "print.h"
#include "tensors.h"

#define VALUES_SHOWN 10

/* ---- Saving ---- */

static void write_to_stream(void *stream, const void *bytes, size_t size) { (void)fwrite(bytes, 1, size, stream); }

static keel_status write_npy(FILE *to, void *context, keel_error *err) {
    const job *j = context;
    if (j->output_count != 1) {
        return error_set(err, KEEL_ERROR_USAGE, "a .npy holds one array, but the model has %zu outputs: save a .npz",
                         j->output_count);
    }
    npy_write(&j->outputs[0], &(npy_sink){write_to_stream, to});
    return KEEL_OK;
}

static keel_status write_npz(FILE *to, void *context, keel_error *err) {
    job *j = context;
    npy_array *arrays = REGION_NEW(&j->memory, npy_array, j->output_count);
    if (!arrays) return error_no_memory(err, "the outputs");
    for (size_t i = 0; i < j->output_count; i++) {
        arrays[i] = (npy_array){keel_model_output(j->model, i)->name, j->outputs[i]};
    }
    return npy_write_archive(arrays, j->output_count, &j->heap, &(npy_sink){write_to_stream, to}, err);
}

/* ---- Summaries ---- */

/* NaN is counted, and left out of the rest, which are NaN if there is nothing else. */
typedef struct summary {
    double min, max, mean;
    size_t nan_count;
} summary;

static summary summarise(const keel_tensor *tensor) {
    summary s = {.min = NAN, .max = NAN};
    size_t count = count_of(tensor);
    double total = 0;
    for (size_t i = 0; i < count; i++) {
        double value = value_at(tensor, i);
        s.min = fmin(s.min, value);
        s.max = fmax(s.max, value);
        s.nan_count += isnan(value) != 0;
        if (!isnan(value)) total += value;
    }
    s.mean = count > s.nan_count ? total / (double)(count - s.nan_count) : NAN;
    return s;
}

static void print_first_values(const keel_tensor *tensor, bool as_json) {
    size_t shown = min_size(count_of(tensor), VALUES_SHOWN);
    for (size_t i = 0; i < shown; i++) {
        scalar element = element_at(tensor, i);
        if (i > 0) printf(", ");
        if (tensor->dtype == KEEL_BOOL) {
            printf("%s", json_bool_text(element.i));
        } else if (!dtype_is_float(tensor->dtype)) {
            printf("%" PRId64, element.i);
        } else if (as_json) {
            printf("%s", format_json_number(element.f).text);
        } else {
            printf("%.6g", element.f);
        }
    }
}

static void print_text(const char *name, const keel_tensor *tensor) {
    tensor_shape shape = tensor_shape_of(tensor);
    summary s = summarise(tensor);
    printf("%s: %s %s", name, keel_dtype_name(tensor->dtype), shape_format(&shape).text);
    if (count_of(tensor) > 1) printf("  min %.6g  max %.6g  mean %.6g", s.min, s.max, s.mean);
    if (s.nan_count > 0) printf("  %zu NaN", s.nan_count);
    printf("\n  [");
    print_first_values(tensor, false);
    printf("%s]\n", count_of(tensor) > VALUES_SHOWN ? ", ..." : "");
}

static void print_json(const job *j) {
    printf("{\"outputs\": [");
    for (size_t i = 0; i < j->output_count; i++) {
        const keel_tensor *tensor = &j->outputs[i];
        tensor_shape shape = tensor_shape_of(tensor);
        summary s = summarise(tensor);
        print_json_named(i, keel_model_output(j->model, i)->name);
        printf(", \"dtype\": \"%s\", \"shape\": %s", keel_dtype_name(tensor->dtype), shape_format(&shape).text);
        printf(", \"min\": %s, \"max\": %s, \"mean\": %s", format_json_number(s.min).text,
               format_json_number(s.max).text, format_json_number(s.mean).text);
        printf(", \"nan_count\": %zu, \"first_values\": [", s.nan_count);
        print_first_values(tensor, true);
        printf("]}");
    }
    printf("]}\n");
}

static keel_status run_once(job *j, const options *o, keel_error *err) {
    KEEL_TRY(job_run(j, NULL, err));
    if (o->output_path) KEEL_TRY(output_file_write(o->output_path, o->saves_npy ? write_npy : write_npz, j, err));
    if (has_option(o, OPTION_JSON)) {
        print_json(j);
    } else if (!o->output_path) {
        for (size_t i = 0; i < j->output_count; i++) print_text(keel_model_output(j->model, i)->name, &j->outputs[i]);
    }
    return KEEL_OK;
}

keel_status command_run(const options *o, keel_error *err) { return job_perform(o, run_once, err); }
