/* Triangular solves, LU and Cholesky. Each halves its matrix recursively, so that nearly all its work is in products.
 */

static void solve_triangle(const linalg_job *job, submatrix a, submatrix b, uint32_t flags) {
    int64_t n = a.rows, half = split_point(n);
    bool is_upper = flags & LINALG_UPPER;
    if (n <= LEAF_SIZE) {
        for (int64_t solved = 0; solved < n; solved++) {
            int64_t i = is_upper ? n - 1 - solved : solved, first = is_upper && solved > 0 ? i + 1 : 0;
            subtract_rows(job, row(b, i), row(a, i) + first, row(b, first), b.pitch, solved, b.columns);
            if (!(flags & LINALG_UNIT_DIAGONAL)) divide_row(job, row(b, i), row(a, i)[i], b.columns);
        }
        return;
    }
    submatrix top = block_rows(b, 0, half), bottom = block_from(b, half, 0);
    if (is_upper) {
        solve_triangle(job, block_from(a, half, half), bottom, flags);
        subtract_product(job, top, block_part(a, 0, half, half, n - half), bottom);
    }
    solve_triangle(job, block_part(a, 0, 0, half, half), top, flags);
    if (!is_upper) {
        subtract_product(job, bottom, block_part(a, half, 0, n - half, half), top);
        solve_triangle(job, block_from(a, half, half), bottom, flags);
    }
}

/* Solves for one small matrix and one vector, with the same roundings as the general path. A batch of such solves would
 * otherwise spend its time on calls. */
static void solve_small(const element *a, const element *b, element *x, int64_t n, uint32_t flags) {
    for (int64_t solved = 0; solved < n; solved++) {
        int64_t i = flags & LINALG_UPPER ? n - 1 - solved : solved, first = flags & LINALG_UPPER ? i + 1 : 0;
        element rest = b[i];
        for (int64_t j = first; j < first + solved; j++) rest -= a[i * n + j] * x[j];
        x[i] = flags & LINALG_UNIT_DIAGONAL ? rest : rest / a[i * n + i];
    }
}

static void run_solve_triangular(linalg_job *job) {
    if (!job->scratch) return;
    if (job->columns == 1 && job->rows <= LEAF_SIZE) {
        solve_small(job->inputs[1], job->inputs[0], job->results[0], job->rows, job->flags);
        return;
    }
    solve_triangle(job, dense_block(job->inputs[1], job->rows, job->rows), copy_of_input(job), job->flags);
}

static void run_swap_rows(linalg_job *job) {
    if (!job->scratch) return;
    submatrix b = copy_of_input(job);
    const int32_t *pivots = job->inputs[1];
    for (int64_t step = 0; step < job->count; step++) {
        int64_t i = job->flags & LINALG_ADJOINT ? job->count - 1 - step : step;
        if (pivots[i] >= 1 && pivots[i] <= b.rows) swap_rows(job, row(b, i), row(b, pivots[i] - 1), b.columns);
    }
}

/* ---- LU ---- */

typedef struct lu_state {
    submatrix a;
    submatrix panel; /* room for the columns of a leaf, as rows */
    int32_t *pivots, *info;
} lu_state;

/* Factors some columns that all earlier columns have already updated. It swaps whole rows of the matrix. */
static void factor_leaf(const linalg_job *job, const lu_state *lu, int64_t first, int64_t width) {
    int64_t height = lu->a.rows - first;
    submatrix leaf = block_part(lu->a, first, first, height, width), panel = block_part(lu->panel, 0, 0, width, height);
    transpose(panel, leaf, false);
    for (int64_t j = 0; j < width; j++) {
        element *column = row(panel, j);
        for (int64_t i = 1; i < j; i++) subtract_rows(job, column + i, column, panel.data + i, panel.pitch, i, 1);
        subtract_rows(job, column + j, column, panel.data + j, panel.pitch, j, height - j);

        int64_t pivot = job->flags & LINALG_NO_PIVOTING ? j : j + find_pivot(column + j, height - j, 1);
        lu->pivots[first + j] = (int32_t)(first + pivot + 1);
        for (int64_t k = 0; k < width; k++) swap_elements(row(panel, k) + j, row(panel, k) + pivot);
        if (width < lu->a.columns) swap_rows(job, row(lu->a, first + j), row(lu->a, first + pivot), lu->a.columns);
        if (column[j] != 0) {
            divide_row(job, column + j + 1, column[j], height - j - 1);
        } else if (*lu->info == 0) {
            *lu->info = (int32_t)(first + j + 1);
        }
    }
    transpose(leaf, panel, false);
}

/* Applies `width` factored columns to the `later` ones that follow them. */
static void eliminate(const linalg_job *job, submatrix a, int64_t first, int64_t width, int64_t later) {
    int64_t next = first + width, below = a.rows - next;
    submatrix upper = block_part(a, first, next, width, later);
    solve_triangle(job, block_part(a, first, first, width, width), upper, LINALG_UNIT_DIAGONAL);
    subtract_product(job, block_part(a, next, next, below, later), block_part(a, next, first, below, width), upper);
}

