/* Keel as a guest of a POSIX process: fork, signals, the locale, and what it leaves behind. */
#define _GNU_SOURCE

#include <dirent.h>
#include <fenv.h>
#include <locale.h>
#include <malloc.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/platform.h"
#include "support/host.h"
#include "support/test.h"

/* The sanitizers and QEMU hold memory of their own, and cannot start a thread in the child of a threaded process. */
#if defined(KEEL_TESTS_EMULATED) || defined(KEEL_SANITIZED)
#define IS_PLAIN_PROCESS false
#else
#define IS_PLAIN_PROCESS true
#endif

static keel_model *load_tagger(size_t plan_cache_limit) {
    keel_model *tagger;
    keel_error err;
    keel_load_options options = {sizeof options, 2, .plan_cache_limit = plan_cache_limit};
    assert_int_equal(keel_model_load(TAGGER_PATH, &options, &tagger, &err), KEEL_OK);
    return tagger;
}

static bool is_right(keel_model *tagger, int64_t rows) {
    keel_error err;
    return tagger_check(&linked_keel, tagger, rows, rows, &err) == KEEL_OK;
}

static int count_entries(const char *folder) {
    DIR *entries = opendir(folder);
    int count = 0;
    while (entries && readdir(entries)) count++;
    if (entries) closedir(entries);
    return count;
}

/* A thread that has been joined stays listed for a moment. */
static bool threads_come_down_to(int count) {
    for (int nap = 0; nap < 100000 && count_entries("/proc/self/task") > count; nap++) thread_nap();
    return count_entries("/proc/self/task") <= count;
}

static size_t allocated_bytes(void) { return mallinfo2().uordblks + mallinfo2().hblkhd; }

static void unloading_gives_everything_back(void **state) {
    (void)state;
    for (int round = 0; round < 20; round++) assert_true(host_load_run_and_unload()); /* fills the C library's caches */
    int threads = count_entries("/proc/self/task"), descriptors = count_entries("/proc/self/fd");
    size_t bytes = allocated_bytes();
    for (int round = 0; round < (IS_PLAIN_PROCESS ? 200 : 5); round++) assert_true(host_load_run_and_unload());
    assert_true(threads_come_down_to(threads));
    assert_int_equal(count_entries("/proc/self/fd"), descriptors);
    if (IS_PLAIN_PROCESS) assert_in_range(allocated_bytes(), 0, bytes + 4096);
}

static long resident_pages(void) {
    char text[64] = "";
    FILE *file = fopen("/proc/self/statm", "r");
    assert_true(file && fgets(text, sizeof text, file));
    fclose(file);
    char *second;
    strtol(text, &second, 10);
    return strtol(second, NULL, 10);
}

static void memory_levels_off_over_many_shapes(void **state) {
    (void)state;
    keel_model *tagger = load_tagger(1 << 20);
    int shapes = IS_PLAIN_PROCESS ? 2000 : 40;
    long early = 0;
    for (int rows = shapes; rows > 0; rows--) {
        assert_true(is_right(tagger, rows));
        if (rows == shapes * 3 / 4) early = resident_pages();
    }
    if (IS_PLAIN_PROCESS) assert_in_range(resident_pages(), 0, early + 512);
    keel_model_free(tagger);
}

/* ---- Fork ---- */

static atomic_bool should_stop;

static void *call_until_stopped(void *tagger) {
    for (int64_t call = 0; !should_stop; call++) {
        if (!is_right(tagger, 1 + call * 13 % 60)) abort();
    }
    return NULL;
}

static bool child_succeeds(keel_model *tagger, bool runs) {
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        bool has_run = !runs || (is_right(tagger, 64) && is_right(tagger, 65));
        bool had_workers = !runs || platform_allowed_cpus() == 1 || count_entries("/proc/self/task") > 3;
        if (!runs) keel_model_free(tagger);
        _exit(!has_run || !had_workers);
    }
    int status;
    return waitpid(child, &status, 0) == child && status == 0;
}

static void a_child_runs_the_model_after_a_run_and_during_one(void **state) {
    (void)state;
    keel_model *tagger = load_tagger(1);
    assert_true(is_right(tagger, 64));
    assert_true(child_succeeds(tagger, IS_PLAIN_PROCESS));
    assert_true(child_succeeds(tagger, false));
    native_thread other;
    assert_true(thread_start(&other, call_until_stopped, tagger));
    for (int child = 0; IS_PLAIN_PROCESS && child < 100; child++) assert_true(child_succeeds(tagger, true));
    should_stop = true;
    thread_join(other);
    assert_true(is_right(tagger, 64));
    keel_model_free(tagger);
}

/* ---- Manners ---- */

static volatile sig_atomic_t ticks, ticks_elsewhere;

static void tick(int number) {
    (void)number;
    ticks = 1;
    if (gettid() != getpid()) ticks_elsewhere = 1;
}

static void a_fast_timer_disturbs_nothing(void **state) {
    (void)state;
    struct sigaction action = {.sa_handler = tick}, after;
    assert_int_equal(sigaction(SIGALRM, &action, NULL), 0);
    assert_int_equal(setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL), 0);
    for (int round = 0; round < 10; round++) {
        keel_model *tagger = load_tagger(0);
        assert_true(is_right(tagger, 200));
        keel_model_free(tagger);
    }
    assert_int_equal(setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL), 0);
    assert_int_equal(sigaction(SIGALRM, NULL, &after), 0);
    assert_true(ticks && !ticks_elsewhere && after.sa_handler == tick);
}

static void the_hosts_locale_and_rounding_change_no_bit(void **state) {
    (void)state;
    float scores[2][8];
    for (int is_odd = 1; is_odd >= 0; is_odd--) {
        assert_non_null(setlocale(LC_ALL, is_odd ? "de_DE" : "C"));
        fesetround(is_odd ? FE_UPWARD : FE_TONEAREST);
        feclearexcept(FE_ALL_EXCEPT);
        keel_model *tagger = load_tagger(0);
        keel_tensor id = {&(int64_t){5}, KEEL_INT64, 1, {1}}, y = {scores[is_odd], .capacity = sizeof scores[0]};
        assert_int_equal(keel_model_run(tagger, &id, 1, &y, 1, NULL, NULL), KEEL_OK);
        assert_int_equal(fegetround(), is_odd ? FE_UPWARD : FE_TONEAREST);
        assert_int_equal(fetestexcept(FE_ALL_EXCEPT), 0);
        keel_model_free(tagger);
    }
    assert_memory_equal(scores[0], scores[1], sizeof scores[0]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(unloading_gives_everything_back),
        cmocka_unit_test(memory_levels_off_over_many_shapes),
        cmocka_unit_test(a_child_runs_the_model_after_a_run_and_during_one),
        cmocka_unit_test(a_fast_timer_disturbs_nothing),
        cmocka_unit_test(the_hosts_locale_and_rounding_change_no_bit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
