/* Running what is pending, and saving what can be saved when that fails on data. */
#include "lazy/session_state.h"

/* A value that a sync delivers. */
typedef struct delivery {
    ir_value value;
    lazy_buffer *buffer; /* NULL for a demand */
    int overwrites;
    void *data;          /* new contents, if it overwrites nothing */
    keel_error *failure; /* for a buffer that will have none */
} delivery;

typedef struct sync_job {
    lazy_session *s;
    region scratch;
    void **inputs, **outputs;
    delivery *deliveries;
    size_t count;
    bool *is_spoiled; /* by node: it fails, or depends on one that does */
    keel_error *err;
} sync_job;

static void add_delivery(sync_job *job, const binding *bound) {
    ir_builder *b = &job->s->recorder.builder;
    ir_value memory = ir_permute(b, bound->storage->value, bound->storage->order);
    delivery *added = &job->deliveries[job->count++];
    *added = (delivery){memory, bound->buffer, IR_NO_INPUT, NULL};
    if (!bound->input || memory->dtype != bound->input->dtype) return;
    added->value = ir_reshape(b, memory, bound->input->shape);
    added->overwrites = (int)*bound->input->attrs.index;
}

static keel_status list_deliveries(sync_job *job, ir_value demand) {
    lazy_session *s = job->s;
    job->inputs = REGION_NEW(&job->scratch, void *, (size_t)s->graph.input_count);
    job->outputs = REGION_NEW(&job->scratch, void *, s->binding_count + 1);
    job->deliveries = REGION_NEW(&job->scratch, delivery, s->binding_count + 1);
    if (!job->inputs || !job->outputs || !job->deliveries) return error_no_memory(job->err, "a sync");
    s->recorder.builder = ir_builder_make(&s->graph, job->err);
    for (size_t i = 0; i < s->binding_count; i++) {
        const binding *bound = &s->bindings[i];
        if (bound->input) job->inputs[*bound->input->attrs.index] = bound->data;
        if (bound->buffer && (bound->is_new || bound->storage->is_written)) add_delivery(job, bound);
    }
    if (demand) job->deliveries[job->count++] = (delivery){demand, NULL, IR_NO_INPUT, NULL};
    job->is_spoiled = REGION_NEW(&job->scratch, bool, s->graph.node_count);
    return job->is_spoiled ? s->recorder.builder.status : error_no_memory(job->err, "a sync");
}

/* Runs the pending graph for some results. Its assertions from `first_skipped` on, and spoiled ones, are left out. */
static keel_status run_results(sync_job *job, ir_result *results, size_t count, void *const *outputs,
                               size_t first_skipped) {
    const ir_graph *pending = &job->s->graph;
    size_t assertion_count = 0;
    for (size_t id = 0; id < pending->node_count; id++) assertion_count += pending->nodes[id]->op == IR_ASSERT;
    ir_value *assertions = REGION_NEW(&job->scratch, ir_value, assertion_count);
    if (!assertions) return error_no_memory(job->err, "a sync");
    graph_work work = {pending, results, count, assertions};
    for (size_t id = 0; id < first_skipped && assertion_count > 0; id++) {
        if (pending->nodes[id]->op == IR_ASSERT && !job->is_spoiled[id])
            assertions[work.assertion_count++] = pending->nodes[id];
    }
    if (count + work.assertion_count == 0) return KEEL_OK;
    return lazy_plans_run(&job->s->plans, &work, job->inputs, outputs, job->err);
}

static keel_status run_deliveries(sync_job *job) {
    ir_result *results = REGION_NEW(&job->scratch, ir_result, job->count);
    if (!results) return error_no_memory(job->err, "a sync");
    size_t count = 0, output_count = 0;
    for (size_t i = 0; i < job->count; i++) {
        delivery *d = &job->deliveries[i];
        if (job->is_spoiled[d->value->id]) continue;
        results[count++] = (ir_result){d->value, d->overwrites};
        if (d->overwrites != IR_NO_INPUT) continue;
        if (!d->data) d->data = contents_create(&job->s->plans, ir_bytes(d->value));
        if (!d->data)
            return error_set(job->err, KEEL_ERROR_MEMORY, "out of memory for a tensor of %zu bytes",
                             ir_bytes(d->value));
        job->outputs[output_count++] = d->data;
    }
    return run_results(job, results, count, job->outputs, job->s->graph.node_count);
}

/* ---- After a failure on data. It is rare, so the node is found by running parts of the graph. ---- */

typedef struct suspects {
    ir_result *results; /* the live nodes that can fail, in order */
    void **outputs;
    size_t count;
} suspects;

