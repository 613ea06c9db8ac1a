/* What each pass does to the IR's text. That the answers stay the same is tested against PyTorch. */
#include <string.h>

#include "aten/storage.h"
#include "passes/match.h"
#include "passes/passes.h"
#include "support/graph_fixture.h"
#include "support/test.h"

static void run_pass(fixture *f, keel_status (*pass)(ir_graph *, keel_error *)) {
    assert_int_equal(f->builder.status, KEEL_OK);
    assert_int_equal(pass(&f->graph, &f->err), KEEL_OK);
    assert_int_equal(ir_verify(&f->graph, &f->err), KEEL_OK);
}

static void assert_graph(fixture *f, const char *expected) {
    run_pass(f, pass_remove_dead);
    text listing = text_make(&f->memory);
    ir_print(&f->graph, &listing);
    assert_string_equal(text_string(&listing), expected);
    text_free(&listing);
}

static void equal_nodes_merge_and_maps_move_before_reshapes(void **state) {
    fixture *f = *state;
    ir_builder *b = &f->builder;
    ir_value x = input(f, SHAPE(6));
    ir_value first = ir_map1(b, MAP_EXP, ir_reshape(b, x, SHAPE(2, 3)));
    ir_value second = ir_map1(b, MAP_EXP, ir_reshape(b, x, SHAPE(2, 3)));
    ir_add_result(b, ir_map2(b, MAP_ADD, first, second), IR_NO_INPUT);
    run_pass(f, pass_simplify);
    assert_graph(f, "%0: float32[6] = input 0\n"
                    "%1: float32[6] = map(%0) {exp(x0)}\n"
                    "%2: float32[6] = map(%1, %1) {add(x0, x1)}\n"
                    "%3: float32[2, 3] = reshape(%2)\n"
                    "output %3\n");
}

static void maps_fuse_unless_something_else_reads_them(void **state) {
    fixture *f = *state;
    ir_builder *b = &f->builder;
    ir_value shared = ir_map1(b, MAP_EXP, input(f, SHAPE(4)));
    ir_value twice_used = ir_map_with(b, MAP_MUL, shared, 0.5);
    ir_add_result(b, ir_map2(b, MAP_MUL, twice_used, ir_map1(b, MAP_TANH, twice_used)), IR_NO_INPUT);
    ir_add_result(b, shared, IR_NO_INPUT);
    run_pass(f, pass_fuse_maps);
    assert_graph(f, "%0: float32[4] = input 0\n"
                    "%1: float32[4] = map(%0) {exp(x0)}\n"
                    "%2: float32[4] = map(%1) {t2 = mul(x0, 0.5); t3 = tanh(t2); mul(t2, t3)}\n"
                    "output %2\n"
                    "output %1\n");
}

static void a_long_chain_is_split_at_the_limits(void **state) {
    fixture *f = *state;
    ir_builder *b = &f->builder;
    ir_value x = input(f, SHAPE(4));
    for (int i = 0; i < 200; i++)
        x = i < 30 ? ir_map2(b, MAP_ADD, x, input(f, SHAPE(4))) : ir_map_with(b, MAP_MUL, x, i);
    ir_add_result(b, x, IR_NO_INPUT);
    run_pass(f, pass_fuse_maps);
    assert_in_range(f->graph.node_count - 31, 2, 15);
}

static void bias_residual_and_activation_join_a_matmul(void **state) {
    fixture *f = *state;
    ir_builder *b = &f->builder;
    ir_value x = input(f, SHAPE(6, 4)), weight = input(f, SHAPE(4, 5)), bias = input(f, SHAPE(5));
    ir_value residual = input(f, SHAPE(2, 3, 5));
    ir_value y = ir_reshape(b, ir_map2(b, MAP_ADD, ir_matmul(b, x, weight), bias), SHAPE(2, 3, 5));
    ir_add_result(b, ir_map_with(b, MAP_MAX, ir_map2(b, MAP_ADD, y, residual), 0), IR_NO_INPUT);
    run_pass(f, pass_fuse_affine);
    run_pass(f, pass_fuse_activations);
    assert_graph(f, "%0: float32[6, 4] = input 0\n"
                    "%1: float32[4, 5] = input 1\n"
                    "%2: float32[5] = input 2\n"
                    "%3: float32[2, 3, 5] = input 3\n"
                    "%4: float32[6, 5] = reshape(%3)\n"
                    "%5: float32[6, 5] = matmul(%0, %1, %2, _, _, %4) {maximum(x0, 0.0)}\n"
                    "%6: float32[2, 3, 5] = reshape(%5)\n"
                    "output %6\n");
}

