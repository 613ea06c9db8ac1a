/* Files, CPU limits and the floating-point mode. Each test runs in an empty folder of its own. */
#define _GNU_SOURCE

#include <ftw.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/platform.h"
#include "base/shared_library.h"
#include "base/source.h"
#include "base/system.h"
#include "support/test.h"

static int enter_new_folder(void **state) {
    static char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s/keel-test-XXXXXX", P_tmpdir);
    *state = folder;
    return !mkdtemp(folder) || chdir(folder) != 0;
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place) {
    (void)facts, (void)kind, (void)place;
    return remove(path);
}

static int remove_folder(void **state) { return nftw(*state, remove_entry, 16, FTW_DEPTH | FTW_PHYS); }

static void write_file(const char *path, const char *contents) {
    char folder[PATH_MAX];
    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        snprintf(folder, sizeof folder, "%.*s", (int)(slash - path), path);
        mkdir(folder, 0700);
    }
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fputs(contents, file);
    assert_int_equal(fclose(file), 0);
}

static void check_reads(const source *s) {
    keel_error err;
    char read[4] = {0};
    assert_int_equal(source_read(s, 3, read, 3, &err), KEEL_OK);
    assert_string_equal(read, "def");
    assert_int_equal(source_read(s, 6, NULL, 0, &err), KEEL_OK);
    assert_int_equal(source_read(s, 4, read, 3, &err), KEEL_ERROR_FORMAT);
    assert_int_equal(source_read(s, UINT64_MAX, read, 2, &err), KEEL_ERROR_FORMAT);
}

static void files_and_memory_read_alike(void **state) {
    (void)state;
    source s = source_from_memory("abcdef", 6);
    check_reads(&s);

    const char *path = "\xe6\xa8\xa1 \xf0\x9f\x98\x80.pt2";
    keel_error err;
    write_file(path, "abcdef");
    assert_int_equal(source_open(path, NULL, &s, &err), KEEL_OK);
    check_reads(&s);
    write_file(path, "ab");
    assert_int_equal(source_read(&s, 0, (char[6]){0}, 6, &err), KEEL_ERROR_FILE);
    source_close(&s);
    source_close(&s);
}

static void only_files_and_pipes_open(void **state) {
    (void)state;
    assert_int_equal(mkdir("folder", 0700), 0);
    static const char *const paths[] = {"missing", "/dev/zero", "folder"};
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        source s;
        keel_error err;
        assert_int_equal(source_open(paths[i], NULL, &s, &err), KEEL_ERROR_FILE);
        assert_non_null(strstr(err.message, paths[i]));
    }
}

static void version_2_quotas_are_read(void **state) {
    (void)state;
    static const struct {
        const char *text;
        int cpus;
    } cases[] = {{"150000 100000\n", 2}, {"1000 100000\n", 1}, {"max 100000\n", INT_MAX},
                 {"garbage", INT_MAX},   {"5 0", INT_MAX},     {"99999999999999999999 1", INT_MAX},
                 {"", INT_MAX}};
    assert_int_equal(platform_cpu_quota("."), INT_MAX);
    write_file("proc/self/cgroup", "nonsense\n0::/outer/inner\n");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_file("sys/fs/cgroup/outer/inner/cpu.max", cases[i].text);
        assert_int_equal(platform_cpu_quota("."), cases[i].cpus);
    }
    write_file("sys/fs/cgroup/outer/inner/cpu.max", "800000 100000\n");
    write_file("sys/fs/cgroup/outer/cpu.max", "300000 100000\n");
    assert_int_equal(platform_cpu_quota("."), 3);
}

