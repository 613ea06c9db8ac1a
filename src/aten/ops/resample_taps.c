#include "aten/ops/resample_taps.h"

#include <math.h>

#include "aten/ops/nn.h"
#include "ir/selection.h"

/* `first` and `count` are int64 [outputs], as in ir_taps. `weight` is [taps, outputs], and 0 for a tap that is not
 * used. */
typedef struct resample_taps {
    ir_value first, count, weight;
} resample_taps;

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
        is_cubic ? ir_cubic_weight(b, distance, IR_CUBIC_SHARPNESS)
                 : ir_where(b, ir_map_with(b, MAP_EQ, offsets, 1), fraction, ir_map_from(b, MAP_SUB, 1, distance));
    return (resample_taps){ir_cast(b, shifted(b, base, is_cubic ? -1 : 0), KEEL_INT64),
                           filled(b, KEEL_INT64, base->shape, is_cubic ? 4 : 2),
                           nn_round_to(b, weight, axis->weight_dtype)};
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
        weight = ir_cubic_weight(b, distance, -0.5);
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
    first = ir_map_with(b, MAP_MAX, first, 0);
    end = ir_map_with(b, MAP_MIN, end, inputs);
    ir_value source = plus(b, first, tap_offsets(b, axis, count, 0)), used = ir_map2(b, MAP_LT, source, end);

    ir_value distance = magnitude(b, shifted(b, minus(b, source, center), 0.5));
    ir_value weight = nn_keep(b, used, antialias_weight(b, axis->filter, scaled(b, distance, 1 / stretch)));
    ir_value total = ir_reduce(b, weight, IR_SUM, 1);
    weight = ir_where(b, ir_map_with(b, MAP_EQ, total, 0), weight, divide(b, weight, total));
    return (resample_taps){ir_cast(b, first, KEEL_INT64), ir_cast(b, minus(b, end, first), KEEL_INT64), weight};
}

static resample_taps taps_of(ir_builder *b, const resample_axis *axis) {
    if (!is_nearest(axis->filter)) return axis->antialias ? antialiasing_taps(b, axis) : interpolating_taps(b, axis);
    return (resample_taps){resample_nearest(b, axis), filled(b, KEEL_INT64, SHAPE(axis->output_size), 1),
                           filled(b, dtype_compute(axis->weight_dtype), SHAPE(1, axis->output_size), 1)};
}

/* The input that each tap reads: int64 [taps, outputs]. */
static ir_value tap_sources(ir_builder *b, const resample_axis *axis, resample_taps taps) {
    return clamped_index(b, axis, plus(b, taps.first, ir_unsqueeze(b, ir_iota(b, ir_dim(taps.weight, 0)), 1)));
}

static ir_value windows_of(ir_builder *b, ir_value first, ir_value count) {
    return ir_concat(b, (ir_value[]){ir_unsqueeze(b, first, 1), ir_unsqueeze(b, count, 1)}, 2, 1);
}

/* Gives the whole weight of an input that repeats at the border to the first tap that reads it. */
static ir_value merge_repeated_taps(ir_builder *b, ir_value sources, ir_value weight) {
    ir_value same = ir_map2(b, MAP_EQ, ir_unsqueeze(b, sources, 1), sources);
    ir_value total = ir_reduce(b, nn_keep(b, same, weight), IR_SUM, 2);
    ir_value is_first = ir_map2(b, MAP_EQ, ir_arg_reduce(b, ir_cast(b, same, KEEL_INT64), IR_MAX, 1),
                                nn_along(b, ir_iota(b, ir_dim(sources, 0)), 0, 3));
    return ir_squeeze(b, nn_keep(b, is_first, total), 2);
}

/* PyTorch rounds the weights of bytes to as many fractional bits as keep every one within an int16. */
static ir_value in_fixed_point(ir_builder *b, ir_value weight) {
    ir_value bits = shifted(b, ir_cast(b, ir_iota(b, IR_BYTE_WEIGHT_BITS), KEEL_FLOAT64), 1);
    ir_value units = ir_map1(b, MAP_EXP2, bits);
    ir_value largest = times(b, ir_reduce(b, weight, IR_MAX, 3), units);
    ir_value unit = ir_reduce(b, nn_keep(b, ir_map_with(b, MAP_LT, largest, INT16_MAX + 0.5), units), IR_MAX, 3);
    ir_value stretched = times(b, weight, unit);
    ir_value rounded = ir_map1(b, MAP_TRUNC, plus(b, stretched, ir_map_from(b, MAP_COPYSIGN, 0.5, stretched)));
    return ir_cast(b, scaled(b, divide(b, rounded, unit), 1 << IR_BYTE_WEIGHT_BITS), KEEL_INT32);
}

ir_taps resample_weighted(ir_builder *b, const resample_axis *axis, bool of_bytes) {
    resample_taps taps = taps_of(b, axis);
    if (of_bytes && !axis->antialias) taps.weight = merge_repeated_taps(b, tap_sources(b, axis, taps), taps.weight);
    if (of_bytes) taps.weight = in_fixed_point(b, taps.weight);
    return (ir_taps){windows_of(b, taps.first, taps.count), ir_transpose(b, taps.weight, 0, 1)};
}

/* An upper bound on the number of outputs that read one input. The last input is also read in place of all that lie
 * beyond the border. */
static int64_t most_readers(const resample_axis *axis, int64_t taps) {
    double inputs = (double)axis->input_size, outputs = (double)axis->output_size, step = input_step(axis);
    double reach = (double)taps + 1 + inputs * 0x1p-22; /* with the rounding of positions */
    return (int64_t)fmin(outputs, fmax(reach / step, outputs - (inputs - reach) / step) + 1);
}

ir_taps resample_transposed(ir_builder *b, const resample_axis *axis) {
    resample_taps taps = taps_of(b, axis);
    ir_value inputs = ir_iota(b, axis->input_size), sources = tap_sources(b, axis, taps);
    ir_value lasts = clamped_index(b, axis, shifted(b, plus(b, taps.first, taps.count), -1));
    ir_value first = ir_search(b, lasts, inputs, false), end = ir_search(b, ir_select(b, sources, 0, 0), inputs, true);

    int64_t readers = most_readers(axis, ir_dim(sources, 0));
    ir_value slots = minus(b, ir_iota(b, axis->output_size), ir_take(b, first, 0, sources));
    const ir_value places[] = {sources, clamped(b, slots, 0, (double)(readers - 1))};
    ir_value zeros = filled(b, taps.weight->dtype, SHAPE(axis->input_size, readers), 0);
    return (ir_taps){windows_of(b, first, minus(b, end, first)),
                     ir_scatter(b, zeros, 0, places, 2, false, taps.weight, IR_SUM)};
}
