/* keel check */
#include <math.h>

#include "commands.h"
#include "job.h"
#include "print.h"
#include "stored_outputs.h"
#include "tensors.h"

/* Both paths get it, so that a model with random operators draws the same numbers on each. */
#define SEED 0

typedef struct comparison {
    const char *name, *against;
    double error, tolerance;
} comparison;

typedef struct report {
    comparison *items;
    size_t count, failures;
    double float_tolerance;
} report;

/* ---- Measuring differences ---- */

/* The least precise dtype anywhere in the model sets the error, whatever the dtype of the outputs. */
static double default_tolerance(const program *p) {
    double tolerance = 2e-4;
    for (size_t i = 0; i < p->slot_count; i++) {
        if (p->slots[i].dtype == KEEL_FLOAT16) tolerance = fmax(tolerance, 1e-2);
        if (p->slots[i].dtype == KEEL_BFLOAT16) tolerance = fmax(tolerance, 5e-2);
    }
    return tolerance;
}

static double difference_at(const keel_tensor *actual, const keel_tensor *expected, size_t index) {
    double a = value_at(actual, index), b = value_at(expected, index);
    if (!dtype_is_float(actual->dtype)) {
        /* Integers that differ may round to one double. */
        return element_at(actual, index).i == element_at(expected, index).i ? 0 : fmax(fabs(a - b), 1);
    }
    if (a == b || (isnan(a) && isnan(b))) return 0;
    return isfinite(a) && isfinite(b) ? fabs(a - b) : INFINITY;
}

/* The largest difference, as a fraction of the largest finite value expected. */
static double relative_error(const keel_tensor *actual, const keel_tensor *expected) {
    tensor_shape actual_shape = tensor_shape_of(actual), expected_shape = tensor_shape_of(expected);
    if (!shape_equal(&actual_shape, &expected_shape)) return INFINITY;
    if (dtype_is_float(actual->dtype) != dtype_is_float(expected->dtype)) return INFINITY;

    double difference = 0, largest = 0;
    for (size_t i = 0, count = count_of(actual); i < count; i++) {
        double value = value_at(expected, i);
        if (isfinite(value)) largest = fmax(largest, fabs(value));
        difference = fmax(difference, difference_at(actual, expected, i));
    }
    return largest > 0 ? difference / largest : difference;
}

static bool passes(const comparison *c) { return c->error <= c->tolerance; }

static void compare(report *r, const char *name, const char *against, const keel_tensor *actual,
                    const keel_tensor *expected) {
    comparison *c = &r->items[r->count++];
    *c = (comparison){name, against, relative_error(actual, expected),
                      dtype_is_float(actual->dtype) ? r->float_tolerance : 0};
    r->failures += !passes(c);
}

/* ---- The two oracles ---- */

static void compare_outputs(report *r, const job *j, const char *against, const keel_tensor *expected) {
    for (size_t i = 0; i < j->output_count; i++) {
        compare(r, keel_model_output(j->model, i)->name, against, &j->outputs[i], &expected[i]);
    }
}

/* `inputs` are as the job's were before its run. */
static keel_status compare_with_reference(report *r, job *j, const options *o, keel_tensor *inputs, keel_error *err) {
    keel_tensor *outputs = REGION_NEW(&j->memory, keel_tensor, j->output_count);
    if (!outputs) return error_no_memory(err, "the outputs");
    keel_load_options plain = {
        .size = sizeof plain, .threads = o->load.threads, .flags = KEEL_LOAD_REFERENCE | KEEL_LOAD_NO_PASSES};
    keel_model *model;
    keel_runner *runner;
    KEEL_TRY(keel_model_load(o->model_path, &plain, &model, err));
    keel_status status = keel_runner_create(model, &runner, err);
    keel_model_free(model);
    KEEL_TRY(status);

    keel_runner_seed(runner, SEED);
    status = keel_runner_run(runner, inputs, j->input_count, outputs, j->output_count, NULL, err);
    if (status == KEEL_OK) compare_outputs(r, j, "reference", outputs);
    for (size_t i = 0; status == KEEL_OK && i < j->input_count; i++) {
        const keel_port *port = keel_model_input(j->model, i);
        if (port->flags & KEEL_PORT_WRITTEN) compare(r, port->name, "reference", &j->inputs[i], &inputs[i]);
    }
    keel_runner_free(runner);
    return status == KEEL_OK ? KEEL_OK : error_context(err, "with the reference kernels");
}

static keel_status compare_with_pytorch(report *r, job *j, keel_error *err) {
    keel_tensor *stored;
    KEEL_TRY(stored_outputs_read(j->model, &j->memory, &stored, err));
    if (stored) compare_outputs(r, j, "pytorch", stored);
    return KEEL_OK;
}

/* ---- Reporting ---- */

static void print_text(const report *r) {
    printf("%-8s%-11s%-10s%-11s%s\n", "result", "against", "error", "tolerance", "output");
    for (size_t i = 0; i < r->count; i++) {
        const comparison *c = &r->items[i];
        printf("%-8s%-11s%-10.2g%-11.2g%s\n", passes(c) ? "ok" : "FAILED", c->against, c->error, c->tolerance, c->name);
    }
}

static void print_json(const report *r) {
    printf("{\"passed\": %s, \"comparisons\": [", json_bool_text(r->failures == 0));
    for (size_t i = 0; i < r->count; i++) {
        const comparison *c = &r->items[i];
        print_json_named(i, c->name);
        printf(", \"against\": \"%s\", \"error\": %s, \"tolerance\": %s, \"passed\": %s}", c->against,
               format_json_number(c->error).text, format_json_number(c->tolerance).text, json_bool_text(passes(c)));
    }
    printf("]}\n");
}

static keel_status check(job *j, const options *o, keel_error *err) {
    report r = {.items = REGION_NEW(&j->memory, comparison, 2 * j->output_count + j->input_count),
                .float_tolerance =
                    has_option(o, OPTION_TOLERANCE) ? o->tolerance : default_tolerance(method_of(j->method)->program)};
    if (!r.items) return error_no_memory(err, "the report");

    keel_tensor *first_inputs;
    KEEL_TRY(job_copy(j, j->inputs, j->input_count, &first_inputs, err));
    keel_runner_seed(j->runner, SEED);
    KEEL_TRY(job_run(j, NULL, err));
    KEEL_TRY(compare_with_reference(&r, j, o, first_inputs, err));
    if (o->input_count == 0) KEEL_TRY(compare_with_pytorch(&r, j, err));

    if (has_option(o, OPTION_JSON)) {
        print_json(&r);
    } else {
        print_text(&r);
    }
    if (r.failures == 0) return KEEL_OK;
    return error_set(err, KEEL_ERROR_VALUE, "%zu of %zu comparisons failed", r.failures, r.count);
}

keel_status command_check(const options *o, keel_error *err) { return job_perform(o, check, err); }
