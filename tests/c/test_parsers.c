/* JSON, pickles and Python expressions. The expected values are Python's. */
#include <math.h>
#include <string.h>

#include "formats/json.h"
#include "formats/pickle.h"
#include "formats/python_expression.h"
#include "support/test.h"

static heap memory;
static region scratch;
static keel_error err;

static int set_up(void **state) {
    (void)state;
    heap_init(&memory, NULL, 0);
    scratch = region_make(&memory);
    return 0;
}

static int tear_down(void **state) {
    (void)state;
    region_free(&scratch);
    return memory.used != 0;
}

static const char *nested(const char *open, const char *inside, const char *close, size_t depth) {
    text out = text_make(&memory);
    for (size_t i = 0; i < depth; i++) text_printf(&out, "%s", open);
    text_printf(&out, "%s", inside);
    for (size_t i = 0; i < depth; i++) text_printf(&out, "%s", close);
    const char *copy = region_string(&scratch, text_string(&out), out.length);
    text_free(&out);
    return copy;
}

/* ---- JSON ---- */

static const json *parse_json(const char *code) {
    const json *root = NULL;
    return json_parse_copy(code, &scratch, &root, &err) == KEEL_OK ? root : NULL;
}

static void json_keeps_numbers_exact(void **state) {
    (void)state;
    const json *list = parse_json("[9223372036854775807, -9223372036854775808, 9223372036854775808, 1e-05, -Infinity]");
    assert_true(json_int_or(json_at(list, 0), 0) == INT64_MAX);
    assert_true(json_int_or(json_at(list, 1), 0) == INT64_MIN);
    assert_true(json_is(json_at(list, 2), JSON_UINT) && json_at(list, 2)->u == (uint64_t)1 << 63);
    assert_true(json_at(list, 3)->f == 1e-05);
    assert_true(json_at(list, 4)->f == -INFINITY);
    assert_null(json_at(list, 5));
    const json *huge = parse_json("[18446744073709551615, 18446744073709551616, -9223372036854775809]");
    assert_true(json_at(huge, 0)->u == UINT64_MAX && json_at(huge, 1)->f == 0x1p64 && json_at(huge, 2)->f == -0x1p63);
}

static void json_unescapes_strings(void **state) {
    (void)state;
    const json *root =
        parse_json(" {\"\\u03b1\" : [\"a\\n\\\"\\\\\\/\\ud83c\\udf89z\", \"\\ud83c\\u0000\"], \"b\":{}}\n");
    assert_string_equal(json_string(json_at(json_get(root, "α"), 0)), "a\n\"\\/🎉z");
    assert_string_equal(json_string(json_at(json_get(root, "α"), 1)), "\xef\xbf\xbd\xef\xbf\xbd");
    assert_true(json_is(json_get(root, "b"), JSON_OBJECT));
    assert_null(json_get(json_get(root, "c"), "d"));
}

static void json_refuses_bad_syntax(void **state) {
    (void)state;
    static const char *const bad[] = {"",    "[", "[1,]", "[,1]",    "[1 2]", "[1}",  "{\"a\"}", "{\"a\":}", "{1:2}",
                                      "\"a", "-", "nul",  "\"\\x\"", "1 1",   "\"\\", "[]]",     "\"\\u12\""};
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        if (parse_json(bad[i])) fail_msg("accepted %s", bad[i]);
        assert_int_equal(err.status, KEEL_ERROR_FORMAT);
    }
    assert_non_null(parse_json(nested("[", "", "]", JSON_MAX_DEPTH)));
    assert_null(parse_json(nested("[", "", "]", JSON_MAX_DEPTH + 1)));
}

/* ---- Pickles ---- */

static void pickle_describes_calls_and_shares_values(void **state) {
    (void)state;
    /* (f(-2, 0.5), the same object, {"k": 2**40}) */
    static const char bytes[] = "\x80\x02"
                                "cm\nf\nJ\xfe\xff\xff\xffG\x3f\xe0\0\0\0\0\0\0\x86Rq\0h\0"
                                "}X\1\0\0\0k\x8a\x06\0\0\0\0\0\1s\x87.";
    const pickle *root = NULL;
    assert_int_equal(pickle_parse(bytes, sizeof bytes - 1, &scratch, &root, &err), KEEL_OK);
    const pickle *call = pickle_at(root, 0), *dict = pickle_at(root, 2);
    assert_true(pickle_is(call, PICKLE_CALL));
    assert_string_equal(call->string, "m.f");
    assert_true(pickle_at(call->arguments, 0)->i == -2 && pickle_at(call->arguments, 1)->f == 0.5);
    assert_ptr_equal(pickle_at(root, 1), call);
    assert_string_equal(pickle_at(dict, 0)->string, "k");
    assert_true(pickle_at(dict, 1)->i == (int64_t)1 << 40);

    for (size_t size = 0; size < sizeof bytes - 1; size++) {
        assert_int_equal(pickle_parse(bytes, size, &scratch, &root, &err), KEEL_ERROR_FORMAT);
    }
}

static void pickle_refuses_a_broken_stack(void **state) {
    (void)state;
    static const char *const bad[] = {".", "(.", "Nt.", "N(\x86.", "h\1.", "Nq\7.", "Na.", "NN\x93.", "?."};
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        const pickle *root = NULL;
        assert_int_equal(pickle_parse(bad[i], strlen(bad[i]), &scratch, &root, &err), KEEL_ERROR_FORMAT);
    }
}

/* ---- Expressions, in which n is 7 ---- */

