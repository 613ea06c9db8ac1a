/* Matrix norms, and the condition numbers that are made of them. */
#include <string.h>

#include "aten/ops/matrices.h"

/* A matrix norm, as the p-norm of the elements or of the singular values, or as an extreme of the row or column sums.
 */
typedef struct norm_order {
    enum { OF_SUMS, OF_ELEMENTS, OF_SINGULAR_VALUES } kind;
    double p;
} norm_order;

static const norm_order frobenius = {OF_ELEMENTS, 2}, nuclear = {OF_SINGULAR_VALUES, 1};

static norm_order read_order(aten_call *c, aten_name arg) {
    if (aten_arg(c, arg)->kind == ATEN_STRING) {
        bool is_nuclear = strcmp(aten_string(c, arg), "nuc") == 0;
        aten_require(c, is_nuclear || strcmp(aten_string(c, arg), "fro") == 0, "unknown order for a matrix norm");
        return is_nuclear ? nuclear : frobenius;
    }
    double order = aten_has(c, arg) ? aten_float(c, arg) : 2;
    if (fabs(order) == 2) return (norm_order){OF_SINGULAR_VALUES, copysign(INFINITY, order)};
    aten_require(c, fabs(order) == 1 || isinf(order), "unknown order for a matrix norm");
    return (norm_order){OF_SUMS, order};
}

/* The p-norm over the last axis, which it drops. For an empty axis the norm is 0, or an error if p is not positive. */
static ir_value norm_of_last(aten_call *c, ir_value x, double p) {
    aten_require(c, ir_dim(x, -1) > 0 || p > 0, "this norm of an empty matrix is undefined");
    if (ir_dim(x, -1) == 0) return matrix_combine_last(c->b, x, IR_SUM);
    return ir_squeeze(c->b, aten_vector_norm(c->b, x, p, nn_last_axis(x)), nn_last_axis(x));
}

/* Over the last two axes, which it drops. */
static ir_value matrix_norm(aten_call *c, ir_value x, norm_order order) {
    ir_builder *b = c->b;
    if (order.kind == OF_SINGULAR_VALUES) {
        aten_require(c, dtype_compute(x->dtype) == x->dtype, "this norm needs float32, float64 or complex");
        return norm_of_last(c, matrix_svd(b, x, 0).values, order.p);
    }
    x = widened(b, x);
    uint32_t both_axes = nn_axes_from(x, (int)max_i64(ir_rank(x) - 2, 0));
    if (order.kind == OF_ELEMENTS) return ir_squeeze(b, aten_vector_norm(b, x, order.p, both_axes), both_axes);
    ir_value sums = norm_of_last(c, isinf(order.p) ? x : transposed(b, x), 1);
    return norm_of_last(c, sums, copysign(INFINITY, order.p));
}

static ir_value read_norm_input(aten_call *c) {
    ir_value x = aten_read(c, "self");
    keel_dtype dtype = aten_dtype_or(c, "dtype?", x->dtype);
    aten_require(c, dtype_is_inexact(x->dtype) && dtype_is_inexact(dtype),
                 "expected a floating-point or complex dtype");
    aten_require(c, dtype_is_complex(dtype) == ir_is_complex(x),
                 "dtype must be complex if the input is, and only then");
    return ir_cast(c->b, x, dtype);
}

static void return_matrix_norm(aten_call *c, norm_order order) {
    ir_builder *b = c->b;
    ir_value x = read_norm_input(c);
    aten_ints dims =
        aten_has(c, "dim?") ? aten_int_list(c, "dim?") : (aten_ints){(const int64_t[]){0, 1}, (size_t)ir_rank(x)};
    if (!aten_require(c, dims.count == 2 && ir_rank(x) >= 2, "a matrix norm needs two dimensions")) return;
    int rows = aten_wrap_axis(c, dims.items[0], ir_rank(x)), columns = aten_wrap_axis(c, dims.items[1], ir_rank(x));
    if (!aten_require(c, rows != columns, "the two dimensions must differ")) return;
    ir_value norm =
        matrix_norm(c, ir_move_axis(b, ir_move_axis(b, x, rows, -1), columns - (columns > rows), -1), order);
    if (aten_bool(c, "keepdim")) norm = ir_reshape(b, norm, shape_reduced(&x->shape, 1U << rows | 1U << columns));
    aten_return_as(c, norm, dtype_real(x->dtype));
}

