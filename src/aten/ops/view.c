/* Operators that show a tensor's storage under other sizes and strides. None builds IR unless it has to copy. */
#include "aten/ops/families.h"
#include "aten/ops/position.h"
#include "aten/ops/view_edit.h"

static void lower_alias(aten_call *c) { aten_return_view(c, aten_tensor_arg(c, "self")); }

/* ---- The same elements in another shape ---- */

/* What a reshape does where the strides cannot express the new shape. PyTorch's `view` fails there. But export drops a
 * contiguous() that did nothing when traced, so a valid program can reach such a view when it gets other strides. */
typedef enum reshape_rule { RESHAPE_MUST_ALIAS, RESHAPE_MAY_COPY, RESHAPE_MUST_COPY } reshape_rule;

/* Fills in the one size that may be -1, and checks that the sizes hold `count` elements. */
static bool resolve_sizes(aten_call *c, tensor_shape *shape, int64_t count) {
    tensor_shape resolved = *shape;
    int open_axis = -1;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->dims[axis] == -1) open_axis = axis;
    }
    if (open_axis >= 0) resolved.dims[open_axis] = 1;
    bool fits = shape_is_valid(&resolved);
    if (fits && open_axis >= 0) {
        int64_t known = shape_count(&resolved);
        fits = known > 0;
        if (fits) resolved.dims[open_axis] = count / known;
    }
    if (fits && shape_count(&resolved) == count) {
        *shape = resolved;
    } else {
        aten_invalid(c, "the shape %s does not fit %lld elements", shape_format(shape).text, (long long)count);
    }
    return !ir_failed(c->b);
}

static void return_reshaped(aten_call *c, tensor_shape shape, reshape_rule rule) {
    const aten_tensor *self = aten_tensor_arg(c, "self");
    if (!resolve_sizes(c, &shape, shape_count(&self->layout.shape))) return;
    aten_tensor view = *self;
    if (rule != RESHAPE_MUST_COPY && layout_reshape(&self->layout, &shape, &view.layout)) {
        aten_return_view(c, &view);
        return;
    }
    ir_value copy = ir_reshape(c->b, aten_read(c, "self"), shape);
    if (rule == RESHAPE_MUST_ALIAS) {
        aten_return_copy_for_view(c, self, copy);
    } else {
        aten_return(c, copy);
    }
}

static void lower_reshape(aten_call *c) { return_reshaped(c, aten_shape(c, "size|shape"), c->variant); }

static void lower_reshape_as(aten_call *c) {
    return_reshaped(c, aten_tensor_arg(c, "other")->layout.shape, c->variant);
}

static void lower_ravel(aten_call *c) {
    bool is_contiguous = layout_is_dense(&aten_tensor_arg(c, "self")->layout, NULL);
    return_reshaped(c, SHAPE(-1), is_contiguous ? RESHAPE_MAY_COPY : RESHAPE_MUST_COPY);
}

/* `shape` with its axes in [begin, end) replaced by `middle`. The result's rank must be in range. */
static tensor_shape splice(const tensor_shape *shape, int begin, int end, const tensor_shape *middle) {
    tensor_shape result = *shape;
    result.rank = begin;
    for (int axis = 0; axis < middle->rank; axis++) result.dims[result.rank++] = middle->dims[axis];
    for (int axis = end; axis < shape->rank; axis++) result.dims[result.rank++] = shape->dims[axis];
    return result;
}

static void lower_flatten(aten_call *c) {
    const tensor_shape *shape = &aten_tensor_arg(c, "self")->layout.shape;
    int first = aten_axis(c, "start_dim", shape->rank), last = aten_axis(c, "end_dim", shape->rank);
    if (!aten_require(c, first <= last, "start_dim cannot come after end_dim")) return;
    int end = shape->rank == 0 ? 0 : last + 1;
    return_reshaped(c, splice(shape, first, end, &SHAPE(shape_count_range(shape, first, end))), RESHAPE_MAY_COPY);
}

static void lower_unflatten(aten_call *c) {
    const aten_tensor *self = aten_tensor_arg(c, "self");
    int axis = view_axis(c, "dim", self);
    tensor_shape sizes = aten_shape(c, "sizes");
    if (!aten_require(c, sizes.rank > 0, "sizes must not be empty")) return;
    if (!resolve_sizes(c, &sizes, view_size(self, axis))) return;
    if (view_rank(self) - 1 + sizes.rank > KEEL_MAX_RANK) {
        aten_unsupported(c, "the result would have more than %d dimensions", KEEL_MAX_RANK);
        return;
    }
    return_reshaped(c, splice(&self->layout.shape, axis, axis + 1, &sizes), RESHAPE_MUST_ALIAS);
}

