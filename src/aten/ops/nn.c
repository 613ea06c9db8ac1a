#include "aten/ops/nn.h"

#include "aten/ops/memory_format.h"

bool nn_require_rank(aten_call *c, const char *name, ir_value x, int rank) {
    return aten_require(c, ir_rank(x) == rank, "%s must have %d dimensions, but has %d", name, rank, ir_rank(x));
}

bool nn_require_float(aten_call *c, ir_value x) {
    return aten_require(c, dtype_is_inexact(x->dtype), "expected a floating dtype, but got %s",
                        keel_dtype_name(x->dtype));
}

bool nn_require_same_dtype(aten_call *c, ir_value x, ir_value y) {
    if (y && x->dtype != y->dtype) {
        aten_invalid(c, "the operands must have the same dtype, but got %s and %s", keel_dtype_name(x->dtype),
                     keel_dtype_name(y->dtype));
    }
    return !ir_failed(c->b);
}

bool nn_require_shape(aten_call *c, const char *name, ir_value x, tensor_shape shape) {
    if (x && !shape_equal(&x->shape, &shape)) {
        aten_invalid(c, "%s must have shape %s, but has %s", name, shape_format(&shape).text,
                     shape_format(&x->shape).text);
    }
    return !ir_failed(c->b);
}

ir_value nn_weight(ir_builder *b, ir_value weight, keel_dtype compute) {
    if (!weight || dtype_compute(weight->dtype) == compute) return weight;
    return ir_cast(b, weight, compute);
}

ir_value nn_autocast(aten_call *c, ir_value x) {
    bool is_eligible = c->autocast != KEEL_NO_DTYPE && dtype_compute(x->dtype) == KEEL_FLOAT32;
    return is_eligible ? ir_cast(c->b, x, c->autocast) : x;
}

ir_value nn_round_to(ir_builder *b, ir_value x, keel_dtype dtype) { return widened(b, ir_cast(b, x, dtype)); }

uint32_t nn_axes_from(ir_value x, int first) { return IR_ALL_AXES(x) & ~((1U << first) - 1); }

ir_value nn_along(ir_builder *b, ir_value vector, int axis, int rank) {
    tensor_shape shape = {.rank = axis < rank ? rank - axis : 1};
    for (int i = 0; i < shape.rank; i++) shape.dims[i] = 1;
    shape.dims[0] = ir_count(vector);
    return ir_reshape(b, vector, shape);
}

uint32_t nn_last_axis(ir_value x) { return ir_rank(x) == 0 ? 0 : 1U << (ir_rank(x) - 1); }

void nn_return_gradients(aten_call *c, const nn_gradient *gradients, size_t count) {
    aten_ints wanted = aten_int_list(c, "output_mask");
    if (!aten_require(c, wanted.count == count, "the output mask must have %zu items", count)) return;
    for (size_t i = 0; i < wanted.count; i++) {
        if (wanted.items[i]) {
            aten_return_image(c, ir_cast(c->b, gradients[i].value, gradients[i].dtype), gradients[i].channels_last);
        } else {
            aten_return_value(c, (aten_value){.kind = ATEN_NONE});
        }
    }
}

ir_value nn_keep(ir_builder *b, ir_value keep, ir_value x) { return ir_where(b, keep, x, ir_int(b, x->dtype, 0)); }

ir_value nn_pairwise_distance(aten_call *c, ir_value x, ir_value y, double p, double epsilon) {
    ir_builder *b = c->b;
    keel_dtype dtype = aten_floating(c, x->dtype);
    ir_value difference = nn_round_to(b, minus(b, x, y), dtype);
    difference = nn_round_to(b, shifted(b, difference, epsilon), dtype);
    return ir_cast(b, aten_vector_norm(b, difference, p, nn_last_axis(difference)), dtype_real(dtype));
}

ir_value nn_inverse_deviation(ir_builder *b, ir_value variance, double epsilon) {
    return reciprocal(b, ir_map1(b, MAP_SQRT, shifted(b, variance, epsilon)));
}

/* x [batch..., K] times a matrix [K, N], as one product of matrices. The bias goes on before the batch is unfolded, so
 * that it can fuse into the product. */
static ir_value multiply_rows(ir_builder *b, ir_value x, ir_value matrix, ir_value row_bias) {
    if (ir_failed(b)) return x;
    tensor_shape shape = x->shape;
    int last = shape.rank - 1;
    ir_value rows = ir_reshape(b, widened(b, x), SHAPE(shape_count_range(&shape, 0, last), shape.dims[last]));
    ir_value product = ir_matmul(b, rows, matrix);
    if (row_bias) product = plus(b, product, ir_cast(b, row_bias, product->dtype));
    shape.dims[last] = ir_dim(matrix, 1);
    return ir_reshape(b, product, shape);
}

static bool require_multipliable(aten_call *c, ir_value x, ir_value y) {
    aten_require(c, ir_rank(x) >= 1 && ir_rank(y) >= 1, "both operands need at least one dimension");
    aten_require(c, x->dtype != KEEL_BOOL, "matrices of bool cannot be multiplied");
    if (ir_dim(x, -1) != ir_dim(y, ir_rank(y) == 1 ? -1 : -2)) {
        aten_invalid(c, "shapes %s and %s cannot be multiplied", shape_format(&x->shape).text,
                     shape_format(&y->shape).text);
    }
    return !ir_failed(c->b);
}

ir_value nn_matmul(aten_call *c, ir_value x, ir_value y) {
    ir_builder *b = c->b;
    if (!require_multipliable(c, x, y)) return x;

    /* The matrix goes on the right, because kernels stream the right operand, transposed or not, without widening it.
     */
    if (ir_rank(y) == 1 && ir_rank(x) == 2) return multiply_rows(b, y, ir_transpose(b, x, 0, 1), NULL);
    if (ir_rank(y) == 1) return ir_select(b, multiply_rows(b, x, ir_unsqueeze(b, y, 1), NULL), -1, 0);
    if (ir_rank(y) == 2) return multiply_rows(b, x, y, NULL);
    if (ir_rank(x) == 1) return ir_select(b, ir_matmul(b, ir_unsqueeze(b, widened(b, x), 0), y), -2, 0);
    return ir_matmul(b, widened(b, x), y);
}

ir_value nn_linear(aten_call *c, ir_value x, ir_value weight, ir_value bias) {
    ir_builder *b = c->b;
    if (!aten_require(c, ir_rank(weight) <= 2, "the weight has more than 2 dimensions")) return x;
    bool is_matrix = ir_rank(weight) == 2;
    ir_value right = is_matrix ? ir_transpose(b, weight, 0, 1) : weight;
    if (!require_multipliable(c, x, right)) return x;
    if (is_matrix && (!bias || ir_rank(bias) <= 1)) {
        return multiply_rows(b, x, right, bias ? ir_broadcast(b, bias, SHAPE(ir_dim(weight, 0))) : NULL);
    }
    ir_value product = nn_matmul(c, x, right);
    if (!bias) return product;
    return plus(b, product, ir_broadcast(b, ir_cast(b, bias, product->dtype), product->shape));
}

ir_value nn_dropout(aten_call *c, ir_value x, double probability) {
    ir_builder *b = c->b;
    aten_require(c, probability >= 0 && probability <= 1, "the dropout probability must be between 0 and 1");
    if (probability == 0) return x;
    if (probability == 1) return scaled(b, x, 0);
    ir_value kept = ir_map_with(b, MAP_GE, aten_random(c, KEEL_FLOAT32, x->shape), probability);
    return times(b, x, ir_map_with(b, MAP_DIV, ir_cast(b, kept, x->dtype), 1 - probability));
}
