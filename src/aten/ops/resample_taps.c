#include "aten/ops/resample_taps.h"

#include <math.h>

#include "aten/ops/nn.h"

static double in_precision(const resample_axis *axis, double value) {
    return scalar_cast((scalar){.f = value}, KEEL_FLOAT64, axis->precision).f;
}

/* How far apart two neighbouring outputs are in the input. */
static double input_step(const resample_axis *axis) {
    double inputs = (double)axis->input_size;
    double outputs = (double)axis->output_size;
    if (axis->align_corners) return outputs > 1 ? in_precision(axis, (inputs - 1) / (outputs - 1)) : 0;
    return in_precision(axis, axis->scale_factor > 0 ? 1 / axis->scale_factor : inputs / outputs);
}

/* (output + offset) * step, for each output. */
static ir_value scaled_positions(ir_builder *b, const resample_axis *axis, double offset) {
    ir_value position = ir_cast(b, ir_iota(b, axis->output_size), axis->precision);
    return scaled(b, shifted(b, position, offset), input_step(axis));
}

static ir_value clamped_index(ir_builder *b, const resample_axis *axis, ir_value position) {
    return clamped(b, ir_cast(b, position, KEEL_INT64), 0, (double)(axis->input_size - 1));
}

/* [count, 1], counting up from `first`. */
static ir_value tap_offsets(ir_builder *b, const resample_axis *axis, int64_t count, double first) {
    return ir_unsqueeze(b, shifted(b, ir_cast(b, ir_iota(b, count), axis->precision), first), 1);
}

ir_value resample_nearest(ir_builder *b, const resample_axis *axis) {
    ir_value position = scaled_positions(b, axis, axis->filter == RESAMPLE_NEAREST_EXACT ? 0.5 : 0);
    return clamped_index(b, axis, ir_cast(b, position, KEEL_FLOAT32));
}

static ir_value cubic_weight(ir_builder *b, ir_value distance, double a) {
    const double inner[] = {1, 0, -(a + 3), a + 2};
    const double outer[] = {-4 * a, 8 * a, -5 * a, a};
    return ir_where(b, ir_map_with(b, MAP_LE, distance, 1), aten_polynomial(b, distance, inner, COUNT_OF(inner)),
                    aten_polynomial(b, distance, outer, COUNT_OF(outer)));
}

ir_value resample_cubic_weight(ir_builder *b, ir_value distance) { return cubic_weight(b, distance, -0.75); }

/* The two or four inputs around each position. Beyond the border, the last input repeats. */
static resample_taps interpolating_taps(ir_builder *b, const resample_axis *axis) {
    bool is_cubic = axis->filter == RESAMPLE_CUBIC;
    ir_value position = scaled_positions(b, axis, axis->align_corners ? 0 : 0.5);
    if (!axis->align_corners) position = ir_map_with(b, MAP_SUB, position, 0.5);
    if (!is_cubic) position = ir_map_with(b, MAP_MAX, position, 0);
    ir_value base = ir_map_with(b, MAP_MIN, ir_map1(b, MAP_FLOOR, position), (double)(axis->input_size - 1));
    ir_value fraction = clamped(b, minus(b, position, base), 0, 1);

    if (!is_cubic) fraction = nn_round_to(b, fraction, axis->weight_dtype);

    ir_value offsets = is_cubic ? tap_offsets(b, axis, 4, -1) : tap_offsets(b, axis, 2, 0);
    ir_value distance = magnitude(b, minus(b, offsets, fraction));
    ir_value weight =
        is_cubic ? resample_cubic_weight(b, distance)
                 : ir_where(b, ir_map_with(b, MAP_EQ, offsets, 1), fraction, ir_map_from(b, MAP_SUB, 1, distance));
    return (resample_taps){clamped_index(b, axis, plus(b, base, offsets)), nn_round_to(b, weight, axis->weight_dtype),
                           NULL};
}

static double filter_radius(resample_filter filter) {
    if (filter == RESAMPLE_LINEAR) return 1;
    return filter == RESAMPLE_CUBIC ? 2 : 3;
}

/* These are Pillow's filters, whose cubic is not the one above. */
static ir_value antialias_weight(ir_builder *b, resample_filter filter, ir_value distance) {
    ir_value weight = NULL;
    if (filter == RESAMPLE_LINEAR) {
        weight = ir_map_from(b, MAP_SUB, 1, distance);
    } else if (filter == RESAMPLE_CUBIC) {
        weight = cubic_weight(b, distance, -0.5);
    } else {
        weight = times(b, aten_sinc(b, distance), aten_sinc(b, ir_map_with(b, MAP_DIV, distance, 3)));
    }
    return nn_keep(b, ir_map_with(b, MAP_LT, distance, filter_radius(filter)), weight);
}

/* When shrinking, the filter is stretched by the step. It is cut off at the border, and scaled to sum to 1. */
static resample_taps antialiasing_taps(ir_builder *b, const resample_axis *axis) {
    double inputs = (double)axis->input_size;
    double stretch = fmax(input_step(axis), 1);
    double support = in_precision(axis, filter_radius(axis->filter) * stretch);
    int64_t count = (int64_t)fmin(2 * ceil(support) + 1, inputs);

    ir_value center = scaled_positions(b, axis, 0.5);
    ir_value first = ir_map1(b, MAP_TRUNC, shifted(b, ir_map_with(b, MAP_SUB, center, support), 0.5));
    ir_value end = ir_map1(b, MAP_TRUNC, shifted(b, shifted(b, center, support), 0.5));
    ir_value source = plus(b, ir_map_with(b, MAP_MAX, first, 0), tap_offsets(b, axis, count, 0));
    ir_value used = ir_map2(b, MAP_LT, source, ir_map_with(b, MAP_MIN, end, inputs));

    ir_value distance = magnitude(b, shifted(b, minus(b, source, center), 0.5));
    ir_value weight = nn_keep(b, used, antialias_weight(b, axis->filter, scaled(b, distance, 1 / stretch)));
    ir_value total = ir_reduce(b, weight, IR_SUM, 1);
    weight = ir_where(b, ir_map_with(b, MAP_EQ, total, 0), weight, over(b, weight, total));
    return (resample_taps){clamped_index(b, axis, source), weight, used};
}

resample_taps resample_weighted(ir_builder *b, const resample_axis *axis) {
    return axis->antialias ? antialiasing_taps(b, axis) : interpolating_taps(b, axis);
}
