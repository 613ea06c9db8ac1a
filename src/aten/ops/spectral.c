/* Eigenvalues and singular values, what is computed from them, and the matrix exponential. All work in double
 * precision, and round once. */
#include <float.h>
#include <string.h>

#include "aten/ops/matrices.h"

/* An overload that gives only the values has this variant. */
enum { VALUES_ONLY = 1 };

static bool is_single(ir_value a) { return dtype_real(a->dtype) == KEEL_FLOAT32; }

/* The flags for vectors that are returned to the caller. Iteration stops where LAPACK's would for this dtype, so that
 * the vectors have the same signs as LAPACK's. */
static uint32_t iteration_flags(ir_value a, bool has_vectors) {
    return has_vectors ? LINALG_VECTORS | (is_single(a) ? LINALG_SINGLE : 0) : 0;
}

static void return_vectors(aten_call *c, ir_value vectors, keel_dtype dtype) {
    if (vectors) {
        matrix_return(c, ir_cast(c->b, vectors, dtype));
    } else if (c->variant != VALUES_ONLY) {
        matrix_return_empty(c, dtype);
    }
}

/* ---- Eigenvalues ---- */

/* The eigenpairs of a Hermitian matrix, in the form of an SVD whose values may be negative. Only the lower triangle is
 * read. */
static svd_factors hermitian_eigenpairs(ir_builder *b, ir_value a, uint32_t flags) {
    ir_value results[LINALG_MAX_RESULTS];
    ir_linalg(b, LINALG_EIGH, flags, (ir_value[]){transposed(b, in_double(b, a))}, results);
    matrix_check_info(b, results[1], "linalg.eigh");
    ir_value vectors = flags & LINALG_VECTORS ? transposed(b, results[2]) : NULL;
    return (svd_factors){vectors, results[0], vectors};
}

static void lower_eigh(aten_call *c) {
    ir_value a = matrix_read_square(c, "self|A");
    const char *triangle = aten_string(c, "UPLO");
    aten_require(c, strlen(triangle) == 1 && strchr("LlUu", triangle[0]), "UPLO must be 'L' or 'U'");
    if (triangle[0] == 'U' || triangle[0] == 'u') a = adjoint(c->b, a);
    bool has_vectors = c->variant != VALUES_ONLY && aten_bool_or(c, "compute_v?", true);
    svd_factors f = hermitian_eigenpairs(c->b, a, iteration_flags(a, has_vectors));
    aten_return_as(c, f.values, dtype_real(a->dtype));
    return_vectors(c, f.u, a->dtype);
}

static void lower_eig(aten_call *c) {
    ir_builder *b = c->b;
    ir_value a = matrix_read_square(c, "self"), wide = in_double(b, a), results[LINALG_MAX_RESULTS];
    ir_assert(b, is_finite(b, ir_pairs(b, a)), "torch.linalg.eig: input tensor should not contain infs or NaNs.");
    ir_linalg(b, LINALG_EIG, c->variant == VALUES_ONLY ? 0 : LINALG_VECTORS, &wide, results);
    matrix_check_info(b, results[1], "torch.linalg.eig");
    aten_return_as(c, results[0], dtype_complex(a->dtype));
    return_vectors(c, c->variant == VALUES_ONLY ? NULL : transposed(b, results[2]), dtype_complex(a->dtype));
}

/* ---- Singular values ---- */

static void lower_linalg_svd(aten_call *c) {
    ir_value a = matrix_read(c, "A");
    bool has_vectors = c->variant != VALUES_ONLY && aten_bool_or(c, "compute_uv?", true);
    uint32_t flags = iteration_flags(a, has_vectors) | (aten_bool(c, "full_matrices?") ? LINALG_FULL : 0);
    svd_factors f = matrix_svd(c->b, a, flags);
    return_vectors(c, f.u, a->dtype);
    aten_return_as(c, f.values, dtype_real(a->dtype));
    return_vectors(c, f.v ? adjoint(c->b, f.v) : NULL, a->dtype);
}

