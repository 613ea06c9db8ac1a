#include "backends/stablehlo/emit.h"

#include "backends/stablehlo/writer.h"
#include "passes/expand.h"
#include "passes/passes.h"

static hlo write_view(hlo_writer *w, const ir_node *node) {
    hlo x = hlo_of(w, node->inputs[0]);
    switch (node->op) {
    case IR_PERMUTE: return hlo_transpose(w, x, node->attrs.order);
    case IR_SLICE: return hlo_slice(w, x, node->attrs.slice->starts, node->attrs.slice->steps, node->shape);
    case IR_BROADCAST: return hlo_broadcast(w, x, node->shape);
    default: return hlo_reshape(w, x, node->shape);
    }
}

static hlo write_iota(hlo_writer *w, const ir_node *node) { return hlo_iota(w, node->shape, 0); }

static hlo (*const writers[IR_OP_COUNT])(hlo_writer *w, const ir_node *node) = {
    [IR_RESHAPE] = write_view,   [IR_PERMUTE] = write_view,  [IR_SLICE] = write_view,
    [IR_BROADCAST] = write_view, [IR_MAP] = hlo_map,         [IR_BITCAST] = hlo_node_bitcast,
    [IR_IOTA] = write_iota,      [IR_CONCAT] = hlo_concat,   [IR_UPDATE] = hlo_update,
    [IR_GATHER] = hlo_gather,    [IR_SCATTER] = hlo_scatter, [IR_REDUCE] = hlo_reduce,
    [IR_ARGSORT] = hlo_argsort,  [IR_MATMUL] = hlo_matmul,   [IR_CONV] = hlo_conv,
    [IR_POOL] = hlo_pool,
};

bool stablehlo_supports(const ir_node *node) {
    if (node->op == IR_MAP) return hlo_supports_map(node);
    if (node->op == IR_EMBEDDING_BAG)
        return node->attrs.bag->mode == IR_BAG_SUM || node->attrs.bag->mode == IR_BAG_MEAN;
    return writers[node->op] || can_expand(node);
}

/* `parameters` has one for each of the graph's inputs. */
static hlo write_node(hlo_writer *w, const ir_node *node, const hlo *parameters) {
    if (node->op == IR_INPUT) return hlo_reshape(w, parameters[*node->attrs.index], node->shape);
    return writers[node->op](w, node);
}

static hlo flat_type(ir_value x) { return (hlo){0, x->dtype, SHAPE(ir_count(x))}; }

/* An input with no node keeps KEEL_NO_DTYPE. */
static void write_parameters(hlo_writer *w, const ir_graph *graph, hlo *parameters) {
    for (size_t id = 0; id < graph->node_count; id++) {
        if (graph->nodes[id]->op == IR_INPUT) parameters[*graph->nodes[id]->attrs.index] = flat_type(graph->nodes[id]);
    }
    for (int i = 0; i < graph->input_count; i++) {
        if (parameters[i].dtype == KEEL_NO_DTYPE) continue;
        parameters[i].id = w->next_id++;
        text_printf(w->out, "%s\n      %%%d: ", parameters[i].id > 0 ? "," : "", parameters[i].id);
        hlo_write_operand_types(w, &parameters[i], 1);
        for (size_t result = 0; result < graph->result_count; result++) {
            if (graph->results[result].overwrites == i)
                text_printf(w->out, " {tf.aliasing_output = %zu : i32}", result);
        }
    }
}

static void write_module(hlo_writer *w, const ir_graph *graph, hlo *parameters, hlo *results) {
    int result_count = (int)graph->result_count;
    for (int i = 0; i < result_count; i++) results[i] = flat_type(graph->results[i].value);
    text_printf(w->out, "module @keel {\n  func.func public @main(");
    write_parameters(w, graph, parameters);
    text_printf(w->out, ")\n      -> (");
    hlo_write_operand_types(w, results, result_count);
    text_printf(w->out, ") {\n");
    for (size_t id = 0; id < graph->node_count; id++) w->ids[id] = write_node(w, graph->nodes[id], parameters).id;
    for (int i = 0; i < result_count; i++) {
        results[i] = hlo_reshape(w, hlo_of(w, graph->results[i].value), results[i].shape);
    }
    text_printf(w->out, "    \"func.return\"(");
    hlo_write_operands(w, results, result_count);
    text_printf(w->out, ") : (");
    hlo_write_operand_types(w, results, result_count);
    text_printf(w->out, ") -> ()\n  }\n}\n");
}

keel_status stablehlo_emit(ir_graph *graph, text *out, keel_error *err) {
    KEEL_TRY(pass_expand(graph, can_expand, err));
    KEEL_TRY(pass_remove_dead(graph, err));
    for (size_t id = 0; id < graph->node_count; id++) {
        ir_op op = graph->nodes[id]->op;
        if (op == IR_INPUT || writers[op]) continue;
        return error_set(err, KEEL_ERROR_UNSUPPORTED, "StableHLO has no form of %s", ir_op_name(op));
    }
    hlo_writer w = {out, 0, REGION_NEW(&graph->memory, int, graph->node_count)};
    hlo *parameters = REGION_NEW(&graph->memory, hlo, (size_t)graph->input_count);
    hlo *results = REGION_NEW(&graph->memory, hlo, graph->result_count);
    if (!w.ids || !parameters || !results) return error_no_memory(err, "a StableHLO program");
    write_module(&w, graph, parameters, results);
    return out->failed ? error_no_memory(err, "a StableHLO program") : KEEL_OK;
}
