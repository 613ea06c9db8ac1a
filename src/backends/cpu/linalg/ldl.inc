/* L D L^H, or L D L^T, with the pivots of Bunch and Kaufman. Row j of a block holds column j of the lower triangle. */

#define LDL_PANEL_SIZE 32

/* (1 + sqrt(17)) / 8, which gives the least bound on growth. */
#define BUNCH_KAUFMAN_ALPHA ((real)0.6403882032022076)

/* The element across the diagonal. */
static inline element mirrored(const linalg_job *job, element x) {
    return job->flags & LINALG_HERMITIAN ? conjugate(x) : x;
}

static inline element as_diagonal(const linalg_job *job, element x) {
    return job->flags & LINALG_HERMITIAN ? real_part(x) : x;
}

/* Solves [a, b; c, d] [x; y] = [x; y] for a pivot block, in which b and c are the large elements. */
static void solve_pivot_block(element a, element b, element c, element d, element *x, element *y) {
    element first = *x / b, second = *y / c, determinant = (a / b) * (d / c) - 1;
    *x = (d / c * first - second) / determinant;
    *y = (a / b * second - first) / determinant;
}

/* The latest `pending` columns are not yet applied to the rest of the matrix. */
typedef struct ldl_state {
    submatrix a;
    submatrix l;       /* those columns of L, as rows */
    submatrix weights; /* those columns of L D, mirrored */
    submatrix columns; /* two candidates for the next pivot */
    int64_t pending;
} ldl_state;

/* Brings column j up to date in `to`, from row k on. */
static void load_column(const linalg_job *job, const ldl_state *s, element *to, int64_t j, int64_t k) {
    int64_t n = s->a.rows;
    for (int64_t i = k; i < j; i++) to[i] = mirrored(job, row(s->a, i)[j]);
    copy_row(to + j, row(s->a, j) + j, n - j);
    subtract_rows(job, to + k, row(s->weights, j), s->l.data + k, s->l.pitch, s->pending, n - k);
    to[j] = as_diagonal(job, to[j]);
}

/* Loads the next one or two columns of L D, before any swap. Returns the row to swap in, as LAPACK records it. */
static int64_t choose_pivot(const linalg_job *job, const ldl_state *s, int64_t k) {
    int64_t n = s->a.rows;
    element *first = row(s->columns, 0), *second = row(s->columns, 1);
    load_column(job, s, first, k, k);
    if (k == n - 1) return k + 1;
    int64_t other = k + 1 + find_pivot(first + k + 1, n - k - 1, 1);
    real diagonal = rough_magnitude(first[k]), in_column = rough_magnitude(first[other]), in_row = 0;
    if (!(diagonal < BUNCH_KAUFMAN_ALPHA * in_column)) return k + 1;

    load_column(job, s, second, other, k);
    for (int64_t i = k; i < n; i++) {
        if (i != other) in_row = (real)fmax(in_row, rough_magnitude(second[i]));
    }
    if (diagonal >= BUNCH_KAUFMAN_ALPHA * in_column * (in_column / in_row)) return k + 1;
    if (rough_magnitude(second[other]) < BUNCH_KAUFMAN_ALPHA * in_row) return -(other + 1);
    copy_row(first + k, second + k, n - k);
    return other + 1;
}

/* Swaps rows and columns i and j > i in all that is still to be read. Column i itself is about to be replaced. */
static void interchange(const linalg_job *job, const ldl_state *s, int64_t i, int64_t j) {
    const element *old = row(s->a, i);
    row(s->a, j)[j] = old[i];
    for (int64_t between = i + 1; between < j; between++) row(s->a, between)[j] = mirrored(job, old[between]);
    copy_row(row(s->a, j) + j + 1, old + j + 1, s->a.rows - j - 1);
    for (int64_t p = 0; p < 2; p++) swap_elements(row(s->columns, p) + i, row(s->columns, p) + j);
    for (int64_t p = 0; p < s->pending; p++) swap_elements(row(s->l, p) + i, row(s->l, p) + j);
    swap_rows(job, row(s->weights, i), row(s->weights, j), s->pending);
}

