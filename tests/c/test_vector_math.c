/* The error bounds that elementary.h, elementary64.h and the steps state, against the C library in more precision. */
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "backends/cpu/reference/special.h"
#include "backends/cpu/vector/chain.h"
#include "support/kernel_site.h"
#include "support/test.h"

/* Every this many bit patterns of floats are tried, and as many doubles. KEEL_MATH_STRIDE=1 tries all the floats. */
#define DEFAULT_STRIDE 65521
#define BATCH 256

/* Keel leaves any larger angle to the C library. */
#define LARGEST_ANGLE 0x1p36L

typedef long double exact;

static const exact pi = 3.14159265358979323846264338327950288L;

static exact sigmoid(exact x) { return 1 / (1 + expl(-x)); }
static exact gelu(exact x) { return x * erfcl(-x * sqrtl(0.5L)) / 2; }
static exact digamma(exact x) { return special_digamma((double)x); }

/* sin(x + quarters * pi / 2). The C library of mingw-w64 knows only 66 bits of pi, so the right angles are taken off
 * here, in parts whose products are exact. */
static exact shifted_sine(exact x, int quarters) {
    static const exact parts[] = {0x1.921fb5p0L, 0x0.4442d1p-24L, 0x0.846989p-48L, 0x0.8cc517p-72L,
                                  0x0.01b839a252049c11p-96L};
    exact count = fabsl(x) <= LARGEST_ANGLE ? nearbyintl(x / (pi / 2)) : 0;
    for (size_t i = 0; count != 0 && i < COUNT_OF(parts); i++) x -= count * parts[i];
    int64_t quadrant = (int64_t)count + quarters;
    exact y = quadrant & 1 ? cosl(x) : sinl(x);
    return quadrant & 2 ? -y : y;
}

static exact sine(exact x) { return shifted_sine(x, 0); }
static exact cosine(exact x) { return shifted_sine(x, 1); }
static exact tangent(exact x) { return fabsl(x) <= LARGEST_ANGLE ? sine(x) / cosine(x) : tan((double)x); }

/* That library's own forms of these lose digits near 1. */
static exact arcsine(exact x) { return atan2l(x, sqrtl((1 - x) * (1 + x))); }
static exact arccosine(exact x) { return atan2l(sqrtl((1 - x) * (1 + x)), x); }
static exact area_cosine(exact x) { return log1pl(x - 1 + sqrtl(x - 1) * sqrtl(x + 1)); }

/* So does its lgamma, near both roots. The series has Euler's constant, and then Riemann's zeta from 2 on. */
static exact log_gamma(exact x) {
    static const exact terms[] = {0.577215664901532860607L, 1.64493406684822643647L, 1.2020569031595942854L,
                                  1.08232323371113819152L,  1.03692775514336992633L, 1.01734306198444913971L,
                                  1.00834927738192282684L,  1.00407735619794433938L};
    exact root = x < 1.5L ? 1 : 2, distance = root - x, sum = 0;
    if (!(fabsl(distance) < 0x1p-8L)) return lgammal(x);
    for (size_t k = COUNT_OF(terms); k > 0; k--) sum = (sum + terms[k - 1] / k) * distance;
    return root == 1 ? sum : sum + log1pl(-distance);
}

/* One of Newton's steps adds the digits that the reference lacks. */
static exact erfinv(exact y) {
    exact x = special_erfinv((double)y), size = fabsl(x);
    if (!isfinite(x) || x == 0) return x;
    exact excess = size < 0.5L ? erfl(size) - fabsl(y) : 1 - fabsl(y) - erfcl(size);
    return copysignl(size - excess * sqrtl(pi) / 2 * expl(x * x), x);
}

typedef struct function {
    map_opcode opcode;
    exact (*of_one)(exact);
    double float_bound, double_bound;
    exact (*of_two)(exact, exact);
} function;

