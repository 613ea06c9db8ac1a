/* Square systems of equations, inverses and powers. A system x a = rhs is solved as a^T x^T = rhs^T. */
#include "aten/ops/matrices.h"

/* The variant says which results follow the solution. An overload that returns no `info` fails the run on a singular
 * matrix. */
enum { WITH_INFO = 1, WITH_FACTORS = 2 };

static void report_singular(aten_call *c, ir_value info, const char *function) {
    if (aten_bool_or(c, "check_errors?", true)) matrix_check_info(c->b, info, function);
    if (c->variant & WITH_INFO) aten_return(c, info);
}

static ir_value transposed_if(ir_builder *b, bool condition, ir_value x) { return condition ? transposed(b, x) : x; }

static void lower_solve(aten_call *c) {
    ir_builder *b = c->b;
    ir_value a = matrix_read_square(c, "A"), rhs = aten_read(c, "B");
    bool is_right = !aten_bool(c, "left"), is_vector = matrix_takes_vectors(a, rhs);
    aten_require(c, !(is_right && is_vector), "a vector on the right-hand side needs left=True");
    rhs = is_vector ? ir_unsqueeze(b, rhs, -1) : transposed_if(b, is_right, rhs);
    matrix_require_system(c, a, rhs);
    lu_factors f = matrix_lu(b, a, true);
    ir_value x = matrix_lu_solve(b, &f, rhs, is_right);
    if (is_vector) {
        aten_return(c, ir_select(b, x, -1, 0));
    } else if (is_right) {
        aten_return(c, transposed(b, x));
    } else {
        matrix_return(c, x);
    }
    if (c->variant & WITH_FACTORS) {
        matrix_return(c, f.lu);
        aten_return(c, f.pivots);
    }
    report_singular(c, f.info, c->variant & WITH_INFO ? "torch.linalg.solve_ex" : "torch.linalg.solve");
}

static void lower_inverse(aten_call *c) {
    ir_value info;
    matrix_return(c, matrix_inverse(c->b, matrix_read_square(c, "self|A"), &info));
    report_singular(c, info, c->variant & WITH_INFO ? "linalg.inv_ex" : "linalg.inv");
}

static void lower_matrix_power(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = aten_read(c, "self"), info;
    int64_t signed_exponent = aten_int(c, "n");
    uint64_t exponent = signed_exponent < 0 ? -(uint64_t)signed_exponent : (uint64_t)signed_exponent;
    aten_require(c, ir_rank(x) >= 2 && ir_dim(x, -1) == ir_dim(x, -2), "the matrices must be square");
    if (signed_exponent < 0) {
        x = matrix_inverse(b, matrix_read_square(c, "self"), &info);
        matrix_check_info(b, info, "linalg.inv");
    }
    if (exponent > 1) x = nn_autocast(c, x);

    ir_value product = x;
    bool has_factor = false;
    for (ir_value power = x; exponent > 0; exponent /= 2) {
        if (exponent % 2) product = has_factor ? ir_cast(b, nn_matmul(c, product, power), x->dtype) : power;
        has_factor |= exponent % 2;
        if (exponent > 1) power = ir_cast(b, nn_matmul(c, power, power), x->dtype);
    }
    aten_return_as(c, has_factor ? product : ir_broadcast(b, matrix_position_mask(b, x, MAP_EQ), x->shape), x->dtype);
}

/* ---- With a given factorisation ---- */

static void lower_lu_solve(aten_call *c) {
    ir_builder *b = c->b;
    lu_factors f = {.lu = matrix_read_square(c, "LU|LU_data")};
    f.pivots = matrix_read_pivots(c, "pivots|LU_pivots", f.lu, false);
    bool is_right = !aten_bool_or(c, "left?", true), is_adjoint = aten_bool(c, "adjoint?");
    ir_value rhs = transposed_if(b, is_right, matrix_read(c, "B|self"));
    matrix_require_system(c, f.lu, rhs);
    if (is_adjoint) f.lu = ir_conjugate(b, f.lu);
    matrix_return(c, transposed_if(b, is_right, matrix_lu_solve(b, &f, rhs, is_right != is_adjoint)));
}

