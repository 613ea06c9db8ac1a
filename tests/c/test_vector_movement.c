/* The tuned copies, IR_CONCAT, IR_UPDATE, IR_GATHER, IR_SCATTER and IR_EMBEDDING_BAG, against the reference kernels. */
#include "backends/cpu/movement/kernels.h"
#include "support/site_views.h"
#include "support/test.h"

static keel_dtype random_width(uint64_t *seed) {
    static const keel_dtype dtypes[] = {KEEL_UINT8, KEEL_INT16, KEEL_INT32, KEEL_FLOAT32, KEEL_FLOAT32, KEEL_INT64};
    return dtypes[site_random(seed, 0, COUNT_OF(dtypes) - 1)];
}

static void add_input(site_case *c, uint64_t *seed, site_tensor input, int64_t low, int64_t high) {
    site_fill_integers(&input, seed, low, high);
    c->inputs[c->input_count++] = input;
}

/* The planner dictates a copy's order. This one leaves it row-major, and the input's varies instead. */
static bool choose_row_major(const cpu_site *site, cpu_layout_request *request) {
    (void)site;
    (void)request;
    return true;
}

static void check_copy(uint64_t *seed, site_tensor input) {
    cpu_kernel dictated = vector_copy_kernel;
    dictated.choose = choose_row_major;
    map_instruction code = {.opcode = MAP_INPUT, .dtype = (uint8_t)input.dtype};
    site_case c = {.op = IR_MAP, .program = {&code, 1}, .dtype = input.dtype, .shape = input.layout.shape};
    add_input(&c, seed, input, 0, 255);
    site_check((const cpu_kernel *[]){&dictated, NULL}, &c, 0, 0);
    site_case_free(&c);
}

static void copies_take_any_layout(void **state) {
    (void)state;
    uint64_t seed = 1;
    for (int trial = 0; trial < 400; trial++) {
        tensor_shape shape = site_random_shape(&seed, (int)site_random(&seed, 0, 5), trial % 10 ? 5000 : 100000);
        check_copy(&seed, site_random_view(&seed, random_width(&seed), shape, trial % 3 == 0));
    }
}

static void images_change_between_planar_and_channels_last(void **state) {
    (void)state;
    uint64_t seed = 2;
    axis_order swapped = {{0, 2, 1}};
    for (int64_t channels = 2; channels <= 5; channels++) {
        for (int64_t pixels = 3; pixels < 20000; pixels = pixels * 3 + 7) {
            check_copy(&seed, site_tensor_new(random_width(&seed), SHAPE(2, channels, pixels), &swapped));
            check_copy(&seed, site_tensor_new(random_width(&seed), SHAPE(2, pixels, channels), &swapped));
            check_copy(&seed, site_broadcast(random_width(&seed), SHAPE(2, pixels, channels), 1U << 2));
        }
    }
}

static void concat_joins_any_layouts(void **state) {
    (void)state;
    uint64_t seed = 3;
    for (int trial = 0; trial < 200; trial++) {
        tensor_shape part = site_random_shape(&seed, (int)site_random(&seed, 1, 4), trial % 10 ? 1000 : 30000);
        ir_axis_attrs attrs = {.axis = (int32_t)site_random(&seed, 0, part.rank - 1)};
        site_case c = {.op = IR_CONCAT, .attrs.along = &attrs, .dtype = random_width(&seed), .shape = part};
        int64_t longest = part.dims[attrs.axis] + 1;
        c.shape.dims[attrs.axis] = 0;
        for (int64_t parts = site_random(&seed, 2, 5); parts > 0; parts--) {
            part.dims[attrs.axis] = site_random(&seed, 1, longest);
            c.shape.dims[attrs.axis] += part.dims[attrs.axis];
            add_input(&c, &seed, site_random_view(&seed, c.dtype, part, true), 0, 255);
        }
        site_check(cpu_vector_kernels, &c, 0, 0);
        site_case_free(&c);
    }
}

