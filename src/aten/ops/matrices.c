#include "aten/ops/matrices.h"

#include <stdio.h>
#include <string.h>

/* ---- Arguments and results ---- */

ir_value matrix_read(aten_call *c, aten_name arg) {
    ir_value x = aten_read(c, arg);
    const char *name = aten_parameter_of(c, arg)->name;
    aten_require(c, dtype_is_inexact(x->dtype) && dtype_compute(x->dtype) == x->dtype,
                 "'%s' must be float32, float64 or complex", name);
    aten_require(c, ir_rank(x) >= 2, "'%s' must have at least 2 dimensions", name);
    return x;
}

ir_value matrix_read_square(aten_call *c, aten_name arg) {
    ir_value x = matrix_read(c, arg);
    aten_require(c, ir_dim(x, -2) == ir_dim(x, -1), "'%s' must be batches of square matrices",
                 aten_parameter_of(c, arg)->name);
    return x;
}

ir_value matrix_read_pivots(aten_call *c, aten_name arg, ir_value factors, bool may_be_negative) {
    ir_builder *b = c->b;
    ir_value pivots = aten_read(c, arg), rows = ir_cast(b, pivots, KEEL_INT64);
    aten_require(c, dtype_is_integer(pivots->dtype), "the pivots must be integers");
    nn_require_shape(c, "the pivots", pivots, matrix_batch_shape(factors, 1, matrix_least_size(factors), 0));
    if (may_be_negative) rows = magnitude(b, rows);
    ir_assert(b, ir_map2(b, MAP_EQ, clamped(b, rows, 1, (double)ir_dim(factors, -2)), rows),
              "each pivot must be from 1 to the number of rows");
    return ir_cast(b, pivots, KEEL_INT32);
}

bool matrix_takes_vectors(ir_value a, ir_value rhs) {
    tensor_shape vectors = matrix_batch_shape(a, 1, ir_dim(a, -2), 0);
    return ir_rank(rhs) == 1 || shape_equal(&rhs->shape, &vectors);
}

bool matrix_require_system(aten_call *c, ir_value a, ir_value rhs) {
    nn_require_same_dtype(c, a, rhs);
    return aten_require(c, ir_rank(rhs) >= 2 && ir_dim(a, -2) == ir_dim(rhs, -2), "the shapes do not fit the equation");
}

void matrix_return(aten_call *c, ir_value x) {
    axis_order order = order_row_major();
    for (int i = 1; i <= 2 && ir_rank(x) >= 2; i++) order.axes[ir_rank(x) - i] = (uint8_t)(ir_rank(x) - 3 + i);
    aten_return_ordered(c, x, order);
}

void matrix_return_empty(aten_call *c, keel_dtype dtype) { aten_return(c, filled(c->b, dtype, SHAPE(0), 0)); }

static const char *describe_failure(const char *function) {
    /* The message is that of the first row whose key occurs in the function's name. */
    static const char *const failures[][2] = {
        {"inv", "The diagonal element {code} is zero, the inversion could not be completed because the input matrix is "
                "singular."},
        {"solve", "The solver failed because the input matrix is singular."},
        {"cholesky", "The factorization could not be completed because the input is not positive-definite (the leading "
                     "minor of order {code} is not positive-definite)."},
        {"svd", "The algorithm failed to converge because the input matrix contained non-finite values, or is "
                "ill-conditioned."},
        {"eig", "The algorithm failed to converge because the input matrix is ill-conditioned or has too many repeated "
                "eigenvalues (error code: {code})."},
        {"lstsq", "The least squares solution could not be computed because the input matrix does not have full rank "
                  "(error code: {code})."},
        {"lu_factor",
         "U[{code},{code}] is zero and using it on lu_solve would result in a division by zero. If you still want to "
         "perform the factorization, consider calling linalg.lu(A, pivot) or linalg.lu_factor_ex(A, pivot)"},
        {"ldl_factor", "D[{code},{code}] is zero, because the input matrix is singular."},
    };
    for (size_t i = 0; i < COUNT_OF(failures); i++) {
        if (strstr(function, failures[i][0])) return failures[i][1];
    }
    return "Unknown error code: {code}.";
}

