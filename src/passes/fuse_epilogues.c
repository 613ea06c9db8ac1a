/* Moves the maps that follow a matmul or a convolution into it. Each move builds the contraction anew, at the map's
 * place in the graph, where all that the map reads is ready. The version before is left dead. */
#include <string.h>

#include "passes/passes.h"
#include "passes/rewriter.h"

/* About an old node whose new value is a contraction, perhaps reshaped, that nothing else has used. */
typedef struct open_end {
    ir_value contraction;
    bool has_constant_affine; /* its scale and bias, if any, are constants */
} open_end;

typedef struct fusion {
    open_end *ends;

    /* Tries to add what `map` does to the contraction behind its input `which`. False leaves `end` unchanged. */
    bool (*absorb)(rewriter *r, ir_value map, int which, open_end *end);
} fusion;

typedef struct draft {
    ir_node node;
    ir_value inputs[IR_EPILOGUE_END];
} draft;

static void draft_begin(draft *d, ir_value contraction) {
    memcpy(d->inputs, contraction->inputs, sizeof d->inputs);
    d->node = *contraction;
    d->node.inputs = d->inputs;
}

static bool draft_finish(rewriter *r, const draft *d, open_end *end) {
    r->builder.origin = d->node.origin;
    end->contraction = ir_add(&r->builder, &d->node);
    return true;
}

/* If `operand`, a reshape away from the contraction's shape, varies only with the channel: one element for each. */
static ir_value as_channel_vector(ir_builder *b, ir_value operand, ir_value contraction) {
    int channel_axis = contraction->op == IR_CONV ? 1 : ir_rank(contraction) - 1;
    int64_t channels = ir_dim(contraction, channel_axis);
    int64_t inner = shape_count_range(&contraction->shape, channel_axis + 1, ir_rank(contraction));
    ir_value source = operand->op == IR_BROADCAST ? operand->inputs[0] : operand;
    if (ir_count(source) != channels) return NULL;
    for (int axis = 0; axis < ir_rank(source); axis++) {
        if (ir_dim(source, axis) != channels) continue;
        if (channels > 1 && shape_count_range(&operand->shape, axis + 1, ir_rank(operand)) != inner) return NULL;
        return ir_reshape(b, source, SHAPE(channels));
    }
    return NULL;
}

/* Constants are multiplied out, which is how a batch norm after a biased convolution costs nothing. */
static void add_to_affine(ir_builder *b, draft *d, map_opcode opcode, ir_value vector) {
    ir_value *scale = &d->inputs[IR_EPILOGUE_SCALE], *bias = &d->inputs[IR_EPILOGUE_BIAS];
    if (opcode == MAP_MUL) *scale = *scale ? ir_map2(b, MAP_MUL, *scale, vector) : vector;
    if (*bias) {
        *bias = ir_map2(b, opcode, *bias, vector);
    } else if (opcode == MAP_ADD) {
        *bias = vector;
    }
}

static bool absorb_affine(rewriter *r, ir_value map, int which, open_end *end) {
    ir_builder *b = &r->builder;
    map_opcode opcode = map->program.code[map->program.count - 1].opcode;
    bool is_sum_or_product =
        map->input_count == 2 && map->program.count == 3 && (opcode == MAP_ADD || opcode == MAP_MUL);
    if (!is_sum_or_product || end->contraction->inputs[IR_EPILOGUE_RESIDUAL]) return false;

    draft d;
    draft_begin(&d, end->contraction);
    ir_value operand = rewritten(r, map->inputs[1 - which]);
    ir_value vector = as_channel_vector(b, operand, end->contraction);
    bool is_constant = r->facts[map->inputs[1 - which]->id].is_constant;
    bool has_free_place = !d.inputs[IR_EPILOGUE_BIAS] && (opcode == MAP_ADD || !d.inputs[IR_EPILOGUE_SCALE]);
    if (vector && (has_free_place || (is_constant && end->has_constant_affine))) {
        add_to_affine(b, &d, opcode, vector);
        end->has_constant_affine &= is_constant;
    } else if (opcode == MAP_ADD && operand->op != IR_BROADCAST) {
        d.inputs[IR_EPILOGUE_RESIDUAL] = ir_reshape(b, operand, d.node.shape);
    } else {
        return false;
    }
    return draft_finish(r, &d, end);
}

static bool absorb_activation(rewriter *r, ir_value map, int which, open_end *end) {
    (void)which;
    if (map->input_count != 1 || map->dtype != KEEL_FLOAT32 || end->contraction->program.count > 0) return false;
    for (int i = 0; i < map->program.count; i++) {
        keel_dtype dtype = map->program.code[i].dtype;
        if (dtype != KEEL_FLOAT32 && dtype != KEEL_BOOL) return false;
    }
    draft d;
    draft_begin(&d, end->contraction);
    d.node.program = map->program;
    return draft_finish(r, &d, end);
}

static open_end end_behind(const rewriter *r, const fusion *f, ir_value input) {
    return r->facts[input->id].uses == 1 ? f->ends[input->id] : (open_end){0};
}

static ir_value fuse_node(rewriter *r, ir_value node, void *context) {
    fusion *f = context;
    /* The last input is tried first: it tends to be the later one, whose data is still in cache. */
    for (int which = node->input_count - 1; node->op == IR_MAP && which >= 0; which--) {
        open_end end = end_behind(r, f, node->inputs[which]);
        if (!end.contraction || !f->absorb(r, node, which, &end)) continue;
        f->ends[node->id] = end;
        return ir_reshape(&r->builder, end.contraction, node->shape);
    }
    if (node->op == IR_RESHAPE) {
        f->ends[node->id] = end_behind(r, f, node->inputs[0]);
        return ir_reshape(&r->builder, rewritten(r, node->inputs[0]), node->shape);
    }
    ir_value copy = rewriter_copy(r, node);
    bool is_contraction = (node->op == IR_MATMUL || node->op == IR_CONV) && node->dtype == KEEL_FLOAT32;
    /* With an empty operand it runs on the reference kernel, which has no epilogue. */
    if (is_contraction && ir_count(node->inputs[IR_LEFT]) > 0 && ir_count(node) > 0) {
        f->ends[node->id] = (open_end){copy, true};
    }
    return copy;
}

static keel_status fuse(ir_graph *graph, fusion f, keel_error *err) {
    rewriter r;
    if (rewriter_begin(&r, graph, err)) f.ends = rewriter_table(&r, sizeof *f.ends);
    rewriter_visit(&r, fuse_node, &f);
    return rewriter_finish(&r, graph);
}

keel_status pass_fuse_affine(ir_graph *graph, keel_error *err) {
    return fuse(graph, (fusion){.absorb = absorb_affine}, err);
}

keel_status pass_fuse_activations(ir_graph *graph, keel_error *err) {
    return fuse(graph, (fusion){.absorb = absorb_activation}, err);
}
