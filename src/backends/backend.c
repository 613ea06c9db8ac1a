#include "backends/backend.h"

#include <string.h>

#include "backends/cpu/backend.h"

const backend *const backends[] = {&cpu_backend};
const size_t backend_count = COUNT_OF(backends);

keel_status device_open(const char *name, device *out, keel_error *err) {
    if (!name) name = cpu_backend.name;
    size_t length = strcspn(name, ":");
    for (size_t i = 0; i < backend_count; i++) {
        if (strlen(backends[i]->name) != length || strncmp(backends[i]->name, name, length) != 0) continue;
        return backends[i]->open(name[length] ? name + length + 1 : NULL, out, err);
    }
    error_set(err, KEEL_ERROR_DEVICE, "there is no device '%s'; the back ends are:", name);
    for (size_t i = 0; i < backend_count; i++) error_append(err, "%s %s", i > 0 ? "," : "", backends[i]->name);
    return KEEL_ERROR_DEVICE;
}
