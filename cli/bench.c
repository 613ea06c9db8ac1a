/* keel bench */
#include <string.h>

#include "arrays/elements.h"
#include "commands.h"
#include "job.h"
#include "output_file.h"
#include "platform.h"
#include "print.h"
#include "profile.h"
#include "samples.h"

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
    leaves written, unwritten; /* the inputs that the model writes to, and copies of them from before it did */
    int64_t first_run;
    samples latencies;
    size_t arena_bytes; /* 0 for a call that only a run can plan */
    keel_statistics statistics;
} benchmark;

typedef struct time_interval {
    int64_t begin, end;
} time_interval;

/* Every run starts from the same state and inputs, or a decoder would walk off the end of its cache. */
static keel_status time_run(const benchmark *b, const keel_run_options *run_options, time_interval *out,
                            keel_error *err) {
    job *j = b->job;
    keel_runner_reset(j->runner);
    for (size_t i = 0; i < b->written.count; i++) {
        const keel_tensor *input = &b->written.items[i].tensor;
        if (!b->written.items[i].string) memcpy(input->data, b->unwritten.items[i].tensor.data, array_bytes(input));
    }
    out->begin = platform_clock();
    keel_status status = job_run(j, run_options, err);
    out->end = platform_clock();
    return status;
}

static bool has_enough_runs(const benchmark *b, const options *o, int64_t elapsed) {
    if (o->runs > 0) return b->latencies.count >= (size_t)o->runs;
    return b->latencies.count >= MIN_DEFAULT_RUNS && elapsed >= DEFAULT_NANOSECONDS;
}

static keel_status measure(benchmark *b, const options *o, keel_error *err) {
    job *j = b->job;
    time_interval run;
    job first = job_copy_inputs(j);
    b->written = job_written_inputs(j->method, j);
    b->unwritten = job_written_inputs(j->method, &first);
    TRY(time_run(b, NULL, &run, err));
    b->first_run = run.end - run.begin;
    for (int i = 0; i < WARM_UP_RUNS; i++) TRY(time_run(b, NULL, &run, err));

    int64_t start = run.end;
    while (!has_enough_runs(b, o, run.end - start)) {
        TRY(time_run(b, NULL, &run, err));
        samples_add(&b->latencies, run.end - run.begin);
    }
    samples_sort(&b->latencies);

    keel_plan *plan;
    TRY(keel_model_statistics(j->model, &b->statistics, err));
    keel_tensor *inputs = j->inputs;
    if (j->arguments && arguments_as_inputs(j->method, j->arguments, &inputs, err) != KEEL_OK) return KEEL_OK;
    TRY(keel_method_plan(j->method, inputs, j->method->input_count, &plan, err));
    b->arena_bytes = plan->arena_bytes;
    keel_free(plan);
    return KEEL_OK;
}

/* Watching steps takes time, so these runs are separate from those that give the latency. */
static keel_status measure_steps(const benchmark *b, profile *p, keel_error *err) {
    keel_run_options watching = {.size = sizeof watching, .on_step = profile_add_step, .step_context = p};
    while (p->runs < b->latencies.count && p->runs < MAX_PROFILED_RUNS) {
        time_interval run;
        TRY(time_run(b, &watching, &run, err));
        profile_add_run(p, run.begin, run.end);
    }
    profile_finish(p);
    return KEEL_OK;
}

/* `p` may be NULL, here and below. */
static void print_text(const benchmark *b, const profile *p) {
    const keel_statistics *model = &b->statistics;
    printf("device   %s, %d thread%s\n", model->device, model->threads, plural((size_t)model->threads));
    printf("start    load %s  first run %s\n", format_duration((double)b->job->load_nanoseconds).text,
           format_duration((double)b->first_run).text);
    printf("latency");
    for (size_t i = 0; i < LENGTH_OF(percentiles); i++) {
        double latency = samples_percentile(&b->latencies, percentiles[i].percent);
        printf("  %s %s", percentiles[i].name, format_duration(latency).text);
    }
    printf("  (%zu run%s)\n", b->latencies.count, plural(b->latencies.count));
    printf("memory   weights %s  arena %s  total %s  peak %s\n", format_bytes(model->weight_bytes).text,
           format_bytes(b->arena_bytes).text, format_bytes(model->memory_bytes).text,
           format_bytes(model->peak_memory_bytes).text);
    if (p) profile_print_text(p);
}

static short_text json_milliseconds(double nanoseconds) { return format_json_number(nanoseconds / 1e6); }

static void print_json(const benchmark *b, const profile *p) {
    const keel_statistics *model = &b->statistics;
    printf("{\"device\": ");
    print_json_string(stdout, model->device);
    printf(", \"threads\": %d, \"runs\": %zu", model->threads, b->latencies.count);
    printf(", \"load_ms\": %s, \"first_run_ms\": %s", json_milliseconds((double)b->job->load_nanoseconds).text,
           json_milliseconds((double)b->first_run).text);
    printf(", \"latency_ms\": {");
    for (size_t i = 0; i < LENGTH_OF(percentiles); i++) {
        double latency = samples_percentile(&b->latencies, percentiles[i].percent);
        printf("%s\"%s\": %s", i > 0 ? ", " : "", percentiles[i].name, json_milliseconds(latency).text);
    }
    printf("}, \"memory_bytes\": {\"weights\": %zu, \"arena\": %zu, \"total\": %zu, \"peak\": %zu, \"mapped\": %zu}",
           model->weight_bytes, b->arena_bytes, model->memory_bytes, model->peak_memory_bytes, model->mapped_bytes);
    if (p) {
        printf(", \"steps\": ");
        profile_print_json(p);
    }
    printf("}\n");
}

static keel_status measure_and_report(job *j, const options *o, profile *p, keel_error *err) {
    benchmark b = {.job = j, .statistics.size = sizeof b.statistics};
    bool shows_steps = has_option(o, OPTION_PROFILE);
    TRY(measure(&b, o, err));
    if (shows_steps || o->trace_path) TRY(measure_steps(&b, p, err));
    if (o->trace_path) TRY(output_file_write(o->trace_path, profile_write_trace, p, err));
    if (has_option(o, OPTION_JSON)) {
        print_json(&b, shows_steps ? p : NULL);
    } else {
        print_text(&b, shows_steps ? p : NULL);
    }
    return KEEL_OK;
}

static keel_status bench(job *j, const options *o, keel_error *err) {
    profile p = {0};
    keel_status status = measure_and_report(j, o, &p, err);
    profile_free(&p);
    return status;
}

keel_status command_bench(const options *o, keel_error *err) { return job_perform(o, bench, err); }
