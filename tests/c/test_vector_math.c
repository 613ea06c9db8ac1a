/* The error bounds that elementary.h states, against the C library in double precision. */
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "backends/cpu/vector/activation.h"
#include "support/test.h"

/* Every this many bit patterns are tried. KEEL_MATH_STRIDE=1 tries them all. */
#define DEFAULT_STRIDE 8191
#define BATCH 4096

static double sigmoid(double x) { return exp(-x) > FLT_MAX ? 0 : 1 / (1 + exp(-x)); }
static double gelu(double x) { return x * erfc(-x * sqrt(0.5)) / 2; }

typedef struct function {
    map_opcode opcode;
    double (*exact)(double);
    double bound;
} function;

static const function functions[] = {
    {MAP_EXP, exp, 1.5},       {MAP_EXP2, exp2, 1.5}, {MAP_EXPM1, expm1, 2.5}, {MAP_TANH, tanh, 3},
    {MAP_SIGMOID, sigmoid, 4}, {MAP_LOG, log, 1.5},   {MAP_LOG2, log2, 2.5},   {MAP_LOG1P, log1p, 2},
    {MAP_ERF, erf, 2},         {MAP_GELU, gelu, 4},   {MAP_SIN, sin, 2.5},     {MAP_COS, cos, 2.5},
    {MAP_SQRT, sqrt, 0.5},     {MAP_FLOOR, floor, 0}, {MAP_CEIL, ceil, 0},     {MAP_TRUNC, trunc, 0},
    {MAP_ROUND, nearbyint, 0},
};

static void evaluate(map_opcode opcode, isa_level isa, const float *x, float *y, int64_t count) {
    map_instruction code[] = {{.opcode = MAP_INPUT, .dtype = KEEL_FLOAT32}, {.opcode = opcode, .dtype = KEEL_FLOAT32}};
    heap memory;
    heap_init(&memory, NULL, 0);
    region params = region_make(&memory);
    const activation *a = activation_prepare((map_program){code, 2}, isa, &params);
    assert_non_null(a);
    memcpy(y, x, (size_t)count * sizeof *x);
    activation_apply(a, y, 1, count, count);
    region_free(&params);
}

static double ulp_of(double x) { return fabs(x) < FLT_MIN ? 0x1p-149 : ldexp(1, ilogb(x) - 23); }

static double error_in_ulp(const function *f, float x, float actual, double exact) {
    if (isnan(exact) || isnan(actual)) return isnan(exact) && isnan(actual) ? 0 : INFINITY;
    if (!signbit(exact) != !signbit(actual)) return INFINITY;
    if (fabs(exact) > FLT_MAX && isinf(actual)) return 0;
    if (isinf(exact)) return INFINITY;
    return fabs(actual - exact) / ulp_of(f->opcode == MAP_GELU ? x : exact);
}

/* Returns the largest error. */
static double check_batch(const function *f, const bool *has_isa, const float *x, int64_t count) {
    double exact[BATCH], worst = 0;
    float y[BATCH];
    for (int64_t i = 0; i < count; i++) exact[i] = f->exact(x[i]);
    for (isa_level isa = ISA_PORTABLE; isa < ISA_COUNT; isa++) {
        if (!has_isa[isa]) continue;
        evaluate(f->opcode, isa, x, y, count);
        for (int64_t i = 0; i < count; i++) {
            double error = error_in_ulp(f, x[i], y[i], exact[i]);
            if (!(error <= f->bound)) {
                fail_msg("%s(%.9g) on %s is %.9g, not %.9g: %.2f ulp", map_opcodes[f->opcode].name, x[i], isa_name(isa),
                         y[i], exact[i], error);
            }
            worst = error > worst ? error : worst;
        }
    }
    return worst;
}

static int find_isas(void **state) {
    static bool has_isa[ISA_COUNT];
    for (isa_level isa = ISA_PORTABLE; isa < ISA_COUNT; isa++) has_isa[isa] = system_has_isa(isa);
    *state = has_isa;
    return 0;
}

static void bounds_hold_over_all_floats(void **state) {
    const char *setting = getenv("KEEL_MATH_STRIDE");
    uint64_t stride = setting ? (uint64_t)max_i64(strtol(setting, NULL, 10), 1) : DEFAULT_STRIDE;
    for (const function *f = functions; f < functions + COUNT_OF(functions); f++) {
        double worst = 0;
        for (uint64_t first = 0; first <= UINT32_MAX; first += stride * BATCH) {
            float x[BATCH];
            for (uint64_t i = 0; i < BATCH; i++) memcpy(&x[i], &(uint32_t){(uint32_t)(first + i * stride)}, sizeof *x);
            worst = fmax(worst, check_batch(f, *state, x, BATCH));
        }
        if (setting) print_message("%s: %.2f ulp\n", map_opcodes[f->opcode].name, worst);
    }
}

static void bounds_hold_at_edges(void **state) {
    static const float edges[] = {0,  0x1p-149f, FLT_MIN, 0.5f,   1,   4,   6,     10,      18,       20,  87.3365448f,
                                  89, 103.972f,  104,     126.5f, 128, 150, 65536, FLT_MAX, INFINITY, NAN, 88.7228394f};
    for (const function *f = functions; f < functions + COUNT_OF(functions); f++) {
        for (size_t i = 0; i < COUNT_OF(edges); i++) {
            float below = nextafterf(edges[i], 0), above = nextafterf(edges[i], INFINITY);
            check_batch(f, *state, (float[]){edges[i], below, above, -edges[i], -below, -above}, 6);
        }
    }
}

static void sines_are_accurate_near_their_zeros(void **state) {
    for (const function *f = functions; f < functions + COUNT_OF(functions); f++) {
        if (f->opcode != MAP_SIN && f->opcode != MAP_COS) continue;
        for (int first = 0; first < 11 * BATCH; first += BATCH) {
            float x[BATCH];
            for (int i = 0; i < BATCH; i++) x[i] = (float)((first + i) * acos(0));
            check_batch(f, *state, x, BATCH);
        }
    }
}

/* Models round such results to whole numbers, as T5 does for its position buckets. */
static void round_arguments_give_round_results(void **state) {
    float whole[200], powers[200], zero = 0;
    for (int i = 0; i < 200; i++) {
        whole[i] = (float)(i - 100);
        powers[i] = ldexpf(1, i - 100);
    }
    check_batch(&(function){MAP_EXP2, exp2, 0}, *state, whole, 200);
    check_batch(&(function){MAP_LOG2, log2, 0}, *state, powers, 200);
    check_batch(&(function){MAP_LOG, log, 0.5}, *state, powers, 200);
    check_batch(&(function){MAP_EXP, exp, 0}, *state, &zero, 1);
    check_batch(&(function){MAP_COS, cos, 0}, *state, &zero, 1);
    check_batch(&(function){MAP_SIGMOID, sigmoid, 0}, *state, &zero, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bounds_hold_over_all_floats),
        cmocka_unit_test(bounds_hold_at_edges),
        cmocka_unit_test(sines_are_accurate_near_their_zeros),
        cmocka_unit_test(round_arguments_give_round_results),
    };
    return cmocka_run_group_tests(tests, find_isas, NULL);
}
