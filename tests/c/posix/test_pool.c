/* The worker pool and its lock. The linker sends the pool's two questions for the system here, so that the tests can
 * have more workers than the machine has CPUs, and threads that fail to start. */
#define _GNU_SOURCE

#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "base/mutex.h"
#include "base/platform.h"
#include "base/pool.h"
#include "base/system.h"
#include "support/test.h"

enum { THREADS = 8, MOST_TASKS = 100, FORKS = 10 };

#define PATIENCE_SECONDS 60

static atomic_int allowed_cpus, starts_left, starts;

int __wrap_platform_allowed_cpus(void) { return allowed_cpus; }

bool __real_thread_start(native_thread *thread, void *(*body)(void *), void *argument);

bool __wrap_thread_start(native_thread *thread, void *(*body)(void *), void *argument) {
    if (starts_left == 0) return false;
    starts_left--;
    starts++;
    return __real_thread_start(thread, body, argument);
}

static int retain(void **state) {
    (void)state;
    allowed_cpus = THREADS;
    starts_left = -1;
    starts = 0;
    pool_retain();
    return 0;
}

static int release(void **state) {
    (void)state;
    pool_release();
    return 0;
}

/* ---- A job that checks the contract. Its counts are plain, so ThreadSanitizer checks the ordering too. ---- */

typedef struct tally {
    int threads;
    int runs[MOST_TASKS], by_slot[THREADS];
    atomic_bool is_busy[THREADS], is_wrong;
} tally;

static void count_task(void *context, int64_t index, int slot) {
    tally *t = context;
    if (slot >= t->threads || atomic_exchange_explicit(&t->is_busy[slot], true, memory_order_relaxed)) {
        t->is_wrong = true;
        return;
    }
    t->runs[index]++;
    t->by_slot[slot]++;
    if (index % 32 == 1) thread_yield();
    atomic_store_explicit(&t->is_busy[slot], false, memory_order_relaxed);
}

static bool runs_each_once(team *t, int count) {
    tally counts = {.threads = t->threads};
    team_run(t, count, count_task, &counts);
    int total = 0, once = 0;
    for (int slot = 0; slot < THREADS; slot++) total += counts.by_slot[slot];
    for (int i = 0; i < count; i++) once += counts.runs[i] == 1;
    return total == count && once == count && !counts.is_wrong;
}

static bool runs_every_count(int threads) {
    team t;
    team_begin(&t, threads);
    bool is_right = true;
    for (int count = 0; count <= MOST_TASKS; count += 1 + count / 10) is_right &= runs_each_once(&t, count);
    team_end(&t);
    return is_right;
}

/* ---- A job that ends in time only if every thread of the team takes part ---- */

typedef struct meeting {
    int threads;
    atomic_int arrived, faults;
} meeting;

static void meet_task(void *context, int64_t index, int slot) {
    (void)index;
    meeting *m = context;
    m->arrived++;
    int64_t deadline = system_nanoseconds() + (int64_t)2e9;
    while (m->arrived < m->threads && system_nanoseconds() < deadline) thread_nap();

    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    bool takes_signals = !sigismember(&blocked, SIGALRM) || !sigismember(&blocked, SIGINT);
    m->faults += m->arrived < m->threads || takes_signals != (slot == 0) || fegetround() != FE_TONEAREST;
}

/* A worker may miss a job that comes just as it falls asleep, so this tries more than once. */
static bool all_meet_in(team *t, void (*task)(void *context, int64_t index, int slot)) {
    for (int attempt = 0; attempt < 3; attempt++) {
        meeting m = {.threads = t->threads};
        team_run(t, t->threads, task, &m);
        if (m.faults == 0) return true;
    }
    return false;
}

static bool all_take_part(team *t) { return all_meet_in(t, meet_task); }

static bool new_team_takes_part(int threads) {
    team t;
    team_begin(&t, threads);
    bool result = all_take_part(&t);
    team_end(&t);
    return result;
}

/* ---- Threads ---- */

static void every_task_runs_once(void **state) {
    (void)state;
    for (int threads = 1; threads <= THREADS; threads++) assert_true(runs_every_count(threads));
    assert_int_equal(starts, THREADS - 1);
}

