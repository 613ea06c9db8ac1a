/* Recording calls, and copies to and from the host. */
#include "base/system.h"
#include "lazy/checks.h"
#include "lazy/session_state.h"
#include "lazy/updates.h"

/* Past either limit the session syncs by itself, so that a loop that never syncs uses bounded memory. A training step
 * of BERT-large is well below the first limit. */
#define MAX_PENDING_NODES 150000
#define MAX_ORPHANED_BYTES ((size_t)256 << 20)

static keel_status begin(lazy_session *s, const ir_origin *origin, keel_error *err) {
    session_free_released(s);
    session_drop_lost_graph(s);
    size_t recorded = s->graph.node_count + s->binding_count;
    bool is_too_much = recorded > MAX_PENDING_NODES || s->graph.memory.bytes + s->orphaned_bytes > MAX_ORPHANED_BYTES;
    if (is_too_much) KEEL_TRY(lazy_sync(s, err));
    s->recorder.builder = ir_builder_make(&s->graph, err);
    s->recorder.builder.origin = origin;
    s->saved_count = 0;
    s->call_takes_integers = false;
    return KEEL_OK;
}

/* ---- Bindings ---- */

/* `buffer` may be NULL. False after a failure. */
static bool add_binding(lazy_session *s, lazy_binding added) {
    ir_builder *b = &s->recorder.builder;
    lazy_binding *bindings =
        region_grow(&s->graph.memory, s->bindings, s->binding_count, &s->binding_capacity, sizeof added);
    if (!bindings && !ir_failed(b)) b->status = error_no_memory(b->err, "the graph");
    if (!bindings) return false;
    s->bindings = bindings;
    bindings[s->binding_count++] = added;
    if (added.storage) added.storage->binding = (int)s->binding_count;
    if (added.buffer) added.buffer->binding = s->binding_count;
    return true;
}

/* Gives a tensor its storage in the pending graph. */
static void bind(lazy_session *s, lazy_tensor *tensor) {
    ir_builder *b = &s->recorder.builder;
    lazy_buffer *buffer = tensor->buffer;
    if (buffer->is_lost) ir_fail(b, s->loss.status, "%s", s->loss.message);
    if (!ir_failed(b)) b->status = contents_check(&s->plans, buffer->data, b->err);
    if (ir_failed(b)) return;
    if (buffer->binding == 0) {
        keel_dtype dtype = buffer->bytes % keel_dtype_size(tensor->view.dtype) == 0 ? tensor->view.dtype : KEEL_UINT8;
        tensor_shape shape = SHAPE((int64_t)(buffer->bytes / keel_dtype_size(dtype)));
        ir_value input = buffer->data ? ir_input(b, (int)s->binding_count, dtype, shape) : NULL;
        aten_tensor *whole =
            storage_make_tensor(b, input ? input : ir_broadcast(b, ir_int(b, dtype, 0), shape), order_row_major());
        if (!whole || !add_binding(s, (lazy_binding){whole->storage, buffer, buffer->data, input, false})) return;
    }
    tensor->view.storage = s->bindings[buffer->binding - 1].storage;
    storage_check_view(b, &tensor->view);
}

static void save_storage(lazy_session *s, aten_storage *storage) {
    size_t used = s->saved_count * sizeof(saved_storage);
    if (heap_buffer_reserve(&s->heap, &s->saved, used + sizeof(saved_storage), used)) {
        ((saved_storage *)s->saved.data)[s->saved_count++] = (saved_storage){storage, *storage};
    } else {
        ir_fail(&s->recorder.builder, KEEL_ERROR_MEMORY, "out of memory for a call");
    }
}

static void bind_arguments(lazy_session *s, const aten_operator *op, const aten_value *args) {
    for (size_t i = 0; i < op->parameter_count; i++) {
        bool is_list = args[i].kind == ATEN_LIST;
        const aten_value *items = is_list ? args[i].items : &args[i];
        for (uint32_t item = 0; item < (is_list ? args[i].count : 1); item++) {
            if (items[item].kind != ATEN_TENSOR) continue;
            aten_tensor *view = items[item].tensor;
            bind(s, (lazy_tensor *)view);
            if (ir_failed(&s->recorder.builder)) return;
            if (op->parameters[i].is_written) save_storage(s, view->storage);
            s->call_takes_integers |= dtype_is_integer(view->dtype);
        }
    }
}

/* Adds an input to the graph that holds a dense copy of host memory. */
static ir_value snapshot(lazy_session *s, keel_dtype dtype, const void *from, const tensor_layout *layout) {
    ir_builder *b = &s->recorder.builder;
    ir_value input = ir_input(b, (int)s->binding_count, dtype, layout->shape);
    void *host, *data = ir_failed(b) ? NULL : contents_create_on_host(&s->plans, ir_bytes(input), &host);
    if (!data || !add_binding(s, (lazy_binding){.data = data, .input = input})) {
        contents_free(&s->plans, data);
        return ir_fail(b, KEEL_ERROR_MEMORY, "out of memory for a copy of a tensor");
    }
    tensor_layout dense = layout_dense(&layout->shape, NULL);
    layout_copy(host, &dense, from, layout, keel_dtype_size(dtype));
    s->orphaned_bytes += ir_bytes(input);
    return input;
}

