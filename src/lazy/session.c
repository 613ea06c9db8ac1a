/* Creates and frees sessions and their buffers. */
#include "base/system.h"
#include "exec/options.h"
#include "lazy/session_state.h"

#define PROBE_CACHE_BYTES ((size_t)4 << 20)

/* From this size on, a buffer is refused at once if it could not be allocated. It would fail every sync that needs it.
 */
#define HUGE_BUFFER_BYTES ((size_t)1 << 30)

keel_status lazy_session_create(const keel_load_options *options, lazy_session **out, keel_error *err) {
    *out = NULL;
    engine_options resolved, for_probes;
    KEEL_TRY(engine_options_resolve(&(keel_load_options){.threads = 1, .plan_cache_limit = PROBE_CACHE_BYTES},
                                    &for_probes, err));
    KEEL_TRY(engine_options_resolve(options, &resolved, err));
    lazy_session *s = heap_create_holder(options->allocator, options->memory_limit, sizeof *s);
    if (!s) {
        device_close(&resolved.device);
        return error_no_memory(err, "the lazy device");
    }
    s->controls.default_dtype = KEEL_FLOAT32;
    s->controls.random_seed = (int64_t)system_random_seed();
    s->operators = region_make(&s->heap);
    s->graph = ir_graph_make(&s->heap);
    lazy_plans_init(&s->plans, &s->heap, &resolved, &s->controls);
    lazy_plans_init(&s->probes, &s->heap, &for_probes, &s->probe_controls);
    session_clear_pending(s);
    *out = s;
    return KEEL_OK;
}

void lazy_session_free(lazy_session *s) {
    if (!s) return;
    session_free_released(s);
    session_clear_pending(s);
    lazy_plans_free(&s->plans);
    lazy_plans_free(&s->probes);
    region_free(&s->operators);
    heap_buffer_free(&s->heap, &s->facts);
    heap_buffer_free(&s->heap, &s->saved);
    heap_buffer_free(&s->heap, &s->results);
    heap_buffer_free(&s->heap, &s->answers);
    heap_free(&s->heap, s);
}

lazy_controls *lazy_session_controls(lazy_session *s) { return &s->controls; }

void lazy_session_set_threads(lazy_session *s, int threads) {
    s->plans.executor.options.threads = (int)min_i64(max_i64(threads, 1), POOL_MAX_THREADS);
}

size_t lazy_session_bytes(lazy_session *s) {
    session_free_released(s);
    return atomic_load(&s->heap.used);
}

size_t lazy_session_peak_bytes(const lazy_session *s) { return atomic_load(&s->heap.peak); }

void lazy_session_reset_peak(lazy_session *s) { atomic_store(&s->heap.peak, lazy_session_bytes(s)); }

void lazy_session_trim(lazy_session *s) {
    session_free_released(s);
    workspaces_trim(&s->plans.executor);
    workspaces_trim(&s->probes.executor);
}

keel_status lazy_find_operator(lazy_session *s, const char *name, const lazy_operator **out, keel_error *err) {
    *out = NULL;
    const aten_operator *op;
    KEEL_TRY(aten_find_operator(name, &s->operators, &op, err));
    if (!op) return KEEL_OK;
    *out = region_copy(&s->operators, &(lazy_operator){op, {op->name, "", ""}}, sizeof **out);
    return *out ? KEEL_OK : error_no_memory(err, "an operator");
}

void session_clear_pending(lazy_session *s) {
    for (size_t i = 0; i < s->binding_count; i++) {
        if (s->bindings[i].buffer) {
            s->bindings[i].buffer->binding = 0;
        } else {
            contents_free(&s->plans, s->bindings[i].data);
        }
    }
    ir_graph_free(&s->graph);
    s->recorder = (recorder){.builder = ir_builder_make(&s->graph, NULL)};
    s->call_results = (call_results){0};
    s->bindings = NULL;
    s->binding_count = s->binding_capacity = s->orphaned_bytes = s->updated_bytes = 0;
    s->fact_count = s->first_node_of_call = s->saved_count = 0;
}

const void *session_read_input(lazy_session *s, ir_value input) {
    ir_builder *b = &s->recorder.builder;
    const void *host = NULL;
    if (!ir_failed(b)) b->status = contents_read(&s->plans, s->bindings[*input->attrs.index].data, &host, b->err);
    return ir_failed(b) ? NULL : host;
}

/* ---- Buffers ---- */

static bool could_hold(lazy_session *s, size_t bytes) {
    if (bytes < HUGE_BUFFER_BYTES) return true;
    void *trial = bytes <= SHAPE_MAX_ELEMENTS ? contents_create(&s->plans, bytes) : NULL;
    contents_free(&s->plans, trial);
    return trial != NULL;
}

lazy_buffer *lazy_buffer_create(lazy_session *s, size_t bytes) {
    lazy_buffer *buffer = could_hold(s, bytes) ? heap_alloc_zeroed(&s->heap, 1, sizeof *buffer) : NULL;
    if (!buffer) return NULL;
    buffer->session = s;
    buffer->bytes = bytes;
    atomic_init(&buffer->users, 1);
    return buffer;
}

size_t lazy_buffer_bytes(const lazy_buffer *buffer) { return buffer->bytes; }

void lazy_buffer_retain(lazy_buffer *buffer) { atomic_fetch_add(&buffer->users, 1); }

/* A tensor can die on any thread and at any time, even during a sync, so this only queues the buffer for the session to
 * free. */
void lazy_buffer_release(lazy_buffer *buffer) {
    if (atomic_fetch_sub(&buffer->users, 1) > 1) return;
    lazy_session *s = buffer->session;
    lazy_buffer *first = atomic_load(&s->dead);
    do {
        buffer->next_dead = first;
    } while (!atomic_compare_exchange_weak(&s->dead, &first, buffer));
}

void session_unbind(lazy_session *s, lazy_buffer *buffer) {
    if (buffer->binding == 0) return;
    lazy_binding *bound = &s->bindings[buffer->binding - 1];
    if (bound->data) s->orphaned_bytes += buffer->bytes;
    if (bound->data) buffer->data = NULL;
    bound->buffer = NULL;
    buffer->binding = 0;
}

void session_free_released(lazy_session *s) {
    lazy_buffer *buffer = atomic_exchange(&s->dead, NULL);
    while (buffer) {
        lazy_buffer *next = buffer->next_dead;
        session_unbind(s, buffer);
        contents_free(&s->plans, buffer->data);
        heap_free(&s->heap, buffer);
        buffer = next;
    }
}
