/* keel run */
#include <inttypes.h>
#include <math.h>

#include "arrays/elements.h"
#include "arrays/npy.h"
#include "commands.h"
#include "job.h"
#include "output_file.h"
#include "print.h"

#define VALUES_SHOWN 10

/* ---- Saving ---- */

static void write_to_stream(void *stream, const void *bytes, size_t size) { (void)fwrite(bytes, 1, size, stream); }

static keel_status write_npy(FILE *to, void *context, keel_error *err) {
    const leaves *outputs = context;
    if (outputs->count != 1) {
        return fail(err, KEEL_ERROR_USAGE, "a .npy holds one array, but the model has %zu outputs: save a .npz",
                    outputs->count);
    }
    npy_write(&outputs->items[0].tensor, &(npy_stream){write_to_stream, to});
    return KEEL_OK;
}

static keel_status write_npz(FILE *to, void *context, keel_error *err) {
    const leaves *outputs = context;
    npy_array *arrays = ALLOCATE(npy_array, outputs->count);
    for (size_t i = 0; i < outputs->count; i++) {
        arrays[i] = (npy_array){outputs->items[i].name, outputs->items[i].tensor};
    }
    return npy_write_archive(arrays, outputs->count, NULL, &(npy_stream){write_to_stream, to}, err);
}

/* ---- Summaries ---- */

/* NaNs are counted, and left out of the other fields. Those are NaN if every element is. */
typedef struct tensor_summary {
    double min, max, mean;
    size_t nan_count;
} tensor_summary;

static bool is_complex(const keel_tensor *tensor) { return array_kind_of(tensor->dtype) == ARRAY_OF_COMPLEX; }

/* Complex numbers have no order, so they are summarised by their moduli. */
static double summarised_at(const keel_tensor *tensor, size_t index) {
    if (!is_complex(tensor)) return array_value_at(tensor, index);
    keel_tensor parts = array_of_parts(tensor);
    return hypot(array_value_at(&parts, 2 * index), array_value_at(&parts, 2 * index + 1));
}

static tensor_summary summarise(const keel_tensor *tensor) {
    tensor_summary s = {.min = NAN, .max = NAN};
    size_t count = array_count(tensor);
    double total = 0;
    for (size_t i = 0; i < count; i++) {
        double value = summarised_at(tensor, i);
        s.min = fmin(s.min, value);
        s.max = fmax(s.max, value);
        s.nan_count += isnan(value) != 0;
        if (!isnan(value)) total += value;
    }
    s.mean = count > s.nan_count ? total / (double)(count - s.nan_count) : NAN;
    return s;
}

static void print_complex(const keel_tensor *tensor, size_t index, bool as_json) {
    keel_tensor parts = array_of_parts(tensor);
    double real = array_value_at(&parts, 2 * index), imaginary = array_value_at(&parts, 2 * index + 1);
    if (as_json) {
        printf("[%s, %s]", format_json_number(real).text, format_json_number(imaginary).text);
    } else {
        printf("%.6g%+.6gj", real, imaginary);
    }
}

static void print_first_values(const keel_tensor *tensor, bool as_json) {
    for (size_t i = 0; i < array_count(tensor) && i < VALUES_SHOWN; i++) {
        if (i > 0) printf(", ");
        if (tensor->dtype == KEEL_BOOL) {
            printf("%s", json_bool_text(array_integer_at(tensor, i)));
        } else if (array_kind_of(tensor->dtype) == ARRAY_OF_INTEGERS) {
            printf("%s", array_format_integer(tensor, i).text);
        } else if (is_complex(tensor)) {
            print_complex(tensor, i, as_json);
        } else if (as_json) {
            printf("%s", format_json_number(array_value_at(tensor, i)).text);
        } else {
            printf("%.6g", array_value_at(tensor, i));
        }
    }
}

static void print_text(const leaf *output) {
    const char *name = output->name;
    const keel_tensor *tensor = &output->tensor;
    if (output->string) {
        printf("%s: str\n  ", name);
        print_json_string(stdout, output->string);
        printf("\n");
        return;
    }
    tensor_summary s = summarise(tensor);
    printf("%s: %s %s", name, keel_dtype_name(tensor->dtype), format_shape(tensor->rank, tensor->shape).text);
    if (array_count(tensor) > 1 && is_complex(tensor)) printf("  abs:");
    if (array_count(tensor) > 1) printf("  min %.6g  max %.6g  mean %.6g", s.min, s.max, s.mean);
    if (s.nan_count > 0) printf("  %zu NaN", s.nan_count);
    printf("\n  [");
    print_first_values(tensor, false);
    printf("%s]\n", array_count(tensor) > VALUES_SHOWN ? ", ..." : "");
}

static void print_json(const leaves *outputs) {
    printf("{\"outputs\": [");
    for (size_t i = 0; i < outputs->count; i++) {
        const keel_tensor *tensor = &outputs->items[i].tensor;
        tensor_summary s = summarise(tensor);
        print_json_named(i, outputs->items[i].name);
        if (outputs->items[i].string) {
            printf(", \"string\": ");
            print_json_string(stdout, outputs->items[i].string);
            printf("}");
            continue;
        }
        printf(", \"dtype\": \"%s\", \"shape\": %s", keel_dtype_name(tensor->dtype),
               format_shape(tensor->rank, tensor->shape).text);
        printf(", \"min\": %s, \"max\": %s, \"mean\": %s", format_json_number(s.min).text,
               format_json_number(s.max).text, format_json_number(s.mean).text);
        printf(", \"nan_count\": %zu, \"first_values\": [", s.nan_count);
        print_first_values(tensor, true);
        printf("]}");
    }
    printf("]}\n");
}

static keel_status run_once(job *j, const options *o, keel_error *err) {
    TRY(job_run(j, NULL, err));
    leaves outputs = job_outputs(j);
    if (o->output_path) TRY(output_file_write(o->output_path, o->saves_npy ? write_npy : write_npz, &outputs, err));
    if (has_option(o, OPTION_JSON)) {
        print_json(&outputs);
    } else if (!o->output_path) {
        for (size_t i = 0; i < outputs.count; i++) print_text(&outputs.items[i]);
    }
    return KEEL_OK;
}

keel_status command_run(const options *o, keel_error *err) { return job_perform(o, run_once, err); }