static void channels_last_survives_concat_and_gather(void **state) {
    (void)state;
    axis_order channels_last = order_channels_last(4);
    ir_axis_attrs attrs = {.axis = 2};
    site_case c = {.op = IR_CONCAT, .attrs.along = &attrs, .dtype = KEEL_FLOAT32, .shape = SHAPE(1, 8, 10, 5)};
    for (int i = 0; i < 2; i++) c.inputs[c.input_count++] = site_tensor_new(c.dtype, SHAPE(1, 8, 5, 5), &channels_last);
    tensor_layout output = layout_dense(&c.shape, (axis_order[]){site_output_order(cpu_vector_kernels, &c)});
    assert_true(layout_is_dense(&output, &channels_last));

    c.op = IR_GATHER;
    site_tensor_free(&c.inputs[1]);
    c.inputs[1] = site_tensor_new(KEEL_INT64, SHAPE(10), NULL);
    output = layout_dense(&c.shape, (axis_order[]){site_output_order(cpu_vector_kernels, &c)});
    assert_true(layout_is_dense(&output, &channels_last));
    site_case_free(&c);
}

static void update_takes_any_layouts(void **state) {
    (void)state;
    uint64_t seed = 8;
    for (int trial = 0; trial < 150; trial++) {
        tensor_shape x = site_random_shape(&seed, (int)site_random(&seed, 1, 4), trial % 10 ? 2000 : 100000), part = x;
        ir_slice_attrs slice = {0};
        for (int a = 0; a < x.rank; a++) {
            slice.starts[a] = site_random(&seed, 0, x.dims[a] / 4);
            slice.steps[a] = 1 + site_chance(&seed, 4);
            part.dims[a] = ceil_div(x.dims[a] - slice.starts[a], slice.steps[a]);
        }
        site_case c = {.op = IR_UPDATE, .attrs.slice = &slice, .dtype = random_width(&seed), .shape = x};
        add_input(&c, &seed, site_random_view(&seed, c.dtype, x, false), 0, 255);
        add_input(&c, &seed, site_random_view(&seed, c.dtype, part, true), 0, 255);
        site_check(cpu_vector_kernels, &c, 0, 0);
        site_case_free(&c);
    }
}

/* An index of `shape` that changes only along one axis, where element i is (start + i * step / 4) modulo `size`. */
static site_tensor ramp(tensor_shape shape, int axis, int64_t start, int64_t step, int64_t size) {
    site_tensor index = site_broadcast(KEEL_INT64, shape, ~(1U << axis));
    for (int64_t i = 0; i < shape.dims[axis]; i++)
        site_set(&index, i, (double)(((start + i * step / 4) % size + size) % size));
    return index;
}

/* Adds indices for some axes of x, a few of them out of range, and returns the shape that they pick. */
static tensor_shape add_indices(site_case *c, uint64_t *seed, tensor_shape x, ir_axis_attrs *attrs) {
    int after = (int)site_random(seed, attrs->axis + 1, x.rank);
    int64_t others = shape_count(&x) / shape_count_range(&x, attrs->axis, after);
    tensor_shape picks = site_random_shape(seed, (int)site_random(seed, 0, 3), 40000 / others), picked = {0};
    for (int k = 0; attrs->axis + k < after; k++) {
        int64_t size = x.dims[attrs->axis + k], beyond = site_chance(seed, 15), lowest = attrs->wrap ? -size : 0;
        if (k < picks.rank && picks.dims[k] <= size && site_chance(seed, 2)) {
            attrs->iotas |= 1U << k;
            c->inputs[c->input_count++] = ramp(picks, k, 0, 4, size);
        } else {
            add_input(c, seed, site_random_view(seed, KEEL_INT64, picks, true), lowest - beyond, size - 1 + beyond);
        }
    }
    for (int a = 0; a < attrs->axis; a++) picked.dims[picked.rank++] = x.dims[a];
    for (int a = 0; a < picks.rank; a++) picked.dims[picked.rank++] = picks.dims[a];
    for (int a = after; a < x.rank; a++) picked.dims[picked.rank++] = x.dims[a];
    return picked;
}

static void gather_matches_and_names_the_first_bad_index(void **state) {
    (void)state;
    uint64_t seed = 4;
    for (int trial = 0; trial < 400; trial++) {
        tensor_shape x = site_random_shape(&seed, (int)site_random(&seed, 1, 4), 2000);
        ir_axis_attrs attrs = {.axis = (int32_t)site_random(&seed, 0, x.rank - 1), .wrap = site_chance(&seed, 2)};
        site_case c = {.op = IR_GATHER, .attrs.along = &attrs, .dtype = random_width(&seed)};
        add_input(&c, &seed, site_random_view(&seed, c.dtype, x, trial % 4 == 0), 0, 255);
        c.shape = add_indices(&c, &seed, x, &attrs);
        site_check(cpu_vector_kernels, &c, 0, 0);
        site_case_free(&c);
    }
}

