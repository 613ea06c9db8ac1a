#include "backends/offload/refusals.h"

#include "ir/builder.h"

typedef struct refusal_search {
    const shared_device *device;
    heap *heap;
    const compile_options *options;
    bool *is_refused;
    size_t found;
    keel_error *err;
} refusal_search;

static void add_alone(ir_builder *b, ir_value node) {
    ir_value *inputs = ir_alloc(b, (size_t)node->input_count, sizeof(ir_value));
    for (int i = 0; inputs && i < node->input_count; i++) {
        ir_value input = node->inputs[i];
        inputs[i] = input ? ir_input(b, b->graph->input_count, input->dtype, input->shape) : NULL;
    }
    ir_node copy = *node;
    copy.inputs = inputs;
    ir_add_result(b, ir_add(b, &copy), IR_NO_INPUT);
}

static keel_status try_compiling(const refusal_search *s, const ir_value *nodes, size_t count) {
    const accelerator *table = s->device->table;
    ir_graph graph = ir_graph_make(s->heap);
    ir_builder b = ir_builder_make(&graph, s->err);
    for (size_t i = 0; i < count; i++) add_alone(&b, nodes[i]);
    device_graph part = {&graph, s->options->flags, s->heap, .cancel = s->options->cancel};
    device_program *program;
    keel_status status = b.status;
    if (status == KEEL_OK) status = table->compile(s->device->context, &part, &program, s->err);
    if (status == KEEL_OK) table->release_program(s->device->context, program);
    ir_graph_free(&graph);
    return status;
}

static keel_status halve(refusal_search *s, const ir_value *nodes, size_t count) {
    keel_status status = try_compiling(s, nodes, count);
    if (status != KEEL_ERROR_UNSUPPORTED) return status;
    if (count == 1) {
        s->is_refused[nodes[0]->id] = true;
        s->found++;
        return KEEL_OK;
    }
    KEEL_TRY(halve(s, nodes, count / 2));
    return halve(s, nodes + count / 2, count - count / 2);
}

/* Layers repeat, so only the first of each kind of node is tried. */
static keel_status search_kinds(refusal_search *s, const ir_graph *graph, const ir_value *suspects, size_t count,
                                region *scratch, hash_table *by_kind) {
    hash128 *types = REGION_NEW(scratch, hash128, graph->node_count);
    ir_value *distinct = REGION_NEW(scratch, ir_value, count), *first_alike = REGION_NEW(scratch, ir_value, count);
    if (!types || !distinct || !first_alike) return error_no_memory(s->err, "a plan");
    for (size_t id = 0; id < graph->node_count; id++) {
        types[id] = ir_hash(&(ir_node){.dtype = graph->nodes[id]->dtype, .shape = graph->nodes[id]->shape}, NULL);
    }
    size_t distinct_count = 0;
    for (size_t i = 0; i < count; i++) {
        hash128 kind = ir_hash(suspects[i], types);
        first_alike[i] = hash_table_find(by_kind, kind);
        if (first_alike[i]) continue;
        first_alike[i] = distinct[distinct_count++] = suspects[i];
        if (!hash_table_put(s->heap, by_kind, kind, (void *)suspects[i])) return error_no_memory(s->err, "a plan");
    }
    KEEL_TRY(halve(s, distinct, distinct_count));
    for (size_t i = 0; i < count; i++) s->is_refused[suspects[i]->id] = !s->found || s->is_refused[first_alike[i]->id];
    return KEEL_OK;
}

keel_status find_refusals(const shared_device *d, const ir_graph *graph, const compile_options *options,
                          const ir_value *suspects, size_t count, bool *is_refused, keel_error *err) {
    refusal_search s = {.device = d, .heap = graph->memory.heap, .options = options, .err = err};
    s.is_refused = is_refused;
    region scratch = region_make(s.heap);
    hash_table by_kind = {0};
    keel_status status = search_kinds(&s, graph, suspects, count, &scratch, &by_kind);
    hash_table_free(s.heap, &by_kind);
    region_free(&scratch);
    return status;
}