static void lower_svd(aten_call *c) {
    ir_builder *b = c->b;
    ir_value a = matrix_read(c, "self");
    int64_t m = ir_dim(a, -2), n = ir_dim(a, -1);
    svd_factors f =
        matrix_svd(b, a, iteration_flags(a, aten_bool(c, "compute_uv")) | (aten_bool(c, "some") ? 0 : LINALG_FULL));
    return_vectors(c, f.u ? f.u : filled(b, a->dtype, matrix_batch_shape(a, 2, m, m), 0), a->dtype);
    aten_return_as(c, f.values, dtype_real(a->dtype));
    aten_return_as(c, f.v ? f.v : filled(b, a->dtype, matrix_batch_shape(a, 2, n, n), 0), a->dtype);
}

/* ---- Rank ---- */

static double default_tolerance(ir_value a) {
    return (is_single(a) ? FLT_EPSILON : DBL_EPSILON) * (double)max_i64(ir_dim(a, -2), ir_dim(a, -1));
}

/* As float64, or NULL for None. */
static ir_value read_tolerance(aten_call *c, aten_name arg) {
    aten_require(c, !aten_value_is_complex(aten_arg(c, arg)), "a tolerance cannot be complex");
    return aten_operand(c, arg, KEEL_FLOAT64);
}

/* Which values count as more than rounding error. */
static ir_value find_significant(aten_call *c, ir_value a, ir_value values) {
    ir_builder *b = c->b;
    ir_value absolute = read_tolerance(c, "atol|tol?"), relative = read_tolerance(c, "rtol|rcond?");
    if (!absolute) absolute = ir_float(b, KEEL_FLOAT64, 0);
    if (!relative) {
        double usual = aten_has(c, "tol?") ? 0 : default_tolerance(a);
        relative = replaced(b, ir_float(b, KEEL_FLOAT64, usual), ir_map_with(b, MAP_GT, absolute, 0), 0);
    }
    ir_value sizes = magnitude(b, values), largest = matrix_combine_last(b, sizes, IR_MAX);
    return ir_map2(b, MAP_GT, sizes, ir_unsqueeze(b, ir_map2(b, MAP_MAX, absolute, times(b, relative, largest)), -1));
}

static ir_value count_significant(ir_builder *b, ir_value is_significant) {
    return matrix_combine_last(b, ir_cast(b, is_significant, KEEL_INT64), IR_SUM);
}

static svd_factors read_spectrum(aten_call *c, uint32_t flags) {
    if (aten_bool(c, "hermitian?")) return hermitian_eigenpairs(c->b, matrix_read_square(c, "self|input"), flags);
    return matrix_svd(c->b, matrix_read(c, "self|input"), flags);
}

static void lower_matrix_rank(aten_call *c) {
    ir_value values = read_spectrum(c, 0).values;
    aten_return(c, count_significant(c->b, find_significant(c, aten_read(c, "self|input"), values)));
}

/* V diag(1 / values) x, over the significant values. */
static ir_value divide_by_spectrum(ir_builder *b, const svd_factors *f, ir_value is_significant, ir_value x) {
    ir_value factors = ir_unsqueeze(b, nn_keep(b, is_significant, reciprocal(b, f->values)), -1);
    return ir_matmul(b, f->v, ir_scale_parts(b, x, factors));
}

static void lower_pinv(aten_call *c) {
    ir_value a = aten_read(c, "self");
    svd_factors f = read_spectrum(c, LINALG_VECTORS);
    ir_builder *b = c->b;
    ir_value pinv = divide_by_spectrum(b, &f, find_significant(c, a, f.values), adjoint(b, f.u));

    /* An infinity makes the values NaN. PyTorch then finds none of them significant, and gives zeros. */
    ir_value total = ir_unsqueeze(b, ir_reduce(b, f.values, IR_SUM, nn_last_axis(f.values)), -1);
    aten_return_as(c, ir_where(b, ir_map2(b, MAP_EQ, total, total), pinv, ir_int(b, pinv->dtype, 0)), a->dtype);
}

/* ---- Least squares ---- */

typedef struct least_squares {
    ir_value solution, rank, values; /* the last two are NULL if the driver does not give them */
} least_squares;

