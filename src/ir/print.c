#include <inttypes.h>

#include "base/number.h"
#include "ir/call.h"
#include "ir/detection.h"
#include "ir/ir.h"
#include "ir/linalg.h"
#include "ir/sampling.h"

static const char *const combiner_names[] = {"sum", "product", "max", "min", "replace", "log_add_exp"};
static const char *const pool_names[] = {"max", "argmax", "sum", "mean", "mean_padded"};
static const char *const bag_names[] = {"sum", "mean", "max", "argmax"};
static const char *const fft_names[] = {"forward", "inverse", "from_real", "to_real"};
static const char *const cell_names[] = {"tanh", "relu", "gru", "lstm"};

static void print_list(text *out, const char *name, const int64_t *items, int count) {
    text_printf(out, " %s=[", name);
    for (int i = 0; i < count; i++) text_printf(out, "%s%" PRId64, i ? ", " : "", items[i]);
    text_printf(out, "]");
}

static void print_window(text *out, const ir_window *window, int count) {
    print_list(out, "stride", window->stride, count);
    print_list(out, "dilation", window->dilation, count);
    print_list(out, "padding", window->padding, count);
}

static void print_flag(text *out, const char *name, int64_t is_set) {
    if (is_set) text_printf(out, " %s", name);
}

static void print_along(text *out, const ir_node *node) {
    const ir_axis_attrs *along = node->attrs.along;
    if (node->op == IR_REDUCE || node->op == IR_MOMENTS) {
        int64_t axes[KEEL_MAX_RANK];
        int count = 0;
        for (int axis = 0; axis < KEEL_MAX_RANK; axis++) {
            if (along->axes >> axis & 1) axes[count++] = axis;
        }
        print_list(out, "axes", axes, count);
    } else {
        text_printf(out, " axis=%d", along->axis);
    }
    bool combines = node->op == IR_SCATTER || node->op == IR_REDUCE || node->op == IR_ARG_REDUCE ||
                    node->op == IR_SCAN || node->op == IR_COMPLEX_SCAN;
    print_flag(out, combiner_names[along->combiner], combines);
    print_flag(out, "wrap", along->wrap);
    print_flag(out, "descending", along->descending);
    print_flag(out, "log", along->log);
}

static void print_attrs(text *out, const ir_node *node) {
    ir_attrs attrs = node->attrs;
    int rank = ir_rank(node);
    switch (node->op) {
    case IR_INPUT:
    case IR_RESULT:
    case IR_RANDOM: text_printf(out, " %" PRId64, *attrs.index); break;
    case IR_CONSTANT: text_printf(out, (*attrs.constant)->is_weight ? " weight" : " folded"); break;
    case IR_PERMUTE: {
        int64_t axes[KEEL_MAX_RANK];
        for (int i = 0; i < rank; i++) axes[i] = attrs.order->axes[i];
        print_list(out, "order", axes, rank);
        break;
    }
    case IR_SLICE:
    case IR_UPDATE:
        print_list(out, "starts", attrs.slice->starts, rank);
        print_list(out, "steps", attrs.slice->steps, rank);
        break;
    case IR_STRIDED:
        print_list(out, "strides", attrs.strided->strides, rank);
        text_printf(out, " offset=%" PRId64, attrs.strided->offset);
        break;
    case IR_CONV:
        print_window(out, &attrs.conv->window, rank - 2);
        text_printf(out, " groups=%" PRId64, attrs.conv->groups);
        print_flag(out, "transposed", attrs.conv->transposed);
        break;
    case IR_POOL:
        text_printf(out, " %s", pool_names[attrs.pool->kind]);
        print_flag(out, "adaptive", attrs.pool->adaptive);
        if (attrs.pool->adaptive) break;
        print_list(out, "size", attrs.pool->size, rank - 2);
        print_window(out, &attrs.pool->window, rank - 2);
        break;
    case IR_NORM:
        text_printf(out, " from=%d epsilon=%s", attrs.norm->first_axis, number_format(attrs.norm->epsilon).text);
        print_flag(out, "centered", attrs.norm->centered);
        break;
    case IR_ATTENTION:
        text_printf(out, " scale=%s", number_format(attrs.attention->scale).text);
        print_flag(out, "causal", attrs.attention->causal);
        print_flag(out, "literal", attrs.attention->is_literal);
        break;
    case IR_EMBEDDING_BAG:
        text_printf(out, " %s padding_row=%" PRId64, bag_names[attrs.bag->mode], attrs.bag->padding_row);
        break;
    case IR_RECURRENT: text_printf(out, " %s", cell_names[*attrs.cell]); break;
    case IR_GROUPED_MATMUL:
    case IR_DEQUANTIZE: print_flag(out, "rotated", attrs.dequantize->is_rotated); break;
    case IR_NMS: text_printf(out, " threshold=%s", number_format(*attrs.threshold).text); break;
    case IR_ROI_POOL: ir_print_roi_attrs(out, attrs.roi); break;
    case IR_GRID_SAMPLE: ir_print_grid_attrs(out, attrs.grid); break;
    case IR_SEARCH: print_flag(out, "after_equals", *attrs.index); break;
    case IR_COMPLEX_MAP: text_printf(out, " %s", map_opcodes[*attrs.index].name); break;
    case IR_FFT:
        text_printf(out, " %s axis=%d scale=%s", fft_names[attrs.fft->kind], attrs.fft->axis,
                    number_format(attrs.fft->scale).text);
        break;
    case IR_QUANTIZED_PRODUCT:
        if (rank > 2) print_window(out, &attrs.conv->window, rank - 2);
        if (rank > 2) text_printf(out, " groups=%" PRId64, attrs.conv->groups);
        print_flag(out, "rounds_left", attrs.quantized->rounds_left);
        print_flag(out, "rotated", attrs.quantized->is_rotated);
        break;
    case IR_LINALG:
        text_printf(out, " %s flags=%#" PRIx32, linalg_routine_name(attrs.linalg->routine), attrs.linalg->flags);
        break;
    case IR_CALL: ir_print_call_attrs(out, attrs.call); break;
    case IR_ASSERT:
        text_printf(out, " ");
        text_json_string(out, attrs.message);
        break;
    case IR_CONCAT:
    case IR_GATHER:
    case IR_SCATTER:
    case IR_REDUCE:
    case IR_ARG_REDUCE:
    case IR_SCAN:
    case IR_COMPLEX_SCAN:
    case IR_ARGSORT:
    case IR_ARGSELECT:
    case IR_RESAMPLE:
    case IR_SOFTMAX: print_along(out, node); break;
    default: break;
    }
}

