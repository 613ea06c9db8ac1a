/* The questions that Linux answers through /sys and /proc. */
#include <limits.h>

#include "base/platform.h"

/* macOS has no control groups. */
int platform_cpu_quota(const char *root) {
    (void)root;
    return INT_MAX;
}

/* Only PJRT plugins need these two, and Keel runs none on macOS. */
bool platform_has_pci_vendor(uint32_t vendor) {
    (void)vendor;
    return false;
}

bool platform_own_file(char *path, size_t size) {
    (void)path, (void)size;
    return false;
}
