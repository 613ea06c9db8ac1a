#include "backends/backend.h"

#include <string.h>

#include "backends/cpu/backend.h"
#include "backends/offload/plan.h"

static const accelerator *const accelerators[] = {NULL};

const char *backend_name(size_t index) {
    if (index == 0) return "cpu";
    return index < COUNT_OF(accelerators) && accelerators[index - 1] ? accelerators[index - 1]->name : NULL;
}

/* The device keeps the CPU's variant, for what falls back. */
static keel_status open_accelerator(const accelerator *table, const char *name, device *out, keel_error *err) {
    KEEL_TRY(cpu_open(NULL, out, err));
    KEEL_TRY(shared_device_open(table, name, &out->shared, err));
    out->backend = &offload_backend;
    memcpy(out->description, out->shared->context->description, sizeof out->description);
    return KEEL_OK;
}

keel_status device_open(const char *name, device *out, keel_error *err) {
    if (!name) name = backend_name(0);
    size_t length = strcspn(name, ":");
    for (size_t i = 0; backend_name(i); i++) {
        if (strlen(backend_name(i)) != length || strncmp(backend_name(i), name, length) != 0) continue;
        if (i == 0) return cpu_open(name[length] ? name + length + 1 : NULL, out, err);
        return open_accelerator(accelerators[i - 1], name, out, err);
    }
    error_set(err, KEEL_ERROR_DEVICE, "there is no device '%s'; the back ends are:", name);
    for (size_t i = 0; backend_name(i); i++) error_append(err, "%s %s", i > 0 ? "," : "", backend_name(i));
    return KEEL_ERROR_DEVICE;
}

void device_close(device *d) {
    if (d->shared) shared_device_close(d->shared);
    d->shared = NULL;
}

int32_t device_dlpack_type(const device *d) { return d->shared ? d->shared->table->dlpack_type : 0; }
