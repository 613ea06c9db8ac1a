#include "profile.h"

#include <search.h>
#include <string.h>

#include "print.h"
#include "samples.h"

typedef struct profile_step {
    keel_step info; /* comes first, because the tree compares it with each incoming step */
    samples durations;
    double calls, nanoseconds; /* in one run: the mean count, times the median duration */
} profile_step;

typedef struct profile_event {
    const profile_step *step; /* NULL for a whole run */
    int64_t begin, end;
} profile_event;

/* ---- Recording ---- */

static int compare_steps(const void *left, const void *right) {
    const keel_step *a = left, *b = right;
    int order = strcmp(a->node, b->node);
    if (order == 0) order = strcmp(a->module, b->module);
    if (order == 0) order = strcmp(a->kernel, b->kernel);
    if (order == 0) order = (a->bytes > b->bytes) - (a->bytes < b->bytes);
    return order != 0 ? order : memcmp(a->shape, b->shape, sizeof a->shape);
}

void profile_free(profile *p) {
    for (size_t i = 0; i < p->step_count; i++) tdelete(p->steps[i], &p->by_identity, compare_steps);
}

static profile_step *find_or_add_step(profile *p, const keel_step *info) {
    profile_step **found = tfind(info, &p->by_identity, compare_steps);
    if (found) return *found;

    profile_step *step = ALLOCATE(profile_step, 1);
    step->info = *info;
    step->info.kernel = allocate_text("%s", info->kernel);
    step->info.module = allocate_text("%s", info->module);
    step->info.node = allocate_text("%s", info->node);
    step->info.operator_name = allocate_text("%s", info->operator_name);
    or_exit(tsearch(step, &p->by_identity, compare_steps));
    p->steps = make_room(p->steps, p->step_count, sizeof(profile_step *));
    return p->steps[p->step_count++] = step;
}

static void add_event(profile *p, profile_event event) {
    p->events = make_room(p->events, p->event_count, sizeof *p->events);
    p->events[p->event_count++] = event;
}

void profile_add_step(void *context, const keel_step *step) {
    profile_step *known = find_or_add_step(context, step);
    samples_add(&known->durations, step->end_nanoseconds - step->begin_nanoseconds);
    add_event(context, (profile_event){known, step->begin_nanoseconds, step->end_nanoseconds});
}

void profile_add_run(profile *p, int64_t begin, int64_t end) {
    /* A step's times count from the start of its run. */
    for (size_t i = p->placed_count; i < p->event_count; i++) {
        p->events[i].begin += begin;
        p->events[i].end += begin;
    }
    add_event(p, (profile_event){NULL, begin, end});
    p->placed_count = p->event_count;
    p->runs++;
}

void profile_finish(profile *p) {
    for (size_t i = 0; i < p->step_count; i++) {
        profile_step *step = p->steps[i];
        samples_sort(&step->durations);
        step->calls = (double)step->durations.count / (double)p->runs;
        step->nanoseconds = step->calls * samples_percentile(&step->durations, 50);
    }
}

/* ---- Text ---- */

/* What some steps cost in one run. */
typedef struct cost {
    double calls, nanoseconds, flops, bytes;
} cost;

static cost cost_of(const profile_step *step) {
    return (cost){step->calls, step->nanoseconds, step->calls * step->info.flops,
                  step->calls * (double)step->info.bytes};
}

static cost with_step(cost total, const profile_step *step) {
    cost c = cost_of(step);
    return (cost){total.calls + c.calls, total.nanoseconds + c.nanoseconds, total.flops + c.flops,
                  total.bytes + c.bytes};
}

/* Adds up the cost of the steps that use `kernel`, or of all steps if it is NULL. */
static cost total_cost(const profile *p, const char *kernel) {
    cost total = {0};
    for (size_t i = 0; i < p->step_count; i++) {
        if (!kernel || strcmp(p->steps[i]->info.kernel, kernel) == 0) total = with_step(total, p->steps[i]);
    }
    return total;
}

/* Whether a plain reference kernel did all of the step's work, or a part. Its name says so. */
static bool is_on_reference(const profile_step *step) { return strstr(step->info.kernel, "reference") != NULL; }

static cost reference_cost(const profile *p) {
    cost total = {0};
    for (size_t i = 0; i < p->step_count; i++) {
        if (is_on_reference(p->steps[i])) total = with_step(total, p->steps[i]);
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

static long_text shape_of(const profile_step *step) { return format_shape(step->info.rank, step->info.shape); }

static void print_steps(const profile *p, cost whole) {
    int kernel_width = widest(0, "kernel"), shape_width = widest(0, "result");
    for (size_t i = 0; i < p->step_count; i++) {
        kernel_width = widest(kernel_width, p->steps[i]->info.kernel);
        shape_width = widest(shape_width, shape_of(p->steps[i]).text);
    }
    print_heading();
    printf("%-*s  %-*s  module (node)\n", kernel_width, "kernel", shape_width, "result");
    for (size_t i = 0; i < p->step_count; i++) {
        const profile_step *step = p->steps[i];
        print_cost(cost_of(step), whole);
        printf("%-*s  %-*s  %s", kernel_width, step->info.kernel, shape_width, shape_of(step).text, step->info.module);
        if (step->info.node[0]) printf("%s(%s)", step->info.module[0] ? " " : "", step->info.node);
        printf("\n");
    }
}

static bool is_first_use_of_kernel(const profile *p, size_t index) {
    for (size_t i = 0; i < index; i++) {
        if (strcmp(p->steps[i]->info.kernel, p->steps[index]->info.kernel) == 0) return false;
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
        print_cost(total_cost(p, p->steps[i]->info.kernel), whole);
        printf("%s\n", p->steps[i]->info.kernel);
    }
    if (reference_cost(p).calls > 0) {
        print_cost(reference_cost(p), whole);
        printf("on reference kernels, which are not tuned\n");
    }
    print_cost(whole, whole);
    printf("in all, from each step's median over %zu run%s\n", p->runs, plural(p->runs));
}

/* ---- JSON ---- */

static void print_step_fields(FILE *to, const profile_step *step) {
    const char *const fields[][2] = {{"kernel", step->info.kernel},
                                     {"module", step->info.module},
                                     {"node", step->info.node},
                                     {"operator", step->info.operator_name}};
    for (size_t i = 0; i < LENGTH_OF(fields); i++) {
        fprintf(to, "\"%s\": ", fields[i][0]);
        print_json_string(to, fields[i][1]);
        fprintf(to, ", ");
    }
    fprintf(to, "\"is_reference\": %s, ", is_on_reference(step) ? "true" : "false");
    fprintf(to, "\"dtype\": \"%s\", \"shape\": %s, \"flops\": %.0f, \"bytes\": %.0f", keel_dtype_name(step->info.dtype),
            shape_of(step).text, step->info.flops, (double)step->info.bytes);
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
    for (size_t i = 0; i < p->event_count; i++) {
        if (p->events[i].begin < start) start = p->events[i].begin;
    }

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
        print_json_string(to, step->info.module[0] ? step->info.module : step->info.kernel);
        fprintf(to, ", \"args\": {");
        print_step_fields(to, step);
        fprintf(to, "}}");
    }
    fprintf(to, "\n]}\n");
    return KEEL_OK;
}
