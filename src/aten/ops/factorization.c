/* LU, Cholesky, LDL and QR, and the determinants. */
#include <string.h>

#include "aten/ops/matrices.h"

/* The variant says how an overload reports a matrix that it cannot factor: it fails, or returns `info` as its last
 * result. */
enum { FAILS, GIVES_INFO, GIVES_INFO_ALWAYS };

static void report_info(aten_call *c, ir_value info, const char *function, const char *function_ex) {
    if (c->variant == FAILS) {
        matrix_check_info(c->b, info, function);
        return;
    }
    if (c->variant == GIVES_INFO && aten_bool(c, "check_errors?")) matrix_check_info(c->b, info, function_ex);
    aten_return(c, info);
}

static void lower_check_errors(aten_call *c) {
    ir_value info = aten_read(c, "info");
    aten_require(c, info->dtype == KEEL_INT32, "info must be int32");
    matrix_check_info(c->b, info, aten_string(c, "api_name"));
}

/* ---- LU ---- */

static void lower_lu_factor(aten_call *c) {
    lu_factors f = matrix_lu(c->b, matrix_read(c, "self|A"), aten_bool(c, "pivot"));
    matrix_return(c, f.lu);
    aten_return(c, f.pivots);
    report_info(c, f.info, "torch.linalg.lu_factor", "torch.linalg.lu_factor_ex");
}

static void return_permutation(aten_call *c, ir_value lu, ir_value pivots) {
    ir_value identity = matrix_identity(c->b, dtype_real(lu->dtype), ir_dim(lu, -2), ir_dim(lu, -2));
    aten_return_as(c, matrix_swap_rows(c->b, identity, pivots, true), lu->dtype);
}

static void return_triangles(aten_call *c, ir_value lu) {
    ir_builder *b = c->b;
    int64_t m = ir_dim(lu, -2), k = matrix_least_size(lu);
    ir_value lower = matrix_corner(b, lu, m, k);
    aten_return(c, ir_where(b, matrix_position_mask(b, lower, MAP_GT), lower, matrix_identity(b, lu->dtype, m, k)));
    aten_return(c, matrix_upper_triangle(b, matrix_corner(b, lu, k, ir_dim(lu, -1))));
}

static void lower_lu(aten_call *c) {
    lu_factors f = matrix_lu(c->b, matrix_read(c, "A"), aten_bool(c, "pivot"));
    if (aten_bool(c, "pivot")) {
        return_permutation(c, f.lu, f.pivots);
    } else {
        matrix_return_empty(c, f.lu->dtype);
    }
    return_triangles(c, f.lu);
}

static void lower_lu_unpack(aten_call *c) {
    ir_value lu = matrix_read(c, "LU_data");
    if (aten_bool(c, "unpack_pivots")) {
        return_permutation(c, lu, matrix_read_pivots(c, "LU_pivots", lu, false));
    } else {
        matrix_return_empty(c, lu->dtype);
    }
    if (aten_bool(c, "unpack_data")) return_triangles(c, lu);
    for (int i = 0; i < 2 && !aten_bool(c, "unpack_data"); i++) matrix_return_empty(c, lu->dtype);
}

/* ---- Determinants ---- */

enum { DETERMINANT = 1, SIGN_AND_LOGARITHM = 2, LOGARITHM = 4, WITH_FACTORS = 8 };

/* The product of a value for each pivot, negated for each swap. */
static ir_value signed_product(ir_builder *b, const lu_factors *f, ir_value values) {
    ir_value unswapped = ir_cast(b, shifted(b, ir_iota(b, ir_dim(f->pivots, -1)), 1), KEEL_INT32);
    values = ir_where(b, ir_map2(b, MAP_EQ, f->pivots, unswapped), values, ir_map1(b, MAP_NEG, values));
    return matrix_combine_last(b, values, IR_PRODUCT);
}

static void return_logarithm(aten_call *c, const lu_factors *f, ir_value diagonal) {
    ir_builder *b = c->b;
    ir_value sizes = magnitude(b, diagonal), logarithm = matrix_combine_last(b, ir_map1(b, MAP_LOG, sizes), IR_SUM);
    ir_value signs = ir_is_complex(diagonal) ? divide(b, diagonal, ir_cast(b, sizes, diagonal->dtype))
                                             : ir_map_from(b, MAP_COPYSIGN, 1, diagonal);
    ir_value sign = signed_product(b, f, nn_keep(b, ir_map_with(b, MAP_GT, sizes, 0), signs));
    if (c->variant & SIGN_AND_LOGARITHM) {
        aten_return(c, sign);
        aten_return(c, logarithm);
    } else if (ir_is_complex(sign)) {
        ir_value angle = ir_map2(b, MAP_ATAN2, ir_imaginary_part(b, sign), ir_real_part(b, sign));
        aten_return(c, ir_complex(b, logarithm, angle));
    } else {
        aten_return(c, replaced(b, logarithm, ir_map_with(b, MAP_LT, sign, 0), NAN));
    }
}

