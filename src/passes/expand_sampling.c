/* IR_RESAMPLE and IR_GRID_SAMPLE as gathers and maps. */
#include "ir/sampling.h"
#include "passes/expand.h"

/* Up to this many taps are added in one fused map. More are gathered together and reduced. */
#define MAX_FUSED_TAPS 4

static ir_value kept(ir_builder *b, ir_value condition, ir_value x) {
    return ir_where(b, condition, x, ir_int(b, x->dtype, 0));
}

static ir_value clamped(ir_builder *b, ir_value x, int64_t low, int64_t high) {
    return ir_map_with(b, MAP_MIN, ir_map_with(b, MAP_MAX, x, (double)low), (double)high);
}

/* Gathers and weights `count` taps from `first` on. In the result, two axes [outputs, taps] take the place of x's
 * `axis`. */
static ir_value weighted_taps(ir_builder *b, ir_value x, int axis, ir_taps taps, int64_t first, int64_t count) {
    ir_value tap = ir_slice_axis(b, ir_iota(b, first + count), 0, first, count, 1);
    ir_value index = ir_map2(b, MAP_ADD, ir_slice_axis(b, taps.windows, 1, 0, 1, 1), tap);
    ir_value used = ir_map2(b, MAP_LT, tap, ir_slice_axis(b, taps.windows, 1, 1, 1, 1));
    ir_value weights = ir_slice_axis(b, taps.weights, 1, first, count, 1);
    for (int i = axis + 1; i < ir_rank(x); i++) {
        used = ir_unsqueeze(b, used, -1);
        weights = ir_unsqueeze(b, weights, -1);
    }
    ir_value values = ir_cast(b, ir_take(b, x, axis, clamped(b, index, 0, ir_dim(x, axis) - 1)), weights->dtype);
    return kept(b, used, ir_map2(b, MAP_MUL, values, weights));
}

static ir_value resample_axis(ir_builder *b, ir_value x, int axis, ir_taps taps) {
    int64_t count = ir_dim(taps.weights, 1);
    uint32_t tap_axis = 1U << (axis + 1);
    bool is_fused = count <= MAX_FUSED_TAPS;
    ir_value sum = weighted_taps(b, x, axis, taps, 0, is_fused ? 1 : count);
    for (int64_t i = 1; is_fused && i < count; i++)
        sum = ir_map2(b, MAP_ADD, sum, weighted_taps(b, x, axis, taps, i, 1));
    sum = ir_squeeze(b, is_fused ? sum : ir_reduce(b, sum, IR_SUM, tap_axis), tap_axis);
    if (x->dtype != KEEL_UINT8) return sum;
    sum = ir_map_with(b, MAP_ADD, sum, 1 << (IR_BYTE_WEIGHT_BITS - 1));
    return ir_cast(b, clamped(b, ir_map_with(b, MAP_SHIFT_RIGHT, sum, IR_BYTE_WEIGHT_BITS), 0, UINT8_MAX), KEEL_UINT8);
}

ir_value expand_resample(ir_builder *b, const ir_node *node) {
    const ir_value *inputs = node->inputs;
    int axis = node->attrs.along->axis;
    ir_value x = inputs[3] ? resample_axis(b, inputs[0], axis + 1, (ir_taps){inputs[3], inputs[4]}) : inputs[0];
    return ir_cast(b, resample_axis(b, x, axis, (ir_taps){inputs[1], inputs[2]}), node->dtype);
}

/* ---- Grids ---- */

enum { MAX_GRID_TAPS = 4 };

/* One neighbour of every sample along one axis. */
typedef struct grid_tap {
    ir_value index, inside, weight;
} grid_tap;

static grid_tap make_tap(ir_builder *b, ir_value position, int64_t size, ir_value weight) {
    ir_value is_below_size = ir_map_with(b, MAP_LT, position, (double)size);
    ir_value inside = ir_map2(b, MAP_AND, ir_map_with(b, MAP_GE, position, 0), is_below_size);
    return (grid_tap){ir_cast(b, kept(b, inside, position), KEEL_INT64), inside, weight};
}

