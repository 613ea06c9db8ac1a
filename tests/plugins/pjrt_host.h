/* Being a host of the wrapper around the echoing plugin, for the tests of the plugin's process. Each scenario runs in a
 * forked process of its own, where CHECK stands for cmocka's assertions. */
#ifndef KEEL_TESTS_PLUGINS_PJRT_HOST_H
#define KEEL_TESTS_PLUGINS_PJRT_HOST_H

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "base/platform.h"
#include "base/system.h"
#include "pjrt_controls.h"
#include "support/host.h"
#include "support/test.h"

#define CHECK(condition) ((condition) ? (void)0 : check_failed(#condition, __LINE__))

/* Waits for up to a minute. */
#define EVENTUALLY(condition)                                                        \
    for (int64_t since = system_nanoseconds(); !(condition); usleep(1000)) {         \
        if (system_nanoseconds() - since > 60e9) check_failed(#condition, __LINE__); \
    }

typedef struct host {
    char device[4200];
    pjrt_controls *controls;
    keel_model *model; /* the notebook */
    keel_runner *runner;
    const keel_run_options *options;
} host;

/* The latest failure of this process's main thread. */
static keel_error failure;

static _Noreturn void check_failed(const char *condition, int line) {
    fprintf(stderr, "line %d: %s is false. The last error was: %s\n", line, condition, failure.message);
    _exit(100);
}

static inline bool says(const char *words) { return strstr(failure.message, words) != NULL; }

/* A link to the wrapper has controls of its own. */
static inline host new_host(const char *name, int number) {
    host h = {0};
    snprintf(h.device, sizeof h.device, "pjrt:" KEEL_SCRATCH_DIR "/tests/%s-%d.so", name, number);
    const char *path = h.device + strlen("pjrt:");
    unlink(path);
    CHECK(symlink(WRAPPER_PLUGIN, path) == 0 && (h.controls = map_controls(path)));
    memset(h.controls, 0, sizeof *h.controls);
    strcpy(h.controls->inner_plugin, ECHO_PLUGIN);
    return h;
}

static inline void arm(const host *h, pjrt_failure kind, int64_t position) {
    h->controls->failure = kind;
    h->controls->calls_until_failure = position;
}

static inline keel_status load(host *h) {
    keel_load_options options = {sizeof options, 1, KEEL_LOAD_NO_FALLBACK, h->device};
    KEEL_TRY(keel_model_load(NOTEBOOK_PATH, &options, &h->model, &failure));
    return keel_runner_create(h->model, &h->runner, &failure);
}

static inline void unload(host *h) {
    keel_runner_free(h->runner);
    keel_model_free(h->model);
    h->runner = NULL;
    h->model = NULL;
}

/* Runs the method with no state, whose rows must come back as they went. */
static inline keel_status weigh_rows(const host *h, int64_t count, keel_error *err) {
    const keel_method *weigh;
    KEEL_TRY(keel_model_find_method(h->model, "weigh", &weigh, err));
    size_t bytes = (size_t)count * 2 * sizeof(float);
    float *numbers = malloc(2 * bytes);
    CHECK(numbers);
    for (int64_t i = 0; i < 2 * count; i++) numbers[i] = (float)(i + count);
    keel_tensor rows = {numbers, KEEL_FLOAT32, 2, {count, 2}}, echo = {numbers + 2 * count, .capacity = bytes};
    keel_status status = keel_method_run(weigh, &rows, 1, &echo, 1, h->options, err);
    CHECK(status != KEEL_OK || memcmp(rows.data, echo.data, bytes) == 0);
    free(numbers);
    return status;
}

static inline keel_status weigh(const host *h) { return weigh_rows(h, 3, &failure); }

/* Overwrites the state on the device. */
static inline keel_status write_page(const host *h) {
    const keel_method *write;
    KEEL_TRY(keel_model_find_method(h->model, "write", &write, &failure));
    keel_tensor rows = {(float[]){1, 2, 3, 4}, KEEL_FLOAT32, 2, {2, 2}};
    return keel_runner_run_method(h->runner, write, &rows, 1, NULL, 0, h->options, &failure);
}

static inline keel_status read_state(const host *h) {
    float total[2];
    return keel_runner_get_state(h->runner, "total", &(keel_tensor){total, .capacity = sizeof total}, &failure);
}

static inline bool has_ended(int64_t process) { return kill((pid_t)process, 0) != 0; }

/* The scenario's process has a group of its own, as under a shell. */
static inline pid_t start_scenario(void (*scenario)(int), int argument) {
    fflush(NULL);
    pid_t child = fork();
    CHECK(child >= 0);
    if (child > 0) return child;
    setpgid(0, 0);
    alarm(300);
    scenario(argument);
    _exit(0);
}

static inline int status_of(pid_t child) {
    int status = -1;
    waitpid(child, &status, 0);
    return status;
}

/* Makes a cmocka test of a scenario, which runs once with each of `count` arguments, all at the same time. */
#define SCENARIO(name, count)                                                        \
    static void play_##name(int argument);                                           \
    static void name(void **state) {                                                 \
        (void)state;                                                                 \
        pid_t hosts[count];                                                          \
        for (int i = 0; i < (count); i++) hosts[i] = start_scenario(play_##name, i); \
        int failures = 0;                                                            \
        for (int i = 0; i < (count); i++) failures += status_of(hosts[i]) != 0;      \
        assert_int_equal(failures, 0);                                               \
    }                                                                                \
    static void play_##name(int argument)

#endif