static void store_columns(const linalg_job *job, ldl_state *s, int64_t k, int64_t size) {
    int64_t n = s->a.rows, next = k + size;
    for (int64_t p = 0; p < size; p++) {
        const element *column = row(s->columns, p);
        copy_row(row(s->a, k + p) + k + p, column + k + p, n - k - p);
        for (int64_t i = next; i < n; i++) row(s->weights, i)[s->pending + p] = mirrored(job, column[i]);
    }
    element *first = row(s->a, k), *second = row(s->a, next - 1);
    if (size == 1 && first[k] != 0) divide_row(job, first + next, first[k], n - next);
    for (int64_t i = next; size == 2 && i < n; i++) {
        solve_pivot_block(first[k], first[k + 1], mirrored(job, first[k + 1]), second[k + 1], first + i, second + i);
    }
    for (int64_t p = 0; p < size; p++) copy_row(row(s->l, s->pending++) + next, row(s->a, k + p) + next, n - next);
}

static void run_ldl(linalg_job *job) {
    int64_t n = job->rows, width = min_i64(n, LDL_PANEL_SIZE + 1);
    ldl_state s = {0};
    s.l = take_block(job, width, n);
    s.weights = take_block(job, n, width);
    s.columns = take_block(job, 2, n);
    if (!job->scratch) return;
    s.a = copy_of_input(job);
    int32_t *pivots = job->results[1], *info = job->results[2];
    *info = 0;
    for (int64_t k = 0; k < n;) {
        int64_t pivot = choose_pivot(job, &s, k), size = pivot < 0 ? 2 : 1, last = k + size - 1;
        if (llabs(pivot) - 1 != last) interchange(job, &s, last, llabs(pivot) - 1);
        store_columns(job, &s, k, size);
        pivots[k] = pivots[last] = (int32_t)pivot;
        if (size == 1 && row(s.a, k)[k] == 0 && *info == 0) *info = (int32_t)(k + 1);
        k += size;
        if (s.pending < LDL_PANEL_SIZE) continue;
        subtract_upper_product(job, block_from(s.a, k, k), block_part(s.weights, k, 0, n - k, s.pending),
                               block_part(s.l, 0, k, s.pending, n - k));
        s.pending = 0;
    }
    for (int64_t j = 1; j < n; j++) clear_row(row(s.a, j), j);
}

/* ---- Solving ---- */

static void swap_with_pivot(const linalg_job *job, submatrix b, int64_t i, int32_t pivot) {
    int64_t other = llabs(pivot) - 1;
    if (other >= 0 && other < b.rows) swap_rows(job, row(b, i), row(b, other), b.columns);
}

static void solve_with_l_and_d(const linalg_job *job, submatrix ld, const int32_t *pivots, submatrix b) {
    for (int64_t k = 0, n = b.rows; k < n;) {
        int64_t next = pivots[k] < 0 && k + 1 < n ? k + 2 : k + 1;
        const element *first = row(ld, k), *second = row(ld, next - 1);
        swap_with_pivot(job, b, next - 1, pivots[k]);
        for (int64_t i = next; i < n; i++) {
            subtract_rows(job, row(b, i), (const element[]){first[i], second[i]}, row(b, k), b.pitch, next - k,
                          b.columns);
        }
        if (next == k + 1) divide_row(job, row(b, k), as_diagonal(job, first[k]), b.columns);
        for (int64_t j = 0; next == k + 2 && j < b.columns; j++) {
            solve_pivot_block(first[k], mirrored(job, first[k + 1]), first[k + 1], second[k + 1], row(b, k) + j,
                              row(b, k + 1) + j);
        }
        k = next;
    }
}

static void run_solve_ldl(linalg_job *job) {
    int64_t n = job->rows;
    element *factors = job_take(job, n, sizeof *factors);
    if (!job->scratch) return;
    submatrix b = copy_of_input(job), ld = dense_block(job->inputs[1], n, n);
    const int32_t *pivots = job->inputs[2];
    solve_with_l_and_d(job, ld, pivots, b);
    for (int64_t next = n; next > 0;) {
        int64_t k = pivots[next - 1] < 0 && next > 1 ? next - 2 : next - 1;
        for (int64_t j = k; j < next && next < n; j++) {
            for (int64_t i = next; i < n; i++) factors[i] = mirrored(job, row(ld, j)[i]);
            subtract_rows(job, row(b, j), factors + next, row(b, next), b.pitch, n - next, b.columns);
        }
        swap_with_pivot(job, b, next - 1, pivots[next - 1]);
        next = k;
    }
}
