/* The tuned matmul against the reference kernel, on every instruction set. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "backends/cpu/contraction/bare_tiles.h"
#include "backends/cpu/contraction/gemm.h"
#include "backends/cpu/contraction/packed_table.h"
#include "support/contraction_case.h"
#include "support/guarded.h"
#include "support/test.h"

static const axis_order transposed = {{1, 0, 2, 3, 4, 5, 6, 7}};

static site_case matmul_of(site_tensor left, site_tensor right) {
    site_case c = {.op = IR_MATMUL,
                   .inputs = {left, right},
                   .input_count = IR_EPILOGUE_END,
                   .dtype = KEEL_FLOAT32,
                   .shape = left.layout.shape};
    c.shape.dims[c.shape.rank - 1] = right.layout.shape.dims[c.shape.rank - 1];
    return c;
}

static void check_with_epilogue(uint64_t *seed, site_case c) {
    add_random_epilogue(seed, &c, c.shape.rank - 1);
    if (site_chance(seed, 3)) make_bare(seed, &c, random_bare_dtype(seed));
    check_contraction(&c, c.shape.rank - 1, 0);
}

/* The right operand is stored either way round, and is packed, refused packing, or not a constant. */
static void check_sizes(uint64_t *seed, int64_t rows, int64_t depth, int64_t columns) {
    site_tensor left = small_integers(seed, random_operand_dtype(seed), SHAPE(rows, depth), NULL);
    keel_dtype dtype = random_operand_dtype(seed);
    site_tensor right = small_integers(seed, dtype, SHAPE(depth, columns), site_chance(seed, 2) ? &transposed : NULL);
    right.packable = !site_chance(seed, 3);
    site_case c = matmul_of(left, right);
    c.refuse_packing = site_chance(seed, 6);
    check_with_epilogue(seed, c);
}

static void every_tile_shape(void **state) {
    (void)state;
    static const int64_t widths[] = {1, 3, 4, 7, 8, 9, 15, 16, 17, 31, 32, 33, 47, 48, 49, 63, 64, 65, 96, 113, 128};
    static const int64_t depths[] = {1, 2, 7, 15, 16, 17, 33};
    uint64_t seed = 1;
    for (int64_t rows = 1; rows <= 17; rows++) {
        for (size_t i = 0; i < COUNT_OF(widths); i++) check_sizes(&seed, rows, PICK(&seed, depths), widths[i]);
    }
}

static void several_passes_blocks_and_threads(void **state) {
    (void)state;
    static const int64_t sizes[][3] = {{1, 1700, 200}, {3, 900, 333},  {9, 1601, 70}, {20, 769, 150},
                                       {300, 800, 20}, {700, 24, 100}, {500, 300, 2}, {70, 64, 400},
                                       {1, 40, 2100},  {50, 700, 1},   {5, 9000, 13}};
    uint64_t seed = 2;
    for (int round = 0; round < 5; round++) {
        for (size_t i = 0; i < COUNT_OF(sizes); i++) check_sizes(&seed, sizes[i][0], sizes[i][1], sizes[i][2]);
    }
}

/* Some processors have a tile for these, which takes an even depth in pairs. */
static void both_operands_in_bfloat16(void **state) {
    (void)state;
    static const int64_t large[][3] = {{9, 1602, 70}, {20, 770, 150}, {270, 790, 130}, {700, 2, 100}, {5, 26000, 13}};
    uint64_t seed = 14;
    for (size_t round = 0; round < 150; round++) {
        const int64_t small[] = {site_random(&seed, 5, 17), site_random(&seed, 160, 163), site_random(&seed, 5, 130)};
        const int64_t *size = round < 3 * COUNT_OF(large) ? large[round / 3] : small;
        int64_t batch = size == small ? site_random(&seed, 1, 2) : 1;
        site_tensor left = small_integers(&seed, KEEL_BFLOAT16, SHAPE(batch, size[0], size[1]), NULL);
        site_tensor right = small_integers(&seed, KEEL_BFLOAT16, SHAPE(batch, size[1], size[2]),
                                           round % 3 == 1 ? NULL : &(axis_order){{0, 2, 1}});
        right.packable = round % 3 == 0;
        if (round % 5 == 0) site_set(&right, site_random(&seed, 0, size[1] * size[2] - 1), INFINITY);
        site_case c = matmul_of(left, right);
        add_random_epilogue(&seed, &c, 2);
        check_contraction(&c, 2, 0);
    }
}

