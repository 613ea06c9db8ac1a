/* Sampling images at coordinates that are data. */
#include "aten/ops/nn.h"
#include "ir/sampling.h"

/* From [-1, 1] to pixels. */
static ir_value unnormalize(ir_builder *b, ir_value coordinate, double size, bool align_corners) {
    ir_value offset = shifted(b, coordinate, 1);
    if (align_corners) return scaled(b, offset, (size - 1) / 2);
    return ir_map_with(b, MAP_SUB, scaled(b, offset, size / 2), 0.5);
}

/* Where each sample lies along one spatial axis of x. Half types are widened only at the end: PyTorch rounds the
 * positions to them, which decides the pixels that are read. */
static ir_value find_positions(ir_builder *b, ir_value x, ir_value grid, int axis, ir_grid_attrs attrs) {
    int rank = ir_rank(x) - 2;
    int64_t size = ir_dim(x, 2 + axis);
    ir_value coordinate = ir_select(b, ir_flatten(b, grid, 1, rank), -1, rank - 1 - axis); /* they come as x, y, z */
    ir_value position = unnormalize(b, coordinate, (double)size, attrs.align_corners);
    if (attrs.mode == IR_GRID_CUBIC || attrs.padding == IR_GRID_ZEROS) return widened(b, position);
    ir_value padded = ir_pad_positions(b, position, size, attrs);
    if (rank == 2) return widened(b, padded);

    /* In three dimensions, PyTorch reads the last pixel for a position that is NaN. Reflection turns an infinity into
     * NaN too. */
    ir_value is_lost = is_nan(b, attrs.padding == IR_GRID_REFLECTION ? minus(b, position, position) : position);
    return widened(b, replaced(b, padded, is_lost, (double)(size - 1)));
}

static void lower_grid_sampler(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = aten_read(c, "input"), grid = aten_read(c, "grid");
    int64_t mode = aten_int(c, "interpolation_mode"), padding = aten_int(c, "padding_mode");
    int rank = ir_rank(x) - 2;
    nn_require_float(c, x);
    nn_require_same_dtype(c, x, grid);
    aten_require(c, rank == 2 || rank == 3, "the input must have 4 or 5 dimensions");
    aten_require(c, ir_rank(grid) == ir_rank(x) && ir_dim(grid, 0) == ir_dim(x, 0) && ir_dim(grid, -1) == rank,
                 "the grid does not fit the input");
    aten_require(c, mode >= IR_GRID_LINEAR && mode <= (rank == 2 ? IR_GRID_CUBIC : IR_GRID_NEAREST), "unknown mode");
    if (!aten_require(c, padding >= IR_GRID_ZEROS && padding <= IR_GRID_REFLECTION, "unknown padding mode")) return;

    ir_grid_attrs attrs = {(ir_grid_mode)mode, (ir_grid_padding)padding, aten_bool(c, "align_corners")};
    ir_value positions[IR_MAX_SPATIAL] = {0};
    tensor_shape shape = x->shape;
    for (int axis = 0; axis < rank; axis++) {
        positions[axis] = find_positions(b, x, grid, axis, attrs);
        shape.dims[2 + axis] = ir_dim(grid, 1 + axis);
    }
    if (attrs.mode != IR_GRID_CUBIC) attrs = (ir_grid_attrs){.mode = attrs.mode};
    aten_return(c, ir_reshape(b, ir_grid_sample(b, x, positions, attrs), shape));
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
    ir_value theta = aten_read(c, "theta");
    tensor_shape size = aten_shape(c, "size");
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
        ir_value centers = pixel_centers(b, spatial.dims[axis], aten_bool(c, "align_corners"), theta->dtype);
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
