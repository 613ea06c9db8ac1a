/* Replays the seeds of the request fuzzer, whole and damaged, so that every sanitizer build covers that reader. */
#include <glob.h>
#include <stdio.h>

#include "serve/request_fuzzing.h"
#include "support/random.h"
#include "support/test.h"

/* A copy of just this size shows a read past its end. */
static bool is_accepted(const uint8_t *bytes, size_t size) {
    uint8_t *copy = memcpy(or_exit(malloc(size + (size == 0))), bytes, size);
    bool result = fuzz_request(copy, size);
    free(copy);
    return result;
}

static void seeds_are_read_and_their_damage_is_survived(void **state) {
    (void)state;
    glob_t seeds;
    assert_int_equal(glob(KEEL_SOURCE_DIR "/tests/fuzz/corpus/request/*", 0, NULL, &seeds), 0);
    test_random random = {1};
    for (size_t seed = 0; seed < seeds.gl_pathc; seed++) {
        uint8_t bytes[4096];
        FILE *file = or_exit(fopen(seeds.gl_pathv[seed], "rb"));
        size_t size = fread(bytes, 1, sizeof bytes, file);
        fclose(file);
        assert_true(is_accepted(bytes, size));
        for (size_t at = 0; at < size; at++) {
            is_accepted(bytes, at);
            uint8_t original = bytes[at];
            bytes[at] =
                at % 2 ? bytes[random_int(&random, 0, (int64_t)size - 1)] : (uint8_t)random_int(&random, 0, UINT8_MAX);
            is_accepted(bytes, size);
            bytes[at] = original;
        }
    }
    globfree(&seeds);
}

static void floats_of_every_size_read_back_exactly(void **state) {
    (void)state;
    static uint32_t bits[1 << 16];
    test_random random = {2};
    for (uint32_t i = 0; i < LENGTH_OF(bits); i++)
        bits[i] = i << 16 | (i % 4 ? (uint32_t)random_int(&random, 0, UINT16_MAX) : 0);
    require_round_trip(&(keel_tensor){bits, KEEL_FLOAT32, 1, {LENGTH_OF(bits)}}, "x", "FP32");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(seeds_are_read_and_their_damage_is_survived),
                                       cmocka_unit_test(floats_of_every_size_read_back_exactly)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