/* Flips, rolls and nearest neighbours of images, which become shuffles. */
static void gather_shuffles_lines_that_share_their_indices(void **state) {
    (void)state;
    uint64_t seed = 9;
    for (int trial = 0; trial < 60; trial++) {
        bool is_long = trial % 20 == 0;
        tensor_shape x = SHAPE(is_long ? 1 : 3, 9, is_long ? 5000 : site_random_size(&seed, 70),
                               is_long ? 1 : site_random(&seed, 1, 3));
        tensor_shape picks = SHAPE(is_long ? 40 : 150, is_long ? 5000 : site_random_size(&seed, 70));
        ir_axis_attrs attrs = {.axis = 1};
        site_case c = {.op = IR_GATHER, .attrs.along = &attrs, .dtype = is_long ? KEEL_UINT8 : random_width(&seed)};
        c.shape = SHAPE(x.dims[0], picks.dims[0], picks.dims[1], x.dims[3]);
        add_input(&c, &seed, site_tensor_new(c.dtype, x, NULL), 0, 255);
        for (int k = 0; k < 2; k++) {
            c.inputs[c.input_count++] =
                ramp(picks, k, site_random(&seed, -1, 5), site_random(&seed, -9, 9), x.dims[1 + k]);
        }
        site_check(cpu_vector_kernels, &c, 0, 0);
        site_case_free(&c);
    }
}

/* Floats are not whole, so that a sum shows the order of its terms. */
static void fill_for_combining(site_tensor *t, uint64_t *seed) {
    if (!dtype_is_float(t->dtype)) {
        site_fill_integers(t, seed, 0, t->dtype == KEEL_BOOL ? 1 : 100);
        return;
    }
    site_fill_uniform(t, seed, -2, 2);
    if (site_chance(seed, 4)) site_add_non_finite(t, seed, 2);
}

static void scatter_combines_in_order_and_names_the_first_bad_index(void **state) {
    (void)state;
    static const keel_dtype dtypes[] = {KEEL_FLOAT32, KEEL_FLOAT32, KEEL_FLOAT64, KEEL_BFLOAT16, KEEL_FLOAT16,
                                        KEEL_INT64,   KEEL_INT32,   KEEL_UINT8,   KEEL_BOOL};
    uint64_t seed = 10;
    for (int trial = 0; trial < 300; trial++) {
        site_case c = {.op = IR_SCATTER, .dtype = dtypes[trial % COUNT_OF(dtypes)], .input_count = 2};
        c.shape = site_random_shape(&seed, (int)site_random(&seed, 1, 4), 4000);
        ir_axis_attrs attrs = {.axis = (int32_t)site_random(&seed, 0, c.shape.rank - 1),
                               .combiner = (ir_combiner)site_random(&seed, IR_SUM, IR_REPLACE),
                               .wrap = site_chance(&seed, 2)};
        c.attrs.along = &attrs;
        c.inputs[0] = site_random_view(&seed, c.dtype, c.shape, false);
        c.inputs[1] = site_random_view(&seed, c.dtype, add_indices(&c, &seed, c.shape, &attrs), true);
        for (int i = 0; i < 2; i++) fill_for_combining(&c.inputs[i], &seed);
        site_check(cpu_vector_kernels, &c, 0, 0);
        site_case_free(&c);
    }
}

