/* A strided copy becomes as few axes as possible. The two innermost form a plane, and an odometer walks the rest. */
#include <stdlib.h>
#include <string.h>

#include "base/shape.h"

/* The side of a transposed block, in elements. The lines that one block touches stay in the first-level cache. */
#define BLOCK 32
#define WIDEST_ELEMENT 8

typedef struct copy_axis {
    int64_t count;
    int64_t to_step, from_step; /* in bytes */
} copy_axis;

typedef struct copy_plan {
    copy_axis axes[KEEL_MAX_RANK]; /* the innermost first */
    int rank;                      /* at least 2 */
    size_t unit;                   /* the bytes that are adjacent on both sides, and move as one */
    bool is_transposed;
} copy_plan;

/* Sorts the axes that have more than one element by increasing step in the destination, and returns their number. */
static int sort_axes(const tensor_layout *to, const tensor_layout *from, int64_t element_size, copy_axis *sorted) {
    int count = 0;
    for (int i = 0; i < to->shape.rank; i++) {
        if (to->shape.dims[i] == 1) continue;
        copy_axis axis = {to->shape.dims[i], to->strides[i] * element_size, from->strides[i] * element_size};
        int at = count++;
        for (; at > 0 && llabs(sorted[at - 1].to_step) >= llabs(axis.to_step); at--) sorted[at] = sorted[at - 1];
        sorted[at] = axis;
    }
    return count;
}

static void add_axis(copy_plan *plan, copy_axis axis) {
    if (plan->rank == 0 && axis.to_step == (int64_t)plan->unit && axis.from_step == (int64_t)plan->unit) {
        plan->unit *= (size_t)axis.count;
        return;
    }
    if (plan->rank > 0) {
        copy_axis *inner = &plan->axes[plan->rank - 1];
        if (axis.to_step == inner->count * inner->to_step && axis.from_step == inner->count * inner->from_step) {
            inner->count *= axis.count;
            return;
        }
    }
    plan->axes[plan->rank++] = axis;
}

/* If the source is densest along another axis than the destination, that axis joins the plane. */
static void choose_plane(copy_plan *plan) {
    int densest = 0;
    for (int i = 1; i < plan->rank; i++) {
        int64_t step = llabs(plan->axes[i].from_step);
        if (step != 0 && step < llabs(plan->axes[densest].from_step)) densest = i;
    }
    plan->is_transposed = densest != 0;
    if (!plan->is_transposed) return;
    copy_axis partner = plan->axes[densest];
    memmove(&plan->axes[2], &plan->axes[1], (size_t)(densest - 1) * sizeof(copy_axis));
    plan->axes[1] = partner;
}

static copy_plan plan_copy(const tensor_layout *to, const tensor_layout *from, size_t element_size) {
    copy_axis sorted[KEEL_MAX_RANK];
    int count = sort_axes(to, from, (int64_t)element_size, sorted);
    copy_plan plan = {.unit = element_size};
    for (int i = 0; i < count; i++) add_axis(&plan, sorted[i]);
    while (plan.rank < 2) plan.axes[plan.rank++] = (copy_axis){1, 0, 0};
    choose_plane(&plan);
    return plan;
}

static KEEL_INLINE void copy_units(char *to, const char *from, copy_axis inner, copy_axis outer, size_t unit) {
    for (int64_t row = 0; row < outer.count; row++) {
        char *to_row = to + row * outer.to_step;
        const char *from_row = from + row * outer.from_step;
#pragma GCC unroll 4
        for (int64_t i = 0; i < inner.count; i++)
            memcpy(to_row + i * inner.to_step, from_row + i * inner.from_step, unit);
    }
}

static void copy_rectangle(char *to, const char *from, copy_axis inner, copy_axis outer, size_t unit) {
    switch (unit) {
    case 1: copy_units(to, from, inner, outer, 1); break;
    case 2: copy_units(to, from, inner, outer, 2); break;
    case 4: copy_units(to, from, inner, outer, 4); break;
    case 8: copy_units(to, from, inner, outer, 8); break;
    case 16: copy_units(to, from, inner, outer, 16); break;
    default: copy_units(to, from, inner, outer, unit); break;
    }
}

/* Source lines a multiple of 1 KiB apart fall into few cache sets, and evict each other before a block has read them
 * whole. So they are first gathered side by side. */
static bool needs_gathering(copy_axis columns, copy_axis rows, size_t unit) {
    return columns.from_step % 1024 == 0 && rows.from_step == (int64_t)unit && unit <= WIDEST_ELEMENT;
}

static void copy_block(char *to, const char *from, copy_axis columns, copy_axis rows, size_t unit) {
    char gathered[BLOCK][BLOCK * WIDEST_ELEMENT];
    if (columns.count < rows.count && columns.count < BLOCK / 4) {
        /* The inner loop runs along the longer side, as for images of three channels. */
        copy_rectangle(to, from, rows, columns, unit);
    } else if (needs_gathering(columns, rows, unit)) {
        for (int64_t i = 0; i < columns.count; i++)
            memcpy(gathered[i], from + i * columns.from_step, (size_t)rows.count * unit);
        columns.from_step = sizeof gathered[0];
        copy_rectangle(to, (const char *)gathered, columns, rows, unit);
    } else {
        copy_rectangle(to, from, columns, rows, unit);
    }
}

static void copy_in_blocks(char *to, const char *from, copy_axis inner, copy_axis outer, size_t unit) {
    for (int64_t row = 0; row < outer.count; row += BLOCK) {
        copy_axis rows = {min_i64(BLOCK, outer.count - row), outer.to_step, outer.from_step};
        for (int64_t column = 0; column < inner.count; column += BLOCK) {
            copy_axis columns = {min_i64(BLOCK, inner.count - column), inner.to_step, inner.from_step};
            copy_block(to + row * outer.to_step + column * inner.to_step,
                       from + row * outer.from_step + column * inner.from_step, columns, rows, unit);
        }
    }
}

/* Moves to the next plane. False after the last. */
static bool advance(const copy_plan *plan, int64_t *position, char **to, const char **from) {
    for (int i = 2; i < plan->rank; i++) {
        const copy_axis *axis = &plan->axes[i];
        bool wraps = position[i] + 1 == axis->count;
        int64_t steps = wraps ? -position[i] : 1;
        position[i] += steps;
        *to += steps * axis->to_step;
        *from += steps * axis->from_step;
        if (!wraps) return true;
    }
    return false;
}

void layout_copy(void *to, const tensor_layout *to_layout, const void *from, const tensor_layout *from_layout,
                 size_t element_size) {
    if (shape_count(&to_layout->shape) == 0) return;
    copy_plan plan = plan_copy(to_layout, from_layout, element_size);
    int64_t position[KEEL_MAX_RANK] = {0};
    char *to_plane = to;
    const char *from_plane = from;
    do {
        if (plan.is_transposed) {
            copy_in_blocks(to_plane, from_plane, plan.axes[0], plan.axes[1], plan.unit);
        } else {
            copy_rectangle(to_plane, from_plane, plan.axes[0], plan.axes[1], plan.unit);
        }
    } while (advance(&plan, position, &to_plane, &from_plane));
}