static const expression *find_symbol(void *b, const char *name) {
    return strcmp(name, "n") == 0 ? expression_make(b, (expression){.op = EXPRESSION_INPUT, .name = "n"}) : NULL;
}

static const expression *find_source(void *b, const python_step *steps, size_t count) {
    bool is_known = count == 3 && strcmp(steps[0].name, "it's") == 0 && steps[1].is_call && steps[2].index == -1;
    return is_known ? find_symbol(b, "n") : NULL;
}

static const expression *parse_expression(const char *code) {
    expression_builder b = {.memory = &scratch};
    return python_expression_parse(code, &(python_scope){find_symbol, find_source, &b}, &b);
}

/* NaN if it has none. */
static double value_of(const char *code) {
    const expression *e = parse_expression(code);
    expression_value value;
    if (!e) fail_msg("cannot parse %s", code);
    if (!expression_evaluate(e, &(keel_tensor){.shape = {7}}, &value)) return NAN;
    return value.is_float ? value.f : (double)value.i;
}

static void expressions_mean_what_they_do_in_python(void **state) {
    (void)state;
    static const struct {
        const char *code;
        double value;
    } cases[] = {
        {"1 + 2*n - 3 - 4", 8},
        {"-n // 2", -4},
        {"-n % 3 + n % -3 * 10", -18},
        {"-7.5 // 2 + -7.5 % 2", -3.5},
        {"n / 2", 3.5},
        {"-2**2 + 2**3**2 + 2**-1", 508.5},
        {"1 << n >> 2 | 3 ^ 5 & 6", 39},
        {"not n == 7 or n >= 8 and 1 // 0", 0},
        {"(1 if n < 7 else 2 if n <= 7 else 3)", 2},
        {"(n > 1) == (n != 2)", 1},
        {"max(1, n, 3) + min(n, 2.5) + abs(-n)", 16.5},
        {"round(2.5) + round(3.5) + math.floor(-0.5) + math.ceil(0.5) + math.trunc(-1.9)", 5},
        {"round(n / 3, 2)", 2.33},
        {"round(2.675, 2)", 2.67},
        {"round(-0.125, 2) + round(1e300, 9) * 0 + round(5e-324, 400) * 0", -0.12},
        {"round(250.0, -2) + round(350.0, -2) + round(n, 3) + round(1e5, -400)", 607},
        {"round(25, -1) + round(-35, -1) + round(5*n + 1, -1) + round(n, -30)", 20},
        {"RoundDecimal(FloatTrueDiv(ToFloat(n), Float('8.0', precision=53)), Integer(2))", 0.88},
        {"ModularIndexing(Mul(n, n), Integer(4), Integer(5))", 2},
        {"Where(StrictLessThan(n, Integer(8)), n, FloorDiv(n, Integer(0))) + Where(n > 7, 1, 2)", 9},
        {"math.trunc(0.7*torch.sym_float(L['it\\'s'].size()[-1]))", 4},
        {"Add(Mul(Integer(-2), Symbol('n', positive=True, integer=True)), FloorDiv(n, Integer(2)), Integer(1))", -10},
        {"Piecewise(ExprCondPair(Integer(1), LessThan(n, Integer(6))), ExprCondPair(Float('0.5', precision=53), true))",
         0.5},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        if (value_of(cases[i].code) != cases[i].value) fail_msg("%s gives %g", cases[i].code, value_of(cases[i].code));

        text printed = text_make(&memory);
        expression_print(parse_expression(cases[i].code), &printed);
        const char *code = region_printf(&scratch, "%s", text_string(&printed));
        text_free(&printed);
        if (!strstr(code, "floor") && value_of(code) != cases[i].value) fail_msg("printed as %s", code);
    }
}

static void expressions_have_no_value_where_arithmetic_fails(void **state) {
    (void)state;
    static const char *const codes[] = {"n // 0",
                                        "n % 0",
                                        "n / 0",
                                        "n << 62",
                                        "n >> -1",
                                        "n ** 40",
                                        "int(1e300)",
                                        "1.5 & 1",
                                        "round(n, 0.5)",
                                        "math.sqrt(-n)",
                                        "(-9223372036854775807 - 1) // -1"};
    for (size_t i = 0; i < COUNT_OF(codes); i++) {
        if (!isnan(value_of(codes[i]))) fail_msg("%s has a value", codes[i]);
    }
}

static void expressions_are_never_half_understood(void **state) {
    (void)state;
    static const char *const bad[] = {"",
                                      "m",
                                      "n +",
                                      "n n",
                                      "(n",
                                      "mystery(n)",
                                      "1 < n < 3",
                                      "L['it",
                                      "n if n",
                                      "round(n, 2, 1)",
                                      "Where(n, 1)",
                                      "n.real",
                                      "n = 1"};
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        if (parse_expression(bad[i])) fail_msg("accepted %s", bad[i]);
    }
    assert_null(parse_expression(nested("(", "n", ")", 100000)));
    assert_null(parse_expression(nested("-", "n", "", 100000)));
    assert_null(parse_expression(nested("n + ", "n", "", 100000)));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(json_keeps_numbers_exact),
        cmocka_unit_test(json_unescapes_strings),
        cmocka_unit_test(json_refuses_bad_syntax),
        cmocka_unit_test(pickle_describes_calls_and_shares_values),
        cmocka_unit_test(pickle_refuses_a_broken_stack),
        cmocka_unit_test(expressions_mean_what_they_do_in_python),
        cmocka_unit_test(expressions_have_no_value_where_arithmetic_fails),
        cmocka_unit_test(expressions_are_never_half_understood),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
