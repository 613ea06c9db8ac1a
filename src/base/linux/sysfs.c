/* What Linux tells through /sys and /proc: where this code came from, the devices on the PCI bus, and CPU quotas in
 * both versions of control groups. A file that is missing or makes no sense tells nothing. */
#define _POSIX_C_SOURCE 200809L

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/platform.h"

#define NO_QUOTA INT_MAX
#define PATH_BYTES 4096

/* Gives the start of a file as a string, which is empty on any failure. */
static void read_text(const char *folder, const char *name, char *text, size_t capacity) {
    char path[PATH_BYTES];
    text[0] = '\0';
    if ((size_t)snprintf(path, sizeof path, "%s/%s", folder, name) >= sizeof path) return;
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return;
    ssize_t length;
    do {
        length = read(descriptor, text, capacity - 1);
    } while (length < 0 && errno == EINTR);
    text[length > 0 ? length : 0] = '\0';
    close(descriptor);
}

/* Shows each line of a file to `is_wanted`, which may change it, until that says yes. */
static bool find_line(const char *folder, const char *name, bool (*is_wanted)(void *context, char *line),
                      void *context) {
    char path[PATH_BYTES], *line = NULL;
    if ((size_t)snprintf(path, sizeof path, "%s/%s", folder, name) >= sizeof path) return false;
    FILE *file = fopen(path, "re");
    if (!file) return false;
    bool is_found = false;
    for (size_t capacity = 0; !is_found && getline(&line, &capacity, file) > 0;) {
        line[strcspn(line, "\n")] = '\0';
        is_found = is_wanted(context, line);
    }
    free(line);
    fclose(file);
    return is_found;
}

typedef struct path_room {
    char *path;
    size_t size;
} path_room;

/* A line is "start-end permissions offset device inode path". */
static bool is_own_mapping(void *context, char *line) {
    const path_room *room = context;
    uintptr_t here = (uintptr_t)is_own_mapping;
    char *dash, *path = strchr(line, '/');
    if (!path || strtoull(line, &dash, 16) > here || strtoull(dash + 1, NULL, 16) <= here) return false;
    return (size_t)snprintf(room->path, room->size, "%s", path) < room->size;
}

/* dladdr would give the name that the library was opened by, which may be relative to another working folder. */
bool platform_own_file(char *path, size_t size) {
    return find_line("", "proc/self/maps", is_own_mapping, &(path_room){path, size});
}

bool platform_has_pci_vendor(uint32_t vendor) {
    static const char folder[] = "/sys/bus/pci/devices";
    DIR *devices = opendir(folder);
    if (!devices) return false;
    bool is_found = false;
    for (const struct dirent *entry; !is_found && (entry = readdir(devices));) {
        char name[sizeof entry->d_name + sizeof "/vendor"], text[16];
        snprintf(name, sizeof name, "%s/vendor", entry->d_name);
        read_text(folder, name, text, sizeof text);
        is_found = strtoul(text, NULL, 16) == vendor;
    }
    closedir(devices);
    return is_found;
}

static int64_t whole_cpus(int64_t quota, int64_t period) {
    return quota > 0 && period > 0 ? ceil_div(quota, period) : NO_QUOTA;
}

static int64_t read_number(const char *folder, const char *name) {
    char text[64];
    read_text(folder, name, text, sizeof text);
    return strtoll(text, NULL, 10);
}

static int64_t version_1_quota(const char *folder) {
    return whole_cpus(read_number(folder, "cpu.cfs_quota_us"), read_number(folder, "cpu.cfs_period_us"));
}

static int64_t version_2_quota(const char *folder) {
    char text[64], *period;
    read_text(folder, "cpu.max", text, sizeof text);
    int64_t quota = strtoll(text, &period, 10);
    return whole_cpus(quota, strtoll(period, NULL, 10));
}

