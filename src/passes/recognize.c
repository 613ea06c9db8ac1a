/* Finds what models write out in smaller steps. The rules for RMS norm and for attention are here. */
#include "passes/recognize.h"

#include <math.h>

#include "passes/passes.h"

/* The attention kernel does not cut a head into blocks, as a matmul would its depth. */
#define MAX_HEAD_SIZE 256

/* ---- RMS norm ---- */

/* Whether `factor` is rsqrt(mean(x * x, -1) + epsilon). */
static bool is_inverse_rms(ir_value factor, ir_value x, double *epsilon) {
    double one = 0, count = 0;
    ir_value root = factor->op == IR_BROADCAST ? beside_number(factor->inputs[0], MAP_DIV, 0, &one) : NULL;
    ir_value mean = beside_number(operand(root, MAP_SQRT, 0), MAP_ADD, 1, epsilon);
    ir_value sum = beside_number(mean, MAP_DIV, 1, &count);
    if (!sum || sum->op != IR_REDUCE || one != 1 || count != (double)ir_dim(x, -1)) return false;
    const ir_axis_attrs *along = sum->attrs.along;
    return operand(sum->inputs[0], MAP_MUL, 0) == x && operand(sum->inputs[0], MAP_MUL, 1) == x &&
           along->combiner == IR_SUM && along->axes == 1U << (ir_rank(x) - 1);
}

/* For the product of x and `other`. NULL if that is neither the norm of x, nor a norm times its weight. */
static ir_value as_rms_norm(rewriter *r, ir_value x, ir_value other) {
    ir_value norm = rewritten(r, x);
    bool is_bare_norm = x->op == IR_MAP && norm->op == IR_NORM && !norm->inputs[1] && r->facts[x->id].uses == 1;
    ir_value weight = other->op == IR_BROADCAST ? other->inputs[0] : other;
    bool is_weight = ir_count(weight) == ir_dim(x, -1) && ir_dim(weight, -1) == ir_dim(x, -1);
    if (is_bare_norm && is_weight) {
        return ir_norm(&r->builder, norm->inputs[0], rewritten(r, other), NULL, *norm->attrs.norm);
    }
    ir_norm_attrs attrs = {.first_axis = ir_rank(x) - 1};
    if (!is_inverse_rms(other, x, &attrs.epsilon)) return NULL;
    ir_value half = operand(x, MAP_CAST, 0);
    return ir_norm(&r->builder, rewritten(r, half && dtype_is_half(half->dtype) ? half : x), NULL, NULL, attrs);
}

/* ---- Attention ---- */

typedef struct attention_parts {
    ir_value product; /* of the queries and the keys */
    ir_value mask;    /* may be NULL */
    bool mask_hides;  /* a bool mask is true where it does not attend */
    ir_attention_attrs attrs;
} attention_parts;

/* x, or what is behind the reshapes that only regroup its batch. NULL if anything else reads that too. */
static ir_value sole_source(const rewriter *r, ir_value x) {
    while (x && r->facts[x->id].uses == 1 && x->op == IR_RESHAPE && ir_rank(x->inputs[0]) >= 2 &&
           ir_dim(x, -1) == ir_dim(x->inputs[0], -1) && ir_dim(x, -2) == ir_dim(x->inputs[0], -2)) {
        x = x->inputs[0];
    }
    return x && r->facts[x->id].uses == 1 ? x : NULL;
}

static bool find_scaled_product(const rewriter *r, ir_value scores, attention_parts *a) {
    scores = sole_source(r, scores);
    double number = 1;
    ir_value scaled = beside_number(scores, MAP_MUL, 1, &number), divided = beside_number(scores, MAP_DIV, 1, &number);
    a->product = scaled || divided ? sole_source(r, scaled ? scaled : divided) : scores;
    a->attrs.scale = divided ? 1 / number : number;
    return a->product && a->product->op == IR_MATMUL && isnormal((float)a->attrs.scale);
}

