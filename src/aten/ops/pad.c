/* Padding, in every mode. */
#include "aten/ops/pad.h"

#include <inttypes.h>
#include <string.h>

#include "aten/ops/indexing.h"
#include "aten/ops/memory_format.h"

/* In the order of ATen's padding_mode. */
typedef enum pad_mode { REFLECT, REPLICATE, CIRCULAR, CONSTANT, PAD_MODE_COUNT } pad_mode;
static const char *const mode_names[PAD_MODE_COUNT] = {"reflect", "replicate", "circular", "constant"};

typedef struct pad_amounts {
    int64_t before[KEEL_MAX_RANK], after[KEEL_MAX_RANK];
} pad_amounts;

/* The argument has a pair for each padded axis, starting from the last. */
static bool read_amounts(aten_call *c, aten_name arg, ir_value x, pad_amounts *out) {
    aten_ints list = aten_int_list(c, arg);
    *out = (pad_amounts){0};
    if (!aten_require(c, list.count % 2 == 0 && list.count <= 2 * (size_t)ir_rank(x),
                      "expected at most %d pairs of paddings, but got %zu numbers", ir_rank(x), list.count)) {
        return false;
    }
    for (size_t i = 0; i < list.count; i++) {
        int64_t amount = list.items[i];
        aten_require(c, amount >= -SHAPE_MAX_ELEMENTS && amount <= SHAPE_MAX_ELEMENTS, "the padding is too large");
        (i % 2 == 0 ? out->before : out->after)[ir_rank(x) - 1 - (int)(i / 2)] = amount;
    }
    return !ir_failed(c->b);
}

/* For `count` positions of a padded axis, from `start` on, this gives the index in x that each one reads. */
static ir_value padded_sources(aten_call *c, ir_value x, int axis, int64_t before, int64_t after, pad_mode mode,
                               int64_t start, int64_t count) {
    ir_builder *b = c->b;
    int64_t size = ir_dim(x, axis);
    int64_t padded = size + before + after;
    int64_t most = mode == REFLECT ? size - 1 : mode == CIRCULAR ? size : SHAPE_MAX_ELEMENTS;
    aten_require(c, size > 0 && max_i64(before, after) <= most && padded >= 0,
                 "cannot %s dimension %d, of size %" PRId64 ", by %" PRId64 " and %" PRId64,
                 mode == CIRCULAR ? "wrap" : mode_names[mode], axis, size, before, after);
    ir_value source = ir_map_with(b, MAP_SUB, ir_iota(b, count), (double)(before - start));
    double last = (double)(size - 1);
    if (mode == REFLECT) {
        ir_value past_last = ir_map_with(b, MAP_SUB, magnitude(b, source), last);
        source = ir_map_from(b, MAP_SUB, last, magnitude(b, past_last));
    } else if (mode == REPLICATE) {
        source = clamped(b, source, 0, last);
    } else {
        /* A negative padding crops first, and only the elements that remain wrap around. */
        double first = (double)max_i64(-before, 0);
        int64_t kept = size + min_i64(before, 0) + min_i64(after, 0);
        aten_require(c, max_i64(before, after) <= kept, "the padding goes round dimension %d more than once", axis);
        source = ir_map_with(b, MAP_REMAINDER, ir_map_with(b, MAP_SUB, source, first), (double)kept);
        source = ir_map_with(b, MAP_ADD, source, first);
    }
    return source;
}

/* One gather pads all the axes together. For a long axis with few lines, only the new ends are gathered and then joined
 * to x, which saves an index for each element between them. */
static ir_value padded_from_within(aten_call *c, ir_value x, const pad_amounts *amounts, pad_mode mode) {
    enum { LONG_AXIS = 1024, MANY_LINES = 512 };
    ir_builder *b = c->b;
    ir_value by_axis[KEEL_MAX_RANK] = {0};
    for (int axis = 0; axis < ir_rank(x); axis++) {
        int64_t size = ir_dim(x, axis), before = amounts->before[axis], after = amounts->after[axis];
        if (before == 0 && after == 0) continue;
        if (size < LONG_AXIS || ir_count(x) / size >= MANY_LINES || before < 0 || after < 0) {
            by_axis[axis] = padded_sources(c, x, axis, before, after, mode, 0, size + before + after);
            continue;
        }
        ir_value front = ir_take(b, x, axis, padded_sources(c, x, axis, before, after, mode, 0, before));
        ir_value back = ir_take(b, x, axis, padded_sources(c, x, axis, before, after, mode, before + size, after));
        x = ir_concat(b, (ir_value[]){front, x, back}, 3, axis);
    }
    return ir_take_each(b, x, by_axis);
}

/* Autocast has a rule for every replication, and for reflections of one or two axes. */
static bool widens_under_autocast(aten_call *c, pad_mode mode) {
    bool has_rule = mode == REPLICATE || (mode == REFLECT && aten_int_list(c, "pad|padding").count <= 4);
    return has_rule && c->autocast != KEEL_NO_DTYPE;
}

static void pad(aten_call *c, pad_mode mode) {
    ir_value x = aten_read(c, "self");
    pad_amounts amounts;
    if (!read_amounts(c, "pad|padding", x, &amounts)) return;
    if (mode == CONSTANT) {
        ir_value fill = aten_has(c, "value?") ? aten_fitting_operand(c, "value?", x->dtype) : ir_int(c->b, x->dtype, 0);
        x = ir_pad(c->b, x, amounts.before, amounts.after, fill);
    } else {
        if (widens_under_autocast(c, mode)) x = widened(c->b, x);
        x = padded_from_within(c, x, &amounts, mode);
    }
    aten_return_image(c, x, mode != CIRCULAR && aten_is_channels_last(aten_arg(c, "self")));
}