static least_squares solve_full_rank(ir_builder *b, ir_value a, ir_value rhs) {
    bool is_wide = ir_dim(a, -2) < ir_dim(a, -1);
    int64_t k = matrix_least_size(a), count = ir_dim(rhs, -1);
    qr_factors qr = matrix_qr(b, is_wide ? adjoint(b, a) : a);
    ir_value r = matrix_corner(b, qr.packed, k, k);
    matrix_check_info(b, matrix_first_zero(b, r), "torch.linalg.lstsq");
    if (is_wide) {
        ir_value y = matrix_corner(b, matrix_solve_triangular(b, adjoint(b, r), rhs, 0), ir_dim(a, -1), count);
        return (least_squares){matrix_apply_q(b, &qr, y, false)};
    }
    ir_value y = matrix_corner(b, matrix_apply_q(b, &qr, rhs, true), k, count);
    return (least_squares){matrix_solve_triangular(b, r, y, LINALG_UPPER)};
}

/* A tall system first becomes a square one, so that its long singular vectors are never formed. */
static least_squares solve_any_rank(aten_call *c, ir_value a, ir_value rhs) {
    ir_builder *b = c->b;
    double tolerance = aten_float_or(c, "rcond", default_tolerance(aten_read(c, "self")));
    if (tolerance < 0) tolerance = (is_single(aten_read(c, "self")) ? FLT_EPSILON : DBL_EPSILON) / 2;
    int64_t n = ir_dim(a, -1);
    if (ir_dim(a, -2) > n) {
        qr_factors qr = matrix_qr(b, a);
        rhs = matrix_corner(b, matrix_apply_q(b, &qr, rhs, true), n, ir_dim(rhs, -1));
        a = matrix_upper_triangle(b, matrix_corner(b, qr.packed, n, n));
    }
    svd_factors f = matrix_svd(b, a, LINALG_VECTORS);
    ir_value least = scaled(b, ir_reduce(b, f.values, IR_MAX, nn_last_axis(f.values)), tolerance);
    ir_value is_significant = ir_map2(b, MAP_GT, f.values, least);
    ir_value x = divide_by_spectrum(b, &f, is_significant, ir_matmul(b, adjoint(b, f.u), rhs));
    return (least_squares){x, ir_broadcast(b, count_significant(b, is_significant), matrix_batch_shape(x, 0, 0, 0)),
                           ir_broadcast(b, f.values, matrix_batch_shape(x, 1, ir_dim(f.values, -1), 0))};
}

static void return_or_empty(aten_call *c, ir_value x, keel_dtype dtype) {
    if (x) {
        aten_return_as(c, x, dtype);
    } else {
        matrix_return_empty(c, dtype);
    }
}

/* Every driver but gels finds the solution of least norm, and they differ only in what else they give. */
static void lower_lstsq(aten_call *c) {
    ir_builder *b = c->b;
    const char *driver = aten_has(c, "driver") ? aten_string(c, "driver") : "gelsy";
    bool is_gels = strcmp(driver, "gels") == 0, is_gelsy = strcmp(driver, "gelsy") == 0;
    aten_require(c, is_gels || is_gelsy || strcmp(driver, "gelsd") == 0 || strcmp(driver, "gelss") == 0,
                 "driver must be 'gels', 'gelsy', 'gelsd' or 'gelss'");
    ir_value a = matrix_read(c, "self"), rhs = aten_read(c, "b");
    keel_dtype dtype = a->dtype;
    bool is_vector = matrix_takes_vectors(a, rhs);
    if (is_vector) rhs = ir_unsqueeze(b, rhs, -1);
    matrix_require_system(c, a, rhs);
    a = in_double(b, a);
    rhs = in_double(b, rhs);
    least_squares found = is_gels ? solve_full_rank(b, a, rhs) : solve_any_rank(c, a, rhs);

    scalar has_residuals = {.i = !is_gelsy && ir_dim(a, -2) > ir_dim(a, -1)};
    if (has_residuals.i && found.rank) {
        ir_value is_full = flattened(b, ir_map_with(b, MAP_EQ, found.rank, (double)ir_dim(a, -1)));
        if (!aten_demand(c, ir_reduce(b, is_full, IR_MIN, 1), &has_residuals)) return;
    }
    ir_value errors = ir_squared_magnitude(b, minus(b, ir_matmul(b, a, found.solution), rhs));
    if (is_vector) {
        aten_return_as(c, ir_select(b, found.solution, -1, 0), dtype);
    } else {
        matrix_return(c, ir_cast(b, found.solution, dtype));
    }
    return_or_empty(c, has_residuals.i ? matrix_combine_last(b, transposed(b, errors), IR_SUM) : NULL,
                    dtype_real(dtype));
    return_or_empty(c, found.rank, KEEL_INT64);
    return_or_empty(c, is_gelsy ? NULL : found.values, dtype_real(dtype));
}

