/* Products of matrices and vectors. */
#include "aten/ops/families.h"
#include "aten/ops/nn.h"

/* The kind of a product decides the ranks of its two factors. */
typedef enum product_kind { PRODUCT_DOT, PRODUCT_MV, PRODUCT_MM, PRODUCT_BMM, PRODUCT_SUMMED_BMM } product_kind;

static ir_value strict_product(aten_call *c, ir_value x, ir_value y, product_kind kind) {
    static const int left_rank[] = {1, 2, 2, 3, 3};
    static const int right_rank[] = {1, 1, 2, 3, 3};
    ir_builder *b = c->b;
    nn_require_rank(c, "the first factor", x, left_rank[kind]);
    nn_require_rank(c, "the second factor", y, right_rank[kind]);
    nn_require_same_dtype(c, x, y);
    aten_require(c, kind < PRODUCT_BMM || ir_dim(x, 0) == ir_dim(y, 0), "the factors' batch sizes differ");
    if (kind != PRODUCT_SUMMED_BMM) return nn_matmul(c, x, y);

    aten_require(c, ir_dim(x, 2) == ir_dim(y, 1), "the factors' inner sizes differ");
    return nn_matmul(c, ir_flatten(b, ir_transpose(b, x, 0, 1), 1, 2), ir_flatten(b, y, 0, 1));
}

static void lower_product(aten_call *c) {
    ir_value x = aten_read(c, "self");
    aten_return_as(c, strict_product(c, x, aten_read(c, "mat2|vec|tensor"), (product_kind)c->variant), x->dtype);
}

static void lower_vdot(aten_call *c) {
    ir_value x = ir_conjugate(c->b, aten_read(c, "self"));
    aten_return_as(c, strict_product(c, x, aten_read(c, "other"), PRODUCT_DOT), x->dtype);
}

static void lower_int_mm(aten_call *c) {
    keel_dtype left = aten_dtype_of(c, "self");
    aten_require(c, (left == KEEL_INT8 || left == KEEL_UINT8) && aten_dtype_of(c, "mat2") == KEEL_INT8,
                 "the first factor must be int8 or uint8, and the second int8");
    ir_value x = aten_operand(c, "self", KEEL_INT32);
    aten_return(c, strict_product(c, x, aten_operand(c, "mat2", KEEL_INT32), PRODUCT_MM));
}

static void lower_int8_weight_mm(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = aten_read(c, "self");
    ir_value weight = aten_read(c, "mat2");
    ir_value scales = aten_read(c, "scales");
    aten_require(c, dtype_compute(x->dtype) == KEEL_FLOAT32, "the input must be float32, float16 or bfloat16");
    aten_require(c, weight->dtype == KEEL_INT8, "the weight must be int8");
    nn_require_rank(c, "the weight", weight, 2);
    nn_require_same_dtype(c, x, scales);
    nn_require_shape(c, "the scales", scales, SHAPE(ir_dim(weight, 0)));
    ir_value columns = ir_transpose(b, ir_cast(b, weight, KEEL_FLOAT32), 0, 1);
    aten_return_as(c, times(b, strict_product(c, widened(b, x), columns, PRODUCT_MM), widened(b, scales)), x->dtype);
}

static void lower_matmul(aten_call *c) {
    ir_value x = aten_read(c, "self");
    ir_value y = aten_read(c, "other");
    nn_require_same_dtype(c, x, y);
    aten_return_as(c, nn_matmul(c, x, y), x->dtype);
}

static void lower_linear(aten_call *c) {
    ir_value x = aten_read(c, "input");
    ir_value weight = aten_read(c, "weight");
    nn_require_same_dtype(c, x, weight);
    aten_return_as(c, nn_linear(c, x, weight, aten_read(c, "bias")), x->dtype);
}

static ir_value scale_by_argument(aten_call *c, ir_value x, aten_name arg) {
    return aten_equals(c, arg, 1) ? x : times(c->b, x, aten_operand(c, arg, x->dtype));
}

