/* The tuned IR_MAP and the epilogue's activation, against the reference kernel. */
#include <math.h>
#include <string.h>

#include "backends/cpu/reference/block.h"
#include "backends/cpu/vector/activation.h"
#include "support/guarded.h"
#include "support/site_views.h"
#include "support/test.h"

typedef struct listing {
    map_instruction code[MAP_MAX_INSTRUCTIONS];
    int count;
} listing;

static uint16_t emit(listing *l, map_opcode opcode, keel_dtype dtype, int a, int b, int c) {
    l->code[l->count] =
        (map_instruction){{0}, (uint8_t)opcode, (uint8_t)dtype, {(uint16_t)a, (uint16_t)b, (uint16_t)c}};
    return (uint16_t)l->count++;
}

static int emit_input(listing *l, keel_dtype dtype, int input) {
    int at = emit(l, MAP_INPUT, dtype, 0, 0, 0);
    l->code[at].value.i = input;
    return at;
}

static int emit_constant(listing *l, keel_dtype dtype, double value) {
    int at = emit(l, MAP_CONST, dtype, 0, 0, 0);
    l->code[at].value = scalar_cast((scalar){.f = value}, KEEL_FLOAT64, dtype);
    return at;
}

static int emit_float(listing *l, map_opcode opcode, int a, int b) { return emit(l, opcode, KEEL_FLOAT32, a, b, 0); }

static int emit_with(listing *l, map_opcode opcode, int a, double constant) {
    return emit_float(l, opcode, a, emit_constant(l, KEEL_FLOAT32, constant));
}

static site_case map_case(const listing *l, tensor_shape shape) {
    return (site_case){
        .op = IR_MAP, .program = {l->code, l->count}, .dtype = (keel_dtype)l->code[l->count - 1].dtype, .shape = shape};
}

/* ---- Random programs, of the opcodes that must match the reference exactly ---- */

static keel_dtype random_dtype(uint64_t *seed, bool floats_only) {
    if (floats_only || !site_chance(seed, 3)) return KEEL_FLOAT32;
    return dtype_real((keel_dtype)site_random(seed, 1, DTYPE_COUNT - 1));
}

static int random_operand(listing *l, uint64_t *seed, keel_dtype dtype) {
    for (int attempt = 0; attempt < 2; attempt++) {
        int at = (int)site_random(seed, 0, l->count - 1);
        if (l->code[at].dtype == dtype) return at;
    }
    if (site_chance(seed, 3)) return emit_constant(l, dtype, (double)site_random(seed, 1, 9) / 2);
    return emit(l, MAP_CAST, dtype, (int)site_random(seed, 0, l->count - 1), 0, 0);
}

static bool in_domain(map_opcode opcode, keel_dtype dtype) {
    switch (map_opcodes[opcode].domain) {
    case MAP_NUMBERS: return dtype != KEEL_BOOL;
    case MAP_FLOATS: return dtype_is_float(dtype);
    case MAP_BITS: return !dtype_is_float(dtype);
    default: return true;
    }
}

static void emit_random(listing *l, uint64_t *seed, bool floats_only) {
    static const map_opcode opcodes[] = {
        MAP_ADD,   MAP_ADD, MAP_ADD, MAP_MUL, MAP_MUL, MAP_MUL,  MAP_SUB,       MAP_MAX,  MAP_MIN,   MAP_NEG,
        MAP_WHERE, MAP_EQ,  MAP_NE,  MAP_LT,  MAP_LE,  MAP_GT,   MAP_GE,        MAP_ABS,  MAP_FLOOR, MAP_ROUND,
        MAP_AND,   MAP_OR,  MAP_XOR, MAP_NOT, MAP_DIV, MAP_SQRT, MAP_DIV_FLOOR, MAP_FMOD, MAP_CAST,  MAP_CAST};
    map_opcode opcode = opcodes[site_random(seed, 0, COUNT_OF(opcodes) - 1)];
    int a = site_chance(seed, 4) ? (int)site_random(seed, 0, l->count - 1) : l->count - 1;
    keel_dtype dtype = (keel_dtype)l->code[a].dtype;
    if (opcode == MAP_CAST || !in_domain(opcode, dtype)) {
        emit(l, MAP_CAST, random_dtype(seed, floats_only), a, 0, 0);
    } else if (opcode == MAP_WHERE) {
        int condition = random_operand(l, seed, KEEL_BOOL);
        emit(l, opcode, dtype, condition, a, random_operand(l, seed, dtype));
    } else {
        /* The sign of a maximum of two zeros is unspecified, and a division by it would show. */
        bool divides = opcode == MAP_DIV || opcode == MAP_DIV_FLOOR;
        int b = divides ? emit_constant(l, dtype, 3) : 0;
        if (!divides && map_opcodes[opcode].operands == 2) b = random_operand(l, seed, dtype);
        emit(l, opcode, map_opcodes[opcode].gives_bool ? KEEL_BOOL : dtype, a, b, 0);
    }
}

