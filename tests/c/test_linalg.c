/* Each routine of IR_LINALG against its defining property, in every element type, at sizes on both sides of each block
 * size. Every buffer ends at a guard page. PyTorch's conventions are tested in tests/python/test_linalg.py. */
#include <complex.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "backends/cpu/contraction/kernels.h"
#include "ir/linalg.h"
#include "support/graph_fixture.h"
#include "support/guarded.h"
#include "support/random.h"
#include "support/test.h"

typedef double _Complex number;

/* Any tensor of one matrix. A vector has one row. */
typedef struct dense {
    int64_t rows, columns;
    number *at;
} dense;

typedef struct trial {
    fixture *f;
    const cpu_kernel *kernel;
    keel_dtype dtype;
    int threads;
    test_random random;
    int *polls_left; /* if it is set, the run must be cancelled when this reaches 0 */
} trial;

static dense zeros(trial *t, int64_t rows, int64_t columns) {
    dense a = {rows, columns, ir_alloc(&t->f->builder, (size_t)(rows * columns), sizeof(number))};
    assert_non_null(a.at);
    return a;
}

static number *element(dense a, int64_t i, int64_t j) { return a.at + i * a.columns + j; }

static dense drawn(trial *t, int64_t rows, int64_t columns) {
    dense a = zeros(t, rows, columns);
    for (int64_t i = 0; i < rows * columns; i++) {
        a.at[i] = (double)random_int(&t->random, -1024, 1024) / 1024;
        if (dtype_is_complex(t->dtype)) a.at[i] += I * ((double)random_int(&t->random, -1024, 1024) / 1024);
    }
    return a;
}

static dense flipped(trial *t, dense a, bool conjugates) {
    dense b = zeros(t, a.columns, a.rows);
    for (int64_t i = 0; i < a.rows * a.columns; i++)
        *element(b, i % a.columns, i / a.columns) = conjugates ? conj(a.at[i]) : a.at[i];
    return b;
}

static dense times(trial *t, dense a, dense b) {
    dense c = zeros(t, a.rows, b.columns);
    for (int64_t i = 0; i < a.rows * a.columns; i++) {
        for (int64_t j = 0; j < b.columns; j++)
            *element(c, i / a.columns, j) += a.at[i] * *element(b, i % a.columns, j);
    }
    return c;
}

/* With ones if there are no values. */
static dense diagonal(trial *t, int64_t n, const number *values) {
    dense a = zeros(t, n, n);
    for (int64_t i = 0; i < n; i++) *element(a, i, i) = values ? values[i] : 1;
    return a;
}

/* The first rows and columns of the upper triangle, or of the lower one with ones on its diagonal. */
static dense triangle(trial *t, dense a, int64_t rows, int64_t columns, bool is_upper) {
    dense b = zeros(t, rows, columns);
    for (int64_t i = 0; i < rows; i++) {
        for (int64_t j = 0; j < columns; j++) *element(b, i, j) = (j >= i) == is_upper ? *element(a, i, j) : i == j;
    }
    return b;
}

static void assert_near(const trial *t, dense actual, dense expected) {
    assert_true(actual.rows == expected.rows && actual.columns == expected.columns);
    double largest = 1, epsilon = dtype_real(t->dtype) == KEEL_FLOAT32 ? 0x1p-23 : 0x1p-52;
    for (int64_t i = 0; i < actual.rows * actual.columns; i++) largest = fmax(largest, cabs(expected.at[i]));
    double allowed = 50 * (double)max_i64(actual.rows, actual.columns) * epsilon * largest;
    for (int64_t i = 0; i < actual.rows * actual.columns; i++)
        assert_true(cabs(actual.at[i] - expected.at[i]) <= allowed);
}

/* ---- Running a routine ---- */

static guarded_buffer stored(dense a, ir_value x, bool is_complex) {
    guarded_buffer buffer = guarded_alloc(ir_bytes(x), GUARD_AFTER);
    for (int64_t i = 0; i < ir_count(x); i++) {
        number z = a.at[is_complex ? i / 2 : i];
        scalar part = scalar_cast((scalar){.f = is_complex && i % 2 ? cimag(z) : creal(z)}, KEEL_FLOAT64, x->dtype);
        scalar_store((char *)buffer.data + (size_t)i * keel_dtype_size(x->dtype), x->dtype, part);
    }
    return buffer;
}