static void a_long_sum_of_shallow_products_is_one_product(void **state) {
    fixture *f = *state;
    ir_builder *b = &f->builder;
    ir_value terms[4];
    for (int i = 0; i < 4; i++) {
        ir_value left = input(f, SHAPE(12, 2 + i));
        terms[i] = ir_matmul(b, left, input(f, SHAPE(2 + i, 11)));
    }
    ir_value half = ir_map2(b, MAP_ADD, terms[0], terms[1]);
    ir_add_result(b, ir_map2(b, MAP_ADD, half, ir_map2(b, MAP_ADD, terms[2], terms[3])), IR_NO_INPUT);
    run_pass(f, pass_join_products);
    ir_value product = f->graph.results[0].value;
    assert_int_equal(product->op, IR_MATMUL);
    assert_int_equal(ir_dim(product->inputs[IR_LEFT], 1), 14);
}

static void a_bias_for_each_row_is_not_taken_for_one_for_each_column(void **state) {
    fixture *f = *state;
    ir_builder *b = &f->builder;
    ir_value x = input(f, SHAPE(4, 4)), by_row = input(f, SHAPE(4, 1));
    ir_add_result(b, ir_map2(b, MAP_ADD, ir_matmul(b, x, x), by_row), IR_NO_INPUT);
    run_pass(f, pass_fuse_affine);
    assert_graph(f, "%0: float32[4, 4] = input 0\n"
                    "%1: float32[4, 1] = input 1\n"
                    "%2: float32[4, 4] = matmul(%0, %0)\n"
                    "%3: float32[4, 4] = broadcast(%1)\n"
                    "%4: float32[4, 4] = map(%2, %3) {add(x0, x1)}\n"
                    "output %4\n");
}

static void only_the_rows_that_a_slice_keeps_are_multiplied(void **state) {
    fixture *f = *state;
    ir_builder *b = &f->builder;
    ir_value x = input(f, SHAPE(6, 4)), weight = input(f, SHAPE(4, 5)), bias = input(f, SHAPE(5));
    ir_value y = ir_reshape(b, ir_map2(b, MAP_ADD, ir_matmul(b, x, weight), bias), SHAPE(2, 3, 5));
    ir_add_result(b, ir_slice_axis(b, y, 1, 2, 1, 1), IR_NO_INPUT);
    run_pass(f, pass_narrow);
    run_pass(f, pass_fuse_affine);
    assert_graph(f, "%0: float32[6, 4] = input 0\n"
                    "%1: float32[4, 5] = input 1\n"
                    "%2: float32[5] = input 2\n"
                    "%3: float32[2, 3, 4] = reshape(%0)\n"
                    "%4: float32[2, 1, 4] = slice(%3) starts=[0, 2, 0] steps=[1, 1, 1]\n"
                    "%5: float32[2, 4] = reshape(%4)\n"
                    "%6: float32[2, 5] = matmul(%5, %1, %2)\n"
                    "%7: float32[2, 1, 5] = reshape(%6)\n"
                    "output %7\n");
}

static void strides_become_slices_and_permutations(void **state) {
    fixture *f = *state;
    ir_builder *b = &f->builder;
    aten_tensor view = *storage_make_tensor(b, input(f, SHAPE(4, 6)), order_row_major());
    view.layout = (tensor_layout){SHAPE(3, 2), {1, 12}}; /* x[1::2, 2:5].t() */
    view.offset = 8;
    ir_add_result(b, storage_read(b, &view), IR_NO_INPUT);
    assert_graph(f, "%0: float32[4, 6] = input 0\n"
                    "%1: float32[2, 12] = reshape(%0)\n"
                    "%2: float32[2, 3] = slice(%1) starts=[0, 8] steps=[1, 1]\n"
                    "%3: float32[3, 2] = permute(%2) order=[1, 0]\n"
                    "output %3\n");
}

static void the_builder_keeps_its_first_error(void **state) {
    fixture *f = *state;
    ir_builder *b = &f->builder;
    ir_value x = input(f, SHAPE(2, 3));
    assert_non_null(ir_softmax(b, ir_matmul(b, x, x), 7, false));
    assert_int_equal(b->status, KEEL_ERROR_INPUT);
    assert_string_equal(f->err.message, "cannot multiply shapes [2, 3] and [2, 3]");
}

static void the_verifier_finds_a_changed_shape(void **state) {
    fixture *f = *state;
    ir_node *node = (ir_node *)ir_map1(&f->builder, MAP_EXP, input(f, SHAPE(4)));
    node->shape.dims[0] = 5;
    assert_int_equal(ir_verify(&f->graph, &f->err), KEEL_ERROR_INTERNAL);
    assert_non_null(strstr(f->err.message, "expected shape [5], but got [4]"));
}

/* ---- The matcher ---- */

enum { X, Y, N };