static void random_programs_match_exactly(void **state) {
    (void)state;
    uint64_t seed = 1;
    for (int trial = 0; trial < 700; trial++) {
        listing l = {0};
        int input_count = (int)site_random(&seed, 1, trial % 10 ? 3 : MAP_MAX_INPUTS);
        for (int i = 0; i < input_count; i++) emit_input(&l, random_dtype(&seed, false), i);
        int64_t length = site_random(&seed, l.count + 1, trial % 5 ? l.count + 6 : MAP_MAX_INSTRUCTIONS - 3);
        while (l.count < length) emit_random(&l, &seed, false);

        site_case c = map_case(&l, site_random_shape(&seed, (int)site_random(&seed, 0, 5), trial % 20 ? 3000 : 70000));
        c.overwrite = site_chance(&seed, 2);
        for (c.input_count = 0; c.input_count < input_count; c.input_count++) {
            site_tensor *input = &c.inputs[c.input_count];
            *input = site_random_view(&seed, (keel_dtype)l.code[c.input_count].dtype, c.shape, true);
            site_fill_uniform(input, &seed, dtype_is_unsigned(input->dtype) ? 0 : -9, 9);
            if (input->dtype == KEEL_BOOL) site_fill_integers(input, &seed, 0, 1);
            if (dtype_is_float(input->dtype) && site_chance(&seed, 3)) site_add_non_finite(input, &seed, 3);
        }
        site_check(cpu_vector_kernels, &c, 0, 0);
        site_case_free(&c);
    }
}

/* ---- Each exact opcode and each cast in each dtype, on values of every magnitude ---- */

/* Half of the tensors have only small values, which some steps take a shorter way with. */
static void fill_with_any_values(site_tensor *t, uint64_t *seed, bool avoids_zero) {
    static const double edges[] = {0, -0.0, 1, -1, 0.5, 0x1p31, -0x1p31, 0x1p63, -0x1p63, INFINITY, -INFINITY, NAN};
    int most_bits = site_chance(seed, 2) ? 6 : 63;
    for (int64_t i = 0; i < layout_span(&t->layout); i++) {
        int64_t whole = site_random(seed, -INT32_MAX, INT32_MAX) * 0x100000000 + site_random(seed, 0, UINT32_MAX);
        scalar value = {.i = whole >> (63 - site_random(seed, 0, most_bits))};
        if (dtype_is_float(t->dtype)) value.f = (double)value.i / (site_chance(seed, 2) ? 1 : 7);
        value = scalar_cast(value, dtype_is_float(t->dtype) ? KEEL_FLOAT64 : KEEL_INT64, t->dtype);
        if (most_bits == 63 && site_chance(seed, 8)) {
            value =
                scalar_cast((scalar){.f = edges[site_random(seed, 0, COUNT_OF(edges) - 1)]}, KEEL_FLOAT64, t->dtype);
        }
        if (avoids_zero && !dtype_is_float(t->dtype) && value.i == 0) value.i = 1;
        scalar_store((char *)t->data + i * (int64_t)keel_dtype_size(t->dtype), t->dtype, value);
    }
}

static void check_on_any_values(const listing *l, int input_count, uint64_t *seed) {
    site_case c = map_case(l, SHAPE(2, site_random_size(seed, 200)));
    c.overwrite = site_chance(seed, 2);
    for (; c.input_count < input_count; c.input_count++) {
        keel_dtype dtype = (keel_dtype)l->code[c.input_count].dtype;
        site_tensor *input = &c.inputs[c.input_count];
        bool is_uniform = input_count > 1 && site_chance(seed, 4);
        *input = is_uniform ? site_broadcast(dtype, c.shape, 3) : site_random_view(seed, dtype, c.shape, false);
        fill_with_any_values(input, seed, map_can_fail(c.program) && !site_chance(seed, 8));
    }
    site_check(cpu_vector_kernels, &c, 0, 0);
    site_case_free(&c);
}

