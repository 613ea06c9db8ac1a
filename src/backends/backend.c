#include "backends/backend.h"

#include <stdio.h>
#include <string.h>

#include "backends/cpu/backend.h"
#include "backends/cuda/backend.h"
#include "backends/offload/plan.h"
#include "backends/pjrt/backend.h"
#include "base/text.h"

static const accelerator *const accelerators[] = {&cuda_accelerator, &pjrt_accelerator};

const keel_device *device_known(size_t index) {
    static const keel_device devices[] = {
        {"cpu", true}, {"cuda", false}, {"pjrt:cpu", true}, {"pjrt:cuda", false}, {"pjrt:tpu", false}};
    return index < COUNT_OF(devices) ? &devices[index] : NULL;
}

static bool is_of_backend(const char *name, const char *backend_name) {
    return span_equals(name, strcspn(name, ":"), backend_name);
}

static const accelerator *find_accelerator(const char *name) {
    for (size_t i = 0; i < COUNT_OF(accelerators); i++) {
        if (is_of_backend(name, accelerators[i]->name)) return accelerators[i];
    }
    return NULL;
}

/* The device also keeps the CPU's instruction set, for the operators that fall back to the CPU. */
static keel_status open_accelerator(const accelerator *table, const char *name, cancellation cancel, device *out,
                                    keel_error *err) {
    KEEL_TRY(cpu_open(NULL, out, err));
    KEEL_TRY(shared_device_open(table, name, cancel, &out->shared, err));
    out->backend = &offload_backend;
    memcpy(out->description, out->shared->context->description, sizeof out->description);
    return KEEL_OK;
}

keel_status device_open_cancellable(const char *name, cancellation cancel, device *out, keel_error *err) {
    if (!name || is_of_backend(name, "cpu")) return cpu_open(name ? device_argument(name) : NULL, out, err);
    const accelerator *table = find_accelerator(name);
    if (table) return open_accelerator(table, name, cancel, out, err);
    error_set(err, KEEL_ERROR_DEVICE, "there is no device '%s'; the back ends are: cpu", name);
    for (size_t i = 0; i < COUNT_OF(accelerators); i++) error_append(err, ", %s", accelerators[i]->name);
    return KEEL_ERROR_DEVICE;
}

keel_status device_probe(const char *name, char *description, size_t size, keel_error *err) {
    const accelerator *table = find_accelerator(name);
    if (table && table->locate) return table->locate(device_argument(name), description, size, err);
    device opened = {0};
    KEEL_TRY(device_open(name, &opened, err));
    snprintf(description, size, "%s", opened.description);
    device_close(&opened);
    return KEEL_OK;
}

void device_close(device *d) {
    if (d->shared) shared_device_close(d->shared);
    d->shared = NULL;
}

uint64_t device_generation(const device *d) {
    const device_isolation *isolation = d->shared ? d->shared->table->isolation : NULL;
    return isolation ? isolation->generation(d->shared->context) : 0;
}

int32_t device_dlpack_type(const device *d) { return d->shared ? d->shared->table->dlpack_type : 0; }

int32_t device_dlpack_index(const device *d) { return d->shared ? d->shared->context->index : 0; }