static bool find_masked_product(const rewriter *r, ir_value scores, attention_parts *a) {
    scores = sole_source(r, scores);
    for (int i = 0; i < 2; i++) {
        a->mask = operand(scores, MAP_ADD, 1 - i);
        if (a->mask && find_scaled_product(r, operand(scores, MAP_ADD, i), a)) return true;
        a->mask = operand(scores, MAP_WHERE, 0);
        a->mask_hides = i == 1;
        if (a->mask && is_number(scores, 2 - i, &a->attrs.hidden_score) &&
            find_scaled_product(r, operand(scores, MAP_WHERE, 1 + i), a)) {
            return true;
        }
    }
    return find_scaled_product(r, scores, a);
}

/* x with the batch and the heads that `model` has. */
static ir_value with_heads_of(ir_builder *b, ir_value x, ir_value model) {
    int64_t batch = shape_count_range(&model->shape, 0, ir_rank(model) - 2) / ir_dim(model, -3);
    return ir_reshape(b, x, SHAPE(batch, ir_dim(model, -3), ir_dim(x, -2), ir_dim(x, -1)));
}

/* NULL if the product is not of a softmax of scores that nothing else reads. */
static ir_value as_attention(rewriter *r, ir_value product) {
    ir_value weights = sole_source(r, product->inputs[IR_LEFT]), values = product->inputs[IR_RIGHT];
    if (!weights || weights->op != IR_SOFTMAX || ir_count(weights) == 0 || ir_dim(weights, -2) > INT32_MAX) return NULL;
    attention_parts a = {.attrs.is_literal = true};
    const ir_axis_attrs *along = weights->attrs.along;
    if (along->log || along->axis != ir_rank(weights) - 1 || !find_masked_product(r, weights->inputs[0], &a))
        return NULL;
    ir_value queries = a.product->inputs[IR_LEFT], keys = a.product->inputs[IR_RIGHT];
    if (ir_count(queries) == 0 || max_i64(ir_dim(queries, -1), ir_dim(values, -1)) > MAX_HEAD_SIZE) return NULL;
    if (r->facts[keys->id].is_constant || r->facts[values->id].is_constant) return NULL;

    /* The mask sets the shape, since regrouping a broadcast would spell it out. */
    ir_builder *b = &r->builder;
    ir_value model = a.mask ? a.mask : a.product, mask = rewritten(r, a.mask);
    if (mask && mask->dtype == KEEL_BOOL && a.mask_hides) mask = ir_map1(b, MAP_NOT, mask);
    ir_value attended = ir_attention(b, with_heads_of(b, rewritten(r, queries), model),
                                     with_heads_of(b, ir_transpose(b, rewritten(r, keys), -2, -1), model),
                                     with_heads_of(b, rewritten(r, values), model),
                                     mask ? with_heads_of(b, mask, model) : NULL, a.attrs);
    return ir_reshape(b, attended, product->shape);
}

static ir_value recognize_node(rewriter *r, ir_value node, void *context) {
    (void)context;
    ir_value found = NULL;
    if (node->dtype == KEEL_FLOAT32 && ir_count(node) > 0) {
        ir_value x = operand(node, MAP_MUL, 0), y = operand(node, MAP_MUL, 1);
        if (x && y) found = as_rms_norm(r, x, y);
        if (x && y && !found) found = as_rms_norm(r, y, x);
        if (node->op == IR_MATMUL) found = as_attention(r, node);
    }
    if (!found) found = recognize_rotary_embedding(r, node);
    if (!found) found = recognize_position_comparison(r, node);
    if (!found) found = recognize_complex_product(r, node);
    return found ? found : rewriter_copy(r, node);
}

static bool may_have_patterns(const ir_graph *graph) {
    for (size_t id = 0; id < graph->node_count; id++) {
        ir_op op = graph->nodes[id]->op;
        if (op == IR_SOFTMAX || op == IR_REDUCE || op == IR_ATTENTION || is_joined_pairs(graph->nodes[id])) return true;
    }
    return false;
}

keel_status pass_recognize(ir_graph *graph, keel_error *err) {
    if (!may_have_patterns(graph)) return KEEL_OK;
    rewriter r;
    if (rewriter_begin(&r, graph, err)) rewriter_visit(&r, recognize_node, NULL);
    return rewriter_finish(&r, graph);
}