static void each_exact_opcode_matches_in_each_dtype(void **state) {
    (void)state;
    uint64_t seed = 8;
    FOR_EACH_DTYPE (dtype) {
        for (map_opcode opcode = MAP_WHERE; opcode <= MAP_SQRT && !dtype_is_complex(dtype); opcode++) {
            if (!in_domain(opcode, dtype) || (opcode == MAP_POW && dtype_is_float(dtype))) continue;
            listing l = {0};
            int count = map_opcodes[opcode].operands;
            for (int i = 0; i < count; i++) emit_input(&l, count == 3 && i == 0 ? KEEL_BOOL : dtype, i);
            emit(&l, opcode, map_opcodes[opcode].gives_bool ? KEEL_BOOL : dtype, 0, count > 1, count > 2 ? 2 : 0);
            bool divides = opcode >= MAP_DIV_TRUNC && opcode <= MAP_REMAINDER;
            for (int trial = 0; trial < (divides ? 12 : 3); trial++) check_on_any_values(&l, count, &seed);
        }
    }
}

static void a_number_keeps_its_digits_beside_bfloat16(void **state) {
    (void)state;
    uint64_t seed = 11;
    for (map_opcode opcode = MAP_ADD; opcode <= MAP_DIV; opcode++) {
        for (int side = 0; side < 2; side++) {
            listing l = {0};
            int x = emit(&l, MAP_CAST, KEEL_FLOAT32, emit_input(&l, KEEL_BFLOAT16, 0), 0, 0);
            int number = emit_constant(&l, KEEL_FLOAT32, 1.003);
            emit(&l, MAP_CAST, KEEL_BFLOAT16, emit_float(&l, opcode, side ? x : number, side ? number : x), 0, 0);
            check_on_any_values(&l, 1, &seed);
        }
    }
}

static void a_choice_between_a_half_and_a_number_matches(void **state) {
    (void)state;
    uint64_t seed = 12;
    for (int round = 0; round < 8; round++) {
        keel_dtype half = round & 1 ? KEEL_FLOAT16 : KEEL_BFLOAT16;
        listing l = {0};
        int condition = emit_input(&l, KEEL_BOOL, 0);
        int x = emit(&l, MAP_CAST, KEEL_FLOAT32, emit_input(&l, half, 1), 0, 0);
        int number = emit_constant(&l, KEEL_FLOAT32, round & 2 ? 1.003 : -1e9);
        int choice = emit(&l, MAP_WHERE, KEEL_FLOAT32, condition, round & 4 ? x : number, round & 4 ? number : x);
        emit(&l, MAP_CAST, half, choice, 0, 0);
        check_on_any_values(&l, 2, &seed);
    }
}

static void each_cast_matches(void **state) {
    (void)state;
    uint64_t seed = 9;
    FOR_EACH_DTYPE (from) {
        FOR_EACH_DTYPE (to) {
            if (dtype_is_complex(from) || dtype_is_complex(to)) continue;
            listing l = {0};
            emit(&l, MAP_CAST, to, emit_input(&l, from, 0), 0, 0);
            for (int trial = 0; trial < 4; trial++) check_on_any_values(&l, 1, &seed);
        }
    }
}

static void a_complex_product_rounds_as_its_real_ones_do(void **state) {
    (void)state;
    uint64_t seed = 10;
    for (int trial = 0; trial < 40; trial++) {
        int64_t opcode = MAP_MUL, rows = site_random(&seed, 1, 9), length = site_random_size(&seed, 700);
        keel_dtype dtype = trial % 2 ? KEEL_FLOAT32 : KEEL_FLOAT64;
        site_case c = {IR_COMPLEX_MAP, {.index = &opcode}, .input_count = 2, .dtype = dtype, SHAPE(rows, length, 2)};
        c.inputs[0] = site_tensor_new(dtype, c.shape, NULL);
        c.inputs[1] = site_broadcast(dtype, c.shape, 1);
        for (int i = 0; i < 2; i++) site_fill_uniform(&c.inputs[i], &seed, -9, 9);
        site_result expected = {.output = site_tensor_new(dtype, c.shape, NULL)};
        for (int64_t i = 0; i < shape_count(&c.shape); i++) {
            double re = site_get(&c.inputs[0], i & -2), im = site_get(&c.inputs[0], i | 1);
            double own = site_get(&c.inputs[1], i % (2 * length)),
                   other = site_get(&c.inputs[1], (i ^ 1) % (2 * length));
            site_set(&expected.output, i,
                     round_step(re * own, dtype) + round_step(i % 2 ? im * other : -im * other, dtype));
        }
        site_expect(cpu_vector_kernels, &c, &expected, 0, 0);
        site_tensor_free(&expected.output);
        site_case_free(&c);
    }
}

