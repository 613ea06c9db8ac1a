/* Sampling images at coordinates that are data. */
#include "aten/ops/nn.h"
#include "aten/ops/resample_taps.h"

enum { MODE_LINEAR, MODE_NEAREST, MODE_CUBIC };
enum { PADDING_ZEROS, PADDING_BORDER, PADDING_REFLECTION };
enum { MAX_TAPS = 4 };

typedef struct sampler {
    int64_t mode, padding;
    bool align_corners, is_volume;
    int tap_count; /* along each axis */
} sampler;

/* One neighbour of every sample along one axis. Each value has the grid's shape, without the coordinates. */
typedef struct tap {
    ir_value index, inside, weight;
} tap;

/* From [-1, 1] to pixels. */
static ir_value unnormalize(ir_builder *b, const sampler *s, ir_value coordinate, double size) {
    ir_value offset = shifted(b, coordinate, 1);
    if (s->align_corners) return scaled(b, offset, (size - 1) / 2);
    return ir_map_with(b, MAP_SUB, scaled(b, offset, size / 2), 0.5);
}

static ir_value reflect(ir_builder *b, ir_value position, double low, double span) {
    ir_value distance = magnitude(b, ir_map_with(b, MAP_SUB, position, low));
    ir_value phase = ir_map_with(b, MAP_FMOD, distance, 2 * span);
    return shifted(b, ir_map2(b, MAP_MIN, phase, ir_map_from(b, MAP_SUB, 2 * span, phase)), low);
}

static ir_value apply_padding(ir_builder *b, const sampler *s, ir_value position, double size) {
    if (s->padding == PADDING_ZEROS) return position;
    if (s->padding == PADDING_REFLECTION && size > 1) {
        position = s->align_corners ? reflect(b, position, 0, size - 1) : reflect(b, position, -0.5, size);
    }
    /* PyTorch takes NaN for the first pixel of an image, but for the last of a volume. */
    if (s->is_volume) position = replaced(b, position, is_nan(b, position), size - 1);
    return ir_map_with(b, MAP_MIN, nn_keep(b, ir_map_with(b, MAP_GT, position, 0), position), size - 1);
}

static tap make_tap(ir_builder *b, ir_value position, double size, ir_value weight) {
    position = widened(b, position);
    ir_value inside = both(b, ir_map_with(b, MAP_GE, position, 0), ir_map_with(b, MAP_LT, position, size));
    return (tap){ir_cast(b, nn_keep(b, inside, position), KEEL_INT64), inside, weight};
}

/* The cubic mode pads each neighbour. The others pad the position itself. */
static void find_taps(ir_builder *b, const sampler *s, ir_value coordinate, double size, tap *taps) {
    ir_value position = unnormalize(b, s, coordinate, size);
    if (s->mode != MODE_CUBIC) position = apply_padding(b, s, position, size);
    if (s->mode == MODE_NEAREST) {
        taps[0] = make_tap(b, ir_map1(b, MAP_ROUND, position), size, ir_float(b, position->dtype, 1));
        return;
    }
    ir_value base = ir_map1(b, MAP_FLOOR, position);
    ir_value fraction = minus(b, position, base);
    if (s->mode == MODE_LINEAR) {
        taps[0] = make_tap(b, base, size, ir_map_from(b, MAP_SUB, 1, fraction));
        taps[1] = make_tap(b, shifted(b, base, 1), size, fraction);
        return;
    }
    for (int i = 0; i < s->tap_count; i++) {
        ir_value weight = resample_cubic_weight(b, magnitude(b, ir_map_with(b, MAP_SUB, fraction, i - 1)));
        taps[i] = make_tap(b, apply_padding(b, s, shifted(b, base, i - 1), size), size, weight);
    }
}

/* One corner's share of every sample. `pixels` is [N, spatial..., C], and the digits of `corner` pick the taps. */
static ir_value corner_share(ir_builder *b, const sampler *s, ir_value pixels, tap (*taps)[MAX_TAPS], int corner) {
    int rank = ir_rank(pixels) - 2;
    ir_value indices[1 + IR_MAX_SPATIAL] = {nn_along(b, ir_iota(b, ir_dim(pixels, 0)), 0, rank + 1)};
    ir_value inside = NULL;
    ir_value weight = NULL;
    for (int axis = rank - 1; axis >= 0; axis--, corner /= s->tap_count) {
        const tap *chosen = &taps[axis][corner % s->tap_count];
        indices[1 + axis] = chosen->index;
        inside = inside ? both(b, inside, chosen->inside) : chosen->inside;
        weight = weight ? times(b, weight, chosen->weight) : chosen->weight;
    }
    ir_value values = ir_gather(b, pixels, 0, indices, rank + 1, false);
    inside = ir_unsqueeze(b, inside, -1);
    weight = ir_unsqueeze(b, weight, -1);
    /* For a corner outside, PyTorch's 2-d kernel weighs a zero, so a weight of NaN shows. Its 3-d kernel skips it. */
    if (rank == 2) return times(b, nn_keep(b, inside, values), weight);
    return nn_keep(b, inside, times(b, values, weight));
}

