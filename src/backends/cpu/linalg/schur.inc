/* The Schur form of a square matrix, a = Z T Z^H. A real matrix keeps a 2 by 2 block on T's diagonal for each pair of
 * complex values. The steps are those of LAPACK's gehrd and lahqr, which decide the order of the values. */

typedef double _Complex complex_number;

static inline complex_number complex_of(double re, double im) { return __builtin_complex(re, im); }

#define MAX_SCHUR_SWEEPS_PER_ROW 30
#define EXCEPTIONAL_PERIOD 10
#define NEGLIGIBLE (DBL_MIN / DBL_EPSILON)

typedef struct schur_form {
    submatrix t;
    submatrix z; /* Z's columns, stored as rows. Without Z, only T's diagonal blocks are correct */
    element *spare;
} schur_form;

/* rows = H^H rows, or with `on_right`, the same for the transposed product with H. The leading 1 of v is stored. */
static void mix_rows(const linalg_job *job, const element *v, element tau, submatrix rows, bool on_right,
                     element *sum) {
    clear_row(sum, rows.columns);
    for (int64_t i = 0; i < rows.rows; i++) {
        subtract_row(job, sum, on_right ? -v[i] : -conjugate(v[i]), row(rows, i), rows.columns);
    }
    for (int64_t i = 0; i < rows.rows; i++) {
        subtract_row(job, row(rows, i), on_right ? tau * conjugate(v[i]) : conjugate(tau) * v[i], sum, rows.columns);
    }
}

/* columns = columns H */
static inline void mix_columns(const linalg_job *job, const element *v, element tau, submatrix columns) {
    for (int64_t i = 0; i < columns.rows; i++) {
        element *x = row(columns, i), amount = tau * dot(job, x, v, columns.columns);
        if (IS_COMPLEX) {
            for (int64_t j = 0; j < columns.columns; j++) x[j] -= amount * conjugate(v[j]);
        } else {
            subtract_row(job, x, amount, v, columns.columns);
        }
    }
}

/* Makes the reflector for `length` elements of a column of T from row k on, and clears them. `v` gets it. */
static element clear_column(const linalg_job *job, submatrix t, int64_t k, int64_t length, element *v) {
    for (int64_t i = 0; i < length; i++) v[i] = row(t, k + i)[k - 1];
    element tau = make_reflector(job, v, length);
    for (int64_t i = 0; i < length; i++) row(t, k + i)[k - 1] = i == 0 ? v[0] : 0;
    v[0] = 1;
    return tau;
}

/* Leaves reflector j in row j of `reflectors`. */
static void reduce_to_hessenberg(const linalg_job *job, const schur_form *s, submatrix reflectors, element *tau) {
    for (int64_t j = 0, n = s->t.rows; j + 1 < n && !job_is_interrupted(job, n * n); j++) {
        element *v = row(reflectors, j) + j;
        tau[j] = clear_column(job, s->t, j + 1, n - j - 1, v);
        if (tau[j] == 0) continue;
        mix_columns(job, v, tau[j], block_from(s->t, 0, j + 1));
        mix_rows(job, v, tau[j], block_from(s->t, j + 1, j + 1), false, s->spare);
    }
}

/* Whether the element to the left of T[k, k] may be taken as 0, by the test of Ahues and Tisseur. */
static bool is_negligible(submatrix t, int64_t k, double epsilon) {
    const element *above = row(t, k - 1) + k, *here = row(t, k) + k;
    double below_diagonal = rough_magnitude(here[-1]), above_diagonal = rough_magnitude(above[0]);
    if (below_diagonal <= NEGLIGIBLE) return true;
    double around = rough_magnitude(above[-1]) + rough_magnitude(here[0]);
    if (around == 0) {
        around = (k >= 2 ? rough_magnitude(above[-2]) : 0) + (k + 1 < t.rows ? rough_magnitude(row(t, k + 1)[k]) : 0);
    }
    if (below_diagonal > epsilon * around) return false;
    double value = rough_magnitude(here[0]), gap = rough_magnitude(above[-1] - here[0]);
    double larger_off = fmax(below_diagonal, above_diagonal), larger_on = fmax(value, gap),
           sum = larger_off + larger_on;
    return fmin(below_diagonal, above_diagonal) * (larger_off / sum) <=
           fmax(NEGLIGIBLE, epsilon * fmin(value, gap) * (larger_on / sum));
}