/* The last matrix's rows overlap, as those of `unfold` do, so that a panel can be read in place. */
static void tall_products_keep_their_copied_panels(void **state) {
    (void)state;
    static const int64_t sizes[][3] = {{270, 790, 130}, {263, 40, 260}, {259, 1030, 261}, {600, 30, 192}};
    uint64_t seed = 13;
    for (size_t round = 0; round < 2 * COUNT_OF(sizes); round++) {
        const int64_t *size = sizes[round / 2];
        bool overlaps = round / 2 == COUNT_OF(sizes) - 1;
        site_tensor left = small_integers(&seed, KEEL_FLOAT32, SHAPE(size[0], size[1]), NULL);
        site_tensor right = small_integers(&seed, overlaps ? KEEL_FLOAT32 : random_operand_dtype(&seed),
                                           SHAPE(size[1], size[2]), round % 2 && !overlaps ? &transposed : NULL);
        if (overlaps) right.layout.strides[0] = round % 2 ? 16 : 48;
        check_with_epilogue(&seed, matmul_of(left, right));
    }
}

static void few_rows_sweep_a_wide_matrix(void **state) {
    (void)state;
    static const int64_t sizes[][3] = {{1, 1539, 131}, {1, 43, 3301}, {2, 771, 200}, {3, 66, 2050}, {4, 170, 777}};
    uint64_t seed = 12;
    for (int round = 0; round < 15; round++) {
        const int64_t *size = sizes[round % COUNT_OF(sizes)];
        site_tensor left = small_integers(&seed, KEEL_FLOAT32, SHAPE(size[0], size[1]), NULL);
        site_tensor right = small_integers(&seed, random_operand_dtype(&seed), SHAPE(size[1], size[2]), NULL);
        check_with_epilogue(&seed, matmul_of(left, right));
    }
}

/* A permuted tensor, in which some axes are repeated and, unless it is a constant, some skip elements. */
static site_tensor random_view(uint64_t *seed, tensor_shape shape, bool is_constant, bool shares_batch) {
    tensor_shape stored = shape;
    int64_t steps[KEEL_MAX_RANK];
    for (int axis = 0; axis < shape.rank; axis++) {
        bool is_batch = axis < shape.rank - 2;
        bool repeats = is_batch ? shares_batch || site_chance(seed, 4) : site_chance(seed, 12);
        steps[axis] = repeats ? 0 : !is_constant && site_chance(seed, 5) ? 2 : 1;
        stored.dims[axis] = max_i64(shape.dims[axis] * steps[axis], 1);
    }
    axis_order order = site_chance(seed, 2) ? order_row_major() : site_random_order(seed, shape.rank);
    site_tensor t = small_integers(seed, random_operand_dtype(seed), stored, &order);
    t.layout.shape = shape;
    for (int axis = 0; axis < shape.rank; axis++) t.layout.strides[axis] *= steps[axis];
    t.packable = is_constant;
    return t;
}

static void batches_and_strides(void **state) {
    (void)state;
    uint64_t seed = 3;
    for (int round = 0; round < 400; round++) {
        tensor_shape left = {.rank = (int)site_random(&seed, 2, 5)};
        for (int axis = 0; axis < left.rank - 2; axis++) left.dims[axis] = site_random(&seed, 1, 3);
        tensor_shape right = left;
        left.dims[left.rank - 2] = site_random(&seed, 1, site_chance(&seed, 8) ? 70 : 9);
        left.dims[left.rank - 1] = right.dims[left.rank - 2] = site_random(&seed, 1, 40);
        right.dims[left.rank - 1] = site_random(&seed, 1, 70);
        site_tensor a = random_view(&seed, left, false, false);
        bool is_constant = site_chance(&seed, 2);
        check_with_epilogue(&seed, matmul_of(a, random_view(&seed, right, is_constant, site_chance(&seed, 2))));
    }
}