/* A group is bound by its ancestors too. In a container the group's own folder may be mounted as the top one. */
static int64_t tightest_quota(const char *root, const char *mount, const char *group,
                              int64_t (*quota_of)(const char *folder)) {
    char folder[PATH_BYTES];
    if ((size_t)snprintf(folder, sizeof folder, "%s%s%s", root, mount, group) >= sizeof folder) return NO_QUOTA;
    char *below_mount = folder + strlen(root) + strlen(mount);
    int64_t quota = quota_of(folder);
    for (char *slash = strrchr(below_mount, '/'); slash; slash = strrchr(below_mount, '/')) {
        *slash = '\0';
        quota = min_i64(quota, quota_of(folder));
    }
    return quota;
}

static bool lists_cpu(char *controllers) {
    char *rest = NULL;
    for (char *name = strtok_r(controllers, ",", &rest); name; name = strtok_r(NULL, ",", &rest)) {
        if (strcmp(name, "cpu") == 0) return true;
    }
    return false;
}

/* The process's groups that can limit its CPU time. Either may be NULL. */
typedef struct cpu_groups {
    const char *root, *version_1, *version_2;
    int64_t quota;
    bool is_mounted;
} cpu_groups;

/* A line is "number:controllers:group", with no controllers in version 2. */
static void read_group(cpu_groups *groups, char *line) {
    char *controllers = strchr(line, ':');
    char *group = controllers ? strchr(++controllers, ':') : NULL;
    if (!group) return;
    *group++ = '\0';
    if (*controllers == '\0') groups->version_2 = group;
    if (lists_cpu(controllers)) groups->version_1 = group;
}

/* mountinfo writes a space, among others, as a backslash and three octal digits. */
static char *unescape(char *field) {
    char *to = field;
    for (const char *from = field; *from; from++) {
        bool is_escape = *from == '\\' && strspn(from + 1, "01234567") >= 3;
        *to++ = (char)(is_escape ? (from[1] - '0') << 6 | (from[2] - '0') << 3 | (from[3] - '0') : *from);
        if (is_escape) from += 3;
    }
    *to = '\0';
    return field;
}

/* A line is "id parent device top mount options... - type source options", where `top` is the group that is mounted. */
static bool read_mount(void *context, char *line) {
    cpu_groups *groups = context;
    char *after = strstr(line, " - cgroup"), *rest = NULL, *fields[5], *type[3];
    if (!after) return false;
    *after = '\0';
    for (size_t i = 0; i < COUNT_OF(fields); i++) fields[i] = strtok_r(i == 0 ? line : NULL, " ", &rest);
    for (size_t i = 0; i < COUNT_OF(type); i++) type[i] = strtok_r(i == 0 ? after + 3 : NULL, " ", &rest);
    if (!fields[4] || !type[2]) return false;
    bool is_version_2 = strcmp(type[0], "cgroup2") == 0;
    const char *group = is_version_2 ? groups->version_2 : lists_cpu(type[2]) ? groups->version_1 : NULL;
    const char *top = unescape(fields[3]);
    size_t length = strcmp(top, "/") == 0 ? 0 : strlen(top);
    if (!group || strncmp(group, top, length) != 0 || (group[length] != '/' && group[length] != '\0')) return false;
    groups->is_mounted = true;
    groups->quota = min_i64(groups->quota, tightest_quota(groups->root, unescape(fields[4]), group + length,
                                                          is_version_2 ? version_2_quota : version_1_quota));
    return false;
}

int platform_cpu_quota(const char *root) {
    char list[4096], *rest = NULL;
    read_text(root, "proc/self/cgroup", list, sizeof list);
    cpu_groups groups = {root, .quota = NO_QUOTA};
    for (char *line = strtok_r(list, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) read_group(&groups, line);
    find_line(root, "proc/self/mountinfo", read_mount, &groups);
    if (groups.is_mounted) return (int)groups.quota;

    /* Some sandboxes do not list their mounts, and these are the usual places. */
    if (groups.version_1) groups.quota = tightest_quota(root, "/sys/fs/cgroup/cpu", groups.version_1, version_1_quota);
    if (!groups.version_2) return (int)groups.quota;
    return (int)min_i64(groups.quota, tightest_quota(root, "/sys/fs/cgroup", groups.version_2, version_2_quota));
}