/* beta * self + product. With a beta of 0, NaN in self is ignored. */
static ir_value accumulate(aten_call *c, ir_value product) {
    ir_builder *b = c->b;
    ir_value self = aten_operand(c, "self", product->dtype);
    tensor_shape joint;
    aten_require(c, shape_broadcast(&self->shape, &product->shape, &joint) && shape_equal(&joint, &product->shape),
                 "the input does not broadcast to the product's shape");
    return aten_equals(c, "beta", 0) ? product : plus(b, product, scale_by_argument(c, self, "beta"));
}

static ir_value add_product(aten_call *c, product_kind kind) {
    ir_value x = aten_read(c, "mat1|mat|batch1");
    nn_require_same_dtype(c, x, aten_read(c, "self"));
    ir_value product = scale_by_argument(c, strict_product(c, x, aten_read(c, "mat2|vec|batch2"), kind), "alpha");
    /* BLAS does not read the factors when alpha is 0, so their NaNs do not show. */
    bool uses_blas = kind != PRODUCT_BMM && !dtype_is_half(x->dtype);
    if (uses_blas && aten_equals(c, "alpha", 0)) product = filled(c->b, product->dtype, product->shape, 0);
    return ir_cast(c->b, accumulate(c, product), x->dtype);
}

static void lower_add_product(aten_call *c) { aten_return(c, add_product(c, (product_kind)c->variant)); }

static void lower_addmm_activation(aten_call *c) {
    ir_builder *b = c->b;
    ir_value sum = add_product(c, PRODUCT_MM);
    aten_return(c, aten_bool(c, "use_gelu") ? ir_map1(b, MAP_GELU, sum) : ir_map_with(b, MAP_MAX, sum, 0));
}

static ir_value outer_product(aten_call *c, ir_value x, ir_value y) {
    nn_require_rank(c, "the first vector", x, 1);
    nn_require_rank(c, "the second vector", y, 1);
    return times(c->b, ir_unsqueeze(c->b, x, 1), y);
}

static void lower_outer(aten_call *c) {
    keel_dtype dtype = aten_promote(c, "self", "vec2");
    aten_return(c, outer_product(c, aten_operand(c, "self", dtype), aten_operand(c, "vec2", dtype)));
}

/* Unlike the other products, this one rounds a half type at every step. */
static void lower_addr(aten_call *c) {
    keel_dtype dtype = aten_promote3(c, "self", "vec1", "vec2");
    ir_value x = scale_by_argument(c, aten_operand(c, "vec1", dtype), "alpha");
    aten_return(c, accumulate(c, outer_product(c, x, aten_operand(c, "vec2", dtype))));
}

static void lower_inner(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = aten_read(c, "self");
    ir_value y = aten_read(c, "other");
    if (ir_rank(x) == 0 || ir_rank(y) == 0) {
        keel_dtype dtype = aten_promote(c, "self", "other");
        aten_return(c, times(b, ir_cast(b, x, dtype), ir_cast(b, y, dtype)));
        return;
    }
    if (ir_rank(x) > 1 || ir_rank(y) > 1) {
        x = nn_autocast(c, x);
        y = nn_autocast(c, y);
    }
    nn_require_same_dtype(c, x, y);
    if (ir_rank(x) + ir_rank(y) - 2 > KEEL_MAX_RANK) {
        aten_unsupported(c, "the result has more than %d dimensions", KEEL_MAX_RANK);
        return;
    }
    tensor_shape shape = x->shape;
    shape.rank--;
    for (int axis = 0; axis < ir_rank(y) - 1; axis++) shape.dims[shape.rank++] = ir_dim(y, axis);
    ir_value rows = ir_reshape(b, y, SHAPE(shape_count_range(&y->shape, 0, ir_rank(y) - 1), ir_dim(y, -1)));
    aten_return_as(c, ir_reshape(b, nn_linear(c, x, rows, NULL), shape), x->dtype);
}