static const function functions[] = {
    {MAP_EXP, expl, 1.5, 1.5},
    {MAP_EXP2, exp2l, 1.5, 1.5},
    {MAP_EXPM1, expm1l, 2.5, 2.5},
    {MAP_TANH, tanhl, 3, 3},
    {MAP_SIGMOID, sigmoid, 4, 4},
    {MAP_LOG, logl, 1.5, 1.5},
    {MAP_LOG2, log2l, 2.5, 2.5},
    {MAP_LOG1P, log1pl, 2, 2},
    {MAP_LOG10, log10l, 1.5, 2},
    {MAP_ERF, erfl, 2, 4},
    {MAP_GELU, gelu, 4, 4},
    {MAP_SIN, sine, 2.5, 2.5},
    {MAP_COS, cosine, 2.5, 2.5},
    {MAP_TAN, tangent, 4, 4},
    {MAP_ASIN, arcsine, 3, 3},
    {MAP_ACOS, arccosine, 2, 2},
    {MAP_ATAN, atanl, 3, 3},
    {MAP_SINH, sinhl, 3, 3},
    {MAP_COSH, coshl, 3, 3},
    {MAP_ASINH, asinhl, 3, 3},
    {MAP_ACOSH, area_cosine, 3, 3},
    {MAP_ATANH, atanhl, 3, 3},
    {MAP_ERFC, erfcl, 6, 6},
    {MAP_ERFINV, erfinv, 4, 4},
    {MAP_LGAMMA, log_gamma, 1, 8},
    {MAP_DIGAMMA, digamma, 1, 8},
    {MAP_SQRT, sqrtl, 0.5, 0.501},
    {MAP_FLOOR, floorl, 0, 0},
    {MAP_CEIL, ceill, 0, 0},
    {MAP_TRUNC, truncl, 0, 0},
    {MAP_ROUND, nearbyintl, 0, 0},
    {MAP_POW, NULL, 0.6, 2, powl},
    {MAP_ATAN2, NULL, 3, 3, atan2l},
    {MAP_FMOD, NULL, 0, 0, fmodl},
    {MAP_HYPOT, NULL, 1.25, 1.25, hypotl},
};

static const keel_dtype dtypes[] = {KEEL_FLOAT32, KEEL_FLOAT64};

/* Its body sees `f` and `dtype`. */
#define FOR_EACH_FUNCTION()                                                       \
    for (const function *f = functions; f < functions + COUNT_OF(functions); f++) \
        for (const keel_dtype *dtype = dtypes; dtype < dtypes + COUNT_OF(dtypes); dtype++)

/* The arguments of up to BATCH calls. A function of one ignores y. */
typedef struct batch {
    double x[BATCH], y[BATCH];
    int count;
} batch;

static void add_call(batch *b, keel_dtype dtype, double x, double y) {
    b->x[b->count] = dtype == KEEL_FLOAT32 ? (float)x : x;
    b->y[b->count++] = dtype == KEEL_FLOAT32 ? (float)y : y;
}

/* False if the reference evaluator did the work, whose error is the C library's. */
static bool evaluate(map_opcode opcode, keel_dtype dtype, isa_level isa, const batch *b, double *results) {
    map_instruction code[] = {{{0}, MAP_INPUT, dtype}, {{1}, MAP_INPUT, dtype}, {{0}, opcode, dtype, {0, 1}}};
    heap memory;
    heap_init(&memory, NULL, 0);
    region params = region_make(&memory);
    chain c;
    assert_true(chain_compile((map_program){code, 3}, isa, &params, &c));
    static _Alignas(TENSOR_ALIGNMENT) char registers[CHAIN_REGISTER_BYTES], blocks[3][BATCH * sizeof(double)];
    char *bases[CHAIN_BASE_COUNT] = {registers, NULL, blocks[0], blocks[1], blocks[2]};
    size_t size = keel_dtype_size(dtype);
    for (int i = 0; i < b->count; i++) {
        scalar_store(blocks[1] + (size_t)i * size, dtype, (scalar){.f = b->x[i]});
        scalar_store(blocks[2] + (size_t)i * size, dtype, (scalar){.f = b->y[i]});
    }
    assert_true(chain_run(&c, bases, b->count));
    for (int i = 0; i < b->count; i++) results[i] = scalar_load(blocks[0] + (size_t)i * size, dtype).f;
    bool is_tuned = !chain_uses_evaluator(&c);
    region_free(&params);
    return is_tuned;
}

/* What the error is measured against: the result, but for the functions whose terms can cancel. */
static exact scale_of(map_opcode opcode, double x, exact result) {
    if (opcode == MAP_GELU) return x;
    if (opcode == MAP_LGAMMA && x < 0) return fmaxl(fmaxl(fabsl(result), fabsl(lgammal(-x))), 1);
    if (opcode == MAP_DIGAMMA) return fabsl(result) + 4 + log(fabs(x) + 1);
    return result;
}