/* Inputs and literals are written where they are used; any other instruction is named by its position. */
static void print_operand(text *out, const map_instruction *code, int position) {
    const map_instruction *instruction = &code[position];
    if (instruction->opcode == MAP_INPUT) {
        text_printf(out, "x%" PRId64, instruction->value.i);
    } else if (instruction->opcode != MAP_CONST) {
        text_printf(out, "t%d", position);
    } else if (dtype_is_float(instruction->dtype)) {
        text_printf(out, "%s", number_format(instruction->value.f).text);
    } else if (dtype_is_unsigned(instruction->dtype)) {
        text_printf(out, "%" PRIu64, (uint64_t)instruction->value.i);
    } else {
        text_printf(out, "%" PRId64, instruction->value.i);
    }
}

static void print_program(text *out, map_program program) {
    text_printf(out, " {");
    for (int i = 0; i < program.count; i++) {
        const map_instruction *instruction = &program.code[i];
        const map_opcode_info *info = &map_opcodes[instruction->opcode];
        bool is_last = i == program.count - 1;
        if (info->operands == 0) {
            if (is_last) print_operand(out, program.code, i);
            continue;
        }
        if (!is_last) text_printf(out, "t%d = ", i);
        text_printf(out, "%s(", instruction->opcode == MAP_CAST ? keel_dtype_name(instruction->dtype) : info->name);
        for (int operand = 0; operand < info->operands; operand++) {
            if (operand > 0) text_printf(out, ", ");
            print_operand(out, program.code, instruction->operands[operand]);
        }
        text_printf(out, is_last ? ")" : "); ");
    }
    text_printf(out, "}");
}

static void print_node(text *out, const ir_node *node) {
    text_printf(out, "%%%d", node->id);
    if (!ir_has_several_results(node->op)) {
        text_printf(out, ": %s%s", keel_dtype_name(node->dtype), shape_format(&node->shape).text);
    }
    text_printf(out, " = %s", ir_op_name(node->op));
    int count = node->input_count;
    while (count > 0 && !node->inputs[count - 1]) count--;
    for (int i = 0; i < count; i++) {
        text_printf(out, i == 0 ? "(" : ", ");
        if (node->inputs[i]) {
            text_printf(out, "%%%d", node->inputs[i]->id);
        } else {
            text_printf(out, "_");
        }
    }
    if (count > 0) text_printf(out, ")");
    print_attrs(out, node);
    if (node->program.count > 0) print_program(out, node->program);
    text_printf(out, "\n");
}

void ir_print(const ir_graph *graph, text *out) {
    for (size_t i = 0; i < graph->node_count; i++) print_node(out, graph->nodes[i]);
    for (size_t i = 0; i < graph->result_count; i++) {
        const ir_result *result = &graph->results[i];
        if (result->overwrites == IR_NO_INPUT) {
            text_printf(out, "output %%%d\n", result->value->id);
        } else {
            text_printf(out, "input %d <- %%%d\n", result->overwrites, result->value->id);
        }
    }
}