static ir_value solve_triangular(aten_call *c, ir_value a, ir_value rhs, bool transposes) {
    uint32_t flags = aten_bool(c, "upper") != transposes ? LINALG_UPPER : 0;
    if (aten_bool(c, "unitriangular")) flags |= LINALG_UNIT_DIAGONAL;
    matrix_require_system(c, a, rhs);
    return matrix_solve_triangular(c->b, transposed_if(c->b, transposes, a), rhs, flags);
}

static void lower_solve_triangular(aten_call *c) {
    bool is_right = !aten_bool_or(c, "left", true);
    ir_value a = matrix_read_square(c, "self"), rhs = transposed_if(c->b, is_right, matrix_read(c, "B"));
    matrix_return(c, transposed_if(c->b, is_right, solve_triangular(c, a, rhs, is_right)));
}

static void lower_triangular_solve(aten_call *c) {
    ir_value a = matrix_read_square(c, "A");
    ir_value x = solve_triangular(c, a, matrix_read(c, "self"), aten_bool(c, "transpose"));
    matrix_return(c, x);
    matrix_return(c, ir_broadcast(c->b, a, matrix_batch_shape(x, 2, ir_dim(a, -1), ir_dim(a, -1))));
}

static ir_value solve_with_cholesky(ir_builder *b, ir_value factor, bool is_upper, ir_value rhs) {
    ir_value other = adjoint(b, factor), y = matrix_solve_triangular(b, is_upper ? other : factor, rhs, 0);
    return matrix_solve_triangular(b, is_upper ? factor : other, y, LINALG_UPPER);
}

static void lower_cholesky_solve(aten_call *c) {
    ir_value rhs = matrix_read(c, "self"), factor = matrix_read_square(c, "input2|A");
    matrix_require_system(c, factor, rhs);
    matrix_return(c, solve_with_cholesky(c->b, factor, aten_bool(c, "upper"), rhs));
}

/* One triangle is mirrored, so that the result is exactly Hermitian. */
static void lower_cholesky_inverse(aten_call *c) {
    ir_builder *b = c->b;
    ir_value factor = matrix_read_square(c, "self");
    matrix_check_info(b, matrix_first_zero(b, factor), "cholesky_inverse");
    ir_value identity = matrix_identity(b, factor->dtype, ir_dim(factor, -1), ir_dim(factor, -1));
    ir_value x = solve_with_cholesky(b, factor, aten_bool(c, "upper"), identity);
    if (ir_is_complex(x))
        x = ir_complex(b, ir_real_part(b, x), nn_keep(b, matrix_position_mask(b, x, MAP_NE), ir_imaginary_part(b, x)));
    matrix_return(c, ir_where(b, matrix_position_mask(b, x, MAP_GE), x, adjoint(b, x)));
}

static void lower_ldl_solve(aten_call *c) {
    ir_builder *b = c->b;
    ir_value ld = matrix_read_square(c, "LD"), pivots = matrix_read_pivots(c, "pivots", ld, true),
             rhs = matrix_read(c, "B");
    matrix_require_system(c, ld, rhs);
    ir_value results[LINALG_MAX_RESULTS];
    ir_linalg(b, LINALG_SOLVE_LDL, aten_bool(c, "hermitian") ? LINALG_HERMITIAN : 0,
              (ir_value[]){rhs, transposed(b, ld), pivots}, results);
    matrix_return(c, results[0]);
}

/* ---- Tensors as matrices, whose rows are their axes before `split` ---- */

static ir_value as_square_matrix(aten_call *c, ir_value x, int split) {
    int64_t n = shape_count_range(&x->shape, 0, split);
    aten_require(c, dtype_is_inexact(x->dtype) && dtype_compute(x->dtype) == x->dtype,
                 "expected float32, float64 or complex");
    aten_require(c, n == shape_count_range(&x->shape, split, ir_rank(x)), "the tensor does not make a square matrix");
    return ir_reshape(c->b, x, SHAPE(n, n));
}

/* The axes from `split` on, and then `count` from the start. */
static tensor_shape rotated_shape(ir_value x, int split, int count) {
    tensor_shape shape = {.rank = ir_rank(x) - split + count};
    for (int axis = 0; axis < shape.rank; axis++) shape.dims[axis] = ir_dim(x, (split + axis) % ir_rank(x));
    return shape;
}