static void version_1_quotas_are_read_in_a_container(void **state) {
    (void)state;
    write_file("proc/self/cgroup", "3:cpuset:/\n2:cpu,cpuacct:/docker/abc\n");
    write_file("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    write_file("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "400000\n");
    assert_int_equal(platform_cpu_quota("."), 4);
    write_file("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    assert_int_equal(platform_cpu_quota("."), INT_MAX);
}

static void quotas_are_found_wherever_they_are_mounted(void **state) {
    (void)state;
    write_file("proc/self/cgroup", "4:memory:/pod/app\n2:cpuacct,cpu:/pod/app\n0::/slice/app\n");
    write_file("proc/self/mountinfo", "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
                                      "21 20 0:5 - cgroup\n"
                                      "22 20 0:6 /pod /mnt/memory rw - cgroup cgroup rw,memory\n"
                                      "23 20 0:7 /po /mnt/other rw - cgroup cgroup rw,cpu\n"
                                      "24 20 0:7 /pod /mnt/my\\040groups rw shared:9 - cgroup none rw,cpuacct,cpu\n"
                                      "25 20 0:8 / /run/unified rw - cgroup2 cgroup2 rw,nsdelegate\n");
    static const char *const files[][2] = {
        {"mnt/my groups/app", "700"}, {"mnt/memory/app", "100"}, {"mnt/other", "100"}};
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        char path[64];
        snprintf(path, sizeof path, "%s/cpu.cfs_period_us", files[i][0]);
        write_file(path, "100");
        snprintf(path, sizeof path, "%s/cpu.cfs_quota_us", files[i][0]);
        write_file(path, files[i][1]);
    }
    assert_int_equal(platform_cpu_quota("."), 7);
    write_file("run/unified/slice/cpu.max", "500000 100000\n");
    assert_int_equal(platform_cpu_quota("."), 5);
}

static void the_affinity_mask_limits_the_cpus(void **state) {
    (void)state;
    cpu_set_t all, one;
    assert_int_equal(sched_getaffinity(0, sizeof all, &all), 0);
    assert_in_range(system_cpu_count(), 1, CPU_COUNT(&all));
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    assert_int_equal(system_cpu_count(), 1);
    assert_int_equal(sched_setaffinity(0, sizeof all, &all), 0);
}

static void the_float_mode_is_put_back(void **state) {
    (void)state;
    static volatile float one = 1, tiny = 0x1p-30f, sum;
    fesetround(FE_UPWARD);
    feclearexcept(FE_ALL_EXCEPT);
    float_mode host;
    float_mode_enter(&host);
    sum = one + tiny;
    float_mode_leave(&host);
    assert_int_equal(fetestexcept(FE_ALL_EXCEPT), 0);
    assert_true(sum == 1);
    sum = one + tiny;
    assert_true(sum > 1);
    fesetround(FE_TONEAREST);
}

static void seeds_differ_and_time_advances(void **state) {
    (void)state;
    int64_t start = system_nanoseconds();
    uint64_t seed = system_random_seed();
    assert_int_not_equal(system_random_seed(), seed);
    thread_nap();
    assert_true(system_nanoseconds() > start);
}

static void a_library_gives_its_functions(void **state) {
    (void)state;
    shared_library *library;
    keel_error err;
    assert_int_equal(shared_library_open("libm.so.6", LIBRARY_UNTIL_CLOSED, &library, &err), KEEL_OK);
    assert_true(((double (*)(double))shared_library_find(library, "cbrt"))(8) == 2);
    assert_true(shared_library_find(library, "no_such_function") == NULL);
    shared_library_close(library);

    assert_int_equal(shared_library_open("./missing.so", LIBRARY_UNTIL_EXIT, &library, &err), KEEL_ERROR_DEVICE);
    assert_null(library);
    assert_non_null(strstr(err.message, "missing.so"));
    assert_int_equal(shared_library_open("", LIBRARY_UNTIL_EXIT, &library, &err), KEEL_ERROR_DEVICE);
}

static void only_a_fork_changes_the_epoch(void **state) {
    (void)state;
    uint64_t epoch = system_process_epoch();
    pid_t child = fork();
    if (child == 0) _exit(system_process_epoch() == epoch);
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    assert_int_equal(system_process_epoch(), epoch);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(files_and_memory_read_alike, enter_new_folder, remove_folder),
        cmocka_unit_test_setup_teardown(only_files_and_pipes_open, enter_new_folder, remove_folder),
        cmocka_unit_test_setup_teardown(version_2_quotas_are_read, enter_new_folder, remove_folder),
        cmocka_unit_test_setup_teardown(version_1_quotas_are_read_in_a_container, enter_new_folder, remove_folder),
        cmocka_unit_test_setup_teardown(quotas_are_found_wherever_they_are_mounted, enter_new_folder, remove_folder),
        cmocka_unit_test_setup_teardown(the_affinity_mask_limits_the_cpus, enter_new_folder, remove_folder),
        cmocka_unit_test_setup_teardown(the_float_mode_is_put_back, enter_new_folder, remove_folder),
        cmocka_unit_test_setup_teardown(seeds_differ_and_time_advances, enter_new_folder, remove_folder),
        cmocka_unit_test_setup_teardown(a_library_gives_its_functions, enter_new_folder, remove_folder),
        cmocka_unit_test_setup_teardown(only_a_fork_changes_the_epoch, enter_new_folder, remove_folder),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