/* ---- Calls ---- */

static ir_value make_random_key(void *context) {
    lazy_session *s = context;
    int64_t key[] = {s->controls.random_seed, s->controls.random_offset};
    return snapshot(s, KEEL_INT64, key, &(tensor_layout){SHAPE(2), {1}});
}

static bool adopt_result(lazy_session *s, const call_result *recorded, lazy_result *out) {
    *out = (lazy_result){.value = recorded->value};
    if (recorded->value.kind != ATEN_TENSOR) return true;
    aten_storage *storage = recorded->value.tensor->storage;
    out->tensor.view = *recorded->value.tensor;
    out->value.tensor = &out->tensor.view;
    out->is_new = storage->binding == 0;
    if (!out->is_new) {
        out->tensor.buffer = s->bindings[storage->binding - 1].buffer;
        lazy_buffer_retain(out->tensor.buffer);
        return true;
    }
    out->tensor.buffer = lazy_buffer_create(s, ir_bytes(storage->value));
    if (!out->tensor.buffer) return false;
    if (add_binding(s, (lazy_binding){.storage = storage, .buffer = out->tensor.buffer, .is_new = true})) return true;
    lazy_buffer_release(out->tensor.buffer);
    return false;
}

static void release_results(const lazy_result *items, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (items[i].value.kind == ATEN_TENSOR) lazy_buffer_release(items[i].tensor.buffer);
    }
}

static keel_status adopt_results(lazy_session *s, lazy_results *results, keel_error *err) {
    size_t count = s->call_results.count, adopted = 0;
    bool has_room = heap_buffer_reserve(&s->heap, &s->results, count * sizeof(lazy_result), 0);
    lazy_result *items = s->results.data;
    while (has_room && adopted < count && adopt_result(s, &s->call_results.items[adopted], &items[adopted])) adopted++;
    if (adopted == count) {
        *results = (lazy_results){items, count};
        return KEEL_OK;
    }
    release_results(items, adopted);
    return error_no_memory(err, "an operator's results");
}

static keel_status record(lazy_session *s, const lazy_operator *op, const aten_value *args, size_t answer_count,
                          keel_error *err) {
    recorder *r = &s->recorder;
    *r = (recorder){r->builder,   s->controls.default_dtype,          s->answers.data,
                    answer_count, .make_random_key = make_random_key, .context = s};
    bind_arguments(s, op->op, args);
    s->first_node_of_call = s->graph.node_count;
    if (ir_failed(&r->builder)) return r->builder.status;

    float_mode host_mode;
    float_mode_enter(&host_mode);
    keel_status status = recorder_call(r, op->op, args, KEEL_NO_DTYPE, &s->call_results);
    float_mode_leave(&host_mode);
    /* The session is not told of a tensor's conjugate bit, so it leaves complex tensors to its caller. */
    for (size_t i = 0; status == KEEL_OK && i < s->call_results.count; i++) {
        if (!aten_value_is_complex(&s->call_results.items[i].value)) continue;
        status = error_set(err, KEEL_ERROR_UNSUPPORTED, "the device does not compute complex tensors");
    }
    return status == KEEL_OK ? KEEL_OK : ir_blame(&op->origin, err);
}

/* Leaves the pending graph as it was before the latest call. */
static keel_status take_back(lazy_session *s, keel_status failure) {
    const saved_storage *saved = s->saved.data;
    for (size_t i = 0; i < s->saved_count; i++) *saved[i].storage = saved[i].before;
    s->graph.node_count = s->first_node_of_call;
    if (s->fact_count > s->graph.node_count) s->fact_count = s->graph.node_count;
    return failure;
}

/* Syncs for the value that stopped the call, and adds it to the answers that the next attempt gets. */
static keel_status meet_demand(lazy_session *s, size_t *answer_count, keel_error *err) {
    const recorder *r = &s->recorder;
    size_t used = *answer_count * sizeof(scalar);
    if (!heap_buffer_reserve(&s->heap, &s->answers, (r->answer_count + 1) * sizeof(scalar), used))
        return error_no_memory(err, "a call");
    scalar *answers = s->answers.data;
    for (; *answer_count < r->answer_count; ++*answer_count) answers[*answer_count] = r->answers[*answer_count];
    return session_sync(s, r->demand, &answers[(*answer_count)++], err);
}