static dense loaded(trial *t, const char *data, ir_value x) {
    dense a = zeros(t, ir_dim(x, -2), ir_dim(x, -1));
    keel_dtype dtype = dtype_real(x->dtype);
    int64_t parts = ir_is_complex(x) ? 2 : 1;
    for (int64_t i = 0; i < parts * ir_count(x); i++) {
        double part = scalar_cast(scalar_load(data + (size_t)i * keel_dtype_size(dtype), dtype), dtype, KEEL_FLOAT64).f;
        a.at[i / parts] += i % parts ? I * part : part;
    }
    return a;
}

typedef struct outcome {
    dense results[LINALG_MAX_RESULTS];
} outcome;

static keel_status count_down(void *context, keel_error *err) {
    (void)err;
    return --*(int *)context > 0 ? KEEL_OK : KEEL_ERROR_CANCELLED;
}

static void run_kernel(trial *t, ir_value node, const void *const *inputs, void *const *outputs) {
    cpu_operand operands[LINALG_MAX_INPUTS] = {0};
    for (int i = 0; i < LINALG_MAX_INPUTS && node->inputs[i]; i++) {
        operands[i] = (cpu_operand){node->inputs[i]->dtype, layout_dense(&node->inputs[i]->shape, NULL)};
    }
    isa_level isa = (isa_level)random_int(&t->random, 0, ISA_COUNT - 1);
    while (!system_has_isa(isa)) isa--;
    cpu_site site = {IR_LINALG,  node->attrs,          .inputs = operands, .input_count = LINALG_MAX_INPUTS,
                     .isa = isa, .threads = t->threads};
    cpu_prepared prepared = {0};
    assert_true(t->kernel->prepare(&site, &t->f->graph.memory, &prepared));
    guarded_buffer scratch = guarded_alloc(prepared.scratch_bytes, GUARD_AFTER);
    team workers;
    pool_retain();
    team_begin(&workers, t->threads);
    cpu_call call = {prepared.params, inputs, outputs[0], outputs + 1, scratch.data, &workers};
    if (t->polls_left) call.cancel = (cancellation){count_down, t->polls_left};
    assert_int_equal(t->kernel->run(&call), t->polls_left ? KEEL_ERROR_CANCELLED : KEEL_OK);
    team_end(&workers);
    pool_release();
    guarded_free(&scratch);
}

static outcome run(trial *t, linalg_routine routine, uint32_t flags, int count, const dense *given) {
    ir_builder *b = &t->f->builder;
    ir_value inputs[LINALG_MAX_INPUTS], results[LINALG_MAX_RESULTS];
    for (int i = 0; i < count; i++) {
        bool is_pivots = (routine == LINALG_SWAP_ROWS && i == 1) || (routine == LINALG_SOLVE_LDL && i == 2);
        tensor_shape shape = is_pivots || i == 2 ? SHAPE(given[i].columns) : SHAPE(given[i].rows, given[i].columns);
        inputs[i] = ir_input(b, i, is_pivots ? KEEL_INT32 : t->dtype, shape);
    }
    ir_linalg(b, routine, flags, inputs, results);
    assert_int_equal(b->status, KEEL_OK);
    ir_value node = ir_view_base(ir_pairs(b, results[0]))->inputs[0];

    guarded_buffer buffers[LINALG_MAX_INPUTS + LINALG_MAX_RESULTS];
    void *pointers[COUNT_OF(buffers)] = {0}, **outputs = pointers + LINALG_MAX_INPUTS;
    for (int i = 0; i < count; i++) {
        buffers[i] = stored(given[i], node->inputs[i], ir_is_complex(inputs[i]));
        pointers[i] = buffers[i].data;
    }
    ir_type type;
    for (int i = 0; ir_primitives[IR_LINALG].result_type(node, i, &type); i++) {
        buffers[LINALG_MAX_INPUTS + i] = guarded_alloc(ir_bytes(results[i]), GUARD_AFTER);
        outputs[i] = buffers[LINALG_MAX_INPUTS + i].data;
    }
    run_kernel(t, node, (const void *const *)pointers, outputs);
    outcome o = {0};
    for (int i = 0; i < LINALG_MAX_RESULTS && outputs[i]; i++) o.results[i] = loaded(t, outputs[i], results[i]);
    for (size_t i = 0; i < COUNT_OF(buffers); i++) {
        if (pointers[i]) guarded_free(&buffers[i]);
    }
    return o;
}

/* ---- The properties, for m >= n ---- */

static void check_lu(trial *t, dense a) {
    int64_t k = min_i64(a.rows, a.columns);
    outcome o = run(t, LINALG_LU, 0, 1, &a);
    dense product =
        times(t, triangle(t, o.results[0], a.rows, k, false), triangle(t, o.results[0], k, a.columns, true));
    assert_near(t, run(t, LINALG_SWAP_ROWS, LINALG_ADJOINT, 2, (dense[]){product, o.results[1]}).results[0], a);
}

