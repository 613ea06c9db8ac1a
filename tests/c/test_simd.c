/* Every instruction set's vocabulary must mean the same. */
#include "support/simd_checks.h"
#include "support/test.h"

static void on_every_isa(int check) {
    for (isa_level isa = ISA_PORTABLE; isa < ISA_COUNT; isa++) {
        if (system_has_isa(isa)) ISA_SELECT(simd_check_table, isa)->run[check]();
    }
}

static void arithmetic_matches_scalar_floats(void **state) {
    (void)state;
    on_every_isa(SIMD_ARITHMETIC);
}

static void integers_wrap(void **state) {
    (void)state;
    on_every_isa(SIMD_INTEGERS);
}

static void halves_widen_exactly_and_round_to_even(void **state) {
    (void)state;
    on_every_isa(SIMD_HALVES);
}

static void partial_accesses_touch_only_their_lanes(void **state) {
    (void)state;
    on_every_isa(SIMD_PARTIAL_ACCESS);
}

static void reductions_and_shuffles_see_every_lane(void **state) {
    (void)state;
    on_every_isa(SIMD_ACROSS_LANES);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(arithmetic_matches_scalar_floats),
        cmocka_unit_test(integers_wrap),
        cmocka_unit_test(halves_widen_exactly_and_round_to_even),
        cmocka_unit_test(partial_accesses_touch_only_their_lanes),
        cmocka_unit_test(reductions_and_shuffles_see_every_lane),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
