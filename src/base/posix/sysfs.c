/* What Linux tells through /sys: the devices on the PCI bus, and CPU quotas in both versions of control groups. A file
 * that is missing or makes no sense tells nothing. */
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

/* A line is "number:controllers:group", with no controllers in version 2. */
static int64_t quota_of_line(const char *root, char *line) {
    char *controllers = strchr(line, ':');
    char *group = controllers ? strchr(++controllers, ':') : NULL;
    if (!group) return NO_QUOTA;
    *group++ = '\0';
    if (*controllers == '\0') return tightest_quota(root, "/sys/fs/cgroup", group, version_2_quota);
    return lists_cpu(controllers) ? tightest_quota(root, "/sys/fs/cgroup/cpu", group, version_1_quota) : NO_QUOTA;
}

int platform_cpu_quota(const char *root) {
    char groups[4096], *rest = NULL;
    read_text(root, "proc/self/cgroup", groups, sizeof groups);
    int64_t quota = NO_QUOTA;
    for (char *line = strtok_r(groups, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        quota = min_i64(quota, quota_of_line(root, line));
    }
    return (int)quota;
}
