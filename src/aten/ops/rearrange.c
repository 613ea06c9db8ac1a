/* Operators that move the elements of one tensor: flips, shuffles, diagonals and triangles. */
#include <inttypes.h>

#include "aten/ops/indexing.h"
#include "aten/ops/memory_format.h"

static ir_value roll_axis(ir_builder *b, ir_value x, int axis, int64_t shift) {
    int64_t size = ir_dim(x, axis);
    int64_t moved = size > 0 ? (shift % size + size) % size : 0;
    if (moved == 0) return x;
    ir_value parts[] = {ir_slice_axis(b, x, axis, size - moved, moved, 1),
                        ir_slice_axis(b, x, axis, 0, size - moved, 1)};
    return ir_concat(b, parts, 2, axis);
}

static void lower_roll(aten_call *c) {
    ir_value x = aten_read(c, "self");
    aten_ints shifts = aten_int_list(c, "shifts");
    aten_ints axes = aten_int_list(c, "dims");
    if (!aten_require(c, shifts.count == max_size(axes.count, 1), "got %zu shifts for %zu dimensions", shifts.count,
                      axes.count))
        return;
    if (axes.count == 0) x = ir_reshape(c->b, roll_axis(c->b, flattened(c->b, x), 0, shifts.items[0]), x->shape);
    for (size_t i = 0; i < axes.count && ir_count(x) > 0; i++) {
        x = roll_axis(c->b, x, aten_wrap_axis(c, axes.items[i], ir_rank(x)), shifts.items[i]);
    }
    aten_return(c, x);
}

static void lower_flip(aten_call *c) {
    ir_value x = aten_read(c, "self");
    uint32_t axes = aten_int_list(c, "dims").count > 0 ? aten_axes(c, "dims", ir_rank(x)) : 0;
    indexing_return_like_self(c, ir_flip_axes(c->b, x, axes));
}

static void lower_flip_axis(aten_call *c) {
    indexing_return_like_self(c, ir_flip(c->b, aten_read(c, "self"), c->variant));
}

static void lower_rot90(aten_call *c) {
    ir_value x = aten_read(c, "self");
    aten_ints axes = aten_int_list(c, "dims");
    if (!aten_require(c, axes.count == 2, "expected 2 dimensions to rotate, but got %zu", axes.count)) return;
    int first = aten_wrap_axis(c, axes.items[0], ir_rank(x));
    int second = aten_wrap_axis(c, axes.items[1], ir_rank(x));
    aten_require(c, first != second, "the two dimensions must differ");
    int64_t turns = (aten_int(c, "k") % 4 + 4) % 4;
    const uint32_t flipped[] = {0, 1U << second, 1U << first | 1U << second, 1U << first};
    x = ir_flip_axes(c->b, x, flipped[turns]);
    aten_return(c, turns % 2 ? ir_transpose(c->b, x, first, second) : x);
}

enum { SHUFFLE, UNSHUFFLE };

static void lower_pixel_shuffle(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = aten_read(c, "self");
    int64_t factor = aten_int(c, "upscale_factor|downscale_factor");
    int64_t area = indexing_size_product(c, factor, factor);
    if (!aten_require(c, ir_rank(x) >= 3 && factor > 0, "expected 3 or more dimensions, and a positive factor")) return;
    int64_t batch = shape_count_range(&x->shape, 0, ir_rank(x) - 3);
    tensor_shape shape = x->shape;
    int64_t *image = &shape.dims[shape.rank - 3];
    bool is_channels_last =
        aten_is_channels_last(aten_arg(c, "self")) && shape.rank == 4; /* the permutation keeps that format */
    if (c->variant == SHUFFLE) {
        aten_require(c, image[0] % area == 0, "%" PRId64 " channels do not divide by %" PRId64, image[0], area);
        image[0] /= area;
        x = ir_reshape(b, x, SHAPE(batch, image[0], factor, factor, image[1], image[2]));
        x = ir_permute(b, x, is_channels_last ? (axis_order){{0, 4, 2, 5, 3, 1}} : (axis_order){{0, 1, 4, 2, 5, 3}});
        for (int i = 1; i < 3; i++) image[i] = indexing_size_product(c, image[i], factor);
    } else {
        aten_require(c, image[1] % factor == 0 && image[2] % factor == 0,
                     "the height and the width must divide by %" PRId64, factor);
        for (int i = 1; i < 3; i++) image[i] /= factor;
        x = ir_reshape(b, x, SHAPE(batch, image[0], image[1], factor, image[2], factor));
        x = ir_permute(b, x, is_channels_last ? (axis_order){{0, 2, 4, 1, 3, 5}} : (axis_order){{0, 1, 3, 5, 2, 4}});
        image[0] = indexing_size_product(c, image[0], area);
    }
    if (is_channels_last) x = ir_move_axis(b, ir_reshape(b, x, SHAPE(batch, image[1], image[2], image[0])), 3, 1);
    aten_return_image(c, ir_reshape(b, x, shape), aten_is_channels_last(aten_arg(c, "self")));
}

static void lower_channel_shuffle(aten_call *c) {
    ir_value x = aten_read(c, "self");
    int64_t groups = aten_int(c, "groups");
    if (!aten_require(c, ir_rank(x) >= 3 && groups > 0 && ir_dim(x, 1) % groups == 0,
                      "expected 3 or more dimensions, with channels that divide into %" PRId64 " groups", groups)) {
        return;
    }
    tensor_shape grouped =
        SHAPE(ir_dim(x, 0), groups, ir_dim(x, 1) / groups, shape_count_range(&x->shape, 2, ir_rank(x)));
    ir_value shuffled = ir_transpose(c->b, ir_reshape(c->b, x, grouped), 1, 2);
    aten_return(c, ir_reshape(c->b, shuffled, x->shape));
}