static double error_in_ulp(map_opcode opcode, keel_dtype dtype, double x, double actual, exact wanted) {
    double largest = dtype == KEEL_FLOAT32 ? FLT_MAX : DBL_MAX, least = dtype == KEEL_FLOAT32 ? FLT_MIN : DBL_MIN;
    if (opcode == MAP_SIGMOID && expl(-x) > largest) wanted = 0;
    if (isnan(wanted) || isnan(actual)) return isnan(wanted) && isnan(actual) ? 0 : INFINITY;
    exact scale = scale_of(opcode, x, wanted);
    if (!signbit(wanted) != !signbit(actual) && fabsl(scale) <= fabsl(wanted)) return INFINITY;
    if (fabsl(wanted) > largest && isinf(actual)) return 0;
    if (isinf(wanted)) return INFINITY;
    int digits = dtype == KEEL_FLOAT32 ? FLT_MANT_DIG : DBL_MANT_DIG;
    return (double)(fabsl(actual - wanted) / ldexpl(1, ilogbl(fmaxl(fabsl(scale), least)) - digits + 1));
}

/* Empties the batch, and returns the largest error. */
static double check_batch(const function *f, keel_dtype dtype, const bool *has_isa, batch *b) {
    exact wanted[BATCH];
    double actual[BATCH], worst = 0;
    for (int i = 0; i < b->count; i++) wanted[i] = f->of_two ? f->of_two(b->x[i], b->y[i]) : f->of_one(b->x[i]);
    for (isa_level isa = ISA_PORTABLE; isa < ISA_COUNT; isa++) {
        if (!has_isa[isa] || !evaluate(f->opcode, dtype, isa, b, actual)) continue;
        for (int i = 0; i < b->count; i++) {
            double error = error_in_ulp(f->opcode, dtype, b->x[i], actual[i], wanted[i]);
            if (!(error <= (dtype == KEEL_FLOAT32 ? f->float_bound : f->double_bound))) {
                fail_msg("%s(%.17g, %.17g) in %s on %s is %.17g, not %.17g: %.2f ulp", map_opcodes[f->opcode].name,
                         b->x[i], b->y[i], keel_dtype_name(dtype), isa_name(isa), actual[i], (double)wanted[i], error);
            }
            worst = fmax(worst, error);
        }
    }
    b->count = 0;
    return worst;
}

static int find_isas(void **state) {
    static bool has_isa[ISA_COUNT];
    for (isa_level isa = ISA_PORTABLE; isa < ISA_COUNT; isa++) has_isa[isa] = system_has_isa(isa);
    *state = has_isa;
    return 0;
}

/* Mostly of the sizes at which functions have their turns. */
static double random_argument(uint64_t *seed) {
    double fraction = (double)site_random(seed, -(1 << 26), (1 << 26) - 1) * 0x1p-26;
    fraction += (double)site_random(seed, 0, (1 << 27) - 1) * 0x1p-53;
    int64_t kind = site_random(seed, 0, 15);
    if (kind == 0) return ldexp(fraction, (int)site_random(seed, -1074, 1024));
    if (kind == 1) return 1 + ldexp(fraction, (int)site_random(seed, -50, 0));
    return ldexp(fraction, (int)site_random(seed, kind < 6 ? -30 : 0, kind < 4 ? 40 : kind < 9 ? 10 : 3));
}

static double float_with_bits(uint64_t bits) {
    float x;
    memcpy(&x, &(uint32_t){(uint32_t)bits}, sizeof x);
    return x;
}

static void bounds_hold_over_the_whole_range(void **state) {
    const char *setting = getenv("KEEL_MATH_STRIDE");
    uint64_t stride = setting ? (uint64_t)max_i64(strtol(setting, NULL, 10), 1) : DEFAULT_STRIDE, seed = 1;
    FOR_EACH_FUNCTION () {
        double worst = 0;
        batch b = {0};
        for (uint64_t bits = 0; bits <= UINT32_MAX; bits += stride) {
            if (*dtype == KEEL_FLOAT32) add_call(&b, *dtype, float_with_bits(bits), random_argument(&seed));
            double x = random_argument(&seed);
            add_call(&b, *dtype, x, random_argument(&seed));
            if (b.count == BATCH) worst = fmax(worst, check_batch(f, *dtype, *state, &b));
        }
        if (setting) print_message("%s in %s: %.2f ulp\n", map_opcodes[f->opcode].name, keel_dtype_name(*dtype), worst);
    }
}

static double neighbour(double x, keel_dtype dtype, int side) {
    double towards = side == 0 ? x : side == 1 ? 0 : INFINITY;
    return dtype == KEEL_FLOAT32 ? nextafterf((float)x, (float)towards) : nextafter(x, towards);
}

