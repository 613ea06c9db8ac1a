/* Plans that write inputs in place, or that share a packing, give the bits of plans made with no passes. */
#include <math.h>
#include <string.h>

#include "backends/backend.h"
#include "base/system.h"
#include "support/graph_fixture.h"
#include "support/guarded.h"
#include "support/random.h"
#include "support/test.h"

enum { INPUTS = 5, MAX_OUTPUTS = 2, MAX_VALUES = 24 };

/* The inputs after a run, and then the outputs. */
typedef struct outcome {
    guarded_buffer tensors[INPUTS + MAX_OUTPUTS];
    size_t steps, arena_bytes, sequences, packs;
} outcome;

typedef void (*graph_maker)(fixture *f, test_random *random, int64_t side);

static void fill(float *to, int64_t count, test_random *random) {
    static const float hard[] = {0.0F, -0.0F, INFINITY, -INFINITY, NAN, 1e-42F, 3e38F};
    for (int64_t i = 0; i < count; i++) {
        size_t pick = (size_t)random_int(random, 0, 99);
        to[i] = pick < COUNT_OF(hard) ? hard[pick] : (float)random_int(random, -40, 40) / 7;
    }
}

static void count_kernels(void *context, const step_info *step, int64_t begin, int64_t end) {
    (void)begin, (void)end;
    outcome *out = context;
    out->sequences += strcmp(step->kernel, "map_sequence") == 0;
    out->packs += strcmp(step->kernel, "pack") == 0;
}

/* The first run is rolled back, so the second sees the same inputs only if all that was overwritten had been saved. */
static void run_twice(fixture *f, const device *d, const executable *plan, int threads, outcome *out) {
    void *addresses[INPUTS + MAX_OUTPUTS];
    for (size_t i = 0; i < COUNT_OF(addresses); i++) addresses[i] = out->tensors[i].data;
    journal saved = {0};
    assert_true(journal_reserve(&f->memory, &saved, plan->journal_room + plan->overwrite_room));
    team workers;
    pool_retain();
    team_begin(&workers, threads);
    run_args args = {addresses, addresses + INPUTS, heap_alloc(&f->memory, plan->arena_bytes), &workers};
    args.journal = &saved;
    assert_int_equal(d->backend->run(plan, &args, &f->err), KEEL_OK);
    journal_roll_back(&saved);
    args.is_final = true;
    args.observer = &(step_observer){count_kernels, out};
    assert_int_equal(d->backend->run(plan, &args, &f->err), KEEL_OK);
    team_end(&workers);
    pool_release();
    heap_free(&f->memory, args.arena);
    heap_buffer_free(&f->memory, &saved.buffer);
}

static outcome run(fixture *f, graph_maker make, uint64_t seed, int64_t side, isa_level isa, uint32_t flags) {
    test_random random = {seed};
    outcome out = {0};
    for (size_t i = 0; i < COUNT_OF(out.tensors); i++) {
        out.tensors[i] = guarded_alloc((size_t)(side * side) * sizeof(float), GUARD_AFTER);
        fill(out.tensors[i].data, side * side, &random);
    }
    make(f, &random, side);
    assert_int_equal(f->builder.status, KEEL_OK);

    device d;
    assert_int_equal(device_open("cpu", &d, &f->err), KEEL_OK);
    d.variant = (int)isa;
    constant_store constants;
    constant_store_init(&constants, &f->memory);
    compile_options options = {.threads = 1 + (int)(seed % 2), .flags = flags, .constants = &constants};
    executable *plan;
    assert_int_equal(d.backend->compile(&d, &f->graph, &options, &plan, &f->err), KEEL_OK);
    run_twice(f, &d, plan, options.threads, &out);
    out.steps = plan->step_count;
    out.arena_bytes = plan->arena_bytes;
    d.backend->release(plan);
    constant_store_destroy(&constants);
    ir_graph_free(&f->graph);
    f->graph = ir_graph_make(&f->memory);
    return out;
}