static site_case random_bags(uint64_t *seed, ir_bag_attrs *attrs) {
    static const keel_dtype dtypes[] = {KEEL_FLOAT32, KEEL_FLOAT32, KEEL_FLOAT16, KEEL_BFLOAT16};
    int64_t rows = site_random(seed, 1, 50), width = site_random_size(seed, 200), bags = site_random_size(seed, 70);
    int64_t count = site_random(seed, 1, bags * 12);
    *attrs = (ir_bag_attrs){site_random(seed, IR_BAG_SUM, IR_BAG_MAX), site_chance(seed, 2) ? rows - 1 : -1};
    site_case c = {.op = IR_EMBEDDING_BAG, .attrs.bag = attrs, .dtype = KEEL_FLOAT32, .shape = SHAPE(bags, width)};
    add_input(&c, seed, site_tensor_new(dtypes[site_random(seed, 0, 3)], SHAPE(rows, width), NULL), -9, 9);
    if (site_chance(seed, 4)) site_add_non_finite(&c.inputs[0], seed, 5);
    add_input(&c, seed, site_random_view(seed, KEEL_INT64, SHAPE(count), false), 0, rows - 1);
    add_input(&c, seed, site_tensor_new(KEEL_INT64, SHAPE(bags + 1), NULL), 0, 0);
    for (int64_t i = 1, bound = 0; i <= bags; i++) {
        bound = min_i64(bound + site_random(seed, 0, 2 * count / bags + 1), count);
        site_set(&c.inputs[2], i, (double)bound);
    }
    c.input_count = 4;
    if (attrs->mode == IR_BAG_SUM && site_chance(seed, 2)) {
        c.inputs[3] = site_tensor_new(dtypes[site_random(seed, 0, 3)], SHAPE(count), NULL);
        site_fill_integers(&c.inputs[3], seed, -3, 3);
    }
    return c;
}

static void bags_match_in_every_mode(void **state) {
    (void)state;
    uint64_t seed = 5;
    for (int trial = 0; trial < 200; trial++) {
        ir_bag_attrs attrs;
        site_case c = random_bags(&seed, &attrs);
        site_check(cpu_vector_kernels, &c, 0, 0);
        site_case_free(&c);
    }
}

static void bags_read_codes(void **state) {
    (void)state;
    uint64_t seed = 7;
    for (int trial = 0; trial < 120; trial++) {
        ir_bag_attrs attrs;
        site_case c = random_bags(&seed, &attrs);
        keel_dtype dtype = trial % 2 ? KEEL_INT8 : KEEL_UINT8;
        int64_t rows = c.inputs[0].layout.shape.dims[0], group = 8 << trial % 3,
                groups = ceil_div(c.shape.dims[1], group);
        site_tensor_free(&c.inputs[0]);
        c.inputs[0] = site_tensor_new(dtype, SHAPE(rows, groups * group / (dtype == KEEL_UINT8 ? 2 : 1)), NULL);
        site_fill_integers(&c.inputs[0], &seed, dtype_lowest(dtype).i, dtype_highest(dtype).i);
        add_input(&c, &seed, site_tensor_new(KEEL_BFLOAT16, SHAPE(rows, groups), NULL), -5, 5);
        site_check(cpu_vector_kernels, &c, 0, 0);
        site_case_free(&c);
    }
}

static void bad_indices_and_bounds_fail_as_in_the_reference(void **state) {
    (void)state;
    static const double bad_values[] = {-1, 50, 1000, -0x1p63, 0x1p62};
    uint64_t seed = 6;
    for (int trial = 0; trial < 100; trial++) {
        ir_bag_attrs attrs;
        site_case c = random_bags(&seed, &attrs);
        site_tensor *spoiled = &c.inputs[1 + trial % 2];
        int64_t offset = site_random(&seed, 0, layout_span(&spoiled->layout) - 1);
        site_set(spoiled, offset, bad_values[site_random(&seed, 0, COUNT_OF(bad_values) - 1)]);
        site_check(cpu_vector_kernels, &c, 0, 0);
        site_case_free(&c);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(copies_take_any_layout),
        cmocka_unit_test(images_change_between_planar_and_channels_last),
        cmocka_unit_test(concat_joins_any_layouts),
        cmocka_unit_test(channels_last_survives_concat_and_gather),
        cmocka_unit_test(gather_matches_and_names_the_first_bad_index),
        cmocka_unit_test(gather_shuffles_lines_that_share_their_indices),
        cmocka_unit_test(scatter_combines_in_order_and_names_the_first_bad_index),
        cmocka_unit_test(update_takes_any_layouts),
        cmocka_unit_test(bags_match_in_every_mode),
        cmocka_unit_test(bags_read_codes),
        cmocka_unit_test(bad_indices_and_bounds_fail_as_in_the_reference),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