static bool y_is_an_input(const pattern_match *m) { return m->values[Y]->op == IR_INPUT; }

static const pattern_rule square = {PATTERN(MUL(TENSOR(X), TENSOR(X)))};
static const pattern_rule sum_with_input = {PATTERN(ANY_ORDER(ADD(TENSOR(X), TENSOR(Y)))), y_is_an_input};
static const pattern sum_or_anything[] = {ADD(MUL(TENSOR(Y), NUMBER(N)), TENSOR(Y)), TENSOR(X)};
static const pattern_rule perhaps_scaled = {PATTERN(ONE_OF(sum_or_anything))};
static const pattern_rule private_root = {PATTERN(NEG(READ_ONCE(BEHIND(ir_view_base, SQRT(TENSOR(X))))))};
static const pattern_rule two_parts = {PATTERN(CONCAT(TENSOR(X), TENSOR(Y)))};

static void a_pattern_matches_only_its_own_structure(void **state) {
    fixture *f = *state;
    ir_builder *b = &f->builder;
    ir_value x = input(f, SHAPE(4)), y = input(f, SHAPE(4)), parts[] = {x, y, x};
    pattern_match m;
    assert_true(match_rule(&square, NULL, ir_map2(b, MAP_MUL, x, x), &m));
    assert_ptr_equal(m.values[X], x);
    assert_false(match_rule(&square, NULL, ir_map2(b, MAP_MUL, x, y), &m));
    assert_false(match_rule(&square, NULL, ir_map2(b, MAP_ADD, x, x), &m));
    assert_false(match_rule(&square, NULL, ir_map_with(b, MAP_MUL, x, 2), &m));
    assert_true(match_rule(&two_parts, NULL, ir_concat(b, parts, 2, 0), &m));
    assert_false(match_rule(&two_parts, NULL, ir_concat(b, parts, 3, 0), &m));
}

static void a_failed_attempt_is_undone_before_the_next(void **state) {
    fixture *f = *state;
    ir_builder *b = &f->builder;
    ir_value x = input(f, SHAPE(4)), scaled = ir_map_with(b, MAP_MUL, x, 3);
    pattern_match m;
    assert_true(match_rule(&sum_with_input, NULL, ir_map2(b, MAP_ADD, x, scaled), &m));
    assert_ptr_equal(m.values[X], scaled);
    assert_false(match_rule(&sum_with_input, NULL, ir_map2(b, MAP_ADD, scaled, scaled), &m));

    assert_true(match_rule(&perhaps_scaled, NULL, ir_map2(b, MAP_ADD, scaled, x), &m));
    assert_true(match_number(&m, N, 1) == 3);
    assert_true(match_rule(&perhaps_scaled, NULL, ir_map2(b, MAP_ADD, scaled, scaled), &m));
    assert_true(match_number(&m, N, 1) == 1);
    assert_null(m.values[Y]);
}

static void read_once_covers_the_nodes_that_are_skipped(void **state) {
    fixture *f = *state;
    ir_builder *b = &f->builder;
    ir_value roots[4];
    for (int shared = 0; shared < 4; shared++) {
        ir_value chain[3] = {ir_map1(b, MAP_SQRT, input(f, SHAPE(6)))};
        chain[1] = ir_reshape(b, chain[0], SHAPE(2, 3));
        chain[2] = ir_transpose(b, chain[1], 0, 1);
        roots[shared] = ir_map1(b, MAP_NEG, chain[2]);
        ir_add_result(b, roots[shared], IR_NO_INPUT);
        if (shared < 3) ir_add_result(b, chain[shared], IR_NO_INPUT);
    }
    rewriter r;
    pattern_match m;
    assert_true(rewriter_begin(&r, &f->graph, &f->err));
    for (int shared = 0; shared < 4; shared++)
        assert_int_equal(match_rule(&private_root, &r, roots[shared], &m), shared == 3);
    rewriter_free(&r);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(equal_nodes_merge_and_maps_move_before_reshapes),
        TEST(maps_fuse_unless_something_else_reads_them),
        TEST(a_long_chain_is_split_at_the_limits),
        TEST(bias_residual_and_activation_join_a_matmul),
        TEST(a_long_sum_of_shallow_products_is_one_product),
        TEST(a_bias_for_each_row_is_not_taken_for_one_for_each_column),
        TEST(only_the_rows_that_a_slice_keeps_are_multiplied),
        TEST(strides_become_slices_and_permutations),
        TEST(the_builder_keeps_its_first_error),
        TEST(the_verifier_finds_a_changed_shape),
        TEST(a_pattern_matches_only_its_own_structure),
        TEST(a_failed_attempt_is_undone_before_the_next),
        TEST(read_once_covers_the_nodes_that_are_skipped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