static void workers_take_neither_signals_nor_the_hosts_float_mode(void **state) {
    (void)state;
    fesetround(FE_UPWARD);
    assert_true(new_team_takes_part(4));
    assert_int_equal(fegetround(), FE_UPWARD);
    fesetround(FE_TONEAREST);
}

static void the_caller_finishes_when_threads_cannot_start(void **state) {
    (void)state;
    for (int i = 0; i < 3; i++) {
        starts_left = i;
        assert_true(runs_every_count(THREADS));
    }
    starts_left = -1;
    assert_true(new_team_takes_part(THREADS));
}

static void no_worker_starts_without_a_cpu(void **state) {
    (void)state;
    allowed_cpus = 1;
    assert_true(runs_every_count(THREADS));
    assert_int_equal(starts, 0);
}

static void eight_threads_share_one_cpu(void **state) {
    (void)state;
    cpu_set_t all, one;
    assert_int_equal(sched_getaffinity(0, sizeof all, &all), 0);
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    for (int i = 0; i < 5; i++) assert_true(runs_every_count(THREADS));
    assert_int_equal(sched_setaffinity(0, sizeof all, &all), 0);
}

static void *call_as_a_user(void *failures) {
    for (int i = 0; i < 10; i++) {
        pool_retain();
        *(atomic_int *)failures += !runs_every_count(2 + i % 4);
        pool_release();
    }
    return NULL;
}

static void callers_come_and_go_together(void **state) {
    (void)state;
    pool_release();
    atomic_int failures = 0;
    pthread_t callers[4];
    for (size_t i = 0; i < COUNT_OF(callers); i++) {
        assert_int_equal(pthread_create(&callers[i], NULL, call_as_a_user, &failures), 0);
    }
    for (size_t i = 0; i < COUNT_OF(callers); i++) pthread_join(callers[i], NULL);
    pool_retain();
    assert_int_equal(failures, 0);
}

/* Each team in turn runs a job, twice over: in the first round some give workers back, and in the second others take
 * them. */
static void expect_workers(team *teams, int count, const int *expected) {
    for (int i = 0; i < 2 * count; i++) assert_true(runs_each_once(&teams[i % count], MOST_TASKS));
    for (int i = 0; i < count; i++) assert_int_equal(teams[i].worker_count, expected[i]);
}

static void overlapping_runs_share_the_cpus_evenly(void **state) {
    (void)state;
    team teams[THREADS + 1];
    for (int i = 0; i <= THREADS; i++) team_begin(&teams[i], i == 2 ? 2 : THREADS);
    expect_workers(teams, 1, (int[]){7});
    expect_workers(teams, 2, (int[]){3, 3});
    expect_workers(teams, 3, (int[]){2, 2, 1});
    expect_workers(teams, THREADS + 1, (int[THREADS + 1]){0});
    for (int i = 3; i <= THREADS; i++) team_end(&teams[i]);
    team_end(&teams[0]);
    expect_workers(teams + 1, 2, (int[]){5, 1});
    team_end(&teams[2]);
    assert_true(all_take_part(&teams[1]));
    team_end(&teams[1]);
}

static pthread_key_t exit_key;
static atomic_int exits;

static void count_exit(void *counter) { ++*(atomic_int *)counter; }

static void watch_exit_task(void *context, int64_t index, int slot) {
    meet_task(context, index, slot);
    if (slot > 0) pthread_setspecific(exit_key, &exits);
}

static void the_last_release_joins_the_workers(void **state) {
    (void)state;
    assert_int_equal(pthread_key_create(&exit_key, count_exit), 0);
    team t;
    pool_retain();
    team_begin(&t, 3);
    assert_true(all_meet_in(&t, watch_exit_task));
    team_end(&t);
    pool_release();
    assert_int_equal(exits, 0);
    pool_release();
    assert_int_equal(exits, 2);
    pool_retain();
    assert_true(new_team_takes_part(3));
}

static double cpu_seconds_while_resting(void) {
    clock_t start = clock();
    nanosleep(&(struct timespec){.tv_nsec = 200000000}, NULL);
    return (double)(clock() - start) / CLOCKS_PER_SEC;
}