static void bounds_hold_at_edges(void **state) {
    static const double edges[] = {0,
                                   0x1p-1074,
                                   DBL_MIN,
                                   0x1p-149,
                                   FLT_MIN,
                                   0.5,
                                   1,
                                   1.5,
                                   2,
                                   3,
                                   4,
                                   6,
                                   7.5,
                                   8,
                                   10,
                                   18,
                                   20,
                                   27.2,
                                   87.3365448,
                                   88.7228394,
                                   89,
                                   89.4,
                                   103.972,
                                   104,
                                   126.5,
                                   128,
                                   150,
                                   708.3964185322641,
                                   709.782712893384,
                                   710.4,
                                   745.1332191019411,
                                   1024,
                                   1074.5,
                                   65536,
                                   0x1p24,
                                   0x1p36,
                                   0x1p53,
                                   FLT_MAX,
                                   DBL_MAX,
                                   INFINITY,
                                   NAN};
    FOR_EACH_FUNCTION () {
        batch b = {0};
        for (size_t i = 0; i < COUNT_OF(edges); i++) {
            for (size_t j = 0; j < (f->of_two ? 2 * COUNT_OF(edges) : 1); j++) {
                for (int k = 0; k < 6; k++) {
                    add_call(&b, *dtype, neighbour(edges[i], *dtype, k / 2) * (k % 2 ? -1 : 1),
                             j % 2 ? -edges[j / 2] : edges[j / 2]);
                }
                check_batch(f, *dtype, *state, &b);
            }
        }
    }
}

static void angles_are_accurate_near_right_angles(void **state) {
    FOR_EACH_FUNCTION () {
        if (f->opcode < MAP_SIN || f->opcode > MAP_TAN) continue;
        batch b = {0};
        for (int quarters = 0; quarters < 176 * BATCH; quarters++) {
            add_call(&b, *dtype, (double)(quarters * pi / 2), 0);
            if (b.count == BATCH) check_batch(f, *dtype, *state, &b);
        }
    }
}

static void check_exact(map_opcode opcode, keel_dtype dtype, const bool *has_isa, double x, double y, double wanted) {
    batch b = {0};
    add_call(&b, dtype, x, y);
    for (isa_level isa = ISA_PORTABLE; isa < ISA_COUNT; isa++) {
        double actual;
        if (!has_isa[isa]) continue;
        evaluate(opcode, dtype, isa, &b, &actual);
        if (actual != (dtype == KEEL_FLOAT32 ? (float)wanted : wanted)) {
            fail_msg("%s(%g, %g) in %s is %.17g", map_opcodes[opcode].name, x, y, keel_dtype_name(dtype), actual);
        }
    }
}

/* Models round such results to whole numbers, as T5 does for its position buckets. */
static void round_arguments_give_round_results(void **state) {
    for (const keel_dtype *dtype = dtypes; dtype < dtypes + COUNT_OF(dtypes); dtype++) {
        for (int n = -100; n < 100; n++) {
            check_exact(MAP_EXP2, *dtype, *state, n, 0, ldexp(1, n));
            check_exact(MAP_POW, *dtype, *state, 2, n, ldexp(1, n));
            check_exact(MAP_LOG2, *dtype, *state, ldexp(1, n), 0, n);
            check_exact(MAP_LOG, *dtype, *state, ldexp(1, n), 0, (double)logl(ldexp(1, n)));
            if (abs(n) < 37) check_exact(MAP_LOG10, *dtype, *state, (double)powl(10, n), 0, n);
            for (int k = 0; k < 4; k++) check_exact(MAP_POW, *dtype, *state, n, k, pow(n, k));
            check_exact(MAP_POW, *dtype, *state, n * n, 0.5, abs(n));
        }
        static const map_opcode one_at_zero[] = {MAP_EXP, MAP_COS, MAP_COSH, MAP_ERFC};
        for (size_t i = 0; i < COUNT_OF(one_at_zero); i++) check_exact(one_at_zero[i], *dtype, *state, 0, 0, 1);
        check_exact(MAP_SIGMOID, *dtype, *state, 0, 0, 0.5);
        check_exact(MAP_ATAN, *dtype, *state, 1, 0, (double)(pi / 4));
        check_exact(MAP_ACOS, *dtype, *state, -1, 0, (double)pi);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bounds_hold_over_the_whole_range),
        cmocka_unit_test(bounds_hold_at_edges),
        cmocka_unit_test(angles_are_accurate_near_right_angles),
        cmocka_unit_test(round_arguments_give_round_results),
    };
    return cmocka_run_group_tests(tests, find_isas, NULL);
}
