/* The tuned IR_ATTENTION, against the reference kernel. */
#include <float.h>
#include <math.h>

#include "backends/cpu/vector/kernels.h"
#include "support/site_views.h"
#include "support/test.h"

enum { QUERY, KEY, VALUE, MASK };

#define TOLERANCE 3e-6

typedef struct sizes {
    int64_t batch, heads, groups, queries, keys, key_size, value_size;
} sizes;

/* Without a mask. The inputs are views of [batch, position, head, size], or any views if `scrambled`. */
static site_case attention_case(uint64_t *seed, sizes s, const ir_attention_attrs *attrs, keel_dtype dtype,
                                bool scrambled) {
    tensor_shape shapes[] = {SHAPE(s.batch, s.heads, s.queries, s.key_size),
                             SHAPE(s.batch, s.groups, s.keys, s.key_size),
                             SHAPE(s.batch, s.groups, s.keys, s.value_size)};
    site_case c = {.op = IR_ATTENTION,
                   .attrs.attention = attrs,
                   .input_count = 4,
                   .dtype = KEEL_FLOAT32,
                   .shape = SHAPE(s.batch, s.heads, s.queries, s.value_size)};
    for (int i = QUERY; i <= VALUE; i++) {
        c.inputs[i] = scrambled ? site_random_view(seed, dtype, shapes[i], site_chance(seed, 4))
                                : site_tensor_new(dtype, shapes[i], &(axis_order){{0, 2, 1, 3}});
        site_fill_uniform(&c.inputs[i], seed, -1, 1);
    }
    return c;
}

/* A mask [queries, keys] for all heads, which hides a key with `hidden` unless the rule lets the query see it. */
static void set_mask(site_case *c, keel_dtype dtype, double hidden, bool (*sees)(int64_t query, int64_t key)) {
    tensor_shape shape = c->shape;
    int64_t keys = shape.dims[3] = c->inputs[KEY].layout.shape.dims[2];
    site_tensor_free(&c->inputs[MASK]);
    c->inputs[MASK] = site_broadcast(dtype, shape, 0x3);
    for (int64_t i = 0; i < shape.dims[2] * keys; i++) {
        site_set(&c->inputs[MASK], i, sees(i / keys, i % keys) ? dtype == KEEL_BOOL : hidden);
    }
}

static void add_random_mask(site_case *c, uint64_t *seed, sizes s) {
    static const keel_dtype dtypes[] = {KEEL_BOOL, KEEL_BOOL, KEEL_FLOAT32, KEEL_FLOAT32, KEEL_FLOAT16, KEEL_BFLOAT16};
    site_tensor *mask = &c->inputs[MASK];
    *mask = site_random_view(seed, dtypes[site_random(seed, 0, 5)], SHAPE(s.batch, s.heads, s.queries, s.keys), true);
    site_fill_integers(mask, seed, 0, 1);
    for (int64_t i = 0; mask->dtype != KEEL_BOOL && i < layout_span(&mask->layout); i++) {
        if (site_chance(seed, 3)) site_set(mask, i, -INFINITY);
    }
}

static void random_sites_match(void **state) {
    (void)state;
    uint64_t seed = 1;
    for (int trial = 0; trial < 250; trial++) {
        sizes s = {.batch = site_random(&seed, 1, 2), .groups = site_random(&seed, 1, 2)};
        s.heads = s.groups * site_random(&seed, 1, 3);
        s.queries = site_random_size(&seed, 140);
        s.keys = site_random_size(&seed, 200);
        s.key_size = site_random_size(&seed, 90);
        s.value_size = site_random_size(&seed, 90);
        ir_attention_attrs attrs = {2 / sqrt((double)s.key_size), site_chance(&seed, 3)};
        keel_dtype dtype = trial % 3 ? KEEL_FLOAT32 : (keel_dtype)site_random(&seed, KEEL_FLOAT16, KEEL_BFLOAT16);
        site_case c = attention_case(&seed, s, &attrs, dtype, site_chance(&seed, 2));
        if (site_chance(&seed, 2)) add_random_mask(&c, &seed, s);
        site_check(cpu_vector_kernels, &c, TOLERANCE, 0);
        site_case_free(&c);
    }
}