/* Counts the same bytes in elements of another size. False if they do not divide evenly. */
static bool recount(int64_t *elements, int64_t old_size, int64_t new_size) {
    int64_t bytes;
    if (!checked_mul(*elements, old_size, &bytes) || bytes % new_size != 0) return false;
    *elements = bytes / new_size;
    return true;
}

static void lower_view_dtype(aten_call *c) {
    const aten_tensor *self = aten_tensor_arg(c, "self");
    aten_tensor view = *self;
    view.dtype = aten_dtype_or(c, "dtype", self->dtype);
    int64_t old_size = (int64_t)keel_dtype_size(self->dtype), new_size = (int64_t)keel_dtype_size(view.dtype);
    aten_require(c, view.dtype == self->dtype || (!self->is_conjugate && !self->is_negative),
                 "a conjugate or negative view cannot be viewed as another dtype");
    bool can_alias = true;
    if (old_size != new_size) {
        position_demand_shift(c, &view);
        int last = view_rank(self) - 1;
        if (last < 0 || !recount(&view.layout.shape.dims[last], old_size, new_size)) {
            aten_invalid(c, "the last dimension must hold a whole number of %s", keel_dtype_name(view.dtype));
            return;
        }
        can_alias = self->layout.strides[last] == 1 && recount(&view.offset, old_size, new_size);
        for (int axis = 0; can_alias && axis < last; axis++) {
            can_alias = recount(&view.layout.strides[axis], old_size, new_size);
        }
    }
    if (can_alias) {
        aten_return_view(c, &view);
    } else {
        aten_return_copy_for_view(c, self, ir_bitcast(c->b, aten_read(c, "self"), view.dtype, view.layout.shape));
    }
}

/* ---- Axes of size 1 ---- */

static void return_squeezed(aten_call *c, aten_tensor view, uint32_t axes) {
    for (int axis = view_rank(&view) - 1; axis >= 0; axis--) {
        if ((axes >> axis & 1) && view_size(&view, axis) == 1) view_remove_axis(&view, axis);
    }
    aten_return_view(c, &view);
}

static void lower_squeeze_all(aten_call *c) { return_squeezed(c, *aten_tensor_arg(c, "self"), UINT32_MAX); }

static void lower_squeeze(aten_call *c) {
    const aten_tensor *self = aten_tensor_arg(c, "self");
    bool names_any = aten_int_list(c, "dim").count > 0;
    return_squeezed(c, *self, names_any ? aten_axes(c, "dim", view_rank(self)) : 0);
}

static void lower_unsqueeze(aten_call *c) {
    aten_tensor view = *aten_tensor_arg(c, "self");
    view_unsqueeze(c, &view, aten_axis(c, "dim", view_rank(&view) + 1));
    aten_return_view(c, &view);
}

/* As in NumPy, the third axis is added last and the others first. */
static void return_at_least(aten_call *c, aten_tensor view, int rank) {
    for (int have = view_rank(&view); have < rank; have++) view_unsqueeze(c, &view, have == 2 ? 2 : 0);
    aten_return_view(c, &view);
}

static void lower_at_least(aten_call *c) { return_at_least(c, *aten_tensor_arg(c, "self"), c->variant); }

static void lower_each_at_least(aten_call *c) {
    for (size_t i = 0; i < aten_arg(c, "tensors")->count; i++) {
        const aten_tensor *item = view_list_item(c, "tensors", i);
        if (item) return_at_least(c, *item, c->variant);
    }
}

static void lower_expand(aten_call *c) {
    aten_name target = "size|other";
    aten_tensor view = *aten_tensor_arg(c, "self");
    tensor_shape shape = aten_is_tensor(c, target) ? aten_tensor_arg(c, target)->layout.shape : aten_shape(c, target);
    view_expand(c, &view, &shape);
    aten_return_view(c, &view);
}

/* ---- Axes in another order ---- */

static void return_permuted(aten_call *c, const aten_tensor *self, const axis_order *order) {
    aten_tensor view = *self;
    for (int axis = 0; axis < view_rank(self); axis++) {
        view.layout.shape.dims[axis] = view_size(self, order->axes[axis]);
        view.layout.strides[axis] = self->layout.strides[order->axes[axis]];
    }
    aten_return_view(c, &view);
}