static bool list_suspects(sync_job *job, suspects *out) {
    const ir_graph *graph = &job->s->graph;
    bool *is_live = REGION_NEW(&job->scratch, bool, graph->node_count);
    *out = (suspects){REGION_NEW(&job->scratch, ir_result, graph->node_count),
                      REGION_NEW(&job->scratch, void *, graph->node_count), 0};
    if (!is_live || !out->results || !out->outputs) return false;
    for (size_t i = 0; i < job->count; i++)
        is_live[job->deliveries[i].value->id] = !job->is_spoiled[job->deliveries[i].value->id];
    for (size_t id = graph->node_count; id-- > 0;) {
        ir_value node = graph->nodes[id];
        is_live[id] |= node->op == IR_ASSERT && !job->is_spoiled[id];
        for (int i = 0; is_live[id] && i < node->input_count; i++) {
            if (node->inputs[i]) is_live[node->inputs[i]->id] = true;
        }
    }
    for (size_t id = 0; id < graph->node_count; id++) {
        ir_value node = graph->nodes[id];
        if (!is_live[id] || !ir_can_fail(node)) continue;
        out->results[out->count] = (ir_result){node, IR_NO_INPUT};
        if (!(out->outputs[out->count++] = contents_create(&job->s->plans, ir_bytes(node)))) return false;
    }
    return true;
}

static void spoil(sync_job *job, ir_value culprit) {
    const ir_graph *graph = &job->s->graph;
    job->is_spoiled[culprit->id] = true;
    for (size_t id = (size_t)culprit->id + 1; id < graph->node_count; id++) {
        ir_value node = graph->nodes[id];
        for (int i = 0; i < node->input_count; i++)
            job->is_spoiled[id] |= node->inputs[i] && job->is_spoiled[node->inputs[i]->id];
    }
}

/* Leaves that node's own error in the job. */
static keel_status spoil_first_among(sync_job *job, suspects all) {
    if (all.count == 0) return error_set(job->err, KEEL_ERROR_INTERNAL, "a graph failed, but none of its nodes can");
    size_t passing = 0, failing = all.count;
    keel_error failure = *job->err;
    while (failing - passing > 1) {
        size_t count = passing + (failing - passing) / 2;
        keel_status status = run_results(job, all.results, count, all.outputs, (size_t)all.results[count].value->id);
        if (status != KEEL_OK && status != KEEL_ERROR_VALUE) return status;
        *(status == KEEL_OK ? &passing : &failing) = count;
        if (status != KEEL_OK) failure = *job->err;
    }
    *job->err = failure;
    spoil(job, all.results[passing].value);
    return KEEL_OK;
}

static keel_status spoil_first_failure(sync_job *job) {
    suspects all;
    keel_status status =
        list_suspects(job, &all) ? spoil_first_among(job, all) : error_no_memory(job->err, "finding what failed");
    for (size_t i = 0; i < all.count; i++) contents_free(&job->s->plans, all.outputs[i]);
    return status;
}

/* Each buffer that will have no contents gets its record now, while the sync can still fail as a whole. */
static keel_status prepare_failures(sync_job *job, const keel_error *failure) {
    for (size_t i = 0; i < job->count; i++) {
        delivery *d = &job->deliveries[i];
        if (!job->is_spoiled[d->value->id] || !d->buffer || d->buffer->data || d->failure) continue;
        keel_error *record = d->failure = heap_alloc(&job->s->heap, sizeof *record);
        if (!record) return error_no_memory(job->err, "a sync");
        *record = *failure;
        error_context(record, "this tensor was never computed, because an earlier sync failed");
    }
    return KEEL_OK;
}

/* ---- Syncing ---- */

/* Only the demand, which comes last, can fail. */
static keel_status deliver(sync_job *job, delivery *d, scalar *answer) {
    bool is_spoiled = job->is_spoiled[d->value->id];
    if (!d->buffer && !is_spoiled) {
        const void *host;
        KEEL_TRY(contents_read(&job->s->plans, d->data, &host, job->err));
        *answer = scalar_load(host, d->value->dtype);
    } else if (d->buffer && d->failure) {
        d->buffer->failure = d->failure;
        d->failure = NULL;
    } else if (d->buffer && !is_spoiled && d->overwrites == IR_NO_INPUT) {
        void *old = d->buffer->data;
        d->buffer->data = d->data;
        d->data = old;
    }
    return KEEL_OK;
}

static keel_status run_job(sync_job *job, scalar *answer) {
    keel_status status = run_deliveries(job);
    keel_error first_failure = {KEEL_OK};
    while (status == KEEL_ERROR_VALUE) {
        KEEL_TRY(spoil_first_failure(job));
        if (first_failure.status == KEEL_OK) first_failure = *job->err;
        KEEL_TRY(prepare_failures(job, job->err));
        status = run_deliveries(job);
    }
    KEEL_TRY(status);
    for (size_t i = 0; i < job->count; i++) status = deliver(job, &job->deliveries[i], answer);
    session_clear_pending(job->s);
    if (first_failure.status == KEEL_OK) return status;
    *job->err = first_failure;
    return first_failure.status;
}

keel_status session_sync(lazy_session *s, ir_value demand, scalar *answer, keel_error *err) {
    session_bury_dead(s);
    sync_job job = {.s = s, .scratch = region_make(&s->heap), .err = err};
    keel_status status = list_deliveries(&job, demand);
    if (status == KEEL_OK) status = run_job(&job, answer);
    for (size_t i = 0; i < job.count; i++) {
        contents_free(&s->plans, job.deliveries[i].data);
        heap_free(&s->heap, job.deliveries[i].failure);
    }
    region_free(&job.scratch);
    return status;
}

keel_status lazy_sync(lazy_session *s, keel_error *err) { return session_sync(s, NULL, &(scalar){0}, err); }