static void idle_workers_sleep_and_wake(void **state) {
    (void)state;
    team t;
    team_begin(&t, 2);
    assert_true(all_take_part(&t));
    assert_true(cpu_seconds_while_resting() < 0.05);
    assert_true(all_take_part(&t));
    team_end(&t);
    assert_true(cpu_seconds_while_resting() < 0.05);
    assert_true(new_team_takes_part(2));
}

/* ---- Fork ---- */

/* Neither ThreadSanitizer nor QEMU can start a thread in the child of a process that had several. */
static bool child_has_workers(team *t) {
#if defined(KEEL_SANITIZE_THREAD) || defined(KEEL_TESTS_EMULATED)
    starts_left = 0;
    return runs_each_once(t, MOST_TASKS);
#else
    return all_take_part(t);
#endif
}

static void expect_in_child(bool (*check)(void *context), void *context) {
    pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0) {
        alarm(PATIENCE_SECONDS);
        _exit(check(context) ? 0 : 1);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

static bool goes_on_with_team(void *t) {
    bool is_right = child_has_workers(t) && runs_each_once(t, MOST_TASKS);
    team_end(t);
    pool_release();
    return is_right;
}

static bool only_lets_go(void *t) {
    team_end(t);
    pool_release();
    return true;
}

static void a_child_inherits_a_team_but_not_its_workers(void **state) {
    (void)state;
    team t;
    team_begin(&t, 3);
    assert_true(all_take_part(&t));
    expect_in_child(goes_on_with_team, &t);
    expect_in_child(only_lets_go, &t);
    assert_true(all_take_part(&t));
    team_end(&t);
}

typedef struct busy_host {
    mutex outer, inner;
    int first, second; /* equal whenever `outer` is free */
    atomic_bool has_begun, should_stop, has_failed;
} busy_host;

static void *keep_busy(void *argument) {
    busy_host *host = argument;
    host->has_begun = true;
    while (!host->should_stop) {
        mutex_lock(&host->outer);
        host->first++;
        thread_nap();
        mutex_lock(&host->inner);
        host->second++;
        mutex_unlock(&host->inner);
        mutex_unlock(&host->outer);
        if (!runs_every_count(3)) host->has_failed = true;
        thread_nap();
    }
    return NULL;
}

static bool finds_everything_whole(void *argument) {
    busy_host *host = argument;
    mutex_lock(&host->outer);
    bool is_whole = host->first == host->second;
    mutex_unlock(&host->outer);
    team t;
    team_begin(&t, 3);
    return is_whole && goes_on_with_team(&t);
}

static void a_fork_during_a_run_is_safe(void **state) {
    (void)state;
    static busy_host host;
    mutex_init(&host.outer);
    mutex_init(&host.inner);
    /* The sanitizers' own locks are not safe across a fork while a thread is starting. */
    assert_true(new_team_takes_part(3));
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, keep_busy, &host), 0);
    while (!host.has_begun) thread_nap();
    for (int i = 0; i < FORKS; i++) expect_in_child(finds_everything_whole, &host);
    host.should_stop = true;
    pthread_join(thread, NULL);
    assert_false(host.has_failed);
    mutex_destroy(&host.outer);
    mutex_destroy(&host.inner);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(every_task_runs_once, retain, release),
        cmocka_unit_test_setup_teardown(workers_take_neither_signals_nor_the_hosts_float_mode, retain, release),
        cmocka_unit_test_setup_teardown(the_caller_finishes_when_threads_cannot_start, retain, release),
        cmocka_unit_test_setup_teardown(no_worker_starts_without_a_cpu, retain, release),
        cmocka_unit_test_setup_teardown(eight_threads_share_one_cpu, retain, release),
        cmocka_unit_test_setup_teardown(callers_come_and_go_together, retain, release),
        cmocka_unit_test_setup_teardown(overlapping_runs_share_the_cpus_evenly, retain, release),
        cmocka_unit_test_setup_teardown(the_last_release_joins_the_workers, retain, release),
        cmocka_unit_test_setup_teardown(idle_workers_sleep_and_wake, retain, release),
        cmocka_unit_test_setup_teardown(a_child_inherits_a_team_but_not_its_workers, retain, release),
        cmocka_unit_test_setup_teardown(a_fork_during_a_run_is_safe, retain, release),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