static void lower_tensorinv(aten_call *c) {
    ir_value x = aten_read(c, "self"), info;
    int64_t split = aten_int(c, "ind");
    if (!aten_require(c, split > 0 && split <= ir_rank(x), "ind must be from 1 to the number of dimensions")) return;
    ir_value inverted = matrix_inverse(c->b, as_square_matrix(c, x, (int)split), &info);
    matrix_check_info(c->b, info, "inv");
    aten_return(c, ir_reshape(c->b, inverted, rotated_shape(x, (int)split, (int)split)));
}

/* x with some axes moved to its end, in the order of their list. */
static ir_value moved_to_end(aten_call *c, ir_value x, aten_name arg) {
    aten_ints axes = aten_int_list(c, arg);
    uint32_t moved = axes.count > 0 ? aten_axes(c, arg, ir_rank(x)) : 0;
    if (moved == 0 || ir_failed(c->b)) return x;
    axis_order order = order_row_major();
    int count = 0;
    for (int axis = 0; axis < ir_rank(x); axis++) {
        if (!(moved >> axis & 1)) order.axes[count++] = (uint8_t)axis;
    }
    for (size_t i = 0; i < axes.count; i++) order.axes[count++] = (uint8_t)aten_wrap_axis(c, axes.items[i], ir_rank(x));
    return ir_permute(c->b, x, order);
}

static void lower_tensorsolve(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = moved_to_end(c, aten_read(c, "self"), "dims"), rhs = aten_read(c, "other");
    int split = ir_rank(rhs);
    if (!aten_require(c, split <= ir_rank(x), "'other' has too many dimensions")) return;
    ir_value a = as_square_matrix(c, x, split);
    rhs = ir_reshape(b, rhs, SHAPE(ir_count(rhs), 1));
    matrix_require_system(c, a, rhs);
    lu_factors f = matrix_lu(b, a, true);
    matrix_check_info(b, f.info, "torch.linalg.solve");
    aten_return(c, ir_reshape(b, matrix_lu_solve(b, &f, rhs, false), rotated_shape(x, split, 0)));
}

#define SYSTEM "Tensor A, Tensor B, *, bool left=True"
#define FLAGS ATEN_AUTOCAST_FLOAT32

static const aten_row rows[] = {
    {"linalg_solve", SYSTEM, lower_solve, 0, FLAGS},
    {"linalg_solve_ex", SYSTEM ", bool check_errors=False", lower_solve, WITH_INFO, FLAGS},
    {"_linalg_solve_ex", SYSTEM ", bool check_errors=False", lower_solve, WITH_INFO | WITH_FACTORS, FLAGS},
    {"linalg_inv", "Tensor A", lower_inverse, 0, FLAGS},
    {"inverse", "Tensor self", lower_inverse, 0, FLAGS},
    {"linalg_inv_ex", "Tensor A, *, bool check_errors=False", lower_inverse, WITH_INFO, FLAGS},
    {"matrix_power linalg_matrix_power", "Tensor self, int n", lower_matrix_power, 0, 0},
    {"linalg_lu_solve", "Tensor LU, Tensor pivots, Tensor B, *, bool left=True, bool adjoint=False", lower_lu_solve, 0,
     FLAGS},
    {"lu_solve", "Tensor self, Tensor LU_data, Tensor LU_pivots", lower_lu_solve, 0, FLAGS},
    {"linalg_solve_triangular", "Tensor self, Tensor B, *, bool upper, bool left=True, bool unitriangular=False",
     lower_solve_triangular, 0, FLAGS},
    {"triangular_solve", "Tensor self, Tensor A, bool upper=True, bool transpose=False, bool unitriangular=False",
     lower_triangular_solve, 0, FLAGS},
    {"cholesky_solve", "Tensor self, Tensor input2, bool upper=False", lower_cholesky_solve, 0, FLAGS},
    {"_cholesky_solve_helper", "Tensor self, Tensor A, bool upper", lower_cholesky_solve, 0, FLAGS},
    {"cholesky_inverse", "Tensor self, bool upper=False", lower_cholesky_inverse, 0, FLAGS},
    {"linalg_ldl_solve", "Tensor LD, Tensor pivots, Tensor B, *, bool hermitian=False", lower_ldl_solve, 0, FLAGS},
    {"linalg_tensorinv", "Tensor self, int ind=2", lower_tensorinv, 0, FLAGS},
    {"linalg_tensorsolve", "Tensor self, Tensor other, int[]? dims=None", lower_tensorsolve, 0, FLAGS},
};

const aten_family aten_solve_family = {"solve", rows, COUNT_OF(rows), .takes_complex = true};