/* Wraps an axis and adds it to `seen`, where it must not be yet. */
static uint8_t take_axis(aten_call *c, int64_t given, int rank, uint32_t *seen) {
    int axis = aten_wrap_axis(c, given, rank);
    aten_require(c, !(*seen >> axis & 1), "dimension %d is named twice", axis);
    *seen |= 1u << axis;
    return (uint8_t)axis;
}

static void lower_permute(aten_call *c) {
    const aten_tensor *self = aten_tensor_arg(c, "self");
    int rank = view_rank(self);
    aten_ints dims = aten_int_list(c, "dims");
    if (!aten_require(c, dims.count == (size_t)rank, "dims must have %d items, but has %zu", rank, dims.count)) return;
    axis_order order = order_row_major();
    uint32_t seen = 0;
    for (int i = 0; i < rank; i++) order.axes[i] = take_axis(c, dims.items[i], rank, &seen);
    return_permuted(c, self, &order);
}

static void lower_movedim(aten_call *c) {
    const aten_tensor *self = aten_tensor_arg(c, "self");
    int rank = view_rank(self);
    aten_ints sources = aten_int_list(c, "source"), destinations = aten_int_list(c, "destination");
    if (!aten_require(c, sources.count == destinations.count, "source and destination must have one length")) return;
    axis_order order = order_row_major();
    uint32_t moved = 0, filled = 0;
    for (size_t i = 0; i < sources.count; i++) {
        uint8_t place = take_axis(c, destinations.items[i], rank, &filled);
        order.axes[place] = take_axis(c, sources.items[i], rank, &moved);
    }
    if (ir_failed(c->b)) return;
    /* The other axes fill the other places, and keep their order. */
    uint8_t next = 0;
    for (int place = 0; place < rank; place++) {
        if (filled >> place & 1) continue;
        while (moved >> next & 1) next++;
        order.axes[place] = next++;
    }
    return_permuted(c, self, &order);
}

static void lower_transpose(aten_call *c) {
    aten_tensor view = *aten_tensor_arg(c, "self");
    int axis = aten_axis(c, "dim0|axis0", view_rank(&view));
    view_swap_axes(&view, axis, aten_axis(c, "dim1|axis1", view_rank(&view)));
    aten_return_view(c, &view);
}

/* The variant says whether it conjugates too. */
static void lower_matrix_transpose(aten_call *c) {
    aten_tensor view = *aten_tensor_arg(c, "self");
    int rank = view_rank(&view);
    if (!aten_require(c, rank != 1, "the tensor must be a matrix or a batch of them")) return;
    if (rank >= 2) view_swap_axes(&view, rank - 2, rank - 1);
    if (c->variant) view_conjugate(&view);
    aten_return_view(c, &view);
}

static void lower_matrix_adjoint(aten_call *c) {
    aten_require(c, view_rank(aten_tensor_arg(c, "self")) <= 2, "the tensor must be a matrix");
    lower_matrix_transpose(c);
}

/* The variant is the highest rank allowed. */
static void lower_reverse_axes(aten_call *c) {
    aten_tensor view = *aten_tensor_arg(c, "self");
    int rank = view_rank(&view);
    if (!aten_require(c, rank <= c->variant, "the tensor must have at most %d dimensions", c->variant)) return;
    for (int axis = 0; axis < rank / 2; axis++) view_swap_axes(&view, axis, rank - 1 - axis);
    aten_return_view(c, &view);
}

/* ---- Some of the elements ---- */

static void lower_slice(aten_call *c) {
    aten_tensor view = *aten_tensor_arg(c, "self");
    int axis = view_axis(c, "dim", &view);
    if (position_has_deferred_bound(c)) {
        position_slice(c, &view, axis);
    } else {
        int64_t start = aten_int(c, "start");
        int64_t end = aten_has(c, "end") ? aten_int(c, "end") : INT64_MAX;
        view_slice(c, &view, axis, start, end, aten_int(c, "step"));
    }
    aten_return_view(c, &view);
}

static void lower_select(aten_call *c) {
    aten_tensor view = *aten_tensor_arg(c, "self");
    int axis = view_axis(c, "dim", &view);
    if (aten_is_deferred(c, "index")) {
        position_select(c, &view, axis);
    } else {
        int64_t index = view_index(c, "index", axis, view_size(&view, axis));
        if (ir_failed(c->b)) return;
        view_advance(c, &view, axis, index);
        view_remove_axis(&view, axis);
    }
    aten_return_view(c, &view);
}

