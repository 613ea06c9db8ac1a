/* The table of primitives, nodes with several results, and what a back end does with a primitive that it lacks. */
#include <string.h>

#include "backends/cpu/kernel.h"
#include "backends/cuda/program.h"
#include "backends/stablehlo/emit.h"
#include "ir/builder.h"
#include "support/graph_fixture.h"
#include "support/test.h"

/* Five steps of a batch of two, with a width of three. */
static ir_value add_gru(fixture *f) {
    ir_value inputs[2 * IR_DIRECTION_INPUTS] = {0};
    inputs[IR_FROM_INPUT] = input(f, SHAPE(5, 2, 9));
    inputs[IR_HIDDEN] = input(f, SHAPE(2, 3));
    inputs[IR_HIDDEN_WEIGHT] = input(f, SHAPE(3, 9));
    return ir_recurrent(&f->builder, IR_CELL_GRU, inputs);
}

static void each_primitive_has_a_descriptor_and_a_reference_kernel(void **state) {
    (void)state;
    for (ir_op op = 0; op < IR_OP_COUNT; op++) {
        assert_non_null(ir_primitives[op].name);
        assert_non_null(ir_primitives[op].check);
        if (op == IR_INPUT || op == IR_CONSTANT || op == IR_RESULT || op == IR_COMPLEX || ir_is_view(op)) continue;
        /* A pass makes this one for the tuned kernels alone, out of primitives that have a reference kernel. */
        if (op == IR_QUANTIZED_PRODUCT) continue;
        assert_int_equal(cpu_reference_kernel(op)->op, op);
    }
}

static void each_result_has_its_own_type(void **state) {
    fixture *f = *state;
    ir_value gru = add_gru(f);
    assert_true(shape_equal(&ir_pick(&f->builder, gru, 0)->shape, &SHAPE(5, 2, 3)));
    assert_true(shape_equal(&ir_pick(&f->builder, gru, 1)->shape, &SHAPE(1, 2, 3)));
    assert_int_equal(ir_verify(&f->graph, &f->err), KEEL_OK);
    ir_pick(&f->builder, gru, 2);
    assert_string_equal(f->err.message, "recurrent has no such result");
}

static void a_node_with_several_results_is_no_value(void **state) {
    fixture *f = *state;
    ir_value gru = add_gru(f);
    ir_add_result(&f->builder, gru, IR_NO_INPUT);
    assert_int_equal(ir_verify(&f->graph, &f->err), KEEL_ERROR_INTERNAL);
    ir_map1(&f->builder, MAP_NOT, gru);
    assert_string_equal(f->err.message, "map cannot read recurrent");
}

/* No device knows an assertion, so it stands for any primitive that is added later. */
static void devices_refuse_a_primitive_that_they_do_not_know(void **state) {
    fixture *f = *state;
    ir_assert(&f->builder, ir_cast(&f->builder, input(f, SHAPE(2)), KEEL_BOOL), "zero");
    assert_false(stablehlo_supports(f->graph.nodes[f->graph.node_count - 1]));
    assert_false(cuda_can_lower(IR_ASSERT));
    assert_false(cuda_can_lower(IR_RECURRENT));

    text module = text_make(&f->memory);
    assert_int_equal(stablehlo_emit(&(device_graph){&f->graph}, (stablehlo_target){0}, &module, &f->err),
                     KEEL_ERROR_UNSUPPORTED);
    assert_string_equal(f->err.message, "StableHLO has no form of assert");
    text_free(&module);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_primitive_has_a_descriptor_and_a_reference_kernel),
        cmocka_unit_test_setup_teardown(each_result_has_its_own_type, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_node_with_several_results_is_no_value, set_up, tear_down),
        cmocka_unit_test_setup_teardown(devices_refuse_a_primitive_that_they_do_not_know, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
