/* The kernels that sort, select, search and compact, beside guard pages. */
#include "backends/cpu/movement/kernels.h"
#include "support/site_views.h"
#include "support/test.h"

static keel_dtype random_dtype(uint64_t *seed) {
    keel_dtype dtype = (keel_dtype)site_random(seed, 1, DTYPE_COUNT - 1);
    return dtype_is_complex(dtype) ? KEEL_FLOAT32 : dtype;
}

/* With few ties or with many, and now and then with NaN. */
static site_tensor random_keys(uint64_t *seed, keel_dtype dtype, tensor_shape shape) {
    site_tensor x =
        site_chance(seed, 2) ? site_tensor_new(dtype, shape, NULL) : site_random_view(seed, dtype, shape, true);
    int64_t reach = (int64_t)1 << site_random(seed, 0, 40);
    if (!dtype_is_float(dtype)) {
        site_fill_integers(&x, seed, dtype == KEEL_BOOL ? 0 : -reach, dtype == KEEL_BOOL ? 1 : reach);
        return x;
    }
    site_fill_uniform(&x, seed, site_chance(seed, 2) ? -3 : 2.99999, 3);
    if (site_chance(seed, 3)) site_add_non_finite(&x, seed, 4);
    return x;
}

static site_case random_lines(uint64_t *seed, ir_axis_attrs *attrs) {
    tensor_shape shape = SHAPE(site_random(seed, 1, 3), site_random(seed, 1, 3), site_random(seed, 1, 2));
    attrs->axis = (int32_t)site_random(seed, 0, 2);
    shape.dims[attrs->axis] = site_random(seed, 1, 1 << site_random(seed, 2, 12));
    site_case c = {IR_ARGSORT, {.along = attrs}, .input_count = 1, .dtype = KEEL_INT64, .shape = shape};
    c.inputs[0] = random_keys(seed, random_dtype(seed), shape);
    return c;
}

static int64_t offset_of(const site_tensor *t, int64_t position) {
    int64_t offset = 0;
    for (int axis = t->layout.shape.rank - 1; axis >= 0; position /= t->layout.shape.dims[axis--]) {
        offset += position % t->layout.shape.dims[axis] * t->layout.strides[axis];
    }
    return offset;
}

/* By its row-major position. */
static double element(const site_tensor *t, int64_t position) { return site_get(t, offset_of(t, position)); }

static site_result blank_result(const site_case *c) {
    return (site_result){.output = site_tensor_new(c->dtype, c->shape, NULL)};
}

static void expect_and_free(const cpu_kernel *kernel, site_case *c, site_result *expected) {
    site_expect((const cpu_kernel *[]){kernel, NULL}, c, expected, 0, 0);
    site_tensor_free(&expected->output);
    site_case_free(c);
}

static void sorts_match_the_reference_in_their_ties_too(void **state) {
    (void)state;
    uint64_t seed = 1;
    for (int trial = 0; trial < 300; trial++) {
        ir_axis_attrs attrs = {.descending = site_chance(&seed, 2), .is_topk = site_chance(&seed, 2)};
        site_case c = random_lines(&seed, &attrs);
        c.shape.dims[attrs.axis] = max_i64(c.shape.dims[attrs.axis] >> (3 * (trial % 4)), 1);
        site_check(cpu_vector_kernels, &c, 0, 0);
        site_case_free(&c);
    }
}

static void selection_agrees_with_a_whole_sort(void **state) {
    (void)state;
    uint64_t seed = 2;
    for (int trial = 0; trial < 150; trial++) {
        ir_axis_attrs attrs = {0};
        site_case c = random_lines(&seed, &attrs);
        site_result sorted = site_run_reference(&c);
        int64_t count = c.shape.dims[attrs.axis], inner = shape_count_range(&c.shape, attrs.axis + 1, c.shape.rank);
        int64_t kept = c.shape.dims[attrs.axis] = site_random(&seed, 1, 3);
        c.op = IR_ARGSELECT;
        c.inputs[c.input_count++] = site_random_view(&seed, KEEL_INT64, c.shape, true);
        site_fill_integers(&c.inputs[1], &seed, -2, count + 1);
        site_result expected = blank_result(&c);
        for (int64_t i = 0; i < shape_count(&c.shape); i++) {
            int64_t rank = min_i64(max_i64((int64_t)element(&c.inputs[1], i), 0), count - 1);
            site_set(&expected.output, i,
                     site_get(&sorted.output, (i / inner / kept * count + rank) * inner + i % inner));
        }
        site_tensor_free(&sorted.output);
        expect_and_free(&argselect_kernel, &c, &expected);
    }
}

