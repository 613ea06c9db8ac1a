/* The plugin's process as a guest: it ends with its host, and the host notices nothing of it. */
#define _GNU_SOURCE

#include <dirent.h>
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/time.h>

#include "pjrt_host.h"

/* A sanitized process is slow to start. */
#ifdef KEEL_SANITIZED
#define HOSTS_IN_A_ROW 10
#else
#define HOSTS_IN_A_ROW 200
#endif

static int count_descriptors(void) {
    DIR *entries = opendir("/proc/self/fd");
    int count = 0;
    while (entries && readdir(entries)) count++;
    if (entries) closedir(entries);
    return count;
}

static void *weigh_in_thread(void *h) {
    keel_error err;
    weigh_rows(h, 3, &err);
    return NULL;
}

/* ---- The end of the host ---- */

enum { BY_EXIT, BY_KILL, BY_EXEC, WITH_A_FORK_ALIVE, WAYS_TO_END };

static host doomed;
static int test_is_over[2];

static void end_during_a_compilation(int number) {
    native_thread thread;
    CHECK(load(&doomed) == KEEL_OK && thread_start(&thread, weigh_in_thread, &doomed));
    EVENTUALLY(doomed.controls->compilations > 0);
    usleep((useconds_t)(number * 97 % 20000));
    close(test_is_over[1]);
    if (number % WAYS_TO_END == BY_KILL) raise(SIGKILL);
    if (number % WAYS_TO_END == BY_EXEC) {
        dup2(test_is_over[0], STDIN_FILENO);
        execlp("cat", "cat", NULL);
    }
    if (number % WAYS_TO_END == WITH_A_FORK_ALIVE && fork() == 0) _exit((int)read(test_is_over[0], &(char){0}, 1));
    exit(1 + number % 90);
}

static void hosts_end_with_their_own_status_and_take_the_child_along(void **state) {
    (void)state;
    doomed = new_host("doomed", 0);
    const char *real_plugin = getenv("KEEL_EXIT_PLUGIN");
    doomed.controls->compile_milliseconds = real_plugin ? 0 : 900000;
    if (real_plugin) snprintf(doomed.controls->inner_plugin, sizeof doomed.controls->inner_plugin, "%s", real_plugin);
    for (int number = 0; number < HOSTS_IN_A_ROW; number++) {
        doomed.controls->compilations = 0;
        assert_int_equal(pipe(test_is_over), 0);
        pid_t process = start_scenario(end_during_a_compilation, number);
        EVENTUALLY(doomed.controls->compilations > 0 && has_ended(doomed.controls->process_id));
        close(test_is_over[0]);
        close(test_is_over[1]);
        int way = number % WAYS_TO_END;
        assert_int_equal(status_of(process), way == BY_KILL ? SIGKILL : way == BY_EXEC ? 0 : (1 + number % 90) << 8);
    }
}

static void *load_in_thread(void *h) { return load(h) == KEEL_OK && write_page(h) == KEEL_OK ? h : NULL; }

SCENARIO(the_child_outlives_the_thread_that_started_it_but_not_the_last_model, 1) {
    host h = new_host("threaded", argument);
    int descriptors = count_descriptors();
    pthread_t thread;
    void *result = NULL;
    CHECK(pthread_create(&thread, NULL, load_in_thread, &h) == 0 && pthread_join(thread, &result) == 0 && result);
    CHECK(write_page(&h) == KEEL_OK && read_state(&h) == KEEL_OK);
    unload(&h);
    CHECK(has_ended(h.controls->process_id) && count_descriptors() == descriptors);
}

SCENARIO(the_shared_library_finds_the_program_and_can_be_unloaded, 1) {
    host h = new_host("unloaded", argument);
    CHECK(chdir("/") == 0);
    int descriptors = count_descriptors();
    for (int round = 0; round < 3; round++) {
        host_keel keel = host_open_keel();
        keel_load_options options = {sizeof options, 1, .device = h.device};
        CHECK(keel.library && keel.load(NOTEBOOK_PATH, &options, &h.model, &failure) == KEEL_OK);
        keel.free(h.model);
        shared_library_close(keel.library);
        CHECK(has_ended(h.controls->process_id) && count_descriptors() == descriptors);
    }
}

/* ---- Signals and children ---- */

static atomic_int signals_seen;