static void a_program_may_keep_many_values_alive(void **state) {
    (void)state;
    uint64_t seed = 2;
    listing l = {0};
    int values = 23;
    for (int at = emit_input(&l, KEEL_FLOAT64, 0); at < values; at++) emit(&l, MAP_ADD, KEEL_FLOAT64, at, 0, 0);
    for (int at = 0; at < values; at++) emit(&l, MAP_SUB, KEEL_FLOAT64, at, l.count - 1, 0);
    site_case c = map_case(&l, SHAPE(3000));
    c.inputs[c.input_count++] = site_tensor_new(KEEL_FLOAT64, c.shape, NULL);
    site_fill_uniform(&c.inputs[0], &seed, -1, 1);
    site_check(cpu_vector_kernels, &c, 0, 0);
    site_case_free(&c);
}

static void a_map_needs_no_input(void **state) {
    (void)state;
    FOR_EACH_DTYPE (dtype) {
        if (dtype_is_complex(dtype)) continue;
        listing l = {0};
        emit_constant(&l, dtype, 7);
        site_case c = map_case(&l, SHAPE(5, 301));
        site_check(cpu_vector_kernels, &c, 0, 0);
    }
}

static void channels_last_survives_a_bias(void **state) {
    (void)state;
    listing l = {0};
    int bias = emit_input(&l, KEEL_FLOAT32, 0);
    emit_float(&l, MAP_ADD, bias, emit_input(&l, KEEL_FLOAT32, 1));
    site_case c = map_case(&l, SHAPE(2, 8, 5, 5));
    axis_order channels_last = order_channels_last(4);
    c.inputs[c.input_count++] = site_broadcast(KEEL_FLOAT32, c.shape, 0xd);
    c.inputs[c.input_count++] = site_tensor_new(KEEL_FLOAT32, c.shape, &channels_last);
    axis_order order = site_output_order(cpu_vector_kernels, &c);
    assert_memory_equal(order.axes, channels_last.axes, 4);
    site_case_free(&c);
}

/* ---- Activations ---- */

static void check_activation(const listing *l, int64_t rows, int64_t columns, int64_t stride, double tolerance) {
    uint64_t seed = (uint64_t)(rows + columns);
    site_case c = map_case(l, SHAPE(rows, columns));
    site_tensor *x = &c.inputs[c.input_count++];
    *x = site_tensor_new(KEEL_FLOAT32, SHAPE(rows, stride), NULL);
    x->layout.shape = c.shape;
    site_fill_uniform(x, &seed, -8, 8);
    site_result expected = site_run_reference(&c);

    int64_t span = layout_span(&x->layout);
    guarded_buffer block = guarded_alloc((size_t)span * sizeof(float), GUARD_AFTER);
    heap memory;
    heap_init(&memory, NULL, 0);
    region params = region_make(&memory);
    for (isa_level isa = ISA_PORTABLE; isa < ISA_COUNT; isa++) {
        if (!system_has_isa(isa)) continue;
        const activation *a = activation_prepare(c.program, isa, &params);
        assert_non_null(a);
        float *y = memcpy(block.data, x->data, (size_t)span * sizeof(float));
        activation_apply(a, y, rows, columns, stride);
        for (int64_t i = 0; i < span; i++) {
            bool inside = i % stride < columns;
            double wanted = inside ? site_get(&expected.output, i / stride * columns + i % stride) : site_get(x, i);
            double allowed = tolerance * fmax(1, fabs(wanted));
            assert_true(y[i] == wanted || fabs(y[i] - wanted) <= allowed || (isnan(y[i]) && isnan(wanted)));
        }
    }
    region_free(&params);
    guarded_free(&block);
    site_tensor_free(&expected.output);
    site_case_free(&c);
}