static void lower_determinant(aten_call *c) {
    ir_builder *b = c->b;
    ir_value a = matrix_read_square(c, "self|A");

    /* PyTorch factors the transpose where that saves it a copy, and its gradient expects those factors. */
    if (!ir_is_complex(a) && layout_is_dense(&aten_tensor_arg(c, "self|A")->layout, NULL)) a = transposed(b, a);
    lu_factors f = matrix_lu(b, a, true);
    ir_value diagonal = matrix_diagonal(b, f.lu);
    if (c->variant & DETERMINANT) {
        aten_return(c, signed_product(b, &f, diagonal));
    } else {
        return_logarithm(c, &f, diagonal);
    }
    if (!(c->variant & WITH_FACTORS)) return;
    matrix_return(c, f.lu);
    aten_return(c, f.pivots);
}

/* ---- Cholesky and LDL ---- */

static void factor_cholesky(aten_call *c, const char *function) {
    ir_builder *b = c->b;
    ir_value a = matrix_read_square(c, "self"), results[LINALG_MAX_RESULTS];
    bool is_upper = aten_bool(c, "upper");

    /* The transpose of a Hermitian matrix is its conjugate, whose lower factor is the transpose of the upper one. */
    if (is_upper) a = transposed(b, a);
    ir_linalg(b, LINALG_CHOLESKY, 0, &a, results);
    matrix_return(c, is_upper ? transposed(b, results[0]) : results[0]);
    report_info(c, results[1], function, "linalg.cholesky_ex");
}

static void lower_linalg_cholesky(aten_call *c) { factor_cholesky(c, "linalg.cholesky"); }
static void lower_cholesky(aten_call *c) { factor_cholesky(c, "cholesky"); }

static void lower_ldl_factor(aten_call *c) {
    ir_builder *b = c->b;
    ir_value a = transposed(b, matrix_read_square(c, "self")), results[LINALG_MAX_RESULTS];
    ir_linalg(b, LINALG_LDL, aten_bool(c, "hermitian") ? LINALG_HERMITIAN : 0, &a, results);
    matrix_return(c, transposed(b, results[0]));
    aten_return(c, results[1]);
    report_info(c, results[2], "torch.linalg.ldl_factor", "torch.linalg.ldl_factor_ex");
}

/* ---- QR ---- */

static void lower_geqrf(aten_call *c) {
    qr_factors qr = matrix_qr(c->b, matrix_read(c, "self"));
    matrix_return(c, qr.packed);
    aten_return(c, qr.tau);
}

static ir_value columns_of_q(ir_builder *b, const qr_factors *qr, int64_t count) {
    return matrix_apply_q(b, qr, matrix_identity(b, qr->packed->dtype, ir_dim(qr->packed, -2), count), false);
}

static void return_qr(aten_call *c, bool is_complete, bool has_q) {
    ir_builder *b = c->b;
    ir_value a = matrix_read(c, "self|A");
    qr_factors qr = matrix_qr(b, a);
    int64_t inner = is_complete ? ir_dim(a, -2) : matrix_least_size(a);
    if (has_q) {
        matrix_return(c, columns_of_q(b, &qr, inner));
    } else {
        matrix_return_empty(c, a->dtype);
    }
    matrix_return(c, matrix_upper_triangle(b, matrix_corner(b, qr.packed, inner, ir_dim(a, -1))));
}

static void lower_linalg_qr(aten_call *c) {
    const char *mode = aten_string(c, "mode");
    bool is_complete = strcmp(mode, "complete") == 0, has_q = strcmp(mode, "r") != 0;
    aten_require(c, is_complete || !has_q || strcmp(mode, "reduced") == 0, "mode must be 'reduced', 'complete' or 'r'");
    return_qr(c, is_complete, has_q);
}

static void lower_qr(aten_call *c) { return_qr(c, !aten_bool(c, "some"), true); }