/* Returns the eigenvalue of the last 2 by 2 block that is nearer its last element. A periodic exceptional shift breaks
 * cycles. */
static complex_number choose_schur_shift(submatrix t, int64_t top, int64_t bottom, int64_t sweep) {
    if (sweep % EXCEPTIONAL_PERIOD == 0) {
        bool is_at_bottom = sweep % (2 * EXCEPTIONAL_PERIOD) == 0;
        int64_t k = is_at_bottom ? bottom : top + 1, corner = is_at_bottom ? bottom : top;
        double size = rough_magnitude(row(t, k)[k - 1]);
        return row(t, corner)[corner] + size * complex_of(0.75, IS_COMPLEX ? 0 : 0.66);
    }
    const element *above = row(t, bottom - 1) + bottom, *last = row(t, bottom) + bottom;
    double scale = rough_magnitude(above[-1] - last[0]) + rough_magnitude(above[0]) + rough_magnitude(last[-1]);
    complex_number half_gap = (above[-1] - last[0]) / scale / 2, coupling = above[0] / scale * (last[-1] / scale);
    complex_number root = csqrt(half_gap * half_gap + coupling);
    if (creal(conj(half_gap) * root) < 0) root = -root;
    return half_gap + root == 0 ? last[0] : last[0] - scale * (coupling / (half_gap + root));
}

/* The first column of T - shift, or for a real matrix of (T - shift)(T - conj(shift)), up to a factor. */
static void start_bulge(submatrix t, int64_t top, complex_number shift, element *v) {
    const element *first = row(t, top) + top, *second = row(t, top + 1) + top;
    if (IS_COMPLEX) {
        v[0] = (element)(first[0] - shift);
        v[1] = second[0];
        return;
    }
    element gap = first[0] - creal(shift);
    double scale = magnitude(gap) + fabs(cimag(shift)) + magnitude(second[0]);
    element below = second[0] / scale;
    v[0] = below * first[1] + gap * (gap / scale) + cimag(shift) * (cimag(shift) / scale);
    v[1] = below * (gap + second[1] - creal(shift));
    v[2] = below * row(t, top + 2)[top + 1];
}

static void sweep_schur(const linalg_job *job, const schur_form *s, int64_t top, int64_t bottom, complex_number shift) {
    const int64_t bulge = IS_COMPLEX ? 2 : 3;
    int64_t first_row = s->z.rows ? 0 : top, end_column = s->z.rows ? s->t.columns : bottom + 1;
    for (int64_t k = top; k < bottom; k++) {
        int64_t length = min_i64(bulge, bottom - k + 1), end_row = min_i64(k + bulge, bottom) + 1;
        element v[3];
        if (k == top) start_bulge(s->t, top, shift, v);
        element tau = k == top ? make_reflector(job, v, length) : clear_column(job, s->t, k, length, v);
        v[0] = 1;
        mix_rows(job, v, tau, block_part(s->t, k, k, length, end_column - k), false, s->spare);
        if (length == bulge) { /* a constant, for which the loop is unrolled */
            mix_columns(job, v, tau, block_part(s->t, first_row, k, end_row - first_row, bulge));
        } else {
            mix_columns(job, v, tau, block_part(s->t, first_row, k, end_row - first_row, length));
        }
        if (s->z.rows) mix_rows(job, v, tau, block_rows(s->z, k, length), true, s->spare);
    }
}

