/* Householder reflectors, I - tau v v^H with v[0] = 1, and QR. A block here holds a column of its matrix in each row.
 */

/* Finds the reflector whose adjoint takes x to a real multiple of the first unit vector. That multiple replaces x[0],
 * and v the rest. Returns tau. */
static element make_reflector(const linalg_job *job, element *x, int64_t n) {
    double tail = euclidean_norm(x + 1, n - 1, 1);
    if (tail == 0 && imaginary_part(x[0]) == 0) return 0;
    real beta = (real)-copysign(hypot(magnitude(x[0]), tail), real_part(x[0]));

    /* Subnormal numbers have too few digits to keep the reflector unitary, and near overflow x[0] - beta is infinite.
     */
    const real smallest = REAL_MIN / REAL_EPSILON;
    real scale = fabs(beta) < smallest ? smallest : fabs(beta) > 1 / smallest ? 4 : 1;
    if (scale != 1) {
        divide_by_real(job, x, scale, n);
        beta = (real)-copysign(euclidean_norm(x, n, 1), real_part(x[0]));
    }
    element tau = (beta - x[0]) / beta;
    divide_row(job, x + 1, x[0] - beta, n - 1);
    x[0] = beta * scale;
    return tau;
}

/* Applies a reflector to each row of c. It does not read v[0]. */
static void reflect(const linalg_job *job, const element *v, element tau, submatrix c) {
    for (int64_t i = 0; tau != 0 && i < c.rows; i++) {
        element *y = row(c, i);
        element amount = tau * (y[0] + inner_product(job, v + 1, y + 1, c.columns - 1));
        y[0] -= amount;
        subtract_row(job, y + 1, amount, v + 1, c.columns - 1);
    }
}

/* This many reflectors are applied together, as two products, if there are at least as many vectors. */
#define PANEL_SIZE 32

/* A panel of reflectors is I + V Z^H. Without `v.rows` they are applied one at a time. */
typedef struct reflector_room {
    submatrix v, z, z_adjoint, amounts;
} reflector_room;

/* Takes scratch memory for applying `count` reflectors to at most `vectors` vectors of `length`. */
static reflector_room take_reflector_room(linalg_job *job, int64_t count, int64_t vectors, int64_t length) {
    reflector_room room = {0};
    if (min_i64(count, vectors) < PANEL_SIZE) return room;
    room.v = take_block(job, PANEL_SIZE, length);
    room.z = take_block(job, PANEL_SIZE, length);
    room.z_adjoint = take_block(job, length, PANEL_SIZE);
    room.amounts = take_block(job, vectors, PANEL_SIZE);
    return room;
}

static void apply_panel(const linalg_job *job, const reflector_room *room, submatrix reflectors, const element *tau,
                        submatrix c, bool adjoint) {
    int64_t count = reflectors.rows, length = c.columns;
    submatrix v = dense_block(room->v.data, count, length), z = dense_block(room->z.data, count, length);
    for (int64_t step = 0; step < count; step++) {
        int64_t j = adjoint ? step : count - 1 - step;
        clear_row(row(v, step), j);
        copy_row(row(v, step) + j, row(reflectors, j) + j, length - j);
        row(v, step)[j] = 1;

        element overlaps[PANEL_SIZE], factor = adjoint ? -tau[j] : -conjugate(tau[j]);
        for (int64_t p = 0; p < step; p++) overlaps[p] = -factor * inner_product(job, row(v, p), row(v, step), length);
        clear_row(row(z, step), length);
        subtract_row(job, row(z, step), -factor, row(v, step), length);
        subtract_rows(job, row(z, step), overlaps, z.data, z.pitch, step, length);
    }
    submatrix z_adjoint = dense_block(room->z_adjoint.data, length, count);
    submatrix amounts = dense_block(room->amounts.data, c.rows, count);
    transpose(z_adjoint, z, true);
    clear_block(amounts);
    subtract_product(job, amounts, c, z_adjoint);
    subtract_product(job, c, amounts, v);
}

/* Applies Q, the product of the reflectors, or its adjoint, to each row of c. Reflector j starts in column j. */
static void apply_reflectors(const linalg_job *job, const reflector_room *room, submatrix reflectors,
                             const element *tau, submatrix c, bool adjoint) {
    int64_t size = room->v.rows > 0 && c.rows >= PANEL_SIZE ? PANEL_SIZE : 1, panels = ceil_div(reflectors.rows, size);
    for (int64_t step = 0; step < panels; step++) {
        int64_t j = (adjoint ? step : panels - 1 - step) * size;
        submatrix panel = block_part(reflectors, j, j, min_i64(size, reflectors.rows - j), c.columns - j);
        if (panel.rows == 1) {
            reflect(job, panel.data, adjoint ? conjugate(tau[j]) : tau[j], block_from(c, 0, j));
        } else {
            apply_panel(job, room, panel, tau + j, block_from(c, 0, j), adjoint);
        }
    }
}

static void run_qr(linalg_job *job) {
    int64_t count = min_i64(job->rows, job->columns);
    reflector_room room = take_reflector_room(job, count, job->rows, job->columns);
    if (!job->scratch) return;
    submatrix a = copy_of_input(job);
    element *tau = job->results[1];
    for (int64_t first = 0; first < count; first += PANEL_SIZE) {
        submatrix panel = block_part(a, first, first, min_i64(PANEL_SIZE, count - first), a.columns - first);
        for (int64_t j = 0; j < panel.rows; j++) {
            element *v = row(panel, j) + j;
            tau[first + j] = make_reflector(job, v, panel.columns - j);
            reflect(job, v, conjugate(tau[first + j]), block_from(panel, j + 1, j));
        }
        apply_reflectors(job, &room, panel, tau + first, block_from(a, first + panel.rows, first), true);
    }
}

static void run_apply_q(linalg_job *job) {
    reflector_room room = take_reflector_room(job, job->count, job->rows, job->columns);
    if (!job->scratch) return;
    submatrix reflectors = dense_block(job->inputs[1], job->count, job->columns);
    apply_reflectors(job, &room, reflectors, job->inputs[2], copy_of_input(job), job->flags & LINALG_ADJOINT);
}
