/* Programs from the builder, run as torch.compile runs them: with strides, and with a host that owns the memory. */
#include <string.h>

#include "aten/program_builder.h"
#include "exec/runner.h"
#include "support/allocator.h"
#include "support/test.h"

enum { ROWS = 3, COLUMNS = 4, COUNT = ROWS * COLUMNS };

/* total += x + y, and the outputs are x + y, column-major, and x * x in any order. */
enum { X, Y, TOTAL, SUM, SQUARE, SLOTS, INPUTS = SUM, OUTPUTS = SLOTS - SUM };

static const char *const names[SLOTS] = {"x", "y", "total", "sum", "square"};
static const int64_t column_major[] = {1, ROWS}, repeated_row[] = {0, 1}, with_gaps[] = {2 * (int64_t)COLUMNS, 2};

static keel_status add_call(program_builder *b, const char *name, int32_t x, int32_t y, int32_t result) {
    program_call call;
    KEEL_TRY(program_begin_call_with(b, name, (aten_value[]){slot_value(x), slot_value(y)}, 2, &call));
    slot_list results = {region_copy(&b->program->memory, &result, sizeof result), 1};
    if (!results.items) return error_no_memory(b->err, "a test");
    if (!call.op) return KEEL_OK;
    return program_end_call(b, &call, results, &(ir_origin){name, result < 0 ? "update" : names[result], ""});
}

static keel_status describe(program_builder *b) {
    program *p = b->program;
    p->name = "forward";
    p->default_dtype = KEEL_FLOAT32;
    p->keeps_strides = true;
    p->loose_output_count = 1;
    p->inputs = REGION_NEW(&p->memory, program_input, INPUTS);
    p->outputs = REGION_NEW(&p->memory, program_output, OUTPUTS);
    if (!p->inputs || !p->outputs) return error_no_memory(b->err, "a test");
    for (int i = 0; i < SLOTS; i++) {
        int32_t slot;
        KEEL_TRY(program_add_slot(b, &slot));
        tensor_layout traced = layout_dense(&SHAPE(ROWS, COLUMNS), slot == SUM ? &(axis_order){{1, 0}} : NULL);
        *program_slot_at(b, slot) = program_slot_for(KEEL_FLOAT32, &traced, 0);
        keel_port port = {names[slot], KEEL_FLOAT32, 2, .max_shape = {INT64_MAX, INT64_MAX}};
        if (slot < INPUTS) p->inputs[p->input_count++] = (program_input){port, slot};
        if (slot >= INPUTS) p->outputs[p->output_count++] = (program_output){port, slot_value(slot)};
    }
    KEEL_TRY(add_call(b, "aten.add.Tensor", X, Y, SUM));
    KEEL_TRY(add_call(b, "aten.mul.Tensor", X, X, SQUARE));
    KEEL_TRY(add_call(b, "aten.add_.Tensor", TOTAL, SUM, PROGRAM_NO_SLOT));
    return program_builder_end(b);
}

typedef struct fixture {
    run_host host;
    test_allocator allocator;
    heap heap;
    shared_arena arena;
    keel_model *model;
    keel_error err;
    float numbers[INPUTS][2 * COUNT], outputs[OUTPUTS][COUNT];
    tensor_layout layouts[OUTPUTS];
    keel_tensor inputs[INPUTS];
} fixture;

static keel_status allocate(run_host *host, size_t output, keel_dtype dtype, const tensor_layout *layout, void **out,
                            keel_error *err) {
    fixture *f = (fixture *)host;
    (void)err;
    assert_int_equal(dtype, KEEL_FLOAT32);
    assert_int_equal(layout_span(layout), COUNT);
    f->layouts[output] = *layout;
    *out = f->outputs[output];
    return KEEL_OK;
}

static void set_up(fixture *f) {
    *f = (fixture){{.threads = 2, .arena = &f->arena, .allocate = allocate}, .arena.heap = &f->heap};
    test_heap_init(&f->heap, &f->allocator);
    for (int i = 0; i < INPUTS; i++) {
        for (int k = 0; k < 2 * COUNT; k++) f->numbers[i][k] = (float)(100 * i + k);
        f->inputs[i] = (keel_tensor){f->numbers[i], KEEL_FLOAT32, 2, {ROWS, COLUMNS}};
    }
}

static keel_status build(fixture *f) {
    keel_allocator hooks = test_allocator_hooks(&f->allocator);
    KEEL_TRY(model_create(&(keel_load_options){.allocator = &hooks, .flags = KEEL_LOAD_POISON}, &f->model, &f->err));
    aten_module *m = &f->model->module;
    if (!module_add_programs(m, 1)) return error_no_memory(&f->err, "a test");
    program_builder b = program_builder_make(m->programs, &f->err);
    keel_status status = describe(&b);
    program_builder_free(&b);
    KEEL_TRY(status);
    KEEL_TRY(program_finish(m->programs, &f->err));
    KEEL_TRY(module_finish(m, &f->err));
    return model_start(f->model, &f->err);
}

static keel_status run(fixture *f) {
    f->host.culprit = NULL;
    return model_run(&(run_request){f->model->methods, f->inputs, INPUTS, .host = &f->host}, &f->err);
}

static void tear_down(fixture *f) {
    keel_model_free(f->model);
    heap_buffer_free(&f->heap, &f->arena.buffer);
    assert_int_equal(f->allocator.live, 0);
}

