/* What the operators of linear algebra share. A value here is a batch of matrices, real or complex, and the batch axes
 * of two operands broadcast. Errors are sticky, as in call.h. */
#ifndef KEEL_ATEN_OPS_MATRICES_H
#define KEEL_ATEN_OPS_MATRICES_H

#include "aten/ops/nn.h"
#include "ir/linalg.h"

/* ---- Arguments and results ---- */

/* These require at least two dimensions, and one of the four dtypes that LAPACK has. */
ir_value matrix_read(aten_call *c, aten_name arg);
ir_value matrix_read_square(aten_call *c, aten_name arg);

/* Reads a factorisation's pivots as int32. A pivot that is out of range fails the run. LDL marks a 2x2 block by
 * negative pivots. */
ir_value matrix_read_pivots(aten_call *c, aten_name arg, ir_value factors, bool may_be_negative);

/* Whether linalg.solve and lstsq take their second operand as a batch of vectors. */
bool matrix_takes_vectors(ir_value a, ir_value rhs);

/* Requires that a x = rhs makes sense. */
bool matrix_require_system(aten_call *c, ir_value a, ir_value rhs);

/* Returns a new tensor in column-major order, as LAPACK leaves it. */
void matrix_return(aten_call *c, ir_value x);

/* Returns an empty vector, which is what PyTorch gives for a result that it has not computed. */
void matrix_return_empty(aten_call *c, keel_dtype dtype);

/* Fails the run with PyTorch's message for the first `info` that is not 0. `function` is PyTorch's name for the caller,
 * which also chooses the message. */
void matrix_check_info(ir_builder *b, ir_value info, const char *function);

/* ---- Shapes and parts ---- */

static inline ir_value transposed(ir_builder *b, ir_value x) { return ir_transpose(b, x, -1, -2); }
static inline ir_value adjoint(ir_builder *b, ir_value x) { return ir_conjugate(b, transposed(b, x)); }
static inline int64_t matrix_least_size(ir_value x) { return min_i64(ir_dim(x, -2), ir_dim(x, -1)); }

/* x's batch axes, followed by the first `count` of `rows` and `columns`. */
tensor_shape matrix_batch_shape(ir_value x, int count, int64_t rows, int64_t columns);

/* One matrix, with no batch axes. */
ir_value matrix_identity(ir_builder *b, keel_dtype dtype, int64_t rows, int64_t columns);

/* The top left corner, with zeros where it reaches beyond x. */
ir_value matrix_corner(ir_builder *b, ir_value x, int64_t rows, int64_t columns);

/* A mask of the size of x's matrices, which compares each element's row with its column. MAP_LE gives the upper
 * triangle. */
ir_value matrix_position_mask(ir_builder *b, ir_value x, map_opcode comparison);

ir_value matrix_upper_triangle(ir_builder *b, ir_value x);
ir_value matrix_diagonal(ir_builder *b, ir_value x);

/* Combines along the last axis, and drops it. */
ir_value matrix_combine_last(ir_builder *b, ir_value x, ir_combiner combiner);

/* LAPACK's `info` for a triangular matrix: the position of the first zero on the diagonal, from 1, or 0 if there is
 * none. */
ir_value matrix_first_zero(ir_builder *b, ir_value x);

/* ---- Factorisations and solves ---- */

typedef struct lu_factors {
    ir_value lu, pivots, info;
} lu_factors;

lu_factors matrix_lu(ir_builder *b, ir_value a, bool pivots_rows);
ir_value matrix_swap_rows(ir_builder *b, ir_value x, ir_value pivots, bool undoes);

/* `flags` may have LINALG_UPPER and LINALG_UNIT_DIAGONAL. */
ir_value matrix_solve_triangular(ir_builder *b, ir_value a, ir_value rhs, uint32_t flags);

/* x with a x = rhs, or a^T x = rhs. */
ir_value matrix_lu_solve(ir_builder *b, const lu_factors *a, ir_value rhs, bool transposes);

ir_value matrix_inverse(ir_builder *b, ir_value a, ir_value *info);

/* As geqrf gives them: R on and above the diagonal, and a reflector below it for each of `tau`. */
typedef struct qr_factors {
    ir_value packed, tau;
} qr_factors;

qr_factors matrix_qr(ir_builder *b, ir_value a);

/* Q x, or Q^H x. */
ir_value matrix_apply_q(ir_builder *b, const qr_factors *qr, ir_value x, bool is_adjoint);

/* a = u diag(values) v^H, in double precision. */
typedef struct svd_factors {
    ir_value u, values, v;
} svd_factors;

/* `flags` may have LINALG_VECTORS, LINALG_FULL and LINALG_SINGLE. A NaN fails the run. */
svd_factors matrix_svd(ir_builder *b, ir_value a, uint32_t flags);

static inline ir_value in_double(ir_builder *b, ir_value x) {
    return ir_cast(b, x, ir_is_complex(x) ? KEEL_COMPLEX128 : KEEL_FLOAT64);
}

#endif
