#include "profile.h"

#include <string.h>

#include "print.h"
#include "samples.h"

/* A plan can leave the cache before the profile is printed, so a step has its own copies of the names. */
typedef struct profile_step {
    const char *kernel, *module, *node, *operator_name;
    keel_dtype dtype;
    tensor_shape shape;
    double flops, bytes; /* of one call */
    samples durations;
    double calls, nanoseconds; /* in one run: the mean count, times the median duration */
} profile_step;

typedef struct profile_event {
    const profile_step *step; /* NULL for a whole run */
    int64_t begin, end;
} profile_event;

profile profile_make(heap *memory) { return (profile){.memory = region_make(memory)}; }

void profile_free(profile *p) {
    hash_table_free(p->memory.heap, &p->by_identity);
    region_free(&p->memory);
}

/* ---- Recording ---- */

static const char *keep_name(profile *p, const char *name) {
    const char *copy = region_printf(&p->memory, "%s", name ? name : "");
    p->failed |= !copy;
    return copy;
}

static hash128 identify(const step_info *info) {
    hash128 identity = hash_bytes((hash128){0, 0}, info->kernel, strlen(info->kernel));
    identity = hash_word(hash_word(identity, (uintptr_t)info->origin), info->bytes);
    return hash_bytes(identity, info->shape.dims, (size_t)info->shape.rank * sizeof(int64_t));
}

static profile_step *find_or_add_step(profile *p, const step_info *info) {
    hash128 identity = identify(info);
    profile_step *step = hash_table_find(&p->by_identity, identity);
    if (step) return step;

    step = REGION_NEW(&p->memory, profile_step, 1);
    profile_step **steps = region_grow(&p->memory, p->steps, p->step_count, &p->step_capacity, sizeof(profile_step *));
    if (!step || !steps || !hash_table_put(p->memory.heap, &p->by_identity, identity, step)) return NULL;
    ir_origin origin = info->origin ? *info->origin : (ir_origin){0};
    *step = (profile_step){.kernel = keep_name(p, info->kernel),
                           .module = keep_name(p, origin.module_path),
                           .node = keep_name(p, origin.node_name),
                           .operator_name = keep_name(p, origin.operator_name),
                           .dtype = info->dtype,
                           .shape = info->shape,
                           .flops = info->flops,
                           .bytes = (double)info->bytes};
    p->steps = steps;
    p->steps[p->step_count++] = step;
    return step;
}

static bool add_event(profile *p, profile_event event) {
    profile_event *events = region_grow(&p->memory, p->events, p->event_count, &p->event_capacity, sizeof *events);
    if (!events) return false;
    p->events = events;
    p->events[p->event_count++] = event;
    return true;
}

static void record_step(void *context, const step_info *info, int64_t begin, int64_t end) {
    profile *p = context;
    if (p->failed) return;
    profile_step *step = find_or_add_step(p, info);
    bool is_recorded = step && samples_add(&step->durations, &p->memory, end - begin) &&
                       add_event(p, (profile_event){step, begin, end});
    p->failed |= !is_recorded;
}

step_observer profile_observer(profile *p) { return (step_observer){record_step, p}; }

void profile_add_run(profile *p, int64_t begin, int64_t end) {
    p->runs++;
    if (!p->failed) p->failed = !add_event(p, (profile_event){NULL, begin, end});
}

keel_status profile_finish(profile *p, keel_error *err) {
    if (p->failed) return error_no_memory(err, "the profile");
    for (size_t i = 0; i < p->step_count; i++) {
        profile_step *step = p->steps[i];
        samples_sort(&step->durations);
        step->calls = (double)step->durations.count / (double)p->runs;
        step->nanoseconds = step->calls * samples_percentile(&step->durations, 50);
    }
    return KEEL_OK;
}

/* ---- Text ---- */

/* What some steps cost in one run. */
typedef struct cost {
    double calls, nanoseconds, flops, bytes;
} cost;

static cost cost_of(const profile_step *step) {
    return (cost){step->calls, step->nanoseconds, step->calls * step->flops, step->calls * step->bytes};
}

/* Of all the steps that use `kernel`, or of all steps if it is NULL. */
static cost total_cost(const profile *p, const char *kernel) {
    cost total = {0};
    for (size_t i = 0; i < p->step_count; i++) {
        if (kernel && strcmp(p->steps[i]->kernel, kernel) != 0) continue;
        cost c = cost_of(p->steps[i]);
        total = (cost){total.calls + c.calls, total.nanoseconds + c.nanoseconds, total.flops + c.flops,
                       total.bytes + c.bytes};
    }
    return total;
}

static void print_rate(double amount, double nanoseconds) {
    if (amount > 0 && nanoseconds > 0) {
        printf(" %8.1f", amount / nanoseconds);
    } else {
        printf(" %8s", "-");
    }
}