static float element(const void *data, const int64_t *strides, int index) {
    return ((const float *)data)[strides ? index / COLUMNS * strides[0] + index % COLUMNS * strides[1] : index];
}

static float input_at(const fixture *f, int input, int index) {
    return element(f->inputs[input].data, f->inputs[input].strides, index);
}

static void assert_runs_right(fixture *f) {
    float before[COUNT];
    for (int i = 0; i < COUNT; i++) before[i] = input_at(f, TOTAL, i);
    assert_int_equal(run(f), KEEL_OK);
    assert_memory_equal(f->layouts[0].strides, column_major, sizeof column_major);
    for (int i = 0; i < COUNT; i++) {
        float x = input_at(f, X, i), sum = x + input_at(f, Y, i);
        assert_true(element(f->outputs[0], f->layouts[0].strides, i) == sum);
        assert_true(element(f->outputs[1], f->layouts[1].strides, i) == x * x);
        assert_true(input_at(f, TOTAL, i) == before[i] + sum);
    }
}

static void inputs_may_have_any_strides(void **state) {
    (void)state;
    const int64_t *const strides[] = {NULL, column_major, with_gaps, repeated_row};
    fixture f;
    set_up(&f);
    assert_int_equal(build(&f), KEEL_OK);
    for (int choice = 0; choice < 4 * 4 * 3; choice++) {
        f.inputs[X].strides = strides[choice % 4];
        f.inputs[Y].strides = strides[choice / 4 % 4];
        f.inputs[TOTAL].strides = strides[choice / 16];
        assert_runs_right(&f);
        if (f.inputs[X].strides == column_major) assert_int_equal(f.layouts[1].strides[0], 1);
    }
    tear_down(&f);
}

static void a_refusal_names_its_call_and_writes_nothing(void **state) {
    (void)state;
    fixture f;
    set_up(&f);
    assert_int_equal(build(&f), KEEL_OK);
    f.inputs[Y].shape[1] = 2;
    assert_int_equal(run(&f), KEEL_ERROR_INPUT);
    assert_string_equal(f.host.culprit->node_name, "sum");
    f.inputs[Y].shape[1] = COLUMNS;

    /* A written input may touch another, but not overlap it or itself. */
    float *own = f.numbers[TOTAL];
    for (int later = 0; later < 2; later++) {
        f.inputs[TOTAL].data = own + (later ? COUNT - 1 : 0);
        f.inputs[X].data = own + (later ? 0 : COUNT - 1);
        assert_int_equal(run(&f), KEEL_ERROR_INPUT);
        assert_null(f.host.culprit);
    }
    f.inputs[TOTAL].data = own + COUNT;
    f.inputs[TOTAL].strides = repeated_row;
    assert_int_equal(run(&f), KEEL_ERROR_INPUT);
    for (int k = 0; k < 2 * COUNT; k++) assert_true(own[k] == (float)(100 * TOTAL + k));
    f.inputs[TOTAL].strides = NULL;
    assert_runs_right(&f);
    tear_down(&f);
}

static void each_allocation_may_fail(void **state) {
    (void)state;
    for (size_t successes = 0;; successes++) {
        fixture f;
        set_up(&f);
        f.inputs[X].strides = column_major;
        f.inputs[TOTAL].strides = with_gaps;
        test_allocator_fail_after(&f.allocator, successes);
        keel_status built = build(&f), status = built == KEEL_OK ? run(&f) : built;
        bool has_failed = f.allocator.failures > 0;
        test_allocator_never_fail(&f.allocator);
        if (status != KEEL_OK) {
            assert_int_equal(status, KEEL_ERROR_MEMORY);
            assert_true(f.numbers[TOTAL][0] == 100 * TOTAL);
        }
        if (built == KEEL_OK) assert_runs_right(&f);
        tear_down(&f);
        if (!has_failed) return;
    }
}

static void what_keel_lacks_is_a_gap(void **state) {
    (void)state;
    fixture f;
    set_up(&f);
    program p = {.memory = region_make(&f.heap)};
    program_builder b = program_builder_make(&p, &f.err);
    int32_t slot;
    assert_int_equal(program_add_slot(&b, &slot), KEEL_OK);
    program_slot_at(&b, slot)->dtype = KEEL_COMPLEX64;
    const char *const calls[] = {"acme.unknown.default", "aten.addmm.default", "aten.maximum.default",
                                 "acme.unknown.default"};
    for (size_t i = 0; i < COUNT_OF(calls); i++) assert_int_equal(add_call(&b, calls[i], slot, slot, slot), KEEL_OK);
    assert_int_equal(p.gap_count, 3);
    assert_int_equal(p.gaps[0].count, 2);
    assert_string_equal(p.gaps[1].name, "aten.addmm.default without its argument 'mat2'");
    assert_string_equal(p.gaps[2].name, "aten.maximum.default on complex numbers");
    assert_string_equal(b.latest_gap, calls[0]);
    program_builder_free(&b);
    region_free(&p.memory);
    tear_down(&f);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(inputs_may_have_any_strides),
        cmocka_unit_test(a_refusal_names_its_call_and_writes_nothing),
        cmocka_unit_test(each_allocation_may_fail),
        cmocka_unit_test(what_keel_lacks_is_a_gap),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