static void find_taps(ir_builder *b, const ir_grid_attrs *attrs, ir_value position, int64_t size, grid_tap *taps) {
    if (attrs->mode == IR_GRID_NEAREST) {
        taps[0] = make_tap(b, ir_map1(b, MAP_ROUND, position), size, ir_float(b, position->dtype, 1));
        return;
    }
    ir_value base = ir_map1(b, MAP_FLOOR, position), fraction = ir_map2(b, MAP_SUB, position, base);
    if (attrs->mode == IR_GRID_LINEAR) {
        taps[0] = make_tap(b, base, size, ir_map_from(b, MAP_SUB, 1, fraction));
        taps[1] = make_tap(b, ir_map_with(b, MAP_ADD, base, 1), size, fraction);
        return;
    }
    for (int i = 0; i < MAX_GRID_TAPS; i++) {
        ir_value distance = ir_map1(b, MAP_ABS, ir_map_with(b, MAP_SUB, fraction, i - 1));
        ir_value pixel = ir_pad_positions(b, ir_map_with(b, MAP_ADD, base, i - 1), size, *attrs);
        taps[i] = make_tap(b, pixel, size, ir_cubic_weight(b, distance, IR_CUBIC_SHARPNESS));
    }
}

/* One corner's share of every sample. `pixels` is [N, spatial..., C], and the digits of `corner` pick the taps. */
static ir_value corner_share(ir_builder *b, ir_value pixels, grid_tap (*taps)[MAX_GRID_TAPS], int tap_count,
                             int corner) {
    int rank = ir_rank(pixels) - 2;
    ir_value indices[1 + IR_MAX_SPATIAL] = {ir_unsqueeze(b, ir_iota(b, ir_dim(pixels, 0)), 1)};
    ir_value inside = NULL, weight = NULL;
    for (int axis = rank - 1; axis >= 0; axis--, corner /= tap_count) {
        const grid_tap *chosen = &taps[axis][corner % tap_count];
        indices[1 + axis] = chosen->index;
        inside = inside ? ir_map2(b, MAP_AND, inside, chosen->inside) : chosen->inside;
        weight = weight ? ir_map2(b, MAP_MUL, weight, chosen->weight) : chosen->weight;
    }
    ir_value values = ir_cast(b, ir_gather(b, pixels, 0, indices, rank + 1, false), dtype_compute(pixels->dtype));
    inside = ir_unsqueeze(b, inside, -1);
    weight = ir_unsqueeze(b, weight, -1);
    if (rank == 2) return ir_map2(b, MAP_MUL, kept(b, inside, values), weight);
    return kept(b, inside, ir_map2(b, MAP_MUL, values, weight));
}

ir_value expand_grid_sample(ir_builder *b, const ir_node *node) {
    ir_value x = node->inputs[0];
    grid_tap taps[IR_MAX_SPATIAL][MAX_GRID_TAPS] = {0};
    int tap_count = ir_grid_taps(node->attrs.grid->mode), corners = 1;
    for (int axis = 0; axis < ir_rank(x) - 2; axis++, corners *= tap_count) {
        find_taps(b, node->attrs.grid, node->inputs[1 + axis], ir_dim(x, 2 + axis), taps[axis]);
    }
    ir_value pixels = ir_move_axis(b, x, 1, -1);
    if (ir_failed(b)) return pixels;
    ir_value sum = corner_share(b, pixels, taps, tap_count, 0);
    for (int i = 1; i < corners; i++) sum = ir_map2(b, MAP_ADD, sum, corner_share(b, pixels, taps, tap_count, i));
    return ir_move_axis(b, ir_cast(b, sum, node->dtype), -1, 1);
}