static void lower_vecdot(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = aten_read(c, "x");
    ir_value y = aten_read(c, "y");
    nn_require_float(c, x);
    nn_require_same_dtype(c, x, y);
    /* Two vectors go to dot. Otherwise PyTorch stores the products before it sums them. */
    bool are_vectors = ir_rank(x) == 1 && ir_rank(y) == 1;
    ir_value products = times(b, widened(b, ir_conjugate(b, x)), widened(b, y));
    if (!are_vectors) products = nn_round_to(b, products, x->dtype);
    uint32_t axes = aten_axes(c, "dim", ir_rank(products));
    aten_return_as(c, ir_squeeze(b, ir_reduce(b, products, IR_SUM, axes), axes), x->dtype);
}

static void lower_bilinear(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = aten_read(c, "input1");
    ir_value y = aten_read(c, "input2");
    ir_value weight = aten_read(c, "weight");
    ir_value bias = aten_read(c, "bias");
    nn_require_same_dtype(c, x, y);
    nn_require_same_dtype(c, x, weight);
    nn_require_rank(c, "the weight", weight, 3);
    nn_require_shape(c, "the bias", bias, SHAPE(ir_dim(weight, 0)));
    if (!aten_require(c, ir_rank(x) >= 1, "the inputs need at least one dimension")) return;
    int last = ir_rank(x) - 1;
    tensor_shape shape = x->shape;
    shape.dims[last] = ir_dim(weight, 2);
    if (!nn_require_shape(c, "the second input", y, shape)) return;

    int64_t batch = shape_count_range(&shape, 0, last);
    ir_value weighted = nn_linear(c, x, ir_flatten(b, ir_transpose(b, weight, 1, 2), 0, 1), NULL);
    weighted = ir_reshape(b, ir_cast(b, weighted, x->dtype), SHAPE(batch, ir_dim(weight, 0), ir_dim(weight, 2)));
    ir_value result = nn_matmul(c, weighted, ir_reshape(b, y, SHAPE(batch, ir_dim(y, -1), 1)));
    shape.dims[last] = ir_dim(weight, 0);
    result = ir_reshape(b, ir_cast(b, result, x->dtype), shape);
    aten_return(c, bias ? plus(b, result, bias) : result);
}

static void lower_kron(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = aten_read(c, "self");
    ir_value y = aten_read(c, "other");
    int rank = ir_rank(x) > ir_rank(y) ? ir_rank(x) : ir_rank(y);
    if (2 * rank > KEEL_MAX_RANK) {
        aten_unsupported(c, "the operands have more than %d dimensions", KEEL_MAX_RANK / 2);
        return;
    }
    tensor_shape outer = {0}, inner = {0};
    for (int axis = -rank; axis < 0; axis++) {
        outer.dims[outer.rank++] = ir_dim(x, axis);
        outer.dims[outer.rank++] = 1;
        inner.dims[inner.rank++] = 1;
        inner.dims[inner.rank++] = ir_dim(y, axis);
    }
    keel_dtype dtype = aten_promote_types(c, x->dtype, y->dtype);
    ir_value product = times(b, ir_reshape(b, ir_cast(b, x, dtype), outer), ir_reshape(b, ir_cast(b, y, dtype), inner));
    for (int axis = 0; axis < rank; axis++) product = ir_flatten(b, product, axis, axis + 1);
    aten_return(c, product);
}

/* Multiplies first across the widest inner dimension, which keeps the intermediate results small. */
static void lower_multi_dot(aten_call *c) {
    aten_operands factors = aten_read_list(c, "tensors|matrices");
    if (!aten_require(c, factors.count > 0, "there must be at least one tensor")) return;
    ir_value *chain = factors.items;
    for (size_t i = 0; i < factors.count; i++) {
        bool is_end_vector = (i == 0 || i == factors.count - 1) && ir_rank(chain[i]) == 1;
        aten_require(c, ir_rank(chain[i]) == 2 || is_end_vector, "tensor %zu must be a matrix", i);
        nn_require_same_dtype(c, chain[0], chain[i]);
    }
    keel_dtype dtype = chain[0]->dtype;
    for (size_t count = factors.count; count > 1 && !ir_failed(c->b); count--) {
        size_t widest = 1;
        for (size_t i = 2; i < count; i++) {
            if (ir_dim(chain[i], 0) > ir_dim(chain[widest], 0)) widest = i;
        }
        chain[widest - 1] = ir_cast(c->b, nn_matmul(c, chain[widest - 1], chain[widest]), dtype);
        for (size_t i = widest; i + 1 < count; i++) chain[i] = chain[i + 1];
    }
    aten_return(c, chain[0]);
}

