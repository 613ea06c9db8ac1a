/* A plugin that fails, dies or hangs, at each of its calls. */
#define _GNU_SOURCE

#include <signal.h>

#include "backends/backend.h"
#include "pjrt_host.h"

/* More than the plugin gets in use_everything. */
#define MOST_CALLS 32

static keel_status use_everything(const host *h) {
    for (int round = 0; round < 2; round++) {
        KEEL_TRY(weigh(h));
        KEEL_TRY(write_page(h));
    }
    return KEEL_OK;
}

/* The state is either whole, or says that it is not. */
static void check_recovery(const host *h) {
    CHECK(weigh(h) == KEEL_OK);
    if (read_state(h) != KEEL_OK) {
        CHECK(failure.status == KEEL_ERROR_DEVICE && says("was lost"));
        CHECK(write_page(h) == KEEL_ERROR_DEVICE && says("was lost"));
        keel_runner_reset(h->runner);
    }
    CHECK(write_page(h) == KEEL_OK && read_state(h) == KEEL_OK);
}

SCENARIO(each_call_may_fail_in_each_way, EXITS + 1) {
    static const char *const ends[] = {"failed", "signal 6", "signal 11", "signal 9", "exited with status 0"};
    host h = new_host("failing", argument);
    for (int position = 1;; position++) {
        arm(&h, (pjrt_failure)argument, position);
        keel_status status = load(&h);
        if (status == KEEL_OK) status = use_everything(&h);
        if (status == KEEL_OK) status = read_state(&h);
        if (h.controls->calls_until_failure > 0) {
            CHECK(status == KEEL_OK && position > 20 && position <= MOST_CALLS);
            unload(&h);
            exit(0); /* where LeakSanitizer looks */
        }
        /* Nothing can be done about an error from a call that destroys. */
        CHECK(status == KEEL_ERROR_DEVICE || (status == KEEL_OK && argument == RETURNS_ERROR));
        CHECK(status == KEEL_OK || (says(LAST_WORDS) && says(ends[argument]) && !says("0x7f") && !says("All is well")));
        CHECK(h.model || load(&h) == KEEL_OK);
        check_recovery(&h);
        unload(&h);
    }
}

SCENARIO(a_stray_byte_is_not_taken_for_an_answer, 1) {
    host h = new_host("stray", argument);
    CHECK(load(&h) == KEEL_OK && weigh(&h) == KEEL_OK);
    arm(&h, WRITES_STRAY_BYTES, 1);
    CHECK(weigh(&h) == KEEL_ERROR_DEVICE && says("not its own"));
    arm(&h, RETURNS_ERROR, 0);
    check_recovery(&h);
}

static keel_status poll_once_hung(void *context, keel_error *err) {
    const host *h = context;
    return h->controls->calls_until_failure > 0 ? KEEL_OK : error_set(err, KEEL_ERROR_CANCELLED, "interrupted");
}

static int has_hung(void *context) { return poll_once_hung(context, &failure) != KEEL_OK; }

SCENARIO(a_deadlock_at_any_call_yields_to_an_interrupt, MOST_CALLS) {
    host h = new_host("deadlocked", argument);
    h.options = &(keel_run_options){sizeof(keel_run_options), .interrupt = has_hung, .interrupt_context = &h};
    arm(&h, DEADLOCKS, argument + 1);
    device opened = {0};
    keel_status status = device_open_cancellable(h.device, (cancellation){poll_once_hung, &h}, &opened, &failure);
    if (status == KEEL_OK) status = load(&h);
    if (status == KEEL_OK) status = use_everything(&h);
    CHECK(status == (h.controls->calls_until_failure > 0 ? KEEL_OK : KEEL_ERROR_CANCELLED));
    if (status == KEEL_OK) return;

    /* With something to lose, it takes a second call to tell a deadlock from slow work. */
    int64_t first = h.controls->process_id;
    h.options = &(keel_run_options){sizeof(keel_run_options), .timeout_seconds = 0.5};
    for (int calls = 0; !has_ended(first); calls++) {
        CHECK(calls < 2);
        keel_runner_reset(h.runner);
        CHECK(weigh(&h) == KEEL_ERROR_CANCELLED);
    }
    h.options = NULL;
    CHECK(h.model || load(&h) == KEEL_OK);
    check_recovery(&h);
}

typedef struct process_facts {
    char state;
    pid_t parent;
} process_facts;

static process_facts facts_of(int64_t process) {
    char path[64], line[256] = "";
    snprintf(path, sizeof path, "/proc/%d/stat", (int)process);
    FILE *file = fopen(path, "r");
    CHECK(file && fgets(line, sizeof line, file) && fclose(file) == 0);
    const char *after_name = strrchr(line, ')') + 2;
    return (process_facts){*after_name, (pid_t)strtol(after_name + 1, NULL, 10)};
}

SCENARIO(a_stopped_plugin_yields_to_a_timeout, 1) {
    host h = new_host("stopped", argument);
    CHECK(load(&h) == KEEL_OK && weigh(&h) == KEEL_OK);
    kill((pid_t)h.controls->process_id, SIGSTOP);
    EVENTUALLY(facts_of(h.controls->process_id).state == 'T');
    h.options = &(keel_run_options){sizeof(keel_run_options), .timeout_seconds = 0.5};
    CHECK(weigh(&h) == KEEL_ERROR_CANCELLED);
    h.options = NULL;
    CHECK(weigh(&h) == KEEL_OK);
}