static void nan_and_infinity_stay_in_their_rows_and_columns(void **state) {
    (void)state;
    static const double specials[] = {NAN, INFINITY, -INFINITY};
    uint64_t seed = 4;
    for (int round = 0; round < 60; round++) {
        int64_t rows = site_random(&seed, 1, 12), depth = site_random(&seed, 1, 40),
                columns = site_random(&seed, 1, 80);
        site_tensor left = small_integers(&seed, KEEL_FLOAT32, SHAPE(rows, depth), NULL);
        site_tensor right = small_integers(&seed, KEEL_FLOAT32, SHAPE(depth, columns), round % 2 ? &transposed : NULL);
        site_set(&left, site_random(&seed, 0, rows * depth - 1), specials[round % 3]);
        site_set(&right, site_random(&seed, 0, depth * columns - 1), specials[round / 3 % 3]);
        right.packable = site_chance(&seed, 2);
        site_case c = matmul_of(left, right);
        add_random_epilogue(&seed, &c, 1);
        check_contraction(&c, 1, 0);
    }
}

static ir_packing requested_packing(const site_tensor *right, int64_t rows, isa_level isa) {
    const int64_t *dims = right->layout.shape.dims;
    cpu_operand inputs[IR_EPILOGUE_END] = {{dtype_compute(right->dtype), layout_dense(&SHAPE(rows, dims[0]), NULL)},
                                           {right->dtype, right->layout, true}};
    cpu_site site = {.op = IR_MATMUL,
                     .inputs = inputs,
                     .input_count = IR_EPILOGUE_END,
                     .output = {dtype_compute(right->dtype), {SHAPE(rows, dims[1])}},
                     .isa = isa,
                     .threads = 1};
    cpu_input_request input_requests[IR_EPILOGUE_END] = {0};
    cpu_layout_request request = {input_requests, order_row_major()};
    assert_true(cpu_contraction_kernels[0]->choose(&site, &request));
    assert_non_null(input_requests[IR_RIGHT].packing.packer);
    return input_requests[IR_RIGHT].packing;
}

static void packing_does_not_depend_on_the_rows(void **state) {
    (void)state;
    site_tensor right = site_tensor_new(KEEL_FLOAT32, SHAPE(40, 100), &transposed);
    for (isa_level isa = ISA_PORTABLE; isa < ISA_COUNT; isa++) {
        if (!system_has_isa(isa)) continue;
        ir_packing one = requested_packing(&right, 1, isa), many = requested_packing(&right, 500, isa);
        assert_memory_equal(&one, &many, sizeof one);
    }
    site_tensor_free(&right);
}

static void check_table_rows(const site_tensor *table, const site_tensor *weight, isa_level isa) {
    ir_packing packing = requested_packing(weight, 1, isa);
    void *packed = malloc(packing.packer->packed_bytes(&packing));
    packing.packer->pack(&packing, table->data, packed);
    packed_table reader;
    assert_true(packed_table_of(&packing, table->dtype, &table->layout, &reader));
    size_t row_bytes = (size_t)table->layout.shape.dims[1] * keel_dtype_size(table->dtype);
    void *row = malloc(row_bytes);
    for (int64_t i = 0; i < table->layout.shape.dims[0]; i++) {
        packed_table_read_row(&reader, packed, i, row);
        assert_memory_equal(row, (const char *)table->data + (size_t)i * row_bytes, row_bytes);
    }
    tensor_layout reshaped = layout_dense(&SHAPE(1, shape_count(&table->layout.shape)), NULL);
    assert_false(packed_table_of(&packing, table->dtype, &reshaped, &reader));
    free(row);
    free(packed);
}

