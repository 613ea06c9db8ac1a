/* The matrix exponential, by scaling and squaring with a Taylor polynomial. */

/* The polynomial is taken in groups of this many terms, by the method of Paterson and Stockmeyer. With a norm of at
 * most 1, what its 20 terms leave out is below 1 / 20!, or 4e-19. */
#define TAYLOR_GROUP 4
#define TAYLOR_TERMS 20

/* c = a b */
static void multiply(const linalg_job *job, submatrix c, submatrix a, submatrix b) {
    clear_row(c.data, c.rows * c.columns);
    subtract_product(job, c, a, b);
    job->kernels->negate(c.data, c.data, PARTS * c.rows * c.columns);
}

/* How often a finite matrix must be halved for the sums of its rows to be at most 1. */
static int count_halvings(submatrix a) {
    const int headroom = 64;
    double norm = 0, factor = ldexp(1, -headroom);
    for (int64_t i = 0; i < a.rows; i++) {
        double sum = 0;
        for (int64_t j = 0; j < a.columns; j++) sum += rough_magnitude(row(a, i)[j] * factor);
        norm = fmax(norm, sum);
    }
    return norm <= factor ? 0 : ilogb(norm) + headroom + 1;
}

static void run_exp(linalg_job *job) {
    int64_t n = job->rows;
    submatrix all_powers = take_block(job, TAYLOR_GROUP * n, n), spare = take_block(job, n, n);
    if (!job->scratch) return;
    submatrix sum = copy_of_input(job), first = block_rows(all_powers, 0, n);
    if (n == 1) {
        sum.data[0] = (element)(IS_COMPLEX ? cexp(sum.data[0]) : exp(real_part(sum.data[0])));
        return;
    }
    if (!isfinite(largest_part(sum))) {
        fill_with_nan(sum.data, PARTS * n * n);
        return;
    }
    int halvings = count_halvings(sum);
    double factor = ldexp(1, -halvings);
    for (int64_t i = 0; i < n * n; i++) first.data[i] = sum.data[i] * factor;
    for (int k = 1; k < TAYLOR_GROUP; k++) {
        multiply(job, block_rows(all_powers, k * n, n), block_rows(all_powers, (k - 1) * n, n), first);
    }

    element negated_coefficients[TAYLOR_TERMS] = {-1};
    for (int k = 1; k < TAYLOR_TERMS; k++) negated_coefficients[k] = negated_coefficients[k - 1] / k;
    clear_row(spare.data, n * n);
    for (int k = TAYLOR_TERMS - TAYLOR_GROUP; k >= 0; k -= TAYLOR_GROUP) {
        subtract_rows(job, spare.data, negated_coefficients + k + 1, first.data, n * n, TAYLOR_GROUP - 1, n * n);
        for (int64_t i = 0; i < n; i++) row(spare, i)[i] -= negated_coefficients[k];
        copy_row(sum.data, spare.data, n * n);
        if (k > 0) multiply(job, spare, sum, block_rows(all_powers, (TAYLOR_GROUP - 1) * n, n));
    }
    for (int i = 0; i < halvings && !job_is_interrupted(job, n * n); i++) {
        multiply(job, spare, sum, sum);
        copy_row(sum.data, spare.data, n * n);
    }
}
