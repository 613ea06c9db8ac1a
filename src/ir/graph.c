#include "ir/ir.h"

ir_graph ir_graph_make(heap *memory) { return (ir_graph){.memory = region_make(memory)}; }

void ir_graph_free(ir_graph *graph) {
    region_free(&graph->memory);
    *graph = ir_graph_make(graph->memory.heap);
}

scalar ir_identity(ir_combiner combiner, keel_dtype dtype) {
    switch (combiner) {
    case IR_PRODUCT: return scalar_cast((scalar){.i = 1}, KEEL_INT64, dtype);
    case IR_MAX:
    case IR_LOG_ADD_EXP: return dtype_lowest(dtype);
    case IR_MIN: return dtype_highest(dtype);
    default: return (scalar){0};
    }
}

bool ir_can_fail(const ir_node *node) { return ir_has_trait(node->op, IR_CAN_FAIL) || map_can_fail(node->program); }

hash128 ir_hash(const ir_node *node, const hash128 *earlier) {
    uint64_t header = (uint64_t)node->op | (uint64_t)node->dtype << 8 | (uint64_t)node->shape.rank << 16 |
                      (uint64_t)node->program.count << 24 | (uint64_t)node->input_count << 32;
    hash128 hash = hash_word((hash128){0}, header);
    for (int axis = 0; axis < node->shape.rank; axis++) hash = hash_word(hash, (uint64_t)node->shape.dims[axis]);
    for (int i = 0; i < node->input_count; i++) {
        hash = hash_join(hash, node->inputs[i] ? earlier[node->inputs[i]->id] : (hash128){0});
    }
    if (node->op == IR_CONSTANT) return hash_join(hash, (*node->attrs.constant)->key);
    if (node->attrs_size > 0) hash = hash_bytes(hash, node->attrs.bytes, node->attrs_size);
    if (node->program.count == 0) return hash;
    return hash_bytes(hash, node->program.code, (size_t)node->program.count * sizeof(map_instruction));
}

keel_status ir_blame(const ir_origin *origin, keel_error *err) {
    if (!origin) return err->status;
    if (!origin->node_name[0]) return error_context(err, "%s", origin->operator_name);
    const char *in = origin->module_path[0] ? ", in " : "";
    return error_context(err, "%s (node %s%s%s)", origin->operator_name, origin->node_name, in, origin->module_path);
}

static bool is_in_graph(const ir_graph *graph, ir_value value, size_t before) {
    return value->id >= 0 && (size_t)value->id < before && graph->nodes[value->id] == value;
}

static keel_status verify_node(const ir_graph *graph, size_t index, keel_error *err) {
    ir_value node = graph->nodes[index];
    if ((size_t)node->id != index) return error_set(err, KEEL_ERROR_INTERNAL, "its id is %d", node->id);
    for (int i = 0; i < node->input_count; i++) {
        if (node->inputs[i] && !is_in_graph(graph, node->inputs[i], index)) {
            return error_set(err, KEEL_ERROR_INTERNAL, "input %d is not an earlier node", i);
        }
    }
    if (node->op == IR_INPUT && *node->attrs.index >= graph->input_count) {
        return error_set(err, KEEL_ERROR_INTERNAL, "the graph has only %d inputs", graph->input_count);
    }
    return ir_check_node(node, err);
}

keel_status ir_verify(const ir_graph *graph, keel_error *err) {
    for (size_t i = 0; i < graph->node_count; i++) {
        if (verify_node(graph, i, err) == KEEL_OK) continue;
        err->status = KEEL_ERROR_INTERNAL;
        return error_context(err, "IR node %%%zu (%s) is invalid", i, ir_op_name(graph->nodes[i]->op));
    }
    for (size_t i = 0; i < graph->result_count; i++) {
        const ir_result *result = &graph->results[i];
        if (!is_in_graph(graph, result->value, graph->node_count) || result->overwrites >= graph->input_count ||
            ir_has_several_results(result->value->op)) {
            return error_set(err, KEEL_ERROR_INTERNAL, "IR result %zu is not a value of its graph", i);
        }
    }
    return KEEL_OK;
}
