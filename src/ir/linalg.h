/* The routines of IR_LINALG. Each works on a batch of B matrices, none of them empty, in float32 or float64. A complex
 * tensor has one more axis at its end, for the real and the imaginary part. Pivots, reflectors and `info` are LAPACK's,
 * and the comments name its routines. Pivots are int32 and count from 1; one that is out of range swaps nothing.
 *
 * No routine fails: `info`, int32 [B], is 0 unless it met trouble. A name that ends in ' is a matrix transposed, so
 * that each of its columns is dense in memory. */
#ifndef KEEL_IR_LINALG_H
#define KEEL_IR_LINALG_H

#include "ir/complex.h"

typedef enum linalg_routine {
    /* getrf: (a [m, n]) -> L and U in one [m, n], pivots [min(m, n)], info */
    LINALG_LU,
    /* laswp: (b [m, n], pivots [at most m]) -> b with its rows swapped. LINALG_ADJOINT undoes that. */
    LINALG_SWAP_ROWS,
    /* trsm: (b [m, n], a [m, m]) -> x with a x = b. It reads the lower triangle of a, or with LINALG_UPPER the other.
     */
    LINALG_SOLVE_TRIANGULAR,
    /* potrf: (a [n, n], of which it reads the lower triangle) -> L, info */
    LINALG_CHOLESKY,
    /* sytrf, hetrf: (a' [n, n], likewise) -> LD', pivots [n], info */
    LINALG_LDL,
    /* sytrs, hetrs: (b [m, n], LD' [m, m], pivots [m]) -> x */
    LINALG_SOLVE_LDL,
    /* geqrf: (a' [n, m]) -> R and the reflectors in one [n, m], tau [min(m, n)] */
    LINALG_QR,
    /* unmqr: (c' [n, m], reflectors' [k, m], tau [k]) -> (Q c)', or with LINALG_ADJOINT (Q^H c)'. k is at most m. */
    LINALG_APPLY_Q,

    /* The rest are for float64 alone. A matrix that is not finite gives NaN. `info` is 1 if the matrix has a NaN, or
     * if the iteration has not converged. */

    /* heev: (a' [n, n], of which it reads the lower triangle) -> real values [n] in rising order, info, vectors' */
    LINALG_EIGH,
    /* geev: (a [n, n]) -> complex values [n], info, complex vectors' */
    LINALG_EIG,
    /* gesvd: (a' [n, m] with m >= n) -> real values [n] in falling order, info, U' [n or m, m], V' [n, n] */
    LINALG_SVD,
    /* (a [n, n]) -> its exponential */
    LINALG_EXP,
    LINALG_ROUTINE_COUNT
} linalg_routine;

typedef enum linalg_flag {
    LINALG_COMPLEX = 1 << 0, /* ir_linalg sets it */
    LINALG_UPPER = 1 << 1,
    LINALG_UNIT_DIAGONAL = 1 << 2, /* the triangle's diagonal is taken as ones */
    LINALG_ADJOINT = 1 << 3,       /* for LINALG_SVD: `a` stands for its adjoint, which decides the signs alone */
    LINALG_NO_PIVOTING = 1 << 4,
    LINALG_HERMITIAN = 1 << 5, /* for LDL: the matrix is Hermitian rather than symmetric */
    LINALG_VECTORS = 1 << 6,   /* without it, the results end after `info` */
    LINALG_FULL = 1 << 7,      /* U is square */
    LINALG_SINGLE = 1 << 8     /* the results will be rounded to float32, so an iteration may stop sooner */
} linalg_flag;

typedef struct ir_linalg_attrs {
    linalg_routine routine;
    uint32_t flags;
} ir_linalg_attrs;

#define LINALG_MAX_INPUTS 3
#define LINALG_MAX_RESULTS 4

const char *linalg_routine_name(linalg_routine routine);

/* Estimates the floating-point operations of a checked node. */
double linalg_flops(const ir_node *node);

/* Adds a routine to the graph, and fills in `results`. Here a complex input or result is a complex value
 * (ir/complex.h), not pairs. The inputs may have any batch axes, which broadcast. If the first input is empty, the
 * results are zeros. If only the second is empty, the result is the first input. */
void ir_linalg(ir_builder *b, linalg_routine routine, uint32_t flags, const ir_value *inputs,
               ir_value results[LINALG_MAX_RESULTS]);

#endif
