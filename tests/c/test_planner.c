#include <stdlib.h>

#include "plan/overlap_check.h"
#include "plan/place.h"
#include "support/allocator.h"
#include "support/random.h"
#include "support/test.h"

static plan_totals place(plan_block *blocks, size_t count) {
    test_allocator allocator;
    heap memory;
    test_heap_init(&memory, &allocator);
    plan_totals totals;
    keel_error err;
    assert_int_equal(plan_place(blocks, count, &memory, &totals, &err), KEEL_OK);
    assert_int_equal(allocator.live, 0);
    return totals;
}

static void assert_disjoint(const plan_block *blocks, size_t count, size_t arena_bytes) {
    for (const plan_block *a = blocks; a < blocks + count; a++) {
        assert_int_equal(a->offset % TENSOR_ALIGNMENT, 0);
        assert_true(a->offset + a->bytes <= arena_bytes);
        for (const plan_block *b = blocks; b < a; b++) {
            bool are_alive_together = a->first_step <= b->last_step && b->first_step <= a->last_step;
            bool share_bytes = a->offset < b->offset + b->bytes && b->offset < a->offset + a->bytes;
            if (are_alive_together && share_bytes) fail_msg("blocks %td and %td overlap", a - blocks, b - blocks);
        }
    }
}

static void a_chain_needs_two_blocks(void **state) {
    (void)state;
    plan_block blocks[20];
    for (size_t i = 0; i < COUNT_OF(blocks); i++) blocks[i] = (plan_block){1024, i, i + 1, 0};
    plan_totals totals = place(blocks, COUNT_OF(blocks));
    assert_int_equal(totals.arena_bytes, 2048);
    assert_int_equal(totals.peak_live_bytes, 2048);
}

/* By size alone, the smallest would find no gap between its two neighbours. */
static void a_wasteful_order_is_tried_again(void **state) {
    (void)state;
    plan_block blocks[] = {{1024, 0, 1}, {1024, 1, 2}, {512, 2, 3}, {768, 3, 4}};
    plan_totals totals = place(blocks, COUNT_OF(blocks));
    assert_disjoint(blocks, COUNT_OF(blocks), totals.arena_bytes);
    assert_int_equal(totals.arena_bytes, 2048);
}

static void check_random_blocks(uint64_t seed, size_t count, int64_t longest_life) {
    test_random random = {seed};
    plan_block *blocks = calloc(count, sizeof *blocks);
    assert_non_null(blocks);
    for (size_t i = 0; i < count; i++) {
        size_t first = (size_t)random_int(&random, 0, (int64_t)count);
        size_t life = (size_t)random_int(&random, 0, i % 2 ? longest_life : 3);
        blocks[i] = (plan_block){(size_t)random_int(&random, 1, 5000), first, first + life, 0};
    }
    plan_totals totals = place(blocks, count);
    assert_disjoint(blocks, count, totals.arena_bytes);
    assert_true(totals.peak_live_bytes <= totals.arena_bytes);
    free(blocks);
}

static void blocks_alive_together_share_no_byte(void **state) {
    (void)state;
    for (uint64_t seed = 1; seed <= 200; seed++) check_random_blocks(seed, seed, 20);
}

static void nor_when_there_are_too_many_pairs_to_look_at(void **state) {
    (void)state;
    check_random_blocks(1, 5000, 5000);
}

static void a_total_that_overflows_is_an_error(void **state) {
    (void)state;
    plan_block blocks[] = {{SIZE_MAX / 2, 0, 1, 0}, {SIZE_MAX / 2, 0, 1, 0}, {SIZE_MAX, 0, 1, 0}};
    heap memory;
    heap_init(&memory, NULL, 0);
    plan_totals totals;
    keel_error err;
    assert_int_equal(plan_place(blocks, COUNT_OF(blocks), &memory, &totals, &err), KEEL_ERROR_MEMORY);
}

static keel_status read_after_second_write(size_t second_offset, plan_access read) {
    plan_access accesses[] = {{100, 50, 1, true}, {second_offset, 50, 2, true}, read};
    heap memory;
    heap_init(&memory, NULL, 0);
    keel_error err;
    return plan_check_overlaps(accesses, COUNT_OF(accesses), &memory, &err);
}

static void the_check_finds_one_byte_of_overlap(void **state) {
    (void)state;
    plan_access first = {100, 50, 1, false};
    assert_int_equal(read_after_second_write(50, first), KEEL_OK);
    assert_int_equal(read_after_second_write(150, first), KEEL_OK);
    assert_int_equal(read_after_second_write(51, first), KEEL_ERROR_INTERNAL);
    assert_int_equal(read_after_second_write(149, first), KEEL_ERROR_INTERNAL);
}

static void the_check_finds_a_read_of_what_was_never_written(void **state) {
    (void)state;
    assert_int_equal(read_after_second_write(200, (plan_access){110, 40, 1, false}), KEEL_OK);
    assert_int_equal(read_after_second_write(200, (plan_access){110, 41, 1, false}), KEEL_ERROR_INTERNAL);
    assert_int_equal(read_after_second_write(200, (plan_access){99, 10, 1, false}), KEEL_ERROR_INTERNAL);
    assert_int_equal(read_after_second_write(200, (plan_access){240, 11, 2, false}), KEEL_ERROR_INTERNAL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_chain_needs_two_blocks),
        cmocka_unit_test(a_wasteful_order_is_tried_again),
        cmocka_unit_test(blocks_alive_together_share_no_byte),
        cmocka_unit_test(nor_when_there_are_too_many_pairs_to_look_at),
        cmocka_unit_test(a_total_that_overflows_is_an_error),
        cmocka_unit_test(the_check_finds_one_byte_of_overlap),
        cmocka_unit_test(the_check_finds_a_read_of_what_was_never_written),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
