/* Complex values, and the real nodes that stand for each primitive over them. */
#include "ir/builder_support.h"
#include "ir/complex.h"

/* A value keeps the form that it came in: two parts, or one tensor of pairs. Data that only moves then stays in pairs,
 * and an update of it can be made in place. */
static bool is_in_pairs(ir_value z) { return ir_is_complex(z) && z->input_count == 1; }

static ir_value name_parts(ir_builder *b, tensor_shape shape, const ir_value *parts, int count) {
    ir_node node = {.op = IR_COMPLEX, .dtype = dtype_complex(parts[0]->dtype), .shape = shape, .id = -1};
    ir_value *kept = ir_alloc(b, (size_t)count, sizeof(ir_value));
    ir_node *z = ir_alloc(b, 1, sizeof *z);
    if (!kept || !z || ir_failed(b)) return &ir_placeholder;
    for (; node.input_count < count; node.input_count++) kept[node.input_count] = parts[node.input_count];
    node.inputs = kept;
    *z = node;
    b->status = ir_primitives[IR_COMPLEX].check(z, b->err);
    return ir_failed(b) ? &ir_placeholder : z;
}

ir_value ir_complex(ir_builder *b, ir_value real, ir_value imaginary) {
    tensor_shape shape = SCALAR_SHAPE;
    if (!ir_usable_broadcast(b, &shape, real) || !ir_usable_broadcast(b, &shape, imaginary)) return &ir_placeholder;
    real = ir_broadcast(b, real, shape);
    return name_parts(b, shape, (ir_value[]){real, ir_broadcast(b, imaginary, shape)}, 2);
}

ir_value ir_complex_number(ir_builder *b, keel_dtype dtype, double real, double imaginary) {
    ir_value first = ir_float(b, dtype_real(dtype), real);
    return ir_complex(b, first, ir_float(b, dtype_real(dtype), imaginary));
}

ir_value ir_from_pairs(ir_builder *b, ir_value pairs) {
    if (!ir_usable(b, pairs)) return &ir_placeholder;
    tensor_shape shape = pairs->shape;
    shape.rank -= shape.rank > 0;
    return name_parts(b, shape, &pairs, 1);
}

static ir_value part_of(ir_builder *b, ir_value z, int part) {
    return is_in_pairs(z) ? ir_select(b, z->inputs[0], -1, part) : z->inputs[part];
}

ir_value ir_real_part(ir_builder *b, ir_value z) {
    if (!ir_usable(b, z)) return &ir_placeholder;
    return ir_is_complex(z) ? part_of(b, z, 0) : z;
}

ir_value ir_imaginary_part(ir_builder *b, ir_value z) {
    if (!ir_usable(b, z)) return &ir_placeholder;
    return ir_is_complex(z) ? part_of(b, z, 1) : ir_broadcast(b, ir_int(b, z->dtype, 0), z->shape);
}

ir_value ir_conjugate(ir_builder *b, ir_value z) {
    if (!ir_is_complex(z)) return z;
    ir_value real = part_of(b, z, 0);
    return ir_complex(b, real, ir_map1(b, MAP_NEG, part_of(b, z, 1)));
}

ir_value ir_pairs(ir_builder *b, ir_value z) {
    if (!ir_is_complex(z)) return z;
    if (is_in_pairs(z)) return z->inputs[0];
    ir_value real = ir_unsqueeze(b, z->inputs[0], -1);
    return ir_concat(b, (ir_value[]){real, ir_unsqueeze(b, z->inputs[1], -1)}, 2, -1);
}

ir_value ir_scale_parts(ir_builder *b, ir_value z, ir_value factor) {
    ir_value real = ir_map2(b, MAP_MUL, ir_real_part(b, z), factor);
    return ir_is_complex(z) ? ir_complex(b, real, ir_map2(b, MAP_MUL, part_of(b, z, 1), factor)) : real;
}

ir_value ir_squared_magnitude(ir_builder *b, ir_value z) {
    ir_value real = ir_real_part(b, z), square = ir_map2(b, MAP_MUL, real, real);
    if (!ir_is_complex(z)) return square;
    ir_value imaginary = part_of(b, z, 1);
    return ir_map2(b, MAP_ADD, square, ir_map2(b, MAP_MUL, imaginary, imaginary));
}

/* ---- Primitives ---- */

/* Adds `node` with a real dtype, and with each complex input replaced by what `take` makes of it. */
static ir_value add_over(ir_builder *b, ir_node node, ir_value (*take)(ir_builder *, ir_value)) {
    ir_value *inputs = ir_alloc(b, (size_t)node.input_count, sizeof(ir_value));
    if (!inputs) return &ir_placeholder;
    for (int i = 0; i < node.input_count; i++) {
        inputs[i] = ir_is_complex(node.inputs[i]) ? take(b, node.inputs[i]) : node.inputs[i];
    }
    node.dtype = dtype_real(node.dtype);
    node.inputs = inputs;
    return ir_add(b, &node);
}

static ir_value on_each_part(ir_builder *b, const ir_node *node) {
    ir_value real = add_over(b, *node, ir_real_part);
    return ir_complex(b, real, add_over(b, *node, ir_imaginary_part));
}

