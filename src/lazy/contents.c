#include "lazy/contents.h"

#include "backends/offload/resident.h"
#include "exec/budget.h"

static shared_device *accelerator_of(const lazy_plans *plans) { return plans->executor.options.device.shared; }

void *contents_create(lazy_plans *plans, size_t bytes) {
    if (!accelerator_of(plans)) return budget_alloc(&plans->executor, bytes);
    resident *r = heap_alloc(plans->executor.heap, sizeof *r);
    if (r) *r = (resident){accelerator_of(plans), plans->executor.heap, bytes};
    return r;
}

void *contents_create_on_host(lazy_plans *plans, size_t bytes, void **host) {
    void *contents = contents_create(plans, bytes);
    *host = contents && accelerator_of(plans) ? resident_replace(contents) : contents;
    if (*host) return contents;
    contents_free(plans, contents);
    return NULL;
}

keel_status contents_read(const lazy_plans *plans, void *contents, const void **host, keel_error *err) {
    *host = contents;
    if (!accelerator_of(plans)) return KEEL_OK;
    KEEL_TRY(resident_fetch(contents, (cancellation){plans->controls->poll, plans->controls->poll_context}, err));
    *host = ((const resident *)contents)->at.host;
    return KEEL_OK;
}

keel_status contents_check(const lazy_plans *plans, const void *contents, keel_error *err) {
    return contents && accelerator_of(plans) ? resident_check(contents, err) : KEEL_OK;
}

void contents_free(const lazy_plans *plans, void *contents) {
    if (contents && accelerator_of(plans)) resident_clear(contents);
    heap_free(plans->executor.heap, contents);
}