static void count_signal(int number) { signals_seen = number; }

static void crash_and_recover(host *h) {
    CHECK(load(h) == KEEL_OK && weigh(h) == KEEL_OK);
    arm(h, ABORTS, 1);
    CHECK(weigh(h) == KEEL_ERROR_DEVICE && says(LAST_WORDS) && says("signal 6"));
    CHECK(weigh(h) == KEEL_OK);
}

SCENARIO(the_host_sees_no_signal_and_no_child, 3) {
    host h = new_host("unseen", argument);
    sigset_t mask, after;
    sigemptyset(&mask);
    if (argument == 2) sigfillset(&mask);
    sigdelset(&mask, SIGALRM);
    sigprocmask(SIG_SETMASK, &mask, NULL);
    signal(SIGCHLD, argument == 1 ? SIG_IGN : count_signal);
    signal(SIGPIPE, count_signal);
    crash_and_recover(&h);
    CHECK(wait(NULL) == -1 && errno == ECHILD && waitpid(-1, NULL, __WALL | WNOHANG) == -1);
    unload(&h);
    sigprocmask(SIG_SETMASK, NULL, &after);
    CHECK(sigismember(&after, SIGINT) == (argument == 2));
    CHECK(signals_seen == 0 && sigpending(&after) == 0 && sigisemptyset(&after));
}

static void ignore_signal(int number) { (void)number; }

SCENARIO(signals_from_the_terminal_and_a_fast_timer_disturb_nothing, 1) {
    host h = new_host("interrupted", argument);
    static const int numbers[] = {SIGINT, SIGQUIT, SIGHUP, SIGTSTP, SIGALRM};
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        sigaction(numbers[i], &(struct sigaction){.sa_handler = ignore_signal}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL);
    CHECK(load(&h) == KEEL_OK && write_page(&h) == KEEL_OK);
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        kill(0, numbers[i]);
        CHECK(weigh_rows(&h, 100000 << i, &failure) == KEEL_OK && write_page(&h) == KEEL_OK);
    }
    CHECK(read_state(&h) == KEEL_OK);
}

SCENARIO(a_host_that_adopts_orphans_is_left_no_zombie, 1) {
    host h = new_host("adopted", argument);
    CHECK(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0);
    crash_and_recover(&h);
    unload(&h);
    CHECK(waitpid(-1, NULL, WNOHANG) == -1 && errno == ECHILD);
}

/* ---- Descriptors ---- */

SCENARIO(no_descriptor_leaks_either_way_and_nothing_is_printed, 2) {
    host h = new_host("silent", argument);
    for (int number = 3; number < 64; number++) close(number);
    int ends[2], errors = dup(STDERR_FILENO);
    CHECK(pipe(ends) == 0);
    for (int stream = 0; stream < 3; stream++)
        CHECK(argument == 0 ? dup2(ends[1], stream) == stream : close(stream) == 0);
    crash_and_recover(&h);
    for (int stream = 0; stream < 3; stream++) CHECK((close(stream) == 0) == (argument == 0));
    dup2(errors, STDERR_FILENO);
    close(ends[1]);
    CHECK(poll(&(struct pollfd){ends[0], POLLIN}, 1, 60000) == 1 && read(ends[0], &(char){0}, 1) == 0);
    for (int number = ends[1] + 1; number < 64; number++) CHECK(fcntl(number, F_GETFD) != 0);
}

SCENARIO(a_host_may_close_every_descriptor_and_use_the_numbers_again, 1) {
    host h = new_host("closed", argument);
    CHECK(load(&h) == KEEL_OK && write_page(&h) == KEEL_OK);
    int64_t first = h.controls->process_id;
    for (int number = 3; number < 64; number++) close(number);
    FILE *own = tmpfile();
    CHECK(own && fileno(own) == 3);
    for (int number = 4; number < 64; number++) CHECK(dup2(3, number) == number);
    EVENTUALLY(has_ended(first));
    CHECK(weigh(&h) == KEEL_OK);
    CHECK(read_state(&h) == KEEL_ERROR_DEVICE && says("closed its descriptors"));
    unload(&h);
    struct stat facts;
    for (int number = 3; number < 64; number++) CHECK(fstat(number, &facts) == 0 && facts.st_size == 0);
}