static void print_heading(void) { printf("\n%9s %6s %8s %8s %6s  ", "time", "share", "GFLOP/s", "GB/s", "calls"); }

static void print_cost(cost part, cost whole) {
    double share = whole.nanoseconds > 0 ? part.nanoseconds / whole.nanoseconds : 0;
    printf("%9s %5.1f%%", format_duration(part.nanoseconds).text, 100 * share);
    print_rate(part.flops, part.nanoseconds);
    print_rate(part.bytes, part.nanoseconds);
    printf(" %6.0f  ", part.calls);
}

static void print_steps(const profile *p, cost whole) {
    size_t kernel_width = strlen("kernel"), shape_width = strlen("result");
    for (size_t i = 0; i < p->step_count; i++) {
        kernel_width = max_size(kernel_width, strlen(p->steps[i]->kernel));
        shape_width = max_size(shape_width, strlen(shape_format(&p->steps[i]->shape).text));
    }
    print_heading();
    printf("%-*s  %-*s  module (node)\n", (int)kernel_width, "kernel", (int)shape_width, "result");
    for (size_t i = 0; i < p->step_count; i++) {
        const profile_step *step = p->steps[i];
        print_cost(cost_of(step), whole);
        printf("%-*s  %-*s  %s", (int)kernel_width, step->kernel, (int)shape_width, shape_format(&step->shape).text,
               step->module);
        if (step->node[0]) printf("%s(%s)", step->module[0] ? " " : "", step->node);
        printf("\n");
    }
}

static bool is_first_use_of_kernel(const profile *p, size_t index) {
    for (size_t i = 0; i < index; i++) {
        if (strcmp(p->steps[i]->kernel, p->steps[index]->kernel) == 0) return false;
    }
    return true;
}

void profile_print_text(const profile *p) {
    cost whole = total_cost(p, NULL);
    print_steps(p, whole);
    print_heading();
    printf("kernel\n");
    for (size_t i = 0; i < p->step_count; i++) {
        if (!is_first_use_of_kernel(p, i)) continue;
        print_cost(total_cost(p, p->steps[i]->kernel), whole);
        printf("%s\n", p->steps[i]->kernel);
    }
    print_cost(whole, whole);
    printf("in all, from each step's median over %zu run%s\n", p->runs, plural(p->runs));
}

/* ---- JSON ---- */

static void print_step_fields(FILE *to, const profile_step *step) {
    const char *const fields[][2] = {
        {"kernel", step->kernel}, {"module", step->module}, {"node", step->node}, {"operator", step->operator_name}};
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        fprintf(to, "\"%s\": ", fields[i][0]);
        print_json_string(to, fields[i][1]);
        fprintf(to, ", ");
    }
    fprintf(to, "\"dtype\": \"%s\", \"shape\": %s, \"flops\": %.0f, \"bytes\": %.0f", keel_dtype_name(step->dtype),
            shape_format(&step->shape).text, step->flops, step->bytes);
}

void profile_print_json(const profile *p) {
    printf("[");
    for (size_t i = 0; i < p->step_count; i++) {
        cost c = cost_of(p->steps[i]);
        printf("%s{", i > 0 ? ", " : "");
        print_step_fields(stdout, p->steps[i]);
        printf(", \"calls\": %s, \"ms\": %s, \"gflop_per_s\": %s}", format_json_number(c.calls).text,
               format_json_number(c.nanoseconds / 1e6).text, format_json_number(c.flops / c.nanoseconds).text);
    }
    printf("]");
}

/* Chrome's trace event format, with times in microseconds. */
keel_status profile_write_trace(FILE *to, void *context, keel_error *err) {
    (void)err;
    const profile *p = context;
    int64_t start = INT64_MAX;
    for (size_t i = 0; i < p->event_count; i++) start = min_i64(start, p->events[i].begin);

    fprintf(to, "{\"traceEvents\": [");
    for (size_t i = 0; i < p->event_count; i++) {
        const profile_event *event = &p->events[i];
        const profile_step *step = event->step;
        fprintf(to,
                "%s\n{\"ph\": \"X\", \"pid\": 1, \"tid\": 1, \"ts\": %.3f, \"dur\": %.3f, \"name\": ", i > 0 ? "," : "",
                (double)(event->begin - start) / 1e3, (double)(event->end - event->begin) / 1e3);
        if (!step) {
            fprintf(to, "\"run\"}");
            continue;
        }
        print_json_string(to, step->module[0] ? step->module : step->kernel);
        fprintf(to, ", \"args\": {");
        print_step_fields(to, step);
        fprintf(to, "}}");
    }
    fprintf(to, "\n]}\n");
    return KEEL_OK;
}