static outcome check(fixture *f, graph_maker make, uint64_t seed, int64_t side, isa_level isa) {
    outcome got = run(f, make, seed, side, isa, 0), expected = run(f, make, seed, side, isa, KEEL_LOAD_NO_PASSES);
    for (size_t t = 0; t < COUNT_OF(got.tensors); t++) {
        const float *a = got.tensors[t].data, *b = expected.tensors[t].data;
        for (int64_t i = 0; i < side * side; i++) {
            if (isnan(b[i]) ? isnan(a[i]) : a[i] == b[i] && !signbit(a[i]) == !signbit(b[i])) continue;
            fail_msg("seed %d: element %d of tensor %zu is %g, and not %g", (int)seed, (int)i, t, a[i], b[i]);
        }
        guarded_free(&got.tensors[t]);
        guarded_free(&expected.tensors[t]);
    }
    return got;
}

static ir_value random_value(ir_builder *b, test_random *random, const ir_value *values, int count) {
    static const map_opcode arithmetic[] = {MAP_ADD, MAP_SUB, MAP_MUL, MAP_DIV, MAP_MAX, MAP_MIN};
    static const map_opcode comparisons[] = {MAP_EQ, MAP_LT, MAP_LE, MAP_GT, MAP_GE};
    static const map_opcode unary[] = {MAP_SQRT, MAP_NEG, MAP_ABS, MAP_FLOOR};
    ir_value x = values[random_int(random, 0, count - 1)], y = values[random_int(random, 0, count - 1)];
    map_opcode opcode = arithmetic[random_int(random, 0, 5)], comparison = comparisons[random_int(random, 0, 4)];
    switch (random_int(random, 0, 23)) {
    case 0: return ir_transpose(b, x, 0, 1);
    case 1: return ir_map2(b, opcode, x, ir_select(b, y, 0, 1));
    case 2: return ir_map2(b, opcode, ir_select(b, ir_select(b, y, 0, 1), 0, 1), x);
    case 3: return ir_update_axis(b, x, ir_slice_axis(b, y, 0, 1, 1, 1), 0, 0, 1);
    case 4: return ir_cast(b, ir_map2(b, comparison, x, y), KEEL_FLOAT32);
    case 5: return ir_where(b, ir_map2(b, comparison, x, y), y, values[random_int(random, 0, count - 1)]);
    case 6: return ir_where(b, ir_map_with(b, comparison, ir_select(b, ir_select(b, y, 0, 0), 0, 0), 0), x, y);
    case 7: return ir_map_from(b, opcode, 0.3, x);
    case 8: return ir_map_with(b, opcode, x, -2);
    case 9:
    case 10: return ir_map1(b, unary[random_int(random, 0, 3)], x);
    case 11: return ir_map2(b, MAP_ADD, y, ir_map_from(b, MAP_MUL, 0.7, x));
    case 12: return ir_map2(b, MAP_SUB, ir_map_with(b, MAP_MUL, x, 0.9), y);
    case 13: return ir_map2(b, MAP_MUL, x, ir_select(b, ir_select(b, y, 0, 0), 0, 1));
    default: return ir_map2(b, opcode, x, y);
    }
}

static void random_graph(fixture *f, test_random *random, int64_t side) {
    ir_value values[MAX_VALUES];
    int count = (int)random_int(random, INPUTS + 1, MAX_VALUES);
    for (int i = 0; i < count; i++)
        values[i] = i < INPUTS ? input(f, SHAPE(side, side)) : random_value(&f->builder, random, values, i);
    for (int i = 0; i < INPUTS + MAX_OUTPUTS; i++) {
        ir_value value = values[random_int(random, INPUTS - 1, count - 1)];
        if (random_int(random, 0, 2) > 0) ir_add_result(&f->builder, value, i < INPUTS ? i : IR_NO_INPUT);
    }
}

static void random_graphs_write_in_place_as_if_they_copied(void **state) {
    static const int64_t sides[] = {2, 7, 13, 24, 14, 31, 5, 150};
    size_t sequences = 0, graphs = 0;
    for (int isa = 0; isa < ISA_COUNT; isa++) {
        for (uint64_t seed = 1; system_has_isa((isa_level)isa) && seed <= 400; seed++, graphs++)
            sequences += check(*state, random_graph, seed, sides[seed / 2 % COUNT_OF(sides)], (isa_level)isa).sequences;
    }
    assert_true(sequences > graphs / 2);
}