static void a_tied_table_is_read_from_its_packed_form(void **state) {
    (void)state;
    uint64_t seed = 5;
    static const keel_dtype dtypes[] = {KEEL_FLOAT32, KEEL_BFLOAT16, KEEL_FLOAT64, KEEL_INT32};
    for (size_t i = 0; i < COUNT_OF(dtypes); i++) {
        site_tensor table = small_integers(&seed, dtypes[i], SHAPE(131, 70), NULL), turned = table;
        turned.layout = layout_dense(&SHAPE(70, 131), &transposed);
        for (isa_level isa = ISA_PORTABLE; isa < ISA_COUNT; isa++) {
            if (!system_has_isa(isa)) continue;
            check_table_rows(&table, &table, isa);
            check_table_rows(&table, &turned, isa);
        }
        site_tensor_free(&table);
    }
}

static void doubles_multiply_and_add_in_place(void **state) {
    (void)state;
    uint64_t seed = 11;
    for (int trial = 0; trial < 20 * ISA_COUNT; trial++) {
        isa_level isa = (isa_level)(trial % ISA_COUNT);
        if (!system_has_isa(isa)) continue;
        int64_t rows = site_random(&seed, 1, 30), columns = site_random(&seed, 1, 70),
                depth = site_random(&seed, 1, 600);
        site_tensor t[] = {site_tensor_new(KEEL_FLOAT64, SHAPE(rows, depth), NULL),
                           site_tensor_new(KEEL_FLOAT64, SHAPE(depth, columns), NULL),
                           site_tensor_new(KEEL_FLOAT64, SHAPE(rows, columns), NULL)};
        site_fill_integers(&t[0], &seed, -1000000, 1000000);
        site_fill_integers(&t[1], &seed, -1000000, 1000000);
        gemm_problem problem = {
            .rows = rows,
            .left_stride = 2 * depth,
            .tiles = &bare_tiles_for(KEEL_FLOAT64, isa)->blocked,
            .right = {.groups.size = 1, .columns = {columns, 1}, .taps.size = 1, .depth = {depth, columns}}};
        panel_format_complete(&problem.right, KEEL_FLOAT64, isa);
        gemm_plan plan = gemm_plan_make(&problem, 1);
        guarded_buffer scratch = guarded_alloc(align_up(plan.work.scratch_bytes, TENSOR_ALIGNMENT), GUARD_AFTER);
        team alone;
        team_begin(&alone, 1);
        gemm_operands operands = {t[0].data, t[1].data, {.out = t[2].data, .stride = 2 * columns, .addend = t[2].data}};
        for (int twice = 0; twice < 2; twice++)
            gemm_run(&plan, &operands, &(cpu_call){.scratch = scratch.data, .team = &alone});
        team_end(&alone);
        for (int64_t i = 0; i < rows * columns; i++) {
            double sum = 0;
            for (int64_t k = 0; k < depth; k++)
                sum += site_get(&t[0], i / columns * depth + k) * site_get(&t[1], k * columns + i % columns);
            assert_true(site_get(&t[2], i) == 2 * sum);
        }
        guarded_free(&scratch);
        for (size_t i = 0; i < COUNT_OF(t); i++) site_tensor_free(&t[i]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(doubles_multiply_and_add_in_place),
        cmocka_unit_test(every_tile_shape),
        cmocka_unit_test(several_passes_blocks_and_threads),
        cmocka_unit_test(both_operands_in_bfloat16),
        cmocka_unit_test(tall_products_keep_their_copied_panels),
        cmocka_unit_test(few_rows_sweep_a_wide_matrix),
        cmocka_unit_test(batches_and_strides),
        cmocka_unit_test(nan_and_infinity_stay_in_their_rows_and_columns),
        cmocka_unit_test(packing_does_not_depend_on_the_rows),
        cmocka_unit_test(a_tied_table_is_read_from_its_packed_form),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