static bool all_but_first_row(int64_t query, int64_t key) { return query > 0 && key >= 0; }
static bool late_keys(int64_t query, int64_t key) { return key >= 700 + query; }
static bool early_keys(int64_t query, int64_t key) { return key <= 32 + query; }
static bool sliding_window(int64_t query, int64_t key) { return key >= 9 * query && key < 9 * query + 130; }
static bool one_far_key(int64_t query, int64_t key) { return key < 5 || (query == 0 && key == 1077); }
static bool nothing(int64_t query, int64_t key) { return query < 0 && key < 0; }

static void doubles_match(void **state) {
    (void)state;
    uint64_t seed = 11;
    for (int trial = 0; trial < 80; trial++) {
        sizes s = {.batch = site_random(&seed, 1, 2), .groups = site_random(&seed, 1, 2)};
        s.heads = s.groups * site_random(&seed, 1, 3);
        s.queries = site_random_size(&seed, 110);
        s.keys = site_random_size(&seed, 120);
        s.key_size = site_random_size(&seed, 40);
        s.value_size = site_random_size(&seed, 40);
        ir_attention_attrs attrs = {site_chance(&seed, 4) ? 300 : 0.4, site_chance(&seed, 3)};
        site_case c = attention_case(&seed, s, &attrs, KEEL_FLOAT64, site_chance(&seed, 2));
        c.dtype = KEEL_FLOAT64;
        if (trial % 4 == 1) set_mask(&c, KEEL_BOOL, 0, trial % 8 == 1 ? all_but_first_row : sliding_window);
        if (trial % 4 == 2) set_mask(&c, KEEL_FLOAT64, trial % 8 == 2 ? -INFINITY : -2.5, all_but_first_row);
        if (trial % 8 == 3) site_set(&c.inputs[QUERY], 0, NAN);
        site_check(cpu_contraction_kernels, &c, 1e-14 * (1 + attrs.scale), 0);
        site_case_free(&c);
    }
}

static void structured_masks_match(void **state) {
    (void)state;
    bool (*const rules[])(int64_t, int64_t) = {all_but_first_row, late_keys,   early_keys,
                                               sliding_window,    one_far_key, nothing};
    ir_attention_attrs attrs = {0.5, false};
    uint64_t seed = 2;
    for (int64_t queries = 1; queries < 100; queries = queries * 8 + 1) {
        site_case c = attention_case(&seed, (sizes){1, 2, 1, queries, 1100, 16, 16}, &attrs, KEEL_FLOAT32, false);
        for (size_t i = 0; i < COUNT_OF(rules); i++) {
            set_mask(&c, KEEL_BOOL, 0, rules[i]);
            site_check(cpu_vector_kernels, &c, TOLERANCE, 0);
            set_mask(&c, KEEL_FLOAT32, -INFINITY, rules[i]);
            site_check(cpu_vector_kernels, &c, TOLERANCE, 0);

            /* A row with only the lowest float attends to everything evenly. */
            set_mask(&c, KEEL_FLOAT32, -FLT_MAX, rules[i]);
            site_check(cpu_vector_kernels, &c, TOLERANCE, 0);
        }
        site_case_free(&c);
    }
}

/* NaN in the far slots of a cache would show if they were read. */
static void masked_blocks_are_skipped(void **state) {
    (void)state;
    ir_attention_attrs attrs = {0.5, false};
    uint64_t seed = 3;
    for (int64_t queries = 1; queries < 30; queries += 19) {
        site_case c = attention_case(&seed, (sizes){1, 1, 1, queries, 4096, 16, 16}, &attrs, KEEL_FLOAT32, false);
        set_mask(&c, KEEL_BOOL, 0, early_keys);
        site_result expected = site_run_reference(&c);
        for (int64_t i = 64 * 16; i < 4096 * 16; i++) site_set(&c.inputs[VALUE], i, NAN);
        site_expect(cpu_vector_kernels, &c, &expected, TOLERANCE, 0);
        set_mask(&c, KEEL_FLOAT32, -FLT_MAX, early_keys);
        site_expect(cpu_vector_kernels, &c, &expected, TOLERANCE, 0);
        site_tensor_free(&expected.output);
        site_case_free(&c);
    }
}