/* Half types are not widened: PyTorch rounds the positions to them, which decides the pixels that are read. */
static void lower_grid_sampler(aten_call *c) {
    static const int tap_counts[] = {[MODE_LINEAR] = 2, [MODE_NEAREST] = 1, [MODE_CUBIC] = 4};
    ir_builder *b = c->b;
    ir_value x = aten_read(c, 0);
    ir_value grid = aten_read(c, 1);
    sampler s = {.mode = aten_int(c, 2), .padding = aten_int(c, 3), .align_corners = aten_bool(c, 4)};
    int rank = ir_rank(x) - 2;
    nn_require_float(c, x);
    nn_require_same_dtype(c, x, grid);
    aten_require(c, rank == 2 || rank == 3, "the input must have 4 or 5 dimensions");
    aten_require(c, ir_rank(grid) == ir_rank(x) && ir_dim(grid, 0) == ir_dim(x, 0) && ir_dim(grid, -1) == rank,
                 "the grid does not fit the input");
    aten_require(c, s.mode >= MODE_LINEAR && s.mode <= (rank == 2 ? MODE_CUBIC : MODE_NEAREST), "unknown mode");
    if (!aten_require(c, s.padding >= PADDING_ZEROS && s.padding <= PADDING_REFLECTION, "unknown padding mode")) return;

    s.is_volume = rank == 3;
    s.tap_count = tap_counts[s.mode];
    tap taps[IR_MAX_SPATIAL][MAX_TAPS] = {0};
    int corners = 1;
    for (int axis = 0; axis < rank; axis++) {
        aten_require(c, ir_dim(x, 2 + axis) > 0, "a spatial dimension is empty");
        ir_value coordinate = ir_select(b, grid, -1, rank - 1 - axis); /* they come as x, y, z */
        find_taps(b, &s, coordinate, (double)ir_dim(x, 2 + axis), taps[axis]);
        corners *= s.tap_count;
    }
    ir_value pixels = ir_move_axis(b, x, 1, -1);
    if (ir_failed(b)) return;
    ir_value sum = corner_share(b, &s, pixels, taps, 0);
    for (int corner = 1; corner < corners; corner++) {
        sum = plus(b, sum, corner_share(b, &s, pixels, taps, corner));
    }
    aten_return(c, ir_move_axis(b, sum, -1, 1));
}

/* The centres of `count` pixels in [-1, 1], rounded to `dtype` at the same steps as in PyTorch. */
static ir_value pixel_centers(ir_builder *b, int64_t count, bool align_corners, keel_dtype dtype) {
    if (count <= 1) return filled(b, dtype, SHAPE(count), 0);
    double last = (double)(count - 1);
    ir_value steps = scaled(b, ir_cast(b, ir_iota(b, count), KEEL_FLOAT64), 2 / last);
    ir_value corners = ir_cast(b, ir_map_with(b, MAP_SUB, steps, 1), dtype);
    if (align_corners) return corners;
    ir_value stretched = nn_round_to(b, scaled(b, widened(b, corners), last), dtype);
    return ir_cast(b, ir_map_with(b, MAP_DIV, stretched, (double)count), dtype);
}

static void lower_affine_grid(aten_call *c) {
    ir_builder *b = c->b;
    ir_value theta = aten_read(c, 0);
    tensor_shape size = aten_shape(c, 1);
    int rank = size.rank - 2;
    nn_require_float(c, theta);
    if (!aten_require(c, (rank == 2 || rank == 3) && shape_is_valid(&size), "the size must be 4 or 5 sizes")) return;
    if (!nn_require_shape(c, "theta", theta, SHAPE(size.dims[0], rank, rank + 1))) return;

    tensor_shape spatial = {.rank = rank};
    tensor_shape result = SHAPE(size.dims[0]);
    for (int axis = 0; axis < rank; axis++) result.dims[result.rank++] = spatial.dims[axis] = size.dims[2 + axis];
    result.dims[result.rank++] = rank;

    /* Every pixel as the row (x, y, z, 1). */
    tensor_shape column = SHAPE(shape_count(&spatial), 1);
    ir_value columns[IR_MAX_SPATIAL + 1];
    for (int axis = 0; axis < rank; axis++) {
        ir_value centers = pixel_centers(b, spatial.dims[axis], aten_bool(c, 2), theta->dtype);
        columns[rank - 1 - axis] = ir_reshape(b, ir_broadcast(b, nn_along(b, centers, axis, rank), spatial), column);
    }
    columns[rank] = ir_broadcast(b, ir_float(b, theta->dtype, 1), column);
    ir_value grid = nn_matmul(c, ir_concat(b, columns, (size_t)rank + 1, 1), ir_transpose(b, theta, 1, 2));
    aten_return_as(c, ir_reshape(b, grid, result), theta->dtype);
}

static const aten_row rows[] = {
    {"grid_sampler grid_sampler_2d grid_sampler_3d",
     "Tensor input, Tensor grid, int interpolation_mode, int padding_mode, bool align_corners", lower_grid_sampler, 0,
     ATEN_AUTOCAST_FLOAT32},
    {"affine_grid_generator", "Tensor theta, SymInt[] size, bool align_corners", lower_affine_grid, 0, 0},
};

const aten_family aten_grid_sample_family = {"grid_sample", rows, COUNT_OF(rows)};