static keel_status finish_call(lazy_session *s, lazy_results *results, keel_error *err) {
    bool has_drawn = s->recorder.random_key != NULL;
    check_outcome checked;
    keel_status status = checks_judge(s, s->first_node_of_call, s->call_takes_integers, &checked, err);
    if (status == KEEL_OK) status = adopt_results(s, results, err);
    if (status == KEEL_OK) updates_count(s);
    if (status == KEEL_OK && checked.needs_sync) {
        status = session_sync(s, NULL, &(scalar){0}, err);
        if (status != KEEL_OK) release_results(results->items, results->count);
    }
    s->controls.bad_indices += status == KEEL_ERROR_VALUE && checked.doubts_index;
    if (status == KEEL_OK && has_drawn) s->controls.random_offset = (int64_t)((uint64_t)s->controls.random_offset + 1);
    return status;
}

keel_status lazy_call(lazy_session *s, const lazy_operator *op, const aten_value *args, lazy_results *results,
                      keel_error *err) {
    if (updates_are_due(s, op->op, args)) KEEL_TRY(lazy_sync(s, err));
    for (size_t answer_count = 0;;) {
        KEEL_TRY(begin(s, &op->origin, err));
        keel_status status = record(s, op, args, answer_count, err);
        bool is_stopped = s->recorder.demand != NULL;
        if (status == KEEL_OK) status = is_stopped ? meet_demand(s, &answer_count, err) : finish_call(s, results, err);
        if (status != KEEL_OK) return take_back(s, status);
        if (!is_stopped) return KEEL_OK;
    }
}

/* ---- The host ---- */

static keel_status check_view(const lazy_tensor *tensor, const tensor_layout *host, keel_error *err) {
    const aten_tensor *view = &tensor->view;
    int64_t capacity = (int64_t)(tensor->buffer->bytes / keel_dtype_size(view->dtype)),
            span = layout_span(&view->layout);
    if (shape_equal(&view->layout.shape, &host->shape) &&
        (span == 0 || (span > 0 && view->offset >= 0 && view->offset <= capacity - span))) {
        return KEEL_OK;
    }
    return error_set(err, KEEL_ERROR_INPUT, "a tensor of shape %s does not fit its storage, or the other side's %s",
                     shape_format(&view->layout.shape).text, shape_format(&host->shape).text);
}

static bool is_pending(const lazy_session *s, const lazy_buffer *buffer) {
    return buffer->binding > 0 && binding_is_pending(&s->bindings[buffer->binding - 1]);
}

keel_status lazy_read(lazy_session *s, lazy_tensor *from, void *to, const tensor_layout *to_layout, keel_error *err) {
    const lazy_buffer *buffer = from->buffer;
    KEEL_TRY(check_view(from, to_layout, err));
    if (is_pending(s, buffer)) KEEL_TRY(lazy_sync(s, err));
    if (buffer->is_lost) return error_set(err, s->loss.status, "%s", s->loss.message);
    if (shape_count(&to_layout->shape) == 0) return KEEL_OK;
    size_t element_size = keel_dtype_size(from->view.dtype);
    if (buffer->data) {
        const void *host;
        KEEL_TRY(contents_read(&s->plans, buffer->data, &host, err));
        layout_copy(to, to_layout, (const char *)host + (size_t)from->view.offset * element_size, &from->view.layout,
                    element_size);
    } else {
        layout_copy(to, to_layout, &(int64_t){0}, &(tensor_layout){.shape = to_layout->shape}, element_size);
    }
    return KEEL_OK;
}

static keel_status replace_contents(lazy_session *s, lazy_tensor *to, const void *from,
                                    const tensor_layout *from_layout, keel_error *err) {
    lazy_buffer *buffer = to->buffer;
    void *host, *data = contents_create_on_host(&s->plans, buffer->bytes, &host);
    if (!data) return error_no_memory(err, "a tensor");
    layout_copy(host, &to->view.layout, from, from_layout, keel_dtype_size(to->view.dtype));
    session_unbind(s, buffer);
    contents_free(&s->plans, buffer->data);
    buffer->data = data;
    buffer->is_lost = false;
    return KEEL_OK;
}

keel_status lazy_write(lazy_session *s, lazy_tensor *to, const void *from, const tensor_layout *from_layout,
                       keel_error *err) {
    const aten_tensor *view = &to->view;
    KEEL_TRY(check_view(to, from_layout, err));
    size_t bytes = (size_t)shape_count(&from_layout->shape) * keel_dtype_size(view->dtype);
    if (bytes == 0) return KEEL_OK;
    KEEL_TRY(begin(s, NULL, err));
    axis_order order = layout_order(&view->layout);
    if (bytes == to->buffer->bytes && layout_is_dense(&view->layout, &order)) {
        return replace_contents(s, to, from, from_layout, err);
    }
    ir_builder *b = &s->recorder.builder;
    bind(s, to);
    ir_value value = snapshot(s, view->dtype, from, from_layout);
    if (!ir_failed(b)) storage_write(b, view, value);
    return b->status;
}