static void check_triangular(trial *t, int64_t m, int64_t n) {
    dense a = drawn(t, m, n), b = drawn(t, n, m), gram = times(t, flipped(t, a, true), a);
    check_lu(t, a);
    check_lu(t, b);
    for (int64_t i = 0; i < n; i++) *element(gram, i, i) += (double)n;
    dense l = run(t, LINALG_CHOLESKY, 0, 1, &gram).results[0], u = flipped(t, l, true);
    assert_near(t, times(t, l, u), gram);
    assert_near(t, times(t, l, run(t, LINALG_SOLVE_TRIANGULAR, 0, 2, (dense[]){b, l}).results[0]), b);
    b = drawn(t, n, 1);
    assert_near(t, times(t, u, run(t, LINALG_SOLVE_TRIANGULAR, LINALG_UPPER, 2, (dense[]){b, u}).results[0]), b);
}

static dense symmetric(trial *t, int64_t n, bool conjugates) {
    dense a = drawn(t, n, n), mirror = flipped(t, a, conjugates);
    for (int64_t i = 0; i < n * n; i++) a.at[i] += mirror.at[i];
    return a;
}

static void check_ldl(trial *t, int64_t n, uint32_t flags) {
    dense a = symmetric(t, n, flags & LINALG_HERMITIAN), b = times(t, a, drawn(t, n, 3));
    outcome o = run(t, LINALG_LDL, flags, 1, (dense[]){flipped(t, a, false)});
    assert_near(t, times(t, a, run(t, LINALG_SOLVE_LDL, flags, 3, (dense[]){b, o.results[0], o.results[1]}).results[0]),
                b);
}

static void check_qr(trial *t, dense columns) {
    int64_t k = min_i64(columns.rows, columns.columns);
    outcome o = run(t, LINALG_QR, 0, 1, &columns);
    dense r = flipped(t, triangle(t, flipped(t, o.results[0], false), columns.columns, columns.rows, true), false);
    dense reflectors = {k, columns.columns, o.results[0].at};
    assert_near(t, run(t, LINALG_APPLY_Q, 0, 3, (dense[]){r, reflectors, o.results[1]}).results[0], columns);
    assert_near(t, run(t, LINALG_APPLY_Q, LINALG_ADJOINT, 3, (dense[]){columns, reflectors, o.results[1]}).results[0],
                r);
}

static void assert_orthonormal_rows(trial *t, dense a) {
    assert_near(t, times(t, a, flipped(t, a, true)), diagonal(t, a.rows, NULL));
}

/* Each row of `vectors` times a' is its value times the same row of `images`. */
static void assert_maps(trial *t, dense vectors, dense transposed, dense values, dense images) {
    images.rows = values.columns;
    assert_near(t, times(t, vectors, transposed), times(t, diagonal(t, values.columns, values.at), images));
}

static void check_iterative(trial *t, int64_t m, int64_t n) {
    dense a = symmetric(t, n, true);
    outcome o = run(t, LINALG_EIGH, LINALG_VECTORS, 1, &a);
    assert_maps(t, o.results[2], a, o.results[0], o.results[2]);
    assert_orthonormal_rows(t, o.results[2]);
    assert_near(t, run(t, LINALG_EIGH, 0, 1, &a).results[0], o.results[0]);

    a = drawn(t, n, m);
    o = run(t, LINALG_SVD, LINALG_VECTORS | (n % 2 ? LINALG_FULL : LINALG_ADJOINT), 1, &a);
    assert_maps(t, o.results[3], a, o.results[0], o.results[2]);
    assert_orthonormal_rows(t, o.results[2]);
    assert_orthonormal_rows(t, o.results[3]);
    assert_near(t, run(t, LINALG_SVD, 0, 1, &a).results[0], o.results[0]);

    a = drawn(t, n, n);
    o = run(t, LINALG_EIG, LINALG_VECTORS, 1, &a);
    assert_maps(t, o.results[2], flipped(t, a, false), o.results[0], o.results[2]);
    assert_near(t, run(t, LINALG_EIG, 0, 1, &a).results[0], o.results[0]);
    for (int64_t i = 0; i < n; i++) o.results[0].at[i] = cexp(o.results[0].at[i]);
    assert_maps(t, o.results[2], flipped(t, run(t, LINALG_EXP, 0, 1, &a).results[0], false), o.results[0],
                o.results[2]);
}

static const keel_dtype dtypes[] = {KEEL_FLOAT32, KEEL_FLOAT64, KEEL_COMPLEX64, KEEL_COMPLEX128};

