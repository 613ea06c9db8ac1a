/* keel bench */
#include <string.h>

#include "api/describe.h"
#include "base/system.h"
#include "commands.h"
#include "job.h"
#include "output_file.h"
#include "print.h"
#include "profile.h"
#include "samples.h"
#include "tensors.h"

#define DEFAULT_NANOSECONDS 1000000000
#define MIN_DEFAULT_RUNS 5
#define WARM_UP_RUNS 2
#define MAX_PROFILED_RUNS 100

static const struct {
    const char *name;
    int percent;
} percentiles[] = {{"min", 0}, {"p50", 50}, {"p90", 90}, {"p99", 99}, {"max", 100}};

typedef struct benchmark {
    job *job;
    keel_tensor *first_inputs; /* as they were before the model wrote to any */
    int64_t first_run;
    samples latencies;
    plan_summary summary;
} benchmark;

typedef struct interval {
    int64_t begin, end;
} interval;

/* Every run starts from the same state and inputs, or a decoder would walk off the end of its cache. */
static keel_status time_run(const benchmark *b, const step_observer *observer, interval *out, keel_error *err) {
    job *j = b->job;
    keel_runner_reset(j->runner);
    for (size_t i = 0; i < j->input_count; i++) {
        if (!(keel_model_input(j->model, i)->flags & KEEL_PORT_WRITTEN)) continue;
        memcpy(j->inputs[i].data, b->first_inputs[i].data, bytes_of(&j->inputs[i]));
    }
    out->begin = system_nanoseconds();
    keel_status status = job_run(j, observer, err);
    out->end = system_nanoseconds();
    return status;
}

static bool has_enough_runs(const benchmark *b, const options *o, int64_t elapsed) {
    if (o->runs > 0) return b->latencies.count >= (size_t)o->runs;
    return b->latencies.count >= MIN_DEFAULT_RUNS && elapsed >= DEFAULT_NANOSECONDS;
}

static keel_status measure(benchmark *b, const options *o, keel_error *err) {
    job *j = b->job;
    interval run;
    KEEL_TRY(job_copy(j, j->inputs, j->input_count, &b->first_inputs, err));
    KEEL_TRY(time_run(b, NULL, &run, err));
    b->first_run = run.end - run.begin;
    for (int i = 0; i < WARM_UP_RUNS; i++) KEEL_TRY(time_run(b, NULL, &run, err));

    int64_t start = run.end;
    while (!has_enough_runs(b, o, run.end - start)) {
        KEEL_TRY(time_run(b, NULL, &run, err));
        if (!samples_add(&b->latencies, &j->memory, run.end - run.begin)) return error_no_memory(err, "the timings");
    }
    samples_sort(&b->latencies);
    return method_prepare(method_of(j->method), j->inputs, j->input_count, NULL, 0, &b->summary, err);
}

/* Watching steps takes time, so these runs are apart from those that give the latency. */
static keel_status measure_steps(const benchmark *b, profile *p, keel_error *err) {
    step_observer observer = profile_observer(p);
    while (p->runs < min_size(b->latencies.count, MAX_PROFILED_RUNS)) {
        interval run;
        KEEL_TRY(time_run(b, &observer, &run, err));
        profile_add_run(p, run.begin, run.end);
    }
    return profile_finish(p, err);
}

/* `p` may be NULL, here and below. */
static void print_text(const benchmark *b, const profile *p) {
    keel_model *model = b->job->model;
    printf("device   %s, %d thread%s\n", model_device(model)->description, model->executor.options.threads,
           plural((size_t)model->executor.options.threads));
    printf("start    load %s  first run %s\n", format_duration((double)b->job->load_nanoseconds).text,
           format_duration((double)b->first_run).text);
    printf("latency");
    for (size_t i = 0; i < COUNT_OF(percentiles); i++) {
        double latency = samples_percentile(&b->latencies, percentiles[i].percent);
        printf("  %s %s", percentiles[i].name, format_duration(latency).text);
    }
    printf("  (%zu run%s)\n", b->latencies.count, plural(b->latencies.count));
    printf("memory   weights %s  arena %s  total %s  peak %s\n", format_bytes(module_weight_bytes(&model->module)).text,
           format_bytes(b->summary.plan.arena_bytes).text, format_bytes(atomic_load(&model->heap.used)).text,
           format_bytes(atomic_load(&model->heap.peak)).text);
    if (p) profile_print_text(p);
}

static short_text json_milliseconds(double nanoseconds) { return format_json_number(nanoseconds / 1e6); }

static void print_json(const benchmark *b, const profile *p) {
    keel_model *model = b->job->model;
    printf("{\"device\": ");
    print_json_string(stdout, model_device(model)->description);
    printf(", \"threads\": %d, \"runs\": %zu", model->executor.options.threads, b->latencies.count);
    printf(", \"load_ms\": %s, \"first_run_ms\": %s", json_milliseconds((double)b->job->load_nanoseconds).text,
           json_milliseconds((double)b->first_run).text);
    printf(", \"latency_ms\": {");
    for (size_t i = 0; i < COUNT_OF(percentiles); i++) {
        double latency = samples_percentile(&b->latencies, percentiles[i].percent);
        printf("%s\"%s\": %s", i > 0 ? ", " : "", percentiles[i].name, json_milliseconds(latency).text);
    }
    printf("}, \"memory_bytes\": {\"weights\": %zu, \"arena\": %zu, \"total\": %zu, \"peak\": %zu}",
           module_weight_bytes(&model->module), b->summary.plan.arena_bytes, atomic_load(&model->heap.used),
           atomic_load(&model->heap.peak));
    if (p) {
        printf(", \"steps\": ");
        profile_print_json(p);
    }
    printf("}\n");
}

static keel_status measure_and_report(job *j, const options *o, profile *p, keel_error *err) {
    benchmark b = {.job = j};
    bool shows_steps = has_option(o, OPTION_PROFILE);
    KEEL_TRY(measure(&b, o, err));
    if (shows_steps || o->trace_path) KEEL_TRY(measure_steps(&b, p, err));
    if (o->trace_path) KEEL_TRY(output_file_write(o->trace_path, profile_write_trace, p, err));
    if (has_option(o, OPTION_JSON)) {
        print_json(&b, shows_steps ? p : NULL);
    } else {
        print_text(&b, shows_steps ? p : NULL);
    }
    return KEEL_OK;
}

static keel_status bench(job *j, const options *o, keel_error *err) {
    profile p = profile_make(&j->heap);
    keel_status status = measure_and_report(j, o, &p, err);
    profile_free(&p);
    return status;
}

keel_status command_bench(const options *o, keel_error *err) { return job_perform(o, bench, err); }
