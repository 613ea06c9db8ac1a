/* The eigenproblem of any square matrix: it is balanced, taken to Schur form, and solved by back substitution. */
#include "backends/cpu/linalg/schur.inc"

/* ---- Balancing, as in LAPACK's gebal ---- */

/* The original position and the scale of one row and column of the balanced matrix. */
typedef struct balanced_index {
    int64_t original;
    double scale;
} balanced_index;

static void swap_indices(const linalg_job *job, submatrix a, balanced_index *indices, int64_t i, int64_t j) {
    swap_rows(job, row(a, i), row(a, j), a.columns);
    for (int64_t k = 0; k < a.rows; k++) swap_elements(row(a, k) + i, row(a, k) + j);
    balanced_index held = indices[i];
    indices[i] = indices[j];
    indices[j] = held;
}

/* Whether a row or column is zero in [begin, end), apart from at `diagonal`. */
static bool is_isolated(const element *x, int64_t step, int64_t diagonal, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; i++) {
        if (i != diagonal && x[i * step] != 0) return false;
    }
    return true;
}

/* Scales index i by a power of two if that brings the norms of its row and column markedly closer. */
static bool equilibrate(const linalg_job *job, submatrix a, balanced_index *index, int64_t i, int64_t begin,
                        int64_t end) {
    double in_column = euclidean_norm(row(a, begin) + i, end - begin, a.pitch);
    double in_row = euclidean_norm(row(a, i) + begin, end - begin, 1), before = in_column + in_row, factor = 1;
    const double most = ldexp(1, SAFE_EXPONENT / 2);
    if (in_column == 0 || in_row == 0) return false;
    while (in_column * factor < in_row / factor / 2 && index->scale * factor < most) factor *= 2;
    while (in_column * factor / 2 >= in_row / factor && index->scale * factor > 1 / most) factor /= 2;
    if (in_column * factor + in_row / factor >= 0.95 * before) return false;
    index->scale *= factor;
    element diagonal = row(a, i)[i];
    divide_by_real(job, row(a, i), factor, a.columns);
    for (int64_t k = 0; k < a.rows; k++) row(a, k)[i] *= factor;
    row(a, i)[i] = diagonal;
    return true;
}

static void balance(const linalg_job *job, submatrix a, balanced_index *indices) {
    int64_t begin = 0, end = a.rows;
    for (int64_t i = 0; i < a.rows; i++) indices[i] = (balanced_index){i, 1};
    for (int64_t i = end - 1; i >= 0; i--) {
        if (!is_isolated(row(a, i), 1, i, 0, end)) continue;
        swap_indices(job, a, indices, i, --end);
        i = end;
    }
    for (int64_t j = 0; j < end; j++) {
        if (!is_isolated(a.data + j, a.pitch, j, begin, end)) continue;
        swap_indices(job, a, indices, j, begin);
        j = begin++;
    }
    const int most_passes = 100;
    bool has_changed = true;
    for (int pass = 0; has_changed && pass < most_passes; pass++) {
        has_changed = false;
        for (int64_t i = begin; i < end; i++) has_changed |= equilibrate(job, a, indices + i, i, begin, end);
    }
}

/* ---- Vectors ---- */

static bool starts_block(submatrix t, int64_t k) { return k + 1 < t.rows && row(t, k + 1)[k] != 0; }

/* Returns the eigenvalue at k, or for a 2 by 2 block the one with a positive imaginary part. */
static complex_number value_at(submatrix t, int64_t k) {
    if (!starts_block(t, k)) return row(t, k)[k];
    return complex_of(real_part(row(t, k)[k]), sqrt(magnitude(row(t, k)[k + 1])) * sqrt(magnitude(row(t, k + 1)[k])));
}

/* An eigenvector of T during back substitution. Its elements from `end` on are zero. */
typedef struct substitution {
    complex_number *x;
    int64_t end;
    double least_pivot; /* stands in for one that is zero, as for a repeated value */
} substitution;

static inline double rough_complex_magnitude(complex_number x) { return fabs(creal(x)) + fabs(cimag(x)); }

/* x[i] /= pivot, after shrinking the vector from `first` on if the quotient would be above 1. */
static void divide_guarded(const substitution *s, int64_t first, int64_t i, complex_number pivot) {
    if (rough_complex_magnitude(pivot) < s->least_pivot) pivot = s->least_pivot;
    double size = rough_complex_magnitude(s->x[i]), limit = rough_complex_magnitude(pivot);
    if (size > limit) {
        complex_number direction = s->x[i] / size; /* limit / size may underflow */
        for (int64_t k = first; k < s->end; k++) s->x[k] *= limit / size;
        s->x[i] = direction * limit;
    }
    s->x[i] /= pivot;
}

/* Solves rows j and j + 1, a 2 by 2 block, by elimination with the larger pivot. */
static void substitute_block(const substitution *s, submatrix t, int64_t j, complex_number value) {
    complex_number rows[2][3] = {{row(t, j)[j] - value, row(t, j)[j + 1], s->x[j]},
                                 {row(t, j + 1)[j], row(t, j + 1)[j + 1] - value, s->x[j + 1]}};
    bool is_swapped = rough_complex_magnitude(rows[1][0]) > rough_complex_magnitude(rows[0][0]);
    const complex_number *first = rows[is_swapped], *second = rows[!is_swapped];
    complex_number ratio = second[0] / first[0];
    s->x[j] = first[2];
    s->x[j + 1] = second[2] - ratio * first[2];
    divide_guarded(s, j, j + 1, second[1] - ratio * first[1]);
    s->x[j] -= first[1] * s->x[j + 1];
    divide_guarded(s, j, j, first[0]);
}