static void each_routine_has_its_defining_property(void **state) {
    static const int64_t sizes[][2] = {{1, 1}, {5, 1}, {2, 2}, {4, 3}, {9, 8}, {17, 17}, {41, 32}, {70, 67}};
    for (size_t i = 0; i < COUNT_OF(sizes) * COUNT_OF(dtypes); i++) {
        int64_t m = sizes[i / COUNT_OF(dtypes)][0], n = sizes[i / COUNT_OF(dtypes)][1];
        const cpu_kernel *kernel = n == 17 ? cpu_reference_kernel(IR_LINALG) : &linalg_kernel;
        trial t = {*state, kernel, dtypes[i % COUNT_OF(dtypes)], 1, {i}};
        check_triangular(&t, m, n);
        check_ldl(&t, n, 0);
        check_ldl(&t, n, LINALG_HERMITIAN);
        check_qr(&t, drawn(&t, n, m));
        check_qr(&t, drawn(&t, m, n));
        if (dtype_real(t.dtype) == KEEL_FLOAT64) check_iterative(&t, m, n);
    }
}

static void a_team_shares_products_that_pass_their_limits(void **state) {
    for (size_t i = 0; i < COUNT_OF(dtypes); i++) {
        trial t = {*state, &linalg_kernel, dtypes[i], 3, {i}};
        check_lu(&t, drawn(&t, 33, 600));
        check_qr(&t, drawn(&t, 66, 270));
    }
}

static void nothing_hangs_or_strays_on_data_that_is_not_finite(void **state) {
    static const linalg_routine routines[] = {LINALG_LU,   LINALG_CHOLESKY, LINALG_LDL, LINALG_QR,
                                              LINALG_EIGH, LINALG_EIG,      LINALG_SVD, LINALG_EXP};
    for (size_t i = 0; i < 4 * COUNT_OF(routines); i++) {
        trial t = {*state, &linalg_kernel, i % 2 ? KEEL_FLOAT64 : KEEL_COMPLEX128, 1, {i}};
        dense a = drawn(&t, 20, 20);
        *element(a, 3, 7) = *element(a, 7, 3) = i / 2 % 2 ? NAN : INFINITY;
        outcome o = run(&t, routines[i / 4], LINALG_VECTORS, 1, &a);
        if (routines[i / 4] >= LINALG_EIGH) assert_true(isnan(creal(o.results[0].at[0])));
    }
}

/* The first poll comes before the matrix, so the others are inside the routine. */
static void a_cancelled_routine_stops(void **state) {
    static const struct {
        linalg_routine routine;
        int size, polls;
    } cases[] = {{LINALG_LU, 260, 2},   {LINALG_CHOLESKY, 380, 2}, {LINALG_QR, 260, 2},  {LINALG_EXP, 130, 2},
                 {LINALG_EIGH, 170, 2}, {LINALG_EIGH, 170, 3},     {LINALG_SVD, 170, 2}, {LINALG_SVD, 170, 3},
                 {LINALG_EIG, 170, 2},  {LINALG_EIG, 170, 5}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        int polls_left = cases[i].polls;
        trial t = {*state, &linalg_kernel, KEEL_FLOAT64, 1 + (int)(i % 2), {i}, &polls_left};
        dense a = drawn(&t, cases[i].size, cases[i].size);
        for (int64_t j = 0; cases[i].routine == LINALG_CHOLESKY && j < a.rows; j++) *element(a, j, j) = cases[i].size;
        run(&t, cases[i].routine, LINALG_VECTORS, 1, &a);
        assert_int_equal(polls_left, 0);
    }
}

static void pivots_out_of_range_swap_nothing(void **state) {
    trial t = {*state, &linalg_kernel, KEEL_FLOAT32, 1, {1}};
    dense b = drawn(&t, 4, 9), pivots = {1, 4, (number[]){0, 5, INT32_MAX, INT32_MIN}};
    assert_near(&t, run(&t, LINALG_SWAP_ROWS, 0, 2, (dense[]){b, pivots}).results[0], b);
    assert_near(&t, run(&t, LINALG_SOLVE_LDL, 0, 3, (dense[]){b, diagonal(&t, 4, NULL), pivots}).results[0], b);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(each_routine_has_its_defining_property, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_team_shares_products_that_pass_their_limits, set_up, tear_down),
        cmocka_unit_test_setup_teardown(nothing_hangs_or_strays_on_data_that_is_not_finite, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_cancelled_routine_stops, set_up, tear_down),
        cmocka_unit_test_setup_teardown(pivots_out_of_range_swap_nothing, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