static qr_factors read_reflectors(aten_call *c) {
    ir_value packed = matrix_read(c, "self|input"), tau = aten_read(c, "tau|input2");
    nn_require_same_dtype(c, packed, tau);
    nn_require_shape(c, "tau", tau,
                     matrix_batch_shape(packed, 1, min_i64(ir_dim(tau, -1), matrix_least_size(packed)), 0));
    return (qr_factors){packed, tau};
}

static void lower_householder_product(aten_call *c) {
    qr_factors qr = read_reflectors(c);
    aten_require(c, ir_dim(qr.packed, -2) >= ir_dim(qr.packed, -1),
                 "the input must have at least as many rows as columns");
    matrix_return(c, columns_of_q(c->b, &qr, ir_dim(qr.packed, -1)));
}

/* x Q is the adjoint of Q^H x^H. */
static void lower_ormqr(aten_call *c) {
    ir_builder *b = c->b;
    qr_factors qr = read_reflectors(c);
    bool is_left = aten_bool(c, "left");
    ir_value x = is_left ? matrix_read(c, "input3") : adjoint(b, matrix_read(c, "input3"));
    matrix_require_system(c, qr.packed, x);
    x = matrix_apply_q(b, &qr, x, aten_bool(c, "transpose") == is_left);
    matrix_return(c, is_left ? x : adjoint(b, x));
}

#define CHECKS ", bool check_errors=False"
#define FLAGS ATEN_AUTOCAST_FLOAT32

static const aten_row rows[] = {
    {"_linalg_check_errors", "Tensor info, str api_name, *, bool is_matrix", lower_check_errors, 0, 0},
    {"linalg_lu_factor", "Tensor A, *, bool pivot=True", lower_lu_factor, FAILS, FLAGS},
    {"linalg_lu_factor_ex", "Tensor A, *, bool pivot=True" CHECKS, lower_lu_factor, GIVES_INFO, FLAGS},
    {"_lu_with_info", "Tensor self, bool pivot=True, bool check_errors=True", lower_lu_factor, GIVES_INFO_ALWAYS,
     FLAGS},
    {"linalg_lu", "Tensor A, *, bool pivot=True", lower_lu, 0, FLAGS},
    {"lu_unpack", "Tensor LU_data, Tensor LU_pivots, bool unpack_data=True, bool unpack_pivots=True", lower_lu_unpack,
     0, FLAGS},
    {"linalg_det", "Tensor A", lower_determinant, DETERMINANT, FLAGS},
    {"det", "Tensor self", lower_determinant, DETERMINANT, FLAGS},
    {"_linalg_det", "Tensor A", lower_determinant, DETERMINANT | WITH_FACTORS, FLAGS},
    {"linalg_slogdet", "Tensor A", lower_determinant, SIGN_AND_LOGARITHM, FLAGS},
    {"slogdet", "Tensor self", lower_determinant, SIGN_AND_LOGARITHM, FLAGS},
    {"_linalg_slogdet", "Tensor A", lower_determinant, SIGN_AND_LOGARITHM | WITH_FACTORS, FLAGS},
    {"logdet", "Tensor self", lower_determinant, LOGARITHM, FLAGS},
    {"linalg_cholesky", "Tensor self, *, bool upper=False", lower_linalg_cholesky, FAILS, FLAGS},
    {"linalg_cholesky_ex", "Tensor self, *, bool upper=False" CHECKS, lower_linalg_cholesky, GIVES_INFO, FLAGS},
    {"cholesky", "Tensor self, bool upper=False", lower_cholesky, FAILS, FLAGS},
    {"linalg_ldl_factor", "Tensor self, *, bool hermitian=False", lower_ldl_factor, FAILS, FLAGS},
    {"linalg_ldl_factor_ex", "Tensor self, *, bool hermitian=False" CHECKS, lower_ldl_factor, GIVES_INFO, FLAGS},
    {"geqrf", "Tensor self", lower_geqrf, 0, FLAGS},
    {"linalg_qr", "Tensor A, str mode='reduced'", lower_linalg_qr, 0, FLAGS},
    {"qr", "Tensor self, bool some=True", lower_qr, 0, FLAGS},
    {"linalg_householder_product", "Tensor input, Tensor tau", lower_householder_product, 0, FLAGS},
    {"orgqr", "Tensor self, Tensor input2", lower_householder_product, 0, FLAGS},
    {"ormqr", "Tensor self, Tensor input2, Tensor input3, bool left=True, bool transpose=False", lower_ormqr, 0, FLAGS},
};

const aten_family aten_factorization_family = {"factorization", rows, COUNT_OF(rows), .takes_complex = true};