static void nan_and_infinity_spread_as_in_the_reference(void **state) {
    (void)state;
    ir_attention_attrs attrs = {0.25, false};
    uint64_t seed = 4;
    for (int trial = 0; trial < 60; trial++) {
        sizes s = {2, 2, 2, trial % 2 ? 1 : 21, trial % 5 ? 150 : 400, 16, 20};
        site_case c = attention_case(&seed, s, &attrs, KEEL_FLOAT32, false);
        site_add_non_finite(&c.inputs[trial % 3], &seed, 2);
        site_check(cpu_vector_kernels, &c, TOLERANCE, 0);
        site_case_free(&c);
    }
}

/* Steps of decoding, whose keys are split among the threads: every fill of a cache, under windows of any width. */
static void long_caches_match(void **state) {
    (void)state;
    ir_attention_attrs attrs = {0.3, false};
    uint64_t seed = 5;
    for (int trial = 0; trial < 60; trial++) {
        sizes s = {site_random(&seed, 1, 2), 0, site_random(&seed, 1, 3), trial % 4 ? 1 : site_random(&seed, 2, 7)};
        s.heads = s.groups * site_random(&seed, 1, 9);
        s.keys = site_random(&seed, 256, 900);
        s.key_size = site_random_size(&seed, 40);
        s.value_size = site_random_size(&seed, 40);
        site_case c = attention_case(&seed, s, &attrs, trial % 3 ? KEEL_FLOAT32 : KEEL_BFLOAT16, false);
        site_tensor *mask = &c.inputs[MASK];
        int64_t masks = trial % 2 ? s.batch : s.batch * s.heads;
        *mask = site_broadcast(trial % 5 < 2 ? KEEL_BOOL : KEEL_FLOAT32, SHAPE(s.batch, s.heads, s.queries, s.keys),
                               trial % 2 ? 0x2 : 0);
        double hidden = mask->dtype == KEEL_BOOL ? 0 : trial % 5 == 2 ? -INFINITY : -FLT_MAX;
        for (int64_t m = 0; m < masks; m++) {
            int64_t end = site_chance(&seed, 9) ? 0 : site_random(&seed, 1, s.keys),
                    width = site_random(&seed, 1, 2000);
            for (int64_t i = 0; i < s.queries * s.keys; i++) {
                int64_t distance = end + i / s.keys - i % s.keys;
                site_set(mask, m * s.queries * s.keys + i, distance > 0 && distance <= width ? 1 : hidden);
            }
        }
        site_check(cpu_vector_kernels, &c, TOLERANCE, 0);
        site_case_free(&c);
    }
}

static size_t scratch_for(int64_t length) {
    tensor_shape shape = SHAPE(1, 4, length, 64);
    cpu_operand operand = {KEEL_FLOAT32, layout_dense(&shape, NULL)};
    cpu_operand inputs[] = {operand, operand, operand, {KEEL_NO_DTYPE}};
    ir_attention_attrs attrs = {0.125, true};
    cpu_site site = {IR_ATTENTION, {.attention = &attrs}, {0}, inputs, 4, operand, ISA_PORTABLE, 2};
    heap memory;
    heap_init(&memory, NULL, 0);
    region params = region_make(&memory);
    cpu_prepared prepared = {0};
    assert_true(vector_attention_kernel.prepare(&site, &params, &prepared));
    region_free(&params);
    return prepared.scratch_bytes;
}

static void scratch_memory_does_not_grow_with_the_sequence(void **state) {
    (void)state;
    assert_int_equal(scratch_for(65536), scratch_for(256));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_sites_match),
        cmocka_unit_test(doubles_match),
        cmocka_unit_test(structured_masks_match),
        cmocka_unit_test(masked_blocks_are_skipped),
        cmocka_unit_test(long_caches_match),
        cmocka_unit_test(nan_and_infinity_spread_as_in_the_reference),
        cmocka_unit_test(scratch_memory_does_not_grow_with_the_sequence),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
