/* The implicit QR iterations for real tridiagonal and bidiagonal matrices. They choose directions, shifts and rotations
 * as LAPACK's steqr and bdsqr do, because those decide the signs of the vectors. Nothing here allocates. */
#ifndef KEEL_BACKENDS_CPU_LINALG_QR_ITERATION_H
#define KEEL_BACKENDS_CPU_LINALG_QR_ITERATION_H

#include "backends/cpu/linalg/interruption.h"
#include "backends/cpu/linalg/rows.h"
#include "base/macros.h"

/* The diagonal, and the size - 1 elements beside it. They are finite, and their squares are too. */
typedef struct two_diagonals {
    double *d, *e;
    int64_t size;
} two_diagonals;

/* Orthonormal vectors, one in each row, that follow an iteration's rotations. If `rows` is NULL the rotations are
 * ignored. Otherwise they are gathered, and then applied to one strip of columns at a time, which stays in the
 * cache. */
typedef struct basis {
    double *rows;
    int64_t size, pitch;
    const row_kernels *kernels;
    rotation *pending; /* has room for basis_capacity */
    int64_t pending_count;
    interruption *interruption; /* rotations are dropped once the run is cancelled */
} basis;

static inline int64_t basis_capacity(int64_t size) { return 32 * size; }

/* Sets the basis to the identity matrix. */
void basis_reset(basis *b);

/* An off-diagonal element is deflated when it is negligible beside its neighbours, which keeps small values accurate.
 * But among elements of very different sizes a sweep can underflow and change nothing. So after this many sweeps
 * without a deflation, the element is compared with the largest one instead. */
#define MAX_STALLED_SWEEPS 25

/* Each leaves the sorted values in `d`, and returns false if it has not converged in a bounded number of sweeps.
 * `epsilon` is the unit roundoff to aim for. The bidiagonal matrix is upper, unless `is_lower`. */
bool diagonalize_tridiagonal(two_diagonals t, basis *vectors, double epsilon);
bool diagonalize_bidiagonal(two_diagonals b, bool is_lower, basis *left, basis *right, double epsilon);

#endif