/* ---- Diagonals and triangles ---- */

/* Clamps an offset, so that arithmetic on it cannot overflow. No tensor has a diagonal that far out, so the result is
 * the same. */
static int64_t read_offset(aten_call *c, aten_name arg) {
    return max_i64(-2 * SHAPE_MAX_ELEMENTS, min_i64(aten_int(c, arg), 2 * SHAPE_MAX_ELEMENTS));
}

static ir_value embed_diagonal(aten_call *c, ir_value x, int64_t offset, int64_t row_dim, int64_t column_dim) {
    if (ir_rank(x) == KEEL_MAX_RANK) aten_unsupported(c, "more than %d dimensions", KEEL_MAX_RANK);
    tensor_shape shape = {.rank = ir_rank(x) + 1};
    int row_axis = aten_wrap_axis(c, row_dim, shape.rank);
    int column_axis = aten_wrap_axis(c, column_dim, shape.rank);
    if (ir_failed(c->b)) return x;
    int64_t side = ir_dim(x, -1) + max_i64(offset, -offset);
    for (int axis = 0, next = 0; axis < shape.rank; axis++) {
        shape.dims[axis] = axis == row_axis || axis == column_axis ? side : ir_dim(x, next++);
    }
    return indexing_put_diagonal(c, filled(c->b, x->dtype, shape, 0), x, offset, row_axis, column_axis);
}

static void lower_diag_embed(aten_call *c) {
    aten_return(
        c, embed_diagonal(c, aten_read(c, "self"), read_offset(c, "offset"), aten_int(c, "dim1"), aten_int(c, "dim2")));
}

static void lower_diagflat(aten_call *c) {
    aten_return(c, embed_diagonal(c, flattened(c->b, aten_read(c, "self")), read_offset(c, "diagonal|offset"), 0, 1));
}

static void lower_diag(aten_call *c) {
    ir_value x = aten_read(c, "self");
    if (!aten_require(c, ir_rank(x) == 1 || ir_rank(x) == 2, "expected a vector or a matrix")) return;
    if (ir_rank(x) == 1) {
        lower_diagflat(c);
        return;
    }
    int64_t columns = ir_dim(x, 1);
    diagonal_span span = indexing_diagonal(ir_dim(x, 0), columns, aten_int(c, "diagonal"));
    aten_return(c,
                ir_slice_axis(c->b, flattened(c->b, x), 0, span.row * columns + span.column, span.length, columns + 1));
}

/* The variant is the opcode that compares an element's column with the diagonal's column in that row. */
static void lower_triangle(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = aten_read(c, "self");
    if (!aten_require(c, ir_rank(x) >= 2, "expected 2 or more dimensions")) return;
    ir_value row = ir_unsqueeze(b, ir_iota(b, ir_dim(x, -2)), 1);
    ir_value offset = aten_is_deferred(c, "diagonal") ? clamped(b, aten_operand(c, "diagonal", KEEL_INT64),
                                                                -2.0 * SHAPE_MAX_ELEMENTS, 2.0 * SHAPE_MAX_ELEMENTS)
                                                      : ir_int(b, KEEL_INT64, read_offset(c, "diagonal"));
    ir_value edge = plus(b, row, offset);
    ir_value inside = ir_map2(b, (map_opcode)c->variant, ir_iota(b, ir_dim(x, -1)), edge);
    aten_return(c, ir_where(b, inside, x, ir_int(b, x->dtype, 0)));
}

static const aten_row rows[] = {
    {"roll", "Tensor self, SymInt[1] shifts, int[1] dims=[]", lower_roll, 0, 0},
    {"flip", "Tensor self, int[] dims", lower_flip, 0, 0},
    {"flipud", "Tensor self", lower_flip_axis, 0, 0},
    {"fliplr", "Tensor self", lower_flip_axis, 1, 0},
    {"rot90", "Tensor self, int k=1, int[] dims=[0, 1]", lower_rot90, 0, 0},
    {"pixel_shuffle", "Tensor self, int upscale_factor", lower_pixel_shuffle, SHUFFLE, 0},
    {"pixel_unshuffle", "Tensor self, int downscale_factor", lower_pixel_shuffle, UNSHUFFLE, 0},
    {"channel_shuffle native_channel_shuffle", "Tensor self, SymInt groups", lower_channel_shuffle, 0, 0},
    {"diag", "Tensor self, int diagonal=0", lower_diag, 0, 0},
    {"diag_embed", "Tensor self, int offset=0, int dim1=-2, int dim2=-1", lower_diag_embed, 0, 0},
    {"diagflat", "Tensor self, int offset=0", lower_diagflat, 0, 0},
    {"tril", "Tensor self, SymInt diagonal=0", lower_triangle, MAP_LE, ATEN_POSITIONS_ARE_DATA},
    {"triu", "Tensor self, SymInt diagonal=0", lower_triangle, MAP_GE, ATEN_POSITIONS_ARE_DATA},
};

const aten_family aten_rearrange_family = {"rearrange", rows, COUNT_OF(rows), .takes_complex = true};
