/* A rotary embedding is x * cos + concat(-high, low) * sin, where low and high are the halves of x's last axis. With an
 * axis of two for the halves of the result, that is low * [cos, sin] + high * [-sin, cos]: one map, in place of a
 * negation, a concatenation and a map, with the same roundings. All layers and heads share the two new tables. */
#include "passes/recognize.h"

enum { X, COSINES, SINES, ROTATED, LOW, HIGH };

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
    if (ir_view_base(half) != ir_view_base(x) || 2 * ir_dim(half, -1) != ir_dim(x, -1)) return false;
    if (!find_place(half, MOST_VIEWS, &part) || !find_place(x, MOST_VIEWS, &whole)) return false;
    for (int axis = 0; axis < ir_rank(x); axis++) {
        if (ir_dim(half, axis) > 1 && part.layout.strides[axis] != whole.layout.strides[axis]) return false;
    }
    return part.offset == whole.offset + which * ir_dim(half, -1) * whole.layout.strides[ir_rank(x) - 1];
}

static bool is_rotary_embedding(const pattern_match *m) {
    ir_value x = m->values[X], cosines = m->values[COSINES];
    return dtype_is_float(x->dtype) && ir_count(x) > 0 && ir_rank(x) < KEEL_MAX_RANK &&
           ir_dim(cosines, -1) == ir_dim(x, -1) && shape_equal(&cosines->shape, &m->values[SINES]->shape) &&
           m->values[ROTATED]->attrs.along->axis == ir_rank(x) - 1 && is_half_of(m->values[HIGH], x, 1) &&
           is_half_of(m->values[LOW], x, 0);
}

/* Splits the last axis in two: which half, and the position within it. */
static ir_value in_halves(ir_builder *b, ir_value x) {
    tensor_shape shape = x->shape;
    shape.dims[shape.rank - 1] = 2;
    shape.dims[shape.rank++] = ir_dim(x, -1) / 2;
    return ir_reshape(b, x, shape);
}

static ir_value half_of(ir_builder *b, ir_value x, int which) {
    return ir_slice_axis(b, in_halves(b, x), -2, which, 1, 1);
}

static ir_value rotate(ir_builder *b, const pattern_match *m) {
    ir_value x = match_rewritten(m, X), cosines = match_rewritten(m, COSINES), sines = match_rewritten(m, SINES);
    ir_value for_low[] = {half_of(b, cosines, 0), half_of(b, sines, 1)};
    ir_value for_high[] = {ir_map1(b, MAP_NEG, half_of(b, sines, 0)), half_of(b, cosines, 1)};
    ir_value from_low = ir_map2(b, MAP_MUL, half_of(b, x, 0), ir_concat(b, for_low, 2, -2));
    ir_value from_high = ir_map2(b, MAP_MUL, half_of(b, x, 1), ir_concat(b, for_high, 2, -2));
    return ir_reshape(b, ir_map2(b, MAP_ADD, from_low, from_high), x->shape);
}

#define ROTATED_HALVES AS(ROTATED, CONCAT(NEG(TENSOR(HIGH)), TENSOR(LOW)))

const pattern_rule rotary_rule = {
    PATTERN(ANY_ORDER(ADD(READ_ONCE(ANY_ORDER(MUL(TENSOR(X), BROADCAST(TENSOR(COSINES))))),
                          READ_ONCE(ANY_ORDER(MUL(ROTATED_HALVES, BROADCAST(TENSOR(SINES)))))))),
    is_rotary_embedding,
    rotate,
};
