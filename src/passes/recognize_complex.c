/* The builder writes a complex product as real maps of the parts, and joins their results into pairs. Where the factors
 * lie in pairs too, as in a rotary embedding, one IR_COMPLEX_MAP has the same roundings, and takes nothing apart. */
#include "passes/recognize.h"

typedef struct parts {
    ir_value re, im;
} parts;

static bool is_part(ir_value x, ir_value pairs, int part) {
    return x->op == IR_SLICE && x->inputs[0] == pairs && ir_dim(pairs, -1) == 2 && ir_dim(x, -1) == 1 &&
           2 * ir_count(x) == ir_count(pairs) && x->attrs.slice->starts[ir_rank(x) - 1] == part;
}

static bool are_both(parts z, ir_op op) { return z.re->op == op && z.im->op == op; }
static parts sources_of(parts z) { return (parts){z.re->inputs[0], z.im->inputs[0]}; }

/* The tensor of pairs that the parts were selected from, or NULL. */
static ir_value stored_pairs(parts z) {
    if (are_both(z, IR_RESHAPE)) z = sources_of(z);
    ir_value pairs = are_both(z, IR_SLICE) ? z.re->inputs[0] : NULL;
    return pairs && is_part(z.re, pairs, 0) && is_part(z.im, pairs, 1) ? pairs : NULL;
}

static bool is_broadcast(parts z) {
    return are_both(z, IR_BROADCAST) && shape_equal(&z.re->inputs[0]->shape, &z.im->inputs[0]->shape);
}

/* A factor that is repeated, or constant, costs little to join. */
static bool is_cheap_in_pairs(const rewriter *r, parts z) {
    return stored_pairs(z) || is_broadcast(z) || (r->facts[z.re->id].is_constant && r->facts[z.im->id].is_constant);
}

static tensor_shape with_last_axis(tensor_shape shape, int64_t size) {
    shape.dims[shape.rank++] = size;
    return shape;
}

static ir_value in_pairs(rewriter *r, parts z) {
    ir_builder *b = &r->builder;
    tensor_shape shape = with_last_axis(z.re->shape, 2);
    if (is_broadcast(z)) return ir_broadcast(b, in_pairs(r, sources_of(z)), shape);
    if (stored_pairs(z)) return ir_reshape(b, rewritten(r, stored_pairs(z)), shape);
    ir_value re = ir_unsqueeze(b, rewritten(r, z.re), -1);
    return ir_concat(b, (ir_value[]){re, ir_unsqueeze(b, rewritten(r, z.im), -1)}, 2, -1);
}

/* The builder broadcasts a value anew for each map that reads it. */
static bool is_same(ir_value a, ir_value b) {
    if (a == b) return true;
    bool are_alike = a && a->op == b->op && (a->op == IR_BROADCAST || a->op == IR_RESHAPE);
    return are_alike && shape_equal(&a->shape, &b->shape) && is_same(a->inputs[0], b->inputs[0]);
}

static bool is_product_of(ir_value product, ir_value x, ir_value y) {
    return is_same(operand(product, MAP_MUL, 0), x) && is_same(operand(product, MAP_MUL, 1), y);
}

ir_value recognize_complex_product(rewriter *r, ir_value node) {
    if (!is_joined_pairs(node) || !are_both((parts){node->inputs[0], node->inputs[1]}, IR_RESHAPE)) return NULL;
    parts z = sources_of((parts){node->inputs[0], node->inputs[1]});
    ir_value reals = operand(z.re, MAP_SUB, 0), imaginaries = operand(z.re, MAP_SUB, 1);
    parts x = {operand(reals, MAP_MUL, 0), operand(imaginaries, MAP_MUL, 0)};
    parts y = {operand(reals, MAP_MUL, 1), operand(imaginaries, MAP_MUL, 1)};
    if (!x.re || !x.im || !y.re || !y.im || ir_rank(z.re) == KEEL_MAX_RANK) return NULL;
    if (!is_product_of(operand(z.im, MAP_ADD, 0), x.re, y.im) ||
        !is_product_of(operand(z.im, MAP_ADD, 1), x.im, y.re)) {
        return NULL;
    }
    if (!is_cheap_in_pairs(r, x) || !is_cheap_in_pairs(r, y)) return NULL;

    int64_t opcode = MAP_MUL;
    ir_value left = in_pairs(r, x), right = in_pairs(r, y);
    ir_node product = {.op = IR_COMPLEX_MAP, .dtype = node->dtype, .shape = left->shape};
    product.inputs = (ir_value[]){left, right};
    product.input_count = 2;
    product.attrs.index = &opcode;
    product.attrs_size = sizeof opcode;
    return ir_reshape(&r->builder, ir_add(&r->builder, &product), node->shape);
}