static void adam(fixture *f, test_random *random, int64_t side) {
    (void)random;
    ir_builder *b = &f->builder;
    ir_value in[4];
    for (size_t i = 0; i < COUNT_OF(in); i++) in[i] = input(f, SHAPE(side, side));
    ir_value grad = ir_map_with(b, MAP_MUL, in[3], 0.5);
    ir_value mean = ir_map2(b, MAP_ADD, ir_map_with(b, MAP_MUL, in[1], 0.9), grad);
    ir_value square = ir_map2(b, MAP_ADD, ir_map_with(b, MAP_MUL, in[2], 0.99), ir_map2(b, MAP_MUL, grad, grad));
    ir_add_result(b, ir_map2(b, MAP_SUB, in[0], ir_map2(b, MAP_DIV, mean, ir_map1(b, MAP_SQRT, square))), 0);
    ir_add_result(b, mean, 1);
    ir_add_result(b, square, 2);
}

static void an_optimizer_is_one_step_with_no_copy_in_the_arena(void **state) {
    const int64_t side = 200;
    outcome got = check(*state, adam, 1, side, ISA_PORTABLE);
    assert_int_equal(got.steps, 1);
    assert_true(got.arena_bytes < (size_t)(side * side));
}

static void long_sum(fixture *f, test_random *random, int64_t side) {
    (void)random;
    ir_builder *b = &f->builder;
    ir_value total = input(f, SHAPE(side, side)), x = input(f, SHAPE(side, side));
    for (int i = 0; i < 100; i++) total = ir_map2(b, MAP_ADD, total, x = ir_scan(b, x, IR_MAX, i % 2));
    ir_add_result(b, total, 0);
}

static void the_terms_of_a_long_sum_are_not_all_kept(void **state) {
    const int64_t side = 100;
    outcome got = check(*state, long_sum, 2, side, ISA_PORTABLE);
    assert_true(got.arena_bytes < (size_t)(side * side) * sizeof(float) * 2 * MAP_MAX_INPUTS);
}

static void unrolled_loop(fixture *f, test_random *random, int64_t side) {
    (void)random;
    ir_builder *b = &f->builder;
    ir_value x = input(f, SHAPE(side, side)), raw = input(f, SHAPE(side, side));
    ir_value weight = ir_cast(b, ir_map_with(b, MAP_GT, raw, 0), KEEL_FLOAT32);
    for (int i = 0; i < 10; i++) {
        ir_value left = ir_cast(b, ir_map_with(b, MAP_GT, x, i == 0 ? 0 : (double)side / 4), KEEL_FLOAT32);
        x = ir_matmul(b, left, i < 5 ? weight : ir_transpose(b, weight, 0, 1));
    }
    ir_add_result(b, x, 0);
}

static void a_weight_that_many_small_products_read_is_packed_once_each_way(void **state) {
    for (int isa = 0; isa < ISA_COUNT; isa++) {
        if (system_has_isa((isa_level)isa))
            assert_int_equal(check(*state, unrolled_loop, 3, 53, (isa_level)isa).packs, 2);
    }
}

static void chain_of_scans(fixture *f, test_random *random, int64_t side) {
    (void)random;
    ir_builder *b = &f->builder;
    ir_value x = input(f, SHAPE(side, side)), rows = ir_slice_axis(b, x, 0, 0, side / 4, 1);
    ir_value part = ir_cast(b, ir_map_with(b, MAP_GT, rows, 5), KEEL_FLOAT32);
    for (int i = 0; i < 4; i++) part = ir_scan(b, part, i == 0 ? IR_SUM : IR_MAX, i % 2);
    ir_add_result(b, ir_map2(b, MAP_ADD, x, ir_reduce(b, part, IR_MAX, 1)), IR_NO_INPUT);
}

static void a_large_output_holds_earlier_values(void **state) {
    const int64_t side = 1024;
    assert_true(check(*state, chain_of_scans, 2, side, ISA_PORTABLE).arena_bytes < (size_t)(side * side) / 2);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(random_graphs_write_in_place_as_if_they_copied),
        TEST(an_optimizer_is_one_step_with_no_copy_in_the_arena),
        TEST(the_terms_of_a_long_sum_are_not_all_kept),
        TEST(a_large_output_holds_earlier_values),
        TEST(a_weight_that_many_small_products_read_is_packed_once_each_way),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
