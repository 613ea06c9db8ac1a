/* Shapes and layouts, checked against the offset of every element. */
#include <string.h>

#include "base/shape.h"
#include "support/guarded.h"
#include "support/random.h"
#include "support/test.h"

static int64_t offset_of(const tensor_layout *layout, int64_t index) {
    int64_t offset = 0;
    for (int axis = layout->shape.rank - 1; axis >= 0; axis--) {
        offset += index % layout->shape.dims[axis] * layout->strides[axis];
        index /= layout->shape.dims[axis];
    }
    return offset;
}

/* Permuted, with gaps, and if `may_repeat` with strides of 0. */
static tensor_layout random_layout(test_random *random, const tensor_shape *shape, bool may_repeat) {
    axis_order order = order_row_major();
    for (int i = random_int(random, 0, 1) ? shape->rank - 1 : 0; i > 0; i--) {
        int64_t other = random_int(random, 0, i);
        uint8_t axis = order.axes[i];
        order.axes[i] = order.axes[other];
        order.axes[other] = axis;
    }
    tensor_layout layout = {.shape = *shape};
    int64_t stride = 1;
    for (int place = shape->rank - 1; place >= 0; place--) {
        int axis = order.axes[place];
        stride += random_int(random, 0, 4) == 0;
        if (may_repeat && random_int(random, 0, 7) == 0) continue;
        layout.strides[axis] = stride;
        stride *= shape->dims[axis];
    }
    return layout;
}

static void validity_counts_empty_axes_as_one(void **state) {
    (void)state;
    assert_true(shape_is_valid(&SHAPE(SHAPE_MAX_ELEMENTS, 0)));
    assert_false(shape_is_valid(&SHAPE(SHAPE_MAX_ELEMENTS, 0, 2)));
    assert_false(shape_is_valid(&SHAPE(INT64_MAX, INT64_MAX)));
    assert_false(shape_is_valid(&SHAPE(2, -1)));
    assert_false(shape_is_valid(&(tensor_shape){.rank = KEEL_MAX_RANK + 1}));
}

static void shapes_broadcast(void **state) {
    (void)state;
    tensor_shape shape = SHAPE(3, 1, 1);
    assert_true(shape_broadcast(&shape, &SHAPE(2, 1, 0, 4), &shape));
    assert_false(shape_broadcast(&shape, &SHAPE(2, 4), &shape));
    assert_string_equal(shape_format(&shape).text, "[2, 3, 0, 4]");
}

static void the_longest_shape_fits_its_text(void **state) {
    (void)state;
    tensor_shape shape = {.rank = KEEL_MAX_RANK};
    for (int axis = 0; axis < KEEL_MAX_RANK; axis++) shape.dims[axis] = INT64_MIN;
    assert_int_equal(strlen(shape_format(&shape).text), KEEL_MAX_RANK * 22);
    assert_string_equal(shape_format(&SCALAR_SHAPE).text, "[]");
}

static void orders_are_recovered_from_strides(void **state) {
    (void)state;
    axis_order channels_last = order_channels_last(4);
    tensor_layout layout = layout_dense(&SHAPE(2, 3, 4, 5), &channels_last);
    assert_memory_equal(layout.strides, ((int64_t[]){60, 1, 15, 3}), 4 * sizeof(int64_t));
    assert_true(layout_is_dense(&layout, &channels_last));
    assert_false(layout_is_dense(&layout, NULL));
    assert_memory_equal(layout_order(&layout).axes, channels_last.axes, KEEL_MAX_RANK);

    tensor_layout repeated = {SHAPE(2, 3, 1, 5), {1, 0, 99, 2}};
    assert_memory_equal(layout_order(&repeated).axes, ((uint8_t[]){3, 1, 2, 0}), 4);
    assert_int_equal(layout_span(&repeated), 10);
    assert_int_equal(layout_span(&(tensor_layout){SHAPE(3), {INT64_MAX}}), -1);
}