static void activations_touch_only_their_block(void **state) {
    (void)state;
    uint64_t seed = 3;
    for (int trial = 0; trial < 300; trial++) {
        listing l = {0};
        emit_input(&l, KEEL_FLOAT32, 0);
        for (int64_t length = site_random(&seed, 1, trial % 4 ? 5 : 40); l.count < length;)
            emit_random(&l, &seed, true);
        if (l.code[l.count - 1].dtype != KEEL_FLOAT32) emit(&l, MAP_CAST, KEEL_FLOAT32, l.count - 1, 0, 0);
        tensor_shape block = site_random_shape(&seed, 2, 5000);
        check_activation(&l, block.dims[0], block.dims[1], block.dims[1] + site_random(&seed, 0, 2) * 5, 0);
    }
}

/* Each of these follows the input, which is instruction X. */
enum { X };

static void emit_gelu(listing *l) { emit_float(l, MAP_GELU, X, 0); }
static void emit_gated(listing *l, int gate) { emit_float(l, MAP_MUL, X, emit_float(l, MAP_SIGMOID, gate, 0)); }
static void emit_silu(listing *l) { emit_gated(l, X); }
static void emit_quick_gelu(listing *l) { emit_gated(l, emit_with(l, MAP_MUL, X, 1.702)); }

static void emit_cubic_gelu(listing *l) {
    int factor = emit_with(l, MAP_ADD, emit_with(l, MAP_MUL, emit_float(l, MAP_MUL, X, X), 0.0713548), 1.5957691);
    emit_gated(l, emit_float(l, MAP_MUL, X, factor));
}

static void emit_tanh_gelu(listing *l) {
    int half = emit_with(l, MAP_MUL, X, 0.5), cube = emit_float(l, MAP_MUL, emit_float(l, MAP_MUL, X, X), X);
    int inner = emit_with(l, MAP_MUL, emit_float(l, MAP_ADD, X, emit_with(l, MAP_MUL, cube, 0.044715)), 0.7978845608);
    emit_float(l, MAP_MUL, half, emit_with(l, MAP_ADD, emit_float(l, MAP_TANH, inner, 0), 1));
}

static void emit_hardswish(listing *l) {
    int gate = emit_with(l, MAP_MIN, emit_with(l, MAP_MAX, emit_with(l, MAP_ADD, X, 3), 0), 6);
    emit_float(l, MAP_MUL, X, emit_with(l, MAP_MUL, gate, 1.0 / 6));
}

static void emit_leaky_relu(listing *l) {
    int positive = emit(l, MAP_GT, KEEL_BOOL, X, emit_constant(l, KEEL_FLOAT32, 0), 0);
    emit(l, MAP_WHERE, KEEL_FLOAT32, positive, X, emit_with(l, MAP_MUL, X, 0.1));
}

/* The same program, or one that only looks like it. */
static listing vary(listing l, int at, bool swap) {
    map_instruction *changed = &l.code[at];
    if (changed->opcode == MAP_CONST) changed->value.f = swap ? NAN : 0.25;
    if (map_opcodes[changed->opcode].operands != 2) return l;
    uint16_t first = changed->operands[0];
    changed->operands[0] = changed->operands[1];
    if (swap) changed->operands[1] = first;
    return l;
}

static void known_formulas_and_their_near_misses_match(void **state) {
    (void)state;
    void (*const formulas[])(listing *) = {emit_gelu,      emit_silu,      emit_quick_gelu, emit_cubic_gelu,
                                           emit_tanh_gelu, emit_hardswish, emit_leaky_relu};
    for (size_t i = 0; i < COUNT_OF(formulas); i++) {
        listing l = {0};
        emit_input(&l, KEEL_FLOAT32, 0);
        formulas[i](&l);
        check_activation(&l, 3, 1500, 1501, 2e-6);
        for (int at = 0; at < l.count; at++) {
            check_activation((listing[]){vary(l, at, true)}, 8, 48, 100, 2e-6);
            check_activation((listing[]){vary(l, at, false)}, 6, 37, 37, 2e-6);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_programs_match_exactly),
        cmocka_unit_test(each_exact_opcode_matches_in_each_dtype),
        cmocka_unit_test(a_number_keeps_its_digits_beside_bfloat16),
        cmocka_unit_test(a_choice_between_a_half_and_a_number_matches),
        cmocka_unit_test(each_cast_matches),
        cmocka_unit_test(a_complex_product_rounds_as_its_real_ones_do),
        cmocka_unit_test(a_program_may_keep_many_values_alive),
        cmocka_unit_test(a_map_needs_no_input),
        cmocka_unit_test(channels_last_survives_a_bias),
        cmocka_unit_test(activations_touch_only_their_block),
        cmocka_unit_test(known_formulas_and_their_near_misses_match),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