/* Finds T's eigenvector for the eigenvalue at k, and returns how many of its elements are set. */
static int64_t substitute(submatrix t, int64_t k, complex_number *x) {
    complex_number value = value_at(t, k);
    substitution s = {x, k + 1 + starts_block(t, k), fmax(DBL_EPSILON * rough_complex_magnitude(value), NEGLIGIBLE)};
    x[k] = 1;
    if (starts_block(t, k)) {
        double upper = real_part(row(t, k)[k + 1]), lower = real_part(row(t, k + 1)[k]);
        if (fabs(upper) < fabs(lower)) x[k] = -cimag(value) / lower;
        x[k + 1] = complex_of(0, fabs(upper) < fabs(lower) ? 1 : cimag(value) / upper);
    }
    for (int64_t solved = k; solved > 0;) {
        int64_t j = solved >= 2 && starts_block(t, solved - 2) ? solved - 2 : solved - 1;
        for (int64_t i = j; i < solved; i++) {
            complex_number sum = 0;
            for (int64_t p = solved; p < s.end; p++) sum -= row(t, i)[p] * x[p];
            x[i] = sum;
        }
        if (j == solved - 1) {
            divide_guarded(&s, j, j, row(t, j)[j] - value);
        } else {
            substitute_block(&s, t, j, value);
        }
        solved = j;
    }
    return s.end;
}

/* Gives a vector a norm of 1, and makes its largest element real. */
static void normalize_vector(const linalg_job *job, complex_number *v, int64_t n) {
    job->kernels->divide(v, euclidean_norm((const element *)v, 2 * n / PARTS, 1), 2 * n);
    int64_t largest = 0;
    for (int64_t i = 1; i < n; i++) {
        if (creal(v[i] * conj(v[i])) > creal(v[largest] * conj(v[largest]))) largest = i;
    }
    double size = IS_COMPLEX ? cabs(v[largest]) : copysign(cabs(v[largest]), creal(v[largest]));
    complex_number turn = conj(v[largest]) / size;
    for (int64_t i = 0; i < n; i++) v[i] *= turn;
    v[largest] = size;
}

/* `x` has room for two vectors. */
static void find_vectors(const linalg_job *job, const schur_form *s, const balanced_index *indices, complex_number *x) {
    int64_t n = s->t.rows;
    complex_number *balanced = x + n;
    for (int64_t k = 0; k < n && !job_is_interrupted(job, n * n); k += 1 + starts_block(s->t, k)) {
        complex_number *v = (complex_number *)job->results[2] + k * n;
        int64_t count = substitute(s->t, k, x);
        memset(balanced, 0, (size_t)n * sizeof *balanced);
        for (int64_t p = 0; p < count; p++) {
            complex_number amount = x[p];
            for (int64_t i = 0; i < n; i++) balanced[i] += amount * row(s->z, p)[i];
        }
        for (int64_t i = 0; i < n; i++) v[indices[i].original] = balanced[i] * indices[i].scale;
        normalize_vector(job, v, n);
        for (int64_t i = 0; starts_block(s->t, k) && i < n; i++) v[n + i] = conj(v[i]);
    }
}

static void run_eig(linalg_job *job) {
    int64_t n = job->rows, vector_count = job->flags & LINALG_VECTORS ? n : 0;
    schur_form s = {.t = take_padded(job, n, n)};
    s.z = take_padded(job, vector_count, n);
    s.spare = job_take(job, n, sizeof(element));
    submatrix reflectors = take_block(job, n - 1, n - 1);
    element *tau = job_take(job, n, sizeof *tau);
    balanced_index *indices = job_take(job, n, sizeof *indices);
    complex_number *x = job_take(job, 2 * n, sizeof *x), *values = job->results[0];
    reflector_room room = take_reflector_room(job, n, vector_count, n);
    if (!job->scratch) return;

    copy_block(s.t, job->inputs[0]);
    double scale = scale_into_range(job, s.t);
    if (isfinite(scale)) {
        balance(job, s.t, indices);
        reduce_to_hessenberg(job, &s, reflectors, tau);
        if (job_is_interrupted(job, 0)) return;
        set_identity(s.z);
        apply_reflectors(job, &room, reflectors, tau, block_from(s.z, 0, 1), false);
    }
    bool has_converged = isfinite(scale) && iterate_schur(job, &s);
    *(int32_t *)job->results[1] = !has_converged && !isinf(scale);
    if (!has_converged) {
        fill_with_nan(values, 2 * n);
        fill_with_nan(job->results[2], 2 * n * n);
        return;
    }
    for (int64_t k = 0; k < n; k++) {
        values[k] = k > 0 && starts_block(s.t, k - 1) ? conj(values[k - 1]) : value_at(s.t, k) * scale;
    }
    if (vector_count > 0) find_vectors(job, &s, indices, x);
}