/* The argument picks the call that is slow: a compilation, an upload, or the first run of a program that overwrites. */
SCENARIO(slow_work_that_is_cancelled_loses_no_state, 8) {
    host h = new_host("slow", argument);
    CHECK(load(&h) == KEEL_OK && write_page(&h) == KEEL_OK && weigh(&h) == KEEL_OK);
    int64_t process = h.controls->process_id;
    const keel_method *write;
    CHECK(keel_model_find_method(h.model, "write", &write, &failure) == KEEL_OK);
    keel_tensor rows = {(float[6]){0}, KEEL_FLOAT32, 2, {3, 2}};
    keel_run_options options = {sizeof options, .interrupt = has_hung, .interrupt_context = &h};
    arm(&h, HANGS, argument + 1);
    keel_status status = keel_runner_run_method(h.runner, write, &rows, 1, NULL, 0, &options, &failure);
    CHECK(status == (h.controls->calls_until_failure > 0 ? KEEL_OK : KEEL_ERROR_CANCELLED));
    h.controls->calls_until_failure = 0;
    CHECK(write_page(&h) == KEEL_OK && read_state(&h) == KEEL_OK && h.controls->process_id == process);

    /* What the slow call goes on to make is given back. */
    host other = h;
    CHECK(load(&other) == KEEL_OK);
    unload(&h);
    arm(&h, RETURNS_ERROR, 0);
    CHECK(weigh(&other) == KEEL_OK && weigh(&other) == KEEL_OK);
    EVENTUALLY(h.controls->live_objects == 4); /* a program, its weight, and the last run's input and result */
}

SCENARIO(a_compilation_longer_than_the_timeout_is_done_in_the_end, 2) {
    host h = new_host("patient", argument);
    CHECK(load(&h) == KEEL_OK);
    if (argument == 1) CHECK(write_page(&h) == KEEL_OK);
    h.controls->compile_milliseconds = 1500;
    h.options = &(keel_run_options){sizeof(keel_run_options), .timeout_seconds = 0.5};
    for (int calls = 0; weigh(&h) != KEEL_OK; calls++) CHECK(failure.status == KEEL_ERROR_CANCELLED && calls < 10);
    CHECK(read_state(&h) == KEEL_OK);
}

SCENARIO(a_first_run_donates_if_there_is_no_room_for_a_copy, 1) {
    host h = new_host("full", argument);
    h.controls->lacks_room_for_copies = true;
    CHECK(load(&h) == KEEL_OK && write_page(&h) == KEEL_OK && write_page(&h) == KEEL_OK && read_state(&h) == KEEL_OK);
}

SCENARIO(a_death_between_calls_costs_only_the_state, 2) {
    host h = new_host("idle", argument);
    CHECK(load(&h) == KEEL_OK && use_everything(&h) == KEEL_OK);
    pid_t worker = (pid_t)h.controls->process_id;
    kill(argument == 0 ? worker : facts_of(worker).parent, SIGKILL);
    EVENTUALLY(read_state(&h) != KEEL_OK || write_page(&h) != KEEL_OK);
    CHECK(weigh(&h) == KEEL_OK && h.controls->process_id != worker);
    keel_runner_reset(h.runner);
    CHECK(write_page(&h) == KEEL_OK);
    device watched;
    CHECK(device_open(h.device, &watched, &failure) == KEEL_OK);
    kill((pid_t)h.controls->process_id, SIGTERM);
    EVENTUALLY(device_generation(&watched) == 2);
    CHECK(weigh(&h) == KEEL_OK);
    CHECK(read_state(&h) == KEEL_ERROR_DEVICE && says("was lost") && says("signal 15"));
}

static atomic_int right_calls, threads_running;

static void *weigh_many(void *context) {
    keel_error err;
    int64_t largest = 1 << (2 * ++threads_running);
    for (int call = 0; call < 200; call++) {
        keel_status status = weigh_rows(context, call % 50 == 49 ? 16 * largest : 2 + call % 3, &err);
        CHECK(status == KEEL_OK || (status == KEEL_ERROR_DEVICE && strstr(err.message, LAST_WORDS)));
        right_calls += status == KEEL_OK;
    }
    return NULL;
}

SCENARIO(threads_share_a_plugin_that_keeps_dying, 2) {
    host h = new_host("shared", argument);
    CHECK(load(&h) == KEEL_OK);
    native_thread threads[6];
    for (size_t i = 0; i < COUNT_OF(threads); i++) CHECK(thread_start(&threads[i], weigh_many, &h));
    for (int death = 0; argument == 1 && death < 8; death++) {
        arm(&h, IS_KILLED, 37 + death);
        EVENTUALLY(h.controls->calls_until_failure <= 0);
    }
    for (size_t i = 0; i < COUNT_OF(threads); i++) thread_join(threads[i]);
    CHECK(argument == 0 ? right_calls == 1200 : right_calls > 600);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_call_may_fail_in_each_way),
        cmocka_unit_test(a_stray_byte_is_not_taken_for_an_answer),
        cmocka_unit_test(a_deadlock_at_any_call_yields_to_an_interrupt),
        cmocka_unit_test(a_stopped_plugin_yields_to_a_timeout),
        cmocka_unit_test(slow_work_that_is_cancelled_loses_no_state),
        cmocka_unit_test(a_compilation_longer_than_the_timeout_is_done_in_the_end),
        cmocka_unit_test(a_first_run_donates_if_there_is_no_room_for_a_copy),
        cmocka_unit_test(a_death_between_calls_costs_only_the_state),
        cmocka_unit_test(threads_share_a_plugin_that_keeps_dying),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