SCENARIO(a_limit_of_the_process_is_a_clean_error, 1) {
    host h = new_host("limited", argument);
    struct rlimit usual;
    CHECK(getrlimit(RLIMIT_NOFILE, &usual) == 0);
    int descriptors = count_descriptors();
    for (rlim_t most = 3; !h.model; most++) {
        CHECK(most < 64 && setrlimit(RLIMIT_NOFILE, &(struct rlimit){most, usual.rlim_max}) == 0);
        keel_status status = load(&h);
        CHECK(setrlimit(RLIMIT_NOFILE, &usual) == 0);
        CHECK(status == KEEL_OK || count_descriptors() == descriptors);
    }
    CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1 << 20, RLIM_INFINITY}) == 0);
    CHECK(weigh_rows(&h, 1 << 18, &failure) == KEEL_ERROR_DEVICE && says("cannot share"));
    CHECK(weigh(&h) == KEEL_OK);
}

/* ---- Forks and memory ---- */

SCENARIO(a_forked_child_gets_a_process_of_its_own, 3) {
    host h = new_host("forked", argument);
    int descriptors = count_descriptors();
    CHECK(load(&h) == KEEL_OK && weigh(&h) == KEEL_OK && write_page(&h) == KEEL_OK);
    pid_t child = fork();
    if (child == 0) {
        if (argument == 0) {
            CHECK(weigh(&h) == KEEL_OK);
            CHECK(write_page(&h) == KEEL_ERROR_DEVICE && says("was lost") && says("forked"));
        }
        if (argument != 1) unload(&h);
        CHECK(argument == 1 || count_descriptors() == descriptors);
        CHECK(load(&h) == KEEL_OK && write_page(&h) == KEEL_OK && read_state(&h) == KEEL_OK);
        _exit(0);
    }
    for (int call = 0; call < 50; call++) CHECK(write_page(&h) == KEEL_OK);
    CHECK(status_of(child) == 0 && write_page(&h) == KEEL_OK && read_state(&h) == KEEL_OK);
}

SCENARIO(a_fork_does_not_wait_for_a_plugin_that_is_starting, 1) {
    host h = new_host("starting", argument), own = h;
    arm(&h, HANGS, 1);
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, load_in_thread, &h) == 0);
    EVENTUALLY(h.controls->calls_until_failure <= 0);
    pid_t child = fork();
    if (child == 0) _exit(load(&own) != KEEL_OK || weigh(&own) != KEEL_OK);
    CHECK(status_of(child) == 0);
    arm(&h, RETURNS_ERROR, 0);
    void *result = NULL;
    CHECK(pthread_join(thread, &result) == 0 && result);
}

SCENARIO(large_buffers_are_given_back_at_once, 1) {
    host h = new_host("large", argument);
    CHECK(load(&h) == KEEL_OK && weigh_rows(&h, 5 << 20, &failure) == KEEL_OK);
    CHECK(h.controls->live_objects == 2); /* the program and its weight */
    for (int call = 0; call < 1000; call++) CHECK(weigh(&h) == KEEL_OK && h.controls->live_objects <= 5);
}

#ifdef KEEL_SANITIZE_ADDRESS
/* These hosts exit with their models loaded. */
int __lsan_is_turned_off(void);
__attribute__((visibility("default"))) int __lsan_is_turned_off(void) { return 1; }
#endif

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(hosts_end_with_their_own_status_and_take_the_child_along),
        cmocka_unit_test(the_child_outlives_the_thread_that_started_it_but_not_the_last_model),
        cmocka_unit_test(the_shared_library_finds_the_program_and_can_be_unloaded),
        cmocka_unit_test(the_host_sees_no_signal_and_no_child),
        cmocka_unit_test(signals_from_the_terminal_and_a_fast_timer_disturb_nothing),
        cmocka_unit_test(a_host_that_adopts_orphans_is_left_no_zombie),
        cmocka_unit_test(no_descriptor_leaks_either_way_and_nothing_is_printed),
        cmocka_unit_test(a_host_may_close_every_descriptor_and_use_the_numbers_again),
        cmocka_unit_test(a_limit_of_the_process_is_a_clean_error),
        cmocka_unit_test(a_forked_child_gets_a_process_of_its_own),
        cmocka_unit_test(a_fork_does_not_wait_for_a_plugin_that_is_starting),
        cmocka_unit_test(large_buffers_are_given_back_at_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
