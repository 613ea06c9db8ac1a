#include "backends/stablehlo/emit.h"

#include "backends/stablehlo/writer.h"
#include "passes/expand.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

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

/* Axes of size 1 are left out, so that plans which differ only in those still share the weight. */
static ir_value shape_weight(rewriter *r, ir_value node, void *context) {
    (void)context;
    ir_value flat = node->op == IR_RESHAPE ? node->inputs[0] : NULL;
    if (!flat || flat->op != IR_CONSTANT || r->facts[flat->id].uses > 1) return rewriter_copy(r, node);
    tensor_shape shape = SCALAR_SHAPE;
    for (int axis = 0; axis < ir_rank(node); axis++) {
        if (ir_dim(node, axis) != 1) shape.dims[shape.rank++] = ir_dim(node, axis);
    }
    if (shape.rank < 2) return rewriter_copy(r, node);
    return ir_reshape(&r->builder, ir_constant_value(&r->builder, *flat->attrs.constant, flat->dtype, shape),
                      node->shape);
}

keel_status stablehlo_shape_weights(const device_context *context, ir_graph *graph, uint32_t flags, keel_error *err) {
    (void)context, (void)flags;
    rewriter r;
    if (rewriter_begin(&r, graph, err)) rewriter_visit(&r, shape_weight, NULL);
    return rewriter_finish(&r, graph);
}

/* `parameters` has one for each of the graph's inputs. */
static hlo write_node(hlo_writer *w, const ir_node *node, const hlo *parameters) {
    if (node->op == IR_INPUT) return hlo_reshape(w, parameters[*node->attrs.index], node->shape);
    return writers[node->op](w, node);
}

static hlo flat_type(ir_value x) { return (hlo){0, x->dtype, SHAPE(ir_count(x))}; }

/* An input with no node keeps KEEL_NO_DTYPE. */
static void write_parameters(hlo_writer *w, const device_graph *part, hlo *parameters) {
    const ir_graph *graph = part->graph;
    for (size_t id = 0; id < graph->node_count; id++) {
        ir_value node = graph->nodes[id];
        if (node->op != IR_INPUT) continue;
        bool is_weight = *node->attrs.index >= graph->input_count - part->weight_count;
        parameters[*node->attrs.index] = is_weight ? (hlo){0, node->dtype, node->shape} : flat_type(node);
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

static void write_module(hlo_writer *w, const device_graph *part, hlo *parameters, hlo *results) {
    const ir_graph *graph = part->graph;
    int result_count = (int)graph->result_count;
    for (int i = 0; i < result_count; i++) results[i] = flat_type(graph->results[i].value);
    text_printf(w->out, "module @keel {\n  func.func public @main(");
    write_parameters(w, part, parameters);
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

keel_status stablehlo_emit(const device_graph *part, stablehlo_target target, text *out, keel_error *err) {
    ir_graph *graph = part->graph;
    KEEL_TRY(pass_expand(graph, can_expand, err));
    KEEL_TRY(pass_remove_dead(graph, err));
    for (size_t id = 0; id < graph->node_count; id++) {
        ir_op op = graph->nodes[id]->op;
        if (op == IR_INPUT || writers[op]) continue;
        return error_set(err, KEEL_ERROR_UNSUPPORTED, "StableHLO has no form of %s", ir_op_name(op));
    }
    hlo_writer w = {out, target, 0, REGION_NEW(&graph->memory, int, graph->node_count)};
    hlo *parameters = REGION_NEW(&graph->memory, hlo, (size_t)graph->input_count);
    hlo *results = REGION_NEW(&graph->memory, hlo, graph->result_count);
    if (!w.ids || !parameters || !results) return error_no_memory(err, "a StableHLO program");
    write_module(&w, part, parameters, results);
    return out->failed ? error_no_memory(err, "a StableHLO program") : KEEL_OK;
}