static void factor_columns(const linalg_job *job, const lu_state *lu, int64_t first, int64_t width) {
    if (width <= LEAF_SIZE) {
        factor_leaf(job, lu, first, width);
        return;
    }
    int64_t half = split_point(width);
    factor_columns(job, lu, first, half);
    eliminate(job, lu->a, first, half, width - half);
    factor_columns(job, lu, first + half, width - half);
}

/* A small square matrix is factored where it lies. With a constant n, its loops unroll. */
static KEEL_INLINE void factor_small(element *a, int64_t n, int32_t *pivots, int32_t *info) {
    KEEL_UNROLL
    for (int64_t j = 0; j < n; j++) {
        int64_t pivot = j + find_pivot(a + j * n + j, n - j, n);
        pivots[j] = (int32_t)(pivot + 1);
        KEEL_UNROLL
        for (int64_t k = 0; k < n; k++) swap_elements(a + j * n + k, a + pivot * n + k);
        const element *top = a + j * n;
        if (top[j] == 0 && *info == 0) *info = (int32_t)(j + 1);
        element divisor = top[j] == 0 ? 1 : top[j];
        for (int64_t i = j + 1; i < n; i++) {
            element *below = a + i * n, factor = below[j] /= divisor;
            KEEL_UNROLL
            for (int64_t k = j + 1; k < n; k++) below[k] -= factor * top[k];
        }
    }
}

/* False for a matrix that has no such kernel. */
static bool factor_if_small(const linalg_job *job, const lu_state *lu) {
    if (IS_COMPLEX || job->rows != job->columns || job->flags & LINALG_NO_PIVOTING) return false;
    switch (job->rows) {
    case 2: factor_small(lu->a.data, 2, lu->pivots, lu->info); return true;
    case 3: factor_small(lu->a.data, 3, lu->pivots, lu->info); return true;
    case 4: factor_small(lu->a.data, 4, lu->pivots, lu->info); return true;
    case 5: factor_small(lu->a.data, 5, lu->pivots, lu->info); return true;
    case 6: factor_small(lu->a.data, 6, lu->pivots, lu->info); return true;
    case 7: factor_small(lu->a.data, 7, lu->pivots, lu->info); return true;
    case 8: factor_small(lu->a.data, 8, lu->pivots, lu->info); return true;
    default: return false;
    }
}

static void run_lu(linalg_job *job) {
    int64_t least = min_i64(job->rows, job->columns);
    submatrix panel = take_block(job, min_i64(least, LEAF_SIZE), job->rows + LEAF_SIZE);
    if (!job->scratch) return;
    lu_state lu = {copy_of_input(job), panel, job->results[1], job->results[2]};
    *lu.info = 0;
    if (factor_if_small(job, &lu)) return;
    factor_columns(job, &lu, 0, least);
    if (least < job->columns) eliminate(job, lu.a, 0, least, job->columns - least);
}

/* ---- Cholesky ---- */

/* Reads the upper triangle, and leaves L in the lower one and its adjoint in the upper, so that no product needs a
 * transposed operand. Returns the order of the first minor that is not positive definite, or 0. */
static int64_t factor_cholesky(const linalg_job *job, submatrix a) {
    int64_t n = a.rows, half = split_point(n);
    if (n <= LEAF_SIZE) {
        for (int64_t j = 0; j < n; j++) {
            element *upper = row(a, j) + j;
            subtract_rows(job, upper, row(a, j), a.data + j, a.pitch, j, n - j);
            if (!(real_part(upper[0]) > 0)) return j + 1;
            upper[0] = (real)sqrt(real_part(upper[0]));
            divide_by_real(job, upper + 1, real_part(upper[0]), n - j - 1);
            for (int64_t i = j + 1; i < n; i++) row(a, i)[j] = conjugate(row(a, j)[i]);
        }
        return 0;
    }
    submatrix corner = block_part(a, 0, 0, half, half), rest = block_from(a, half, half);
    submatrix upper = block_part(a, 0, half, half, n - half), lower = block_part(a, half, 0, n - half, half);
    int64_t failure = factor_cholesky(job, corner);
    if (failure) return failure;
    solve_triangle(job, corner, upper, 0);
    transpose(lower, upper, true);
    subtract_upper_product(job, rest, lower, upper);
    failure = factor_cholesky(job, rest);
    return failure ? half + failure : 0;
}

static void run_cholesky(linalg_job *job) {
    if (!job->scratch) return;
    int64_t n = job->rows;
    submatrix input = dense_block(job->inputs[0], n, n), a = copy_of_input(job);
    for (int64_t top = 0; top < n; top += LEAF_SIZE) {
        int64_t end = min_i64(top + LEAF_SIZE, n);
        transpose(block_part(a, 0, top, end, end - top), block_part(input, top, 0, end - top, end), true);
    }
    *(int32_t *)job->results[1] = (int32_t)factor_cholesky(job, a);
    for (int64_t i = 0; i < n; i++) clear_row(row(a, i) + i + 1, n - i - 1);
}