void matrix_check_info(ir_builder *b, ir_value info, const char *function) {
    char message[400];
    snprintf(message, sizeof message, "%.64s: %s%s", function, ir_rank(info) > 0 ? "(Batch element {index}): " : "",
             describe_failure(function));
    ir_assert(b, info, message);
}

/* ---- Shapes and parts ---- */

tensor_shape matrix_batch_shape(ir_value x, int count, int64_t rows, int64_t columns) {
    tensor_shape shape = {.rank = ir_rank(x) > 2 ? ir_rank(x) - 2 : 0};
    memcpy(shape.dims, x->shape.dims, (size_t)shape.rank * sizeof *shape.dims);
    if (count > 0) shape.dims[shape.rank++] = rows;
    if (count > 1) shape.dims[shape.rank++] = columns;
    return shape;
}

static ir_value compare_positions(ir_builder *b, int64_t rows, int64_t columns, map_opcode comparison) {
    ir_value row = ir_unsqueeze(b, ir_iota(b, rows), 1);
    return ir_map2(b, comparison, row, ir_iota(b, columns));
}

ir_value matrix_identity(ir_builder *b, keel_dtype dtype, int64_t rows, int64_t columns) {
    return ir_cast(b, compare_positions(b, rows, columns, MAP_EQ), dtype);
}

ir_value matrix_corner(ir_builder *b, ir_value x, int64_t rows, int64_t columns) {
    if (ir_rank(x) < 2) return x;
    int64_t before[KEEL_MAX_RANK] = {0}, after[KEEL_MAX_RANK] = {0};
    after[ir_rank(x) - 2] = rows - ir_dim(x, -2);
    after[ir_rank(x) - 1] = columns - ir_dim(x, -1);
    return ir_pad(b, x, before, after, ir_int(b, x->dtype, 0));
}

ir_value matrix_position_mask(ir_builder *b, ir_value x, map_opcode comparison) {
    return compare_positions(b, ir_dim(x, -2), ir_dim(x, -1), comparison);
}

ir_value matrix_upper_triangle(ir_builder *b, ir_value x) { return nn_keep(b, matrix_position_mask(b, x, MAP_LE), x); }

ir_value matrix_diagonal(ir_builder *b, ir_value x) {
    ir_value elements = ir_reshape(b, x, matrix_batch_shape(x, 1, ir_dim(x, -2) * ir_dim(x, -1), 0));
    return ir_slice_axis(b, elements, -1, 0, matrix_least_size(x), ir_dim(x, -1) + 1);
}

ir_value matrix_combine_last(ir_builder *b, ir_value x, ir_combiner combiner) {
    return ir_squeeze(b, ir_reduce(b, x, combiner, nn_last_axis(x)), nn_last_axis(x));
}

ir_value matrix_first_zero(ir_builder *b, ir_value x) {
    ir_value diagonal = matrix_diagonal(b, x), none = ir_int(b, KEEL_INT64, INT64_MAX);
    ir_value numbers = shifted(b, ir_iota(b, ir_dim(diagonal, -1)), 1);
    ir_value first = matrix_combine_last(b, ir_where(b, ir_map_with(b, MAP_EQ, diagonal, 0), numbers, none), IR_MIN);
    return ir_cast(b, nn_keep(b, ir_map2(b, MAP_NE, first, none), first), KEEL_INT32);
}

/* ---- Factorisations and solves ---- */

lu_factors matrix_lu(ir_builder *b, ir_value a, bool pivots_rows) {
    ir_value results[LINALG_MAX_RESULTS];
    ir_linalg(b, LINALG_LU, pivots_rows ? 0 : LINALG_NO_PIVOTING, &a, results);
    return (lu_factors){results[0], results[1], results[2]};
}

ir_value matrix_swap_rows(ir_builder *b, ir_value x, ir_value pivots, bool undoes) {
    ir_value results[LINALG_MAX_RESULTS];
    ir_linalg(b, LINALG_SWAP_ROWS, undoes ? LINALG_ADJOINT : 0, (ir_value[]){x, pivots}, results);
    return results[0];
}