#define SCALES "*, Scalar beta=1, Scalar alpha=1"

static const aten_row rows[] = {
    {"linear", "Tensor input, Tensor weight, Tensor? bias=None", lower_linear, 0,
     ATEN_AUTOCAST_LOWER | ATEN_TAKES_COMPLEX},
    {"matmul linalg_matmul", "Tensor self, Tensor other", lower_matmul, 0, ATEN_AUTOCAST_LOWER | ATEN_TAKES_COMPLEX},
    {"mm", "Tensor self, Tensor mat2", lower_product, PRODUCT_MM, ATEN_AUTOCAST_LOWER | ATEN_TAKES_COMPLEX},
    {"bmm", "Tensor self, Tensor mat2", lower_product, PRODUCT_BMM, ATEN_AUTOCAST_LOWER | ATEN_TAKES_COMPLEX},
    {"mv", "Tensor self, Tensor vec", lower_product, PRODUCT_MV, ATEN_TAKES_COMPLEX},
    {"dot", "Tensor self, Tensor tensor", lower_product, PRODUCT_DOT, ATEN_TAKES_COMPLEX},
    {"vdot", "Tensor self, Tensor other", lower_vdot, 0, ATEN_TAKES_COMPLEX},
    {"_int_mm", "Tensor self, Tensor mat2", lower_int_mm, 0, 0},
    {"_weight_int8pack_mm", "Tensor self, Tensor mat2, Tensor scales", lower_int8_weight_mm, 0, 0},
    {"addmm", "Tensor self, Tensor mat1, Tensor mat2, " SCALES, lower_add_product, PRODUCT_MM,
     ATEN_AUTOCAST_LOWER | ATEN_TAKES_COMPLEX},
    {"addmv", "Tensor self, Tensor mat, Tensor vec, " SCALES, lower_add_product, PRODUCT_MV, ATEN_TAKES_COMPLEX},
    {"baddbmm", "Tensor self, Tensor batch1, Tensor batch2, " SCALES, lower_add_product, PRODUCT_BMM,
     ATEN_AUTOCAST_LOWER | ATEN_TAKES_COMPLEX},
    {"addbmm", "Tensor self, Tensor batch1, Tensor batch2, " SCALES, lower_add_product, PRODUCT_SUMMED_BMM,
     ATEN_AUTOCAST_LOWER | ATEN_TAKES_COMPLEX},
    {"_addmm_activation", "Tensor self, Tensor mat1, Tensor mat2, " SCALES ", bool use_gelu=False",
     lower_addmm_activation, 0, ATEN_AUTOCAST_LOWER},
    {"addr", "Tensor self, Tensor vec1, Tensor vec2, " SCALES, lower_addr, 0, ATEN_TAKES_COMPLEX},
    {"outer ger", "Tensor self, Tensor vec2", lower_outer, 0, ATEN_TAKES_COMPLEX},
    {"inner", "Tensor self, Tensor other", lower_inner, 0, ATEN_TAKES_COMPLEX},
    {"linalg_vecdot", "Tensor x, Tensor y, *, int dim=-1", lower_vecdot, 0, ATEN_AUTOCAST_LOWER | ATEN_TAKES_COMPLEX},
    {"bilinear", "Tensor input1, Tensor input2, Tensor weight, Tensor? bias=None", lower_bilinear, 0,
     ATEN_TAKES_COMPLEX},
    {"kron", "Tensor self, Tensor other", lower_kron, 0, ATEN_TAKES_COMPLEX},
    {"linalg_multi_dot", "Tensor[] tensors", lower_multi_dot, 0, ATEN_AUTOCAST_LOWER | ATEN_TAKES_COMPLEX},
    {"chain_matmul", "Tensor[] matrices", lower_multi_dot, 0, ATEN_AUTOCAST_LOWER | ATEN_TAKES_COMPLEX},
};

const aten_family aten_matmul_family = {"matmul", rows, COUNT_OF(rows)};
