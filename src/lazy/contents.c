#include "lazy/contents.h"

#include "backends/offload/resident.h"

static shared_device *accelerator_of(const lazy_plans *plans) { return plans->options.device.shared; }

void *contents_create(const lazy_plans *plans, size_t bytes) {
    if (!accelerator_of(plans)) return heap_alloc(plans->heap, bytes);
    resident *r = heap_alloc(plans->heap, sizeof *r);
    if (r) *r = (resident){accelerator_of(plans), plans->heap, bytes};
    return r;
}

void *contents_create_on_host(const lazy_plans *plans, size_t bytes, void **host) {
    void *contents = contents_create(plans, bytes);
    *host = contents && accelerator_of(plans) ? resident_replace(contents) : contents;
    if (*host) return contents;
    contents_free(plans, contents);
    return NULL;
}

keel_status contents_read(const lazy_plans *plans, void *contents, const void **host, keel_error *err) {
    *host = contents;
    if (!accelerator_of(plans)) return KEEL_OK;
    KEEL_TRY(resident_fetch(contents, err));
    *host = ((const resident *)contents)->at.host;
    return KEEL_OK;
}

void contents_free(const lazy_plans *plans, void *contents) {
    if (contents && accelerator_of(plans)) resident_clear(contents);
    heap_free(plans->heap, contents);
}
