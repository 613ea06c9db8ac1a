/* A rotary embedding is x * cos + concat(-high, low) * sin, where low and high are the halves of x's last axis. With an
 * axis of two for the halves of the result, that is low * [cos, sin] + high * [-sin, cos]: one map, in place of a
 * negation, a concatenation and a map, with the same roundings. All layers and heads share the two new tables. */
#include "passes/recognize.h"

/* The recorder makes at most six views for one read of a storage. */
#define MOST_VIEWS 12

/* Where a value lies in the row-major elements of the base behind its views. */
typedef struct view_place {
    tensor_layout layout;
    int64_t offset;
} view_place;

static bool find_place(ir_value x, int views_left, view_place *out) {
    *out = (view_place){layout_dense(&x->shape, NULL)};
    if (!ir_is_view(x->op)) return true;
    view_place from;
    if (views_left == 0 || !find_place(x->inputs[0], views_left - 1, &from)) return false;
    out->offset = from.offset;
    if (x->op == IR_RESHAPE) return layout_reshape(&from.layout, &x->shape, &out->layout);
    for (int axis = 0; axis < ir_rank(x) && x->op == IR_PERMUTE; axis++) {
        out->layout.strides[axis] = from.layout.strides[x->attrs.order->axes[axis]];
    }
    for (int axis = 0; axis < ir_rank(x) && x->op == IR_SLICE; axis++) {
        out->offset += x->attrs.slice->starts[axis] * from.layout.strides[axis];
        out->layout.strides[axis] = x->attrs.slice->steps[axis] * from.layout.strides[axis];
    }
    return x->op == IR_PERMUTE || x->op == IR_SLICE;
}

/* Whether `half`, which has x's shape but for the last axis, is the first or the second half of that axis. */
static bool is_half_of(ir_value half, ir_value x, int which) {
    view_place part, whole;
    if (!half || ir_view_base(half) != ir_view_base(x) || 2 * ir_dim(half, -1) != ir_dim(x, -1)) return false;
    if (!find_place(half, MOST_VIEWS, &part) || !find_place(x, MOST_VIEWS, &whole)) return false;
    for (int axis = 0; axis < ir_rank(x); axis++) {
        if (ir_dim(half, axis) > 1 && part.layout.strides[axis] != whole.layout.strides[axis]) return false;
    }
    return part.offset == whole.offset + which * ir_dim(half, -1) * whole.layout.strides[ir_rank(x) - 1];
}

static bool is_rotation_of(ir_value rotated, ir_value x) {
    return rotated->op == IR_CONCAT && rotated->input_count == 2 && rotated->attrs.along->axis == ir_rank(x) - 1 &&
           is_half_of(operand(rotated->inputs[0], MAP_NEG, 0), x, 1) && is_half_of(rotated->inputs[1], x, 0);
}

typedef struct rotary_term {
    ir_value varying, table;
} rotary_term;

/* Takes apart the product of a value and a table that its heads share. */
static bool find_term(const rewriter *r, ir_value product, rotary_term *out) {
    for (int i = 0; i < 2; i++) {
        ir_value varying = operand(product, MAP_MUL, i), shared = operand(product, MAP_MUL, 1 - i);
        if (!varying || !shared || shared->op != IR_BROADCAST) continue;
        *out = (rotary_term){varying, shared->inputs[0]};
        return r->facts[product->id].uses == 1 && ir_dim(out->table, -1) == ir_dim(varying, -1);
    }
    return false;
}

/* With the last axis as two: the half, and the place within it. */
static ir_value in_halves(ir_builder *b, ir_value x) {
    tensor_shape shape = x->shape;
    shape.dims[shape.rank - 1] = 2;
    shape.dims[shape.rank++] = ir_dim(x, -1) / 2;
    return ir_reshape(b, x, shape);
}

static ir_value half_of(ir_builder *b, ir_value x, int which) {
    return ir_slice_axis(b, in_halves(b, x), -2, which, 1, 1);
}

static ir_value rotate(ir_builder *b, ir_value x, ir_value cosines, ir_value sines) {
    ir_value for_low[] = {half_of(b, cosines, 0), half_of(b, sines, 1)};
    ir_value for_high[] = {ir_map1(b, MAP_NEG, half_of(b, sines, 0)), half_of(b, cosines, 1)};
    ir_value from_low = ir_map2(b, MAP_MUL, half_of(b, x, 0), ir_concat(b, for_low, 2, -2));
    ir_value from_high = ir_map2(b, MAP_MUL, half_of(b, x, 1), ir_concat(b, for_high, 2, -2));
    return ir_reshape(b, ir_map2(b, MAP_ADD, from_low, from_high), x->shape);
}

ir_value recognize_rotary_embedding(rewriter *r, ir_value node) {
    if (!dtype_is_float(node->dtype) || ir_count(node) == 0 || ir_rank(node) == KEEL_MAX_RANK) return NULL;
    for (int i = 0; i < 2; i++) {
        rotary_term plain, turned;
        if (!find_term(r, operand(node, MAP_ADD, i), &plain) || !find_term(r, operand(node, MAP_ADD, 1 - i), &turned)) {
            return NULL;
        }
        if (!shape_equal(&plain.table->shape, &turned.table->shape)) return NULL;
        if (!is_rotation_of(turned.varying, plain.varying)) continue;
        return rotate(&r->builder, rewritten(r, plain.varying), rewritten(r, plain.table), rewritten(r, turned.table));
    }
    return NULL;
}