static void lower_narrow(aten_call *c) {
    aten_tensor view = *aten_tensor_arg(c, "self");
    int axis = view_axis(c, "dim", &view);
    if (aten_is_deferred(c, "start")) {
        position_narrow(c, &view, axis, aten_int(c, "length"));
        aten_return_view(c, &view);
        return;
    }
    long long start = aten_int(c, "start"), length = aten_int(c, "length"), size = view_size(&view, axis);
    if (ir_failed(c->b)) return;
    int64_t first = start < 0 ? start + size : start;
    if (!aten_require(c, first >= 0 && length >= 0 && first <= size - length,
                      "%lld elements from %lld do not fit in dimension %d, of size %lld", length, start, axis, size)) {
        return;
    }
    view_narrow(c, &view, axis, first, length, 1);
    aten_return_view(c, &view);
}

static void lower_diagonal(aten_call *c) {
    aten_tensor view = *aten_tensor_arg(c, "self|A");
    int64_t offset = aten_int(c, "offset");
    int rows = view_axis(c, "dim1", &view), columns = view_axis(c, "dim2", &view);
    if (!aten_require(c, rows != columns, "dim1 and dim2 must differ")) return;
    int64_t height = view_size(&view, rows) + min_i64(offset, 0);
    int64_t width = view_size(&view, columns) - max_i64(offset, 0);
    int64_t length = max_i64(min_i64(height, width), 0);
    if (length > 0) view_advance(c, &view, offset < 0 ? rows : columns, offset < 0 ? -offset : offset);

    int64_t stride;
    bool fits = checked_add(view.layout.strides[rows], view.layout.strides[columns], &stride);
    if (!aten_require(c, fits, "the stride overflows")) return;
    view_remove_axis(&view, rows > columns ? rows : columns);
    view_remove_axis(&view, rows > columns ? columns : rows);
    view_insert_axis(c, &view, view_rank(&view), length, stride);
    aten_return_view(c, &view);
}

static void lower_unfold(aten_call *c) {
    aten_tensor view = *aten_tensor_arg(c, "self");
    int rank = view_rank(&view);
    int axis = aten_axis(c, "dimension", rank);
    long long window = aten_int(c, "size"), step = aten_int(c, "step"), size = rank ? view_size(&view, axis) : 1;
    aten_require(c, window >= 0 && window <= size, "size must be from 0 to %lld, but is %lld", size, window);
    if (!aten_require(c, step > 0, "step must be positive, but is %lld", step)) return;
    view_insert_axis(c, &view, rank, window, rank ? view.layout.strides[axis] : 1);
    if (rank) view_narrow(c, &view, axis, 0, (size - window) / step + 1, step);
    aten_return_view(c, &view);
}

static void lower_as_strided(aten_call *c) {
    aten_tensor view = *aten_tensor_arg(c, "self");
    position_demand_shift(c, &view);
    if (!view_require_whole_storage(c, &view)) return;
    view.layout.shape = aten_shape(c, "size");
    if (aten_has(c, "storage_offset")) view.offset = aten_int(c, "storage_offset");
    aten_ints strides = aten_int_list(c, "stride");
    if (!aten_require(c, strides.count == (size_t)view_rank(&view), "size and stride must have one length")) return;
    bool is_valid = shape_is_valid(&view.layout.shape) && view.offset >= 0;
    for (size_t axis = 0; axis < strides.count; axis++) {
        view.layout.strides[axis] = strides.items[axis];
        is_valid = is_valid && strides.items[axis] >= 0;
    }
    if (!aten_require(c, is_valid, "a size, a stride or the offset is out of range")) return;
    aten_return_view(c, &view);
}

