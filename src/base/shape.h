/* Shapes, and the strides that place them in memory. Strides count elements. Nothing here allocates or keeps state. */
#ifndef KEEL_BASE_SHAPE_H
#define KEEL_BASE_SHAPE_H

#include "base/macros.h"
#include "keel.h"

/* No tensor has more elements, with sizes of 0 counted as 1, so byte counts and index arithmetic cannot overflow. */
#define SHAPE_MAX_ELEMENTS ((int64_t)1 << 48)

typedef struct tensor_shape {
    int rank;
    int64_t dims[KEEL_MAX_RANK];
} tensor_shape;

/* SHAPE(2, 3) is the shape [2, 3]. */
#define SHAPE(...) ((tensor_shape){(int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}})
#define SCALAR_SHAPE ((tensor_shape){0, {0}})

typedef struct tensor_layout {
    tensor_shape shape;
    int64_t strides[KEEL_MAX_RANK];
} tensor_layout;

/* A tensor's axes from the outermost in memory to the innermost: {0, 2, 3, 1} is channels-last. */
typedef struct axis_order {
    uint8_t axes[KEEL_MAX_RANK];
} axis_order;

/* The tensor's rank must be in range. */
static inline tensor_shape tensor_shape_of(const keel_tensor *tensor) {
    tensor_shape shape = {.rank = tensor->rank};
    for (int axis = 0; axis < shape.rank; axis++) shape.dims[axis] = tensor->shape[axis];
    return shape;
}

/* Whether the rank and every size are in range, and the elements are within SHAPE_MAX_ELEMENTS. */
bool shape_is_valid(const tensor_shape *shape);

/* The number of elements of a valid shape, and the product of its sizes in [begin, end). */
int64_t shape_count(const tensor_shape *shape);
int64_t shape_count_range(const tensor_shape *shape, int begin, int end);

/* Returns the shape with size 1 on each axis whose bit is set in `axes`. */
tensor_shape shape_reduced(const tensor_shape *shape, uint32_t axes);

bool shape_equal(const tensor_shape *a, const tensor_shape *b);

/* NumPy's broadcasting. `out` may be `a` or `b`. False, with `out` unchanged, if the shapes do not fit. */
bool shape_broadcast(const tensor_shape *a, const tensor_shape *b, tensor_shape *out);

/* "[2, 3]", for messages: shape_format(&shape).text lasts until the end of the full expression. */
typedef struct shape_text {
    char text[KEEL_MAX_RANK * 22 + 3];
} shape_text;
shape_text shape_format(const tensor_shape *shape);

axis_order order_row_major(void);
axis_order order_channels_last(int rank);

/* Returns the layout with no gaps whose axes are in `order`. A NULL `order` is row-major. */
tensor_layout layout_dense(const tensor_shape *shape, const axis_order *order);

/* Whether the strides are those of layout_dense, apart from axes of size 1. An empty tensor is dense in any order. */
bool layout_is_dense(const tensor_layout *layout, const axis_order *order);

/* Sorts the axes by decreasing stride. Axes of size 1 or of stride 0 keep their positions. */
axis_order layout_order(const tensor_layout *layout);

/* The number of elements, with each broadcast axis counted as size 1. */
int64_t layout_distinct_count(const tensor_layout *layout);

/* The elements from the first to one past the last, for strides that are not negative: 0 if empty, -1 on overflow. */
int64_t layout_span(const tensor_layout *layout);

/* Finds strides that show the same elements, in the same row-major order, under another shape, as Tensor.view does.
 * The counts must be equal. False if that needs a copy. */
bool layout_reshape(const tensor_layout *layout, const tensor_shape *shape, tensor_layout *out);

/* Copies every element between two layouts of one shape that share no memory. Any alignment and any strides. */
void layout_copy(void *to, const tensor_layout *to_layout, const void *from, const tensor_layout *from_layout,
                 size_t element_size);

#endif