static void lower_matrix_exp(aten_call *c) {
    ir_value a = aten_read(c, "self"), wide = in_double(c->b, a), results[LINALG_MAX_RESULTS];
    aten_require(c, dtype_is_inexact(a->dtype), "expected a floating-point or complex tensor");
    aten_require(c, ir_rank(a) >= 2 && ir_dim(a, -2) == ir_dim(a, -1), "the matrices must be square");
    ir_linalg(c->b, LINALG_EXP, 0, &wide, results);
    aten_return_as(c, results[0], a->dtype);
}

#define DRIVER "*, str? driver=None"
#define HERMITIAN ", bool hermitian=False"
#define TENSOR_TOLERANCES ", *, Tensor? atol=None, Tensor? rtol=None" HERMITIAN
#define FLOAT_TOLERANCES ", *, float? atol=None, float? rtol=None" HERMITIAN
#define FLAGS ATEN_AUTOCAST_FLOAT32

static const aten_row rows[] = {
    {"linalg_eigh", "Tensor self, str UPLO='L'", lower_eigh, 0, FLAGS},
    {"_linalg_eigh", "Tensor A, str UPLO='L', bool compute_v=True", lower_eigh, 0, FLAGS},
    {"linalg_eigvalsh", "Tensor self, str UPLO='L'", lower_eigh, VALUES_ONLY, FLAGS},
    {"linalg_eig", "Tensor self", lower_eig, 0, FLAGS},
    {"linalg_eigvals _linalg_eigvals", "Tensor self", lower_eig, VALUES_ONLY, FLAGS},
    {"linalg_svd", "Tensor A, bool full_matrices=True, " DRIVER, lower_linalg_svd, 0, FLAGS},
    {"_linalg_svd", "Tensor A, bool full_matrices=False, bool compute_uv=True, " DRIVER, lower_linalg_svd, 0, FLAGS},
    {"linalg_svdvals", "Tensor A, " DRIVER, lower_linalg_svd, VALUES_ONLY, FLAGS},
    {"svd", "Tensor self, bool some=True, bool compute_uv=True", lower_svd, 0, FLAGS},
    {"linalg_matrix_rank", "Tensor self, float tol" HERMITIAN, lower_matrix_rank, 0, FLAGS},
    {"linalg_matrix_rank.tol_tensor", "Tensor input, Tensor tol" HERMITIAN, lower_matrix_rank, 0, FLAGS},
    {"linalg_matrix_rank.atol_rtol_tensor", "Tensor input" TENSOR_TOLERANCES, lower_matrix_rank, 0, FLAGS},
    {"linalg_matrix_rank.atol_rtol_float", "Tensor self" FLOAT_TOLERANCES, lower_matrix_rank, 0, FLAGS},
    {"linalg_pinv", "Tensor self, float rcond" HERMITIAN, lower_pinv, 0, FLAGS},
    {"linalg_pinv.rcond_tensor", "Tensor self, Tensor rcond" HERMITIAN, lower_pinv, 0, FLAGS},
    {"linalg_pinv.atol_rtol_tensor", "Tensor self" TENSOR_TOLERANCES, lower_pinv, 0, FLAGS},
    {"linalg_pinv.atol_rtol_float", "Tensor self" FLOAT_TOLERANCES, lower_pinv, 0, FLAGS},
    {"pinverse", "Tensor self, float rcond=1e-15", lower_pinv, 0, FLAGS},
    {"linalg_lstsq", "Tensor self, Tensor b, float? rcond=None, " DRIVER, lower_lstsq, 0, FLAGS},
    {"linalg_matrix_exp matrix_exp", "Tensor self", lower_matrix_exp, 0, 0},
};

const aten_family aten_spectral_family = {"spectral", rows, COUNT_OF(rows), .takes_complex = true};