static void lower_pad_in_mode(aten_call *c) { pad(c, (pad_mode)c->variant); }

/* The mode with this name, or with this number if the name is NULL. */
static pad_mode find_mode(aten_call *c, const char *name, int64_t number) {
    for (int mode = 0; mode < PAD_MODE_COUNT; mode++) {
        if (name ? strcmp(name, mode_names[mode]) == 0 : number == mode) return (pad_mode)mode;
    }
    aten_invalid(c, "the mode must be constant, reflect, replicate or circular");
    return CONSTANT;
}

static void lower_pad(aten_call *c) {
    pad_mode mode =
        find_mode(c, aten_arg(c, "mode")->kind == ATEN_STRING ? aten_string(c, "mode") : NULL, aten_int(c, "mode"));
    if (aten_require(c, mode == CONSTANT || aten_float(c, "value") == 0, "only constant padding takes a value"))
        pad(c, mode);
}

ir_value aten_pad_ends(aten_call *c, ir_value x, int64_t amount, const char *mode_name) {
    pad_mode mode = find_mode(c, mode_name, 0);
    if (ir_failed(c->b)) return x;
    pad_amounts amounts = {0};
    amounts.before[ir_rank(x) - 1] = amounts.after[ir_rank(x) - 1] = amount;
    if (mode != CONSTANT) return padded_from_within(c, x, &amounts, mode);
    return ir_pad(c->b, x, amounts.before, amounts.after, ir_int(c->b, x->dtype, 0));
}

static void lower_pad_backward(aten_call *c) {
    ir_builder *b = c->b;
    ir_value grad = aten_read_floating(c, "grad_output"), x = aten_read(c, "self");
    pad_amounts amounts;
    if (!read_amounts(c, "padding", x, &amounts)) return;
    tensor_shape shape = x->shape;
    for (int axis = 0; axis < shape.rank; axis++) shape.dims[axis] += amounts.before[axis] + amounts.after[axis];
    if (!aten_require(c, shape_equal(&grad->shape, &shape), "the gradient must have the padded input's shape")) return;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (amounts.before[axis] == 0 && amounts.after[axis] == 0) continue;
        ir_value sources = padded_sources(c, x, axis, amounts.before[axis], amounts.after[axis], (pad_mode)c->variant,
                                          0, shape.dims[axis]);
        shape.dims[axis] = ir_dim(x, axis);
        grad = ir_scatter(b, filled(b, grad->dtype, shape, 0), axis, &sources, 1, false, grad, IR_SUM);
    }
    aten_return_image(c, ir_cast(b, grad, x->dtype), aten_is_channels_last(aten_arg(c, "self")));
}

#define BACKWARD "Tensor grad_output, Tensor self, "

static const aten_row rows[] = {
    {"pad", "Tensor self, SymInt[] pad, str mode='constant', float? value=None", lower_pad, 0, 0},
    {"_pad_enum", "Tensor self, SymInt[] pad, int mode, float? value=None", lower_pad, 0, 0},
    {"constant_pad_nd", "Tensor self, SymInt[] pad, Scalar value=0", lower_pad_in_mode, CONSTANT, 0},
    {"_pad_circular", "Tensor self, SymInt[] pad", lower_pad_in_mode, CIRCULAR, 0},
    {"reflection_pad1d", "Tensor self, SymInt[2] padding", lower_pad_in_mode, REFLECT, ATEN_AUTOCAST_FLOAT32},
    {"reflection_pad2d", "Tensor self, SymInt[4] padding", lower_pad_in_mode, REFLECT, ATEN_AUTOCAST_FLOAT32},
    {"reflection_pad3d", "Tensor self, SymInt[6] padding", lower_pad_in_mode, REFLECT, 0},
    {"replication_pad1d", "Tensor self, SymInt[2] padding", lower_pad_in_mode, REPLICATE, ATEN_AUTOCAST_FLOAT32},
    {"replication_pad2d", "Tensor self, SymInt[4] padding", lower_pad_in_mode, REPLICATE, ATEN_AUTOCAST_FLOAT32},
    {"replication_pad3d", "Tensor self, SymInt[6] padding", lower_pad_in_mode, REPLICATE, ATEN_AUTOCAST_FLOAT32},
    {"reflection_pad1d_backward", BACKWARD "SymInt[2] padding", lower_pad_backward, REFLECT, 0},
    {"reflection_pad2d_backward", BACKWARD "SymInt[4] padding", lower_pad_backward, REFLECT, 0},
    {"reflection_pad3d_backward", BACKWARD "SymInt[6] padding", lower_pad_backward, REFLECT, 0},
    {"replication_pad1d_backward", BACKWARD "SymInt[2] padding", lower_pad_backward, REPLICATE, 0},
    {"replication_pad2d_backward", BACKWARD "SymInt[4] padding", lower_pad_backward, REPLICATE, 0},
    {"replication_pad3d_backward", BACKWARD "SymInt[6] padding", lower_pad_backward, REPLICATE, 0},
};

const aten_family aten_pad_family = {"pad", rows, COUNT_OF(rows), .takes_complex = true};