static const aten_row rows[] = {
    {"alias detach lift lift_fresh positive", "Tensor self", lower_alias, 0, ATEN_VIEW},

    {"view", "Tensor self, SymInt[] size", lower_reshape, RESHAPE_MUST_ALIAS, ATEN_VIEW},
    {"_unsafe_view", "Tensor self, SymInt[] size", lower_reshape, RESHAPE_MAY_COPY, ATEN_VIEW},
    {"_reshape_alias", "Tensor self, SymInt[] size, SymInt[] stride", lower_reshape, RESHAPE_MUST_ALIAS, ATEN_VIEW},
    {"_reshape_copy", "Tensor self, SymInt[] size", lower_reshape, RESHAPE_MUST_COPY, 0},
    {"reshape", "Tensor self, SymInt[] shape", lower_reshape, RESHAPE_MAY_COPY, ATEN_VIEW},
    {"view_as", "Tensor self, Tensor other", lower_reshape_as, RESHAPE_MUST_ALIAS, ATEN_VIEW},
    {"reshape_as", "Tensor self, Tensor other", lower_reshape_as, RESHAPE_MAY_COPY, ATEN_VIEW},
    {"ravel", "Tensor self", lower_ravel, 0, ATEN_VIEW},
    {"flatten.using_ints", "Tensor self, int start_dim=0, int end_dim=-1", lower_flatten, 0, ATEN_VIEW},
    {"unflatten.int", "Tensor self, int dim, SymInt[] sizes", lower_unflatten, 0, ATEN_VIEW},
    {"view.dtype", "Tensor self, ScalarType dtype", lower_view_dtype, 0, ATEN_VIEW},

    {"squeeze", "Tensor self", lower_squeeze_all, 0, ATEN_VIEW | ATEN_SQUEEZES},
    {"squeeze.dim", "Tensor self, int dim", lower_squeeze, 0, ATEN_VIEW | ATEN_SQUEEZES},
    {"squeeze.dims", "Tensor self, int[] dim", lower_squeeze, 0, ATEN_VIEW | ATEN_SQUEEZES},
    {"unsqueeze", "Tensor self, int dim", lower_unsqueeze, 0, ATEN_VIEW},
    {"atleast_1d", "Tensor self", lower_at_least, 1, ATEN_VIEW},
    {"atleast_2d", "Tensor self", lower_at_least, 2, ATEN_VIEW},
    {"atleast_3d", "Tensor self", lower_at_least, 3, ATEN_VIEW},
    {"atleast_1d.Sequence", "Tensor[] tensors", lower_each_at_least, 1, ATEN_VIEW},
    {"atleast_2d.Sequence", "Tensor[] tensors", lower_each_at_least, 2, ATEN_VIEW},
    {"atleast_3d.Sequence", "Tensor[] tensors", lower_each_at_least, 3, ATEN_VIEW},
    {"expand", "Tensor self, SymInt[] size, *, bool implicit=False", lower_expand, 0, ATEN_VIEW},
    {"broadcast_to", "Tensor self, SymInt[] size", lower_expand, 0, ATEN_VIEW},
    {"expand_as", "Tensor self, Tensor other", lower_expand, 0, ATEN_VIEW},

    {"permute", "Tensor self, int[] dims", lower_permute, 0, ATEN_VIEW},
    {"movedim.int moveaxis.int", "Tensor self, int source, int destination", lower_movedim, 0, ATEN_VIEW},
    {"movedim.intlist moveaxis.intlist", "Tensor self, int[] source, int[] destination", lower_movedim, 0, ATEN_VIEW},
    {"transpose.int swapdims", "Tensor self, int dim0, int dim1", lower_transpose, 0, ATEN_VIEW},
    {"swapaxes", "Tensor self, int axis0, int axis1", lower_transpose, 0, ATEN_VIEW},
    {"mT", "Tensor self", lower_matrix_transpose, false, ATEN_VIEW},
    {"mH adjoint", "Tensor self", lower_matrix_transpose, true, ATEN_VIEW},
    {"matrix_H", "Tensor self", lower_matrix_adjoint, true, ATEN_VIEW},
    {"t", "Tensor self", lower_reverse_axes, 2, ATEN_VIEW},
    {"numpy_T", "Tensor self", lower_reverse_axes, KEEL_MAX_RANK, ATEN_VIEW},

    {"slice.Tensor", "Tensor self, int dim=0, SymInt? start=None, SymInt? end=None, SymInt step=1", lower_slice, 0,
     ATEN_VIEW | ATEN_POSITIONS_ARE_DATA},
    {"select.int", "Tensor self, int dim, SymInt index", lower_select, 0, ATEN_VIEW | ATEN_POSITIONS_ARE_DATA},
    {"narrow", "Tensor self, int dim, SymInt start, SymInt length", lower_narrow, 0,
     ATEN_VIEW | ATEN_POSITIONS_ARE_DATA},
    {"narrow.Tensor", "Tensor self, int dim, Tensor start, SymInt length", lower_narrow, 0, ATEN_VIEW},
    {"diagonal", "Tensor self, int offset=0, int dim1=0, int dim2=1", lower_diagonal, 0, ATEN_VIEW},
    {"linalg_diagonal", "Tensor A, *, int offset=0, int dim1=-2, int dim2=-1", lower_diagonal, 0, ATEN_VIEW},
    {"unfold", "Tensor self, int dimension, int size, int step", lower_unfold, 0, ATEN_VIEW},
    {"as_strided", "Tensor self, SymInt[] size, SymInt[] stride, SymInt? storage_offset=None", lower_as_strided, 0,
     ATEN_VIEW | ATEN_SEES_STORAGE},
};

const aten_family aten_view_family = {"view", rows, COUNT_OF(rows), .takes_complex = true};
