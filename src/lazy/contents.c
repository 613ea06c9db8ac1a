#include "lazy/contents.h"

#include "backends/offload/resident.h"
#include "base/platform.h"
#include "exec/budget.h"

static shared_device *accelerator_of(const lazy_plans *plans) { return plans->executor.options.device.shared; }

/* When a model moves to the device, its old tensors become holes in the C library's heap. The holes stay resident, and
 * our blocks on huge pages seldom fit them. So free pages go back to the system whenever the device's peak has
 * grown. */
static void release_host_copies(lazy_plans *plans) {
    const size_t growth = (size_t)32 << 20;
    size_t peak = atomic_load(&plans->executor.heap->peak);
    if (peak < plans->peak_at_release + growth) return;
    plans->peak_at_release = peak;
    platform_release_free_pages();
}

void *contents_create(lazy_plans *plans, size_t bytes) {
    release_host_copies(plans);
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