static void lower_matrix_norm(aten_call *c) { return_matrix_norm(c, read_order(c, "ord")); }
static void lower_nuclear_norm(aten_call *c) { return_matrix_norm(c, nuclear); }

static void lower_linalg_norm(aten_call *c) {
    ir_value x = read_norm_input(c);
    size_t axis_count = aten_has(c, "dim") ? aten_int_list(c, "dim").count : (size_t)ir_rank(x);
    if (aten_has(c, "ord") && axis_count == 2) {
        lower_matrix_norm(c);
        return;
    }
    aten_reduction r = aten_read_reduction(c, x);
    ir_value norm = aten_vector_norm(c->b, widened(c->b, x), aten_float_or(c, "ord", 2), r.axes);
    aten_return_reduced(c, &r, norm, dtype_real(x->dtype));
}

static void lower_cond(aten_call *c) {
    ir_builder *b = c->b;
    ir_value a = matrix_read(c, "self"), result, info;
    norm_order order = read_order(c, "p");
    bool is_spectral = order.kind == OF_SINGULAR_VALUES && isinf(order.p);
    if (!is_spectral) a = matrix_read_square(c, "self");
    if (ir_count(a) == 0) {
        result = filled(b, KEEL_FLOAT64, matrix_batch_shape(a, 0, 0, 0), 0);
    } else if (is_spectral) {
        ir_value values = matrix_svd(b, a, 0).values, largest = norm_of_last(c, values, order.p);
        result = divide(b, largest, norm_of_last(c, values, -order.p));
    } else {
        ir_value inverted = matrix_inverse(b, a, &info), is_regular = ir_map_with(b, MAP_EQ, info, 0);
        inverted = nn_keep(b, ir_reshape(b, is_regular, matrix_batch_shape(a, 2, 1, 1)), inverted);
        result = matrix_norm(c, a, order);
        result = times(b, result, matrix_norm(c, inverted, order));
        result = replaced(b, result, either(b, is_nan(b, result), ir_map1(b, MAP_NOT, is_regular)), INFINITY);
    }
    aten_return_as(c, result, dtype_real(a->dtype));
}

#define OPTIONS "bool keepdim=False, *, ScalarType? dtype=None"

static const aten_row rows[] = {
    {"linalg_matrix_norm", "Tensor self, Scalar ord, int[] dim=[-2, -1], " OPTIONS, lower_matrix_norm, 0, 0},
    {"linalg_matrix_norm.str_ord", "Tensor self, str ord='fro', int[] dim=[-2, -1], " OPTIONS, lower_matrix_norm, 0, 0},
    {"linalg_norm", "Tensor self, Scalar? ord=None, int[1]? dim=None, " OPTIONS, lower_linalg_norm, 0, 0},
    {"linalg_norm.ord_str", "Tensor self, str ord, int[1]? dim=None, " OPTIONS, lower_matrix_norm, 0, 0},
    {"nuclear_norm", "Tensor self, bool keepdim=False", lower_nuclear_norm, 0, 0},
    {"nuclear_norm.dim", "Tensor self, int[2] dim, bool keepdim=False", lower_nuclear_norm, 0, 0},
    {"linalg_cond", "Tensor self, Scalar? p=None", lower_cond, 0, ATEN_AUTOCAST_FLOAT32},
    {"linalg_cond.p_str", "Tensor self, str p", lower_cond, 0, ATEN_AUTOCAST_FLOAT32},
};

const aten_family aten_matrix_norm_family = {"matrix_norm", rows, COUNT_OF(rows), .takes_complex = true};