static void dense_ranks_rise_with_each_distinct_value(void **state) {
    (void)state;
    uint64_t seed = 3;
    for (int trial = 0; trial < 100; trial++) {
        site_case c = {IR_ARGSORT, {.along = &(ir_axis_attrs){0}}, .input_count = 1, .dtype = KEEL_INT64};
        c.shape = SHAPE(site_random_size(&seed, 2000));
        keel_dtype dtype = random_dtype(&seed);
        c.inputs[0] =
            random_keys(&seed, dtype == KEEL_UINT64 ? KEEL_INT64 : dtype, c.shape); /* a double must hold it */
        site_result sorted = site_run_reference(&c), expected = blank_result(&c);
        for (int64_t i = 1, rank = 0; i < c.shape.dims[0]; i++) {
            int64_t at = (int64_t)site_get(&sorted.output, i), before = (int64_t)site_get(&sorted.output, i - 1);
            rank += element(&c.inputs[0], at) != element(&c.inputs[0], before);
            site_set(&expected.output, at, (double)rank);
        }
        site_tensor_free(&sorted.output);
        c.op = IR_DENSE_RANK;
        expect_and_free(&dense_rank_kernel, &c, &expected);
    }
}

static void search_takes_the_steps_of_a_binary_search_on_any_data(void **state) {
    (void)state;
    uint64_t seed = 4;
    for (int64_t trial = 0; trial < 100; trial++) {
        int64_t after_equals = trial % 2, rows = site_random(&seed, 1, 3), length = site_random_size(&seed, 300);
        site_case c = {IR_SEARCH, {.index = &after_equals}, .input_count = 2, .dtype = KEEL_INT64};
        c.shape = SHAPE(rows, site_random_size(&seed, 600));
        keel_dtype dtype = random_dtype(&seed);
        c.inputs[0] = random_keys(&seed, dtype == KEEL_UINT64 ? KEEL_INT64 : dtype, SHAPE(rows, length));
        c.inputs[1] = random_keys(&seed, c.inputs[0].dtype, c.shape);
        site_result expected = blank_result(&c);
        for (int64_t i = 0; i < shape_count(&c.shape); i++) {
            int64_t low = 0, high = length;
            while (low < high) {
                int64_t middle = (low + high) / 2;
                double pivot = element(&c.inputs[0], i / c.shape.dims[1] * length + middle),
                       x = element(&c.inputs[1], i);
                bool goes_left = after_equals ? pivot > x : pivot >= x;
                low = goes_left ? low : middle + 1;
                high = goes_left ? middle : high;
            }
            site_set(&expected.output, i, (double)low);
        }
        expect_and_free(&search_kernel, &c, &expected);
    }
}

static void nonzero_fills_its_result_and_no_more(void **state) {
    (void)state;
    uint64_t seed = 5;
    for (int trial = 0; trial < 100; trial++) {
        int rank = (int)site_random(&seed, 1, 4);
        tensor_shape shape = site_random_shape(&seed, rank, trial % 5 ? 500 : 60000);
        site_case c = {IR_NONZERO, .input_count = 1, .dtype = KEEL_INT64};
        c.shape = SHAPE(site_random(&seed, 1, shape_count(&shape)), rank);
        c.inputs[0] = site_random_view(&seed, KEEL_BOOL, shape, true);
        site_fill_integers(&c.inputs[0], &seed, trial % 7 == 0, 1);
        site_result expected = blank_result(&c);
        site_fill_integers(&expected.output, &seed, -1, -1);
        for (int64_t i = 0, found = 0; i < shape_count(&shape) && found < c.shape.dims[0]; i++) {
            if (element(&c.inputs[0], i) == 0) continue;
            for (int axis = 0; axis < rank; axis++) {
                int64_t coordinate = i / shape_count_range(&shape, axis + 1, rank) % shape.dims[axis];
                site_set(&expected.output, found * rank + axis, (double)coordinate);
            }
            found++;
        }
        expect_and_free(&nonzero_kernel, &c, &expected);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sorts_match_the_reference_in_their_ties_too),
        cmocka_unit_test(selection_agrees_with_a_whole_sort),
        cmocka_unit_test(dense_ranks_rise_with_each_distinct_value),
        cmocka_unit_test(search_takes_the_steps_of_a_binary_search_on_any_data),
        cmocka_unit_test(nonzero_fills_its_result_and_no_more),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