ir_value matrix_solve_triangular(ir_builder *b, ir_value a, ir_value rhs, uint32_t flags) {
    ir_value results[LINALG_MAX_RESULTS];
    ir_linalg(b, LINALG_SOLVE_TRIANGULAR, flags, (ir_value[]){rhs, a}, results);
    return results[0];
}

ir_value matrix_lu_solve(ir_builder *b, const lu_factors *a, ir_value rhs, bool transposes) {
    if (!transposes) {
        ir_value y =
            matrix_solve_triangular(b, a->lu, matrix_swap_rows(b, rhs, a->pivots, false), LINALG_UNIT_DIAGONAL);
        return matrix_solve_triangular(b, a->lu, y, LINALG_UPPER);
    }
    ir_value lu = transposed(b, a->lu), y = matrix_solve_triangular(b, lu, rhs, 0);
    return matrix_swap_rows(b, matrix_solve_triangular(b, lu, y, LINALG_UPPER | LINALG_UNIT_DIAGONAL), a->pivots, true);
}

ir_value matrix_inverse(ir_builder *b, ir_value a, ir_value *info) {
    lu_factors factors = matrix_lu(b, a, true);
    *info = factors.info;
    return matrix_lu_solve(b, &factors, matrix_identity(b, a->dtype, ir_dim(a, -1), ir_dim(a, -1)), false);
}

qr_factors matrix_qr(ir_builder *b, ir_value a) {
    ir_value results[LINALG_MAX_RESULTS];
    ir_linalg(b, LINALG_QR, 0, (ir_value[]){transposed(b, a)}, results);
    return (qr_factors){transposed(b, results[0]), results[1]};
}

ir_value matrix_apply_q(ir_builder *b, const qr_factors *qr, ir_value x, bool is_adjoint) {
    ir_value reflectors = transposed(b, ir_slice_axis(b, qr->packed, -1, 0, ir_dim(qr->tau, -1), 1));
    ir_value results[LINALG_MAX_RESULTS];
    ir_linalg(b, LINALG_APPLY_Q, is_adjoint ? LINALG_ADJOINT : 0, (ir_value[]){transposed(b, x), reflectors, qr->tau},
              results);
    return transposed(b, results[0]);
}

static svd_factors exchanged(svd_factors f) { return (svd_factors){f.v, f.values, f.u}; }

static svd_factors svd_of_tall(ir_builder *b, ir_value a, uint32_t flags) {
    ir_value results[LINALG_MAX_RESULTS];
    ir_linalg(b, LINALG_SVD, flags, (ir_value[]){transposed(b, a)}, results);
    matrix_check_info(b, results[1], "linalg.svd");
    if (!(flags & LINALG_VECTORS)) return (svd_factors){.values = results[0]};
    return (svd_factors){transposed(b, results[2]), results[0], transposed(b, results[3])};
}

/* This follows LAPACK's gesdd, which first reduces a matrix that is far from square to the R of its QR factorisation.
 */
svd_factors matrix_svd(ir_builder *b, ir_value a, uint32_t flags) {
    bool is_wide = ir_dim(a, -2) < ir_dim(a, -1);
    ir_value tall = in_double(b, is_wide ? adjoint(b, a) : a);
    int64_t m = ir_dim(tall, -2), n = ir_dim(tall, -1), columns = flags & LINALG_FULL ? m : n;
    if (m == n || m < n * 11 / 6) {
        return is_wide ? exchanged(svd_of_tall(b, tall, flags | LINALG_ADJOINT)) : svd_of_tall(b, tall, flags);
    }
    qr_factors qr = matrix_qr(b, tall);
    ir_value r = matrix_upper_triangle(b, matrix_corner(b, qr.packed, n, n));
    svd_factors f = is_wide ? exchanged(svd_of_tall(b, adjoint(b, r), flags)) : svd_of_tall(b, r, flags);
    if (f.u) {
        ir_value u = matrix_corner(b, f.u, m, columns), is_own = ir_map_with(b, MAP_LT, ir_iota(b, columns), (double)n);
        if (columns > n) u = ir_where(b, is_own, u, matrix_identity(b, u->dtype, m, m));
        f.u = matrix_apply_q(b, &qr, u, false);
    }
    return is_wide ? exchanged(f) : f;
}
