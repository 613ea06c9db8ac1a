#include "exec/executor.h"

void executor_init(executor *e, heap *memory, const engine_options *options) {
    *e = (executor){.heap = memory, .options = *options};
    constant_store_init(&e->constants, memory);
    plan_cache_init(&e->plans, memory, options->device.backend, options->plan_cache_limit);
    mutex_init(&e->lock);
    pool_retain();
}

void executor_destroy(executor *e) {
    plan_cache_destroy(&e->plans);
    constant_store_destroy(&e->constants);
    mutex_destroy(&e->lock);
    device_close(&e->options.device);
    pool_release();
}

keel_status executor_compile(executor *e, ir_graph *graph, const compile_options *options, cached_plan *plan,
                             keel_error *err) {
    const device *d = &e->options.device;
    KEEL_TRY(d->backend->compile(d, graph, options, &plan->code, err));
    atomic_fetch_add(&e->compiles, 1);
    return KEEL_OK;
}