/* Rotates rows and columns k and k + 1 of a real form. */
static void rotate_schur(const linalg_job *job, const schur_form *s, int64_t k, double cosine, double sine) {
    rotation r = {cosine, sine, 0, 1};
    job->kernels->rotate(row(s->t, k) + k, s->t.pitch, &r, 1, s->t.columns - k);
    for (int64_t i = 0; i <= k + 1; i++) job->kernels->rotate(row(s->t, i) + k, 1, &r, 1, 1);
    if (s->z.rows) job->kernels->rotate(row(s->z, k), s->z.pitch, &r, 1, s->z.columns);
}

/* Makes a real 2 by 2 block triangular or, if its values are complex, makes its diagonal elements equal. */
static void standardize_block(const linalg_job *job, const schur_form *s, int64_t k) {
    real *upper = (real *)(row(s->t, k) + k), *lower = (real *)(row(s->t, k + 1) + k);
    double half_gap = (upper[0] - lower[1]) / 2, coupling = sqrt(fabs(upper[1])) * sqrt(fabs(lower[0]));
    if ((upper[1] < 0) != (lower[0] < 0) && fabs(half_gap) < coupling && half_gap != 0) {
        double sum = upper[1] + lower[0], length = hypot(sum, 2 * half_gap),
               cosine = sqrt((1 + fabs(sum) / length) / 2);
        rotate_schur(job, s, k, cosine, -half_gap / (length * cosine) * copysign(1, sum));
        upper[0] = lower[1] = (upper[0] + lower[1]) / 2;
        half_gap = 0;
        coupling = sqrt(fabs(upper[1])) * sqrt(fabs(lower[0]));
    }
    bool is_opposed = (upper[1] < 0) != (lower[0] < 0);
    if (lower[0] == 0 || (is_opposed && fabs(half_gap) < coupling)) return;
    double root =
        is_opposed ? sqrt(fabs(half_gap) - coupling) * sqrt(fabs(half_gap) + coupling) : hypot(half_gap, coupling);
    double step = half_gap + copysign(root, half_gap), length = hypot(lower[0], step);
    double first = lower[1] + step, second = step == 0 ? lower[1] : lower[1] - upper[1] / step * lower[0];
    rotate_schur(job, s, k, step / length, lower[0] / length);
    upper[0] = first;
    lower[0] = 0;
    lower[1] = second;
}

static void cut_small_subdiagonals(submatrix active) {
    double negligible = DBL_EPSILON * largest_part(active);
    for (int64_t k = 1; k < active.rows; k++) {
        if (rough_magnitude(row(active, k)[k - 1]) <= negligible) row(active, k)[k - 1] = 0;
    }
}

/* Iterates from Hessenberg form to Schur form. Returns false if it has not converged in a bounded number of sweeps. */
static bool iterate_schur(const linalg_job *job, const schur_form *s) {
    int64_t sweeps = 0, most_sweeps = MAX_SCHUR_SWEEPS_PER_ROW * max_i64(s->t.rows, 10);
    for (int64_t bottom = s->t.rows - 1; bottom > 0;) {
        int64_t top = bottom;
        while (top > 0 && !is_negligible(s->t, top, DBL_EPSILON)) top--;
        if (top > 0) row(s->t, top)[top - 1] = 0;
        if (top == bottom || (!IS_COMPLEX && top == bottom - 1)) {
            if (top < bottom) standardize_block(job, s, top);
            bottom = top - 1;
            sweeps = 0;
        } else if (++sweeps > most_sweeps || job_is_interrupted(job, 8 * s->t.rows * (bottom - top))) {
            return false;
        } else {
            sweep_schur(job, s, top, bottom, choose_schur_shift(s->t, top, bottom, sweeps));
            int64_t size = bottom - top + 1;
            if (sweeps >= MAX_STALLED_SWEEPS) cut_small_subdiagonals(block_part(s->t, top, top, size, size));
        }
    }
    return true;
}