/* Applies the primitive to the pairs, whose extra last axis it leaves alone. */
static ir_value on_pairs(ir_builder *b, ir_node node) {
    int rank = node.shape.rank;
    if (!ir_usable_rank(b, rank + 1)) return &ir_placeholder;
    node.shape.dims[node.shape.rank++] = 2;
    axis_order order;
    ir_slice_attrs slice;
    ir_strided_attrs strided;
    if (node.op == IR_PERMUTE) {
        order = *node.attrs.order;
        order.axes[rank] = (uint8_t)rank;
        node.attrs.order = &order;
    } else if (node.op == IR_SLICE || node.op == IR_UPDATE) {
        slice = *node.attrs.slice;
        slice.steps[rank] = 1;
        node.attrs.slice = &slice;
    } else if (node.op == IR_STRIDED) {
        strided = (ir_strided_attrs){.offset = 2 * node.attrs.strided->offset};
        for (int axis = 0; axis < rank && ir_count(&node) > 0; axis++) {
            strided.strides[axis] = 2 * node.attrs.strided->strides[axis];
        }
        strided.strides[rank] = 1;
        node.attrs.strided = &strided;
    }
    return ir_from_pairs(b, add_over(b, node, ir_pairs));
}

static ir_value moved(ir_builder *b, const ir_node *node) {
    if (!is_in_pairs(node->inputs[0]) || ir_rank(node) == KEEL_MAX_RANK) return on_each_part(b, node);
    if (node->op != IR_RESHAPE) return on_pairs(b, *node);
    /* ir_reshape cancels a reshape that undoes an earlier one, which ir_add would not. */
    tensor_shape shape = node->shape;
    shape.dims[shape.rank++] = 2;
    return ir_from_pairs(b, ir_reshape(b, ir_pairs(b, node->inputs[0]), shape));
}

static ir_value real_product(ir_builder *b, ir_node node, ir_value left, ir_value right) {
    node.dtype = dtype_real(node.dtype);
    node.inputs = (const ir_value[IR_EPILOGUE_END]){left, right};
    return ir_add(b, &node);
}

/* A complex product is four real ones. Three would do, but then each part's error would grow with the size of the other
 * part. */
static ir_value contracted(ir_builder *b, const ir_node *node) {
    ir_value left[2], right[2], products[2][2];
    for (int i = 0; i < 2; i++) {
        left[i] = part_of(b, node->inputs[IR_LEFT], i);
        right[i] = part_of(b, node->inputs[IR_RIGHT], i);
    }
    for (int i = 0; i < 4; i++) products[i / 2][i % 2] = real_product(b, *node, left[i / 2], right[i % 2]);
    ir_value real = ir_map2(b, MAP_SUB, products[0][0], products[1][1]);
    return ir_complex(b, real, ir_map2(b, MAP_ADD, products[0][1], products[1][0]));
}

static ir_value scanned(ir_builder *b, ir_value z, ir_combiner combiner, int axis) {
    ir_value pairs = ir_pairs(b, z);
    ir_axis_attrs attrs = {.axis = axis, .combiner = combiner};
    ir_node node = {.op = IR_COMPLEX_SCAN, .dtype = pairs->dtype, .shape = pairs->shape, IR_INPUTS(pairs)};
    node.attrs.along = &attrs;
    node.attrs_size = sizeof attrs;
    return ir_from_pairs(b, ir_add(b, &node));
}

/* Merges the reduced axes into one, and takes the last element of the cumulative product along it. */
static ir_value multiplied_out(ir_builder *b, const ir_node *node) {
    ir_value z = node->inputs[0];
    if (ir_count(z) == 0) return ir_broadcast(b, ir_int(b, z->dtype, 1), node->shape);
    for (int axis = ir_rank(z) - 1, placed = 0; axis >= 0; axis--) {
        if (node->attrs.along->axes >> axis & 1) z = ir_move_axis(b, z, axis, -1 - placed++);
    }
    z = ir_reshape(b, z, SHAPE(ir_count(node), -1));
    return ir_reshape(b, ir_select(b, scanned(b, z, IR_PRODUCT, 1), 1, ir_dim(z, 1) - 1), node->shape);
}

/* Builds a scatter, a reduction or a scan. Returns NULL if there is no rule for its combiner. */
static ir_value combined(ir_builder *b, const ir_node *node) {
    ir_combiner combiner = node->attrs.along->combiner;
    if (combiner == IR_SUM || combiner == IR_REPLACE) {
        return node->op == IR_SCATTER ? moved(b, node) : on_each_part(b, node);
    }
    if (node->op == IR_SCATTER || combiner == IR_MAX || combiner == IR_MIN) return NULL;
    if (node->op == IR_REDUCE) return multiplied_out(b, node);
    return scanned(b, node->inputs[0], combiner, node->attrs.along->axis);
}

static ir_value split(ir_builder *b, const ir_node *node) {
    if (ir_is_view(node->op)) return moved(b, node);
    switch (node->op) {
    case IR_INPUT:
    case IR_CONSTANT: return on_pairs(b, *node);
    case IR_CONCAT:
    case IR_UPDATE:
    case IR_GATHER: return moved(b, node);
    case IR_SCATTER:
    case IR_REDUCE:
    case IR_SCAN: return combined(b, node);
    case IR_MATMUL:
    case IR_CONV: return contracted(b, node);
    default: return NULL;
    }
}

bool ir_involves_complex(const ir_node *node) {
    for (int i = 0; i < node->input_count; i++) {
        if (ir_is_complex(node->inputs[i])) return true;
    }
    return dtype_is_complex(node->dtype);
}

ir_value ir_add_complex(ir_builder *b, const ir_node *node) {
    ir_value result = split(b, node);
    return result ? result
                  : ir_fail(b, KEEL_ERROR_UNSUPPORTED, "this %s takes no complex numbers", ir_op_name(node->op));
}