/* Where any strides can show the elements, each is the distance to the next element along its axis. */
static bool has_view(const tensor_layout *layout, const tensor_shape *shape) {
    tensor_layout view = layout_dense(shape, NULL);
    for (int axis = 0; axis < shape->rank; axis++) view.strides[axis] = offset_of(layout, view.strides[axis]);
    for (int64_t i = 0; i < shape_count(shape); i++) {
        if (offset_of(&view, i) != offset_of(layout, i)) return false;
    }
    return true;
}

static void reshape_finds_every_view(void **state) {
    (void)state;
    const tensor_shape shapes[] = {SHAPE(24),      SHAPE(2, 12),      SHAPE(6, 4),       SHAPE(4, 6),
                                   SHAPE(2, 3, 4), SHAPE(2, 1, 3, 4), SHAPE(2, 3, 2, 2), SHAPE(1, 6, 4, 1)};
    test_random random = {1};
    for (size_t trial = 0; trial < 5000; trial++) {
        tensor_layout layout = random_layout(&random, &shapes[trial % COUNT_OF(shapes)], true), view;
        const tensor_shape *shape = &shapes[random_int(&random, 0, COUNT_OF(shapes) - 1)];
        bool found = layout_reshape(&layout, shape, &view);
        assert_int_equal(found, has_view(&layout, shape));
        for (int64_t i = 0; found && i < 24; i++) assert_int_equal(offset_of(&view, i), offset_of(&layout, i));
    }
}

/* Reverses some axes, and returns the offset of the new first element. */
static int64_t flip_some(test_random *random, tensor_layout *layout) {
    int64_t first = 0;
    for (int axis = 0; axis < layout->shape.rank; axis++) {
        if (random_int(random, 0, 7) != 0) continue;
        first += (layout->shape.dims[axis] - 1) * layout->strides[axis];
        layout->strides[axis] = -layout->strides[axis];
    }
    return first;
}

static void check_copy(test_random *random, const tensor_shape *shape, int64_t size, guard_side side) {
    tensor_layout to_layout = random_layout(random, shape, false), from_layout = random_layout(random, shape, true);
    size_t to_bytes = (size_t)(layout_span(&to_layout) * size), from_bytes = (size_t)(layout_span(&from_layout) * size);
    guarded_buffer to = guarded_alloc(to_bytes, side), expected = guarded_alloc(to_bytes, side);
    guarded_buffer from = guarded_alloc(from_bytes, side);
    random_fill_ints(random, from.data, KEEL_UINT8, from_bytes, 0, 254);
    int64_t to_first = flip_some(random, &to_layout) * size;
    const char *from_first = (char *)from.data + flip_some(random, &from_layout) * size;

    layout_copy((char *)to.data + to_first, &to_layout, from_first, &from_layout, (size_t)size);
    for (int64_t i = 0; i < shape_count(shape); i++) {
        memcpy((char *)expected.data + to_first + offset_of(&to_layout, i) * size,
               from_first + offset_of(&from_layout, i) * size, (size_t)size);
    }
    assert_memory_equal(to.data, expected.data, to_bytes);
    guarded_free(&to);
    guarded_free(&expected);
    guarded_free(&from);
}

static void copies_move_exactly_the_elements(void **state) {
    (void)state;
    test_random random = {2};
    for (int trial = 0; trial < 1000; trial++) {
        tensor_shape shape = {.rank = (int)random_int(&random, 0, 5)};
        for (int axis = 0; axis < shape.rank; axis++)
            shape.dims[axis] = random_int(&random, 1, shape.rank > 2 ? 5 : 70);
        check_copy(&random, &shape, 1 << random_int(&random, 0, 3), trial % 2 ? GUARD_AFTER : GUARD_BEFORE);
    }
    for (int trial = 0; trial < 40; trial++) check_copy(&random, &SHAPE(37, 1024), 1 << trial % 4, GUARD_AFTER);
    tensor_layout empty = layout_dense(&SHAPE(3, 0), NULL);
    layout_copy(NULL, &empty, NULL, &empty, 4);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(validity_counts_empty_axes_as_one), cmocka_unit_test(shapes_broadcast),
        cmocka_unit_test(the_longest_shape_fits_its_text),   cmocka_unit_test(orders_are_recovered_from_strides),
        cmocka_unit_test(reshape_finds_every_view),          cmocka_unit_test(copies_move_exactly_the_elements),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
