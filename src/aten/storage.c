#include "aten/storage.h"

#include <inttypes.h>

#include "aten/shifted_view.h"
#include "aten/view_path.h"
#include "ir/complex.h"

aten_tensor storage_whole(aten_storage *storage) {
    return (aten_tensor){storage, storage->value->dtype, layout_dense(&storage->value->shape, &storage->order), 0};
}

aten_tensor *storage_make_tensor(ir_builder *b, ir_value value, axis_order order) {
    if (!value) ir_fail(b, KEEL_ERROR_INPUT, "expected a tensor, but got None");
    aten_storage *storage = ir_alloc(b, 1, sizeof *storage);
    aten_tensor *tensor = ir_alloc(b, 1, sizeof *tensor);
    if (!value || ir_failed(b)) return NULL;
    *storage = (aten_storage){.value = value, .order = order};
    *tensor = storage_whole(storage);
    return tensor;
}

aten_value storage_defer(ir_builder *b, ir_value value) {
    aten_tensor *holder = storage_make_tensor(b, value, order_row_major());
    return (aten_value){.kind = holder ? ATEN_DEFERRED : ATEN_NONE, .tensor = holder};
}

/* The storage's size, in elements of the view's dtype. */
static int64_t capacity(const aten_tensor *view) {
    return (int64_t)(ir_bytes(view->storage->value) / keel_dtype_size(view->dtype));
}

bool storage_check_view(ir_builder *b, const aten_tensor *view) {
    const tensor_layout *layout = &view->layout;
    if (ir_failed(b)) return false;
    if (!shape_is_valid(&layout->shape) || !dtype_is_valid(view->dtype)) {
        ir_fail(b, KEEL_ERROR_INPUT, "a view's shape is negative or too large");
        return false;
    }
    bool fits = view->offset >= 0;
    for (int axis = 0; axis < layout->shape.rank; axis++) fits &= layout->strides[axis] >= 0;
    int64_t span = fits ? layout_span(layout) : -1;
    if (span == 0 || (span > 0 && view->offset <= capacity(view) - span)) return true;
    ir_fail(b, KEEL_ERROR_INPUT,
            "a view of shape %s at offset %" PRId64 " reaches outside its storage of %" PRId64 " elements",
            shape_format(&layout->shape).text, view->offset, capacity(view));
    return false;
}

aten_tensor *storage_make_view(ir_builder *b, const aten_tensor *view) {
    aten_tensor *copy = storage_check_view(b, view) ? ir_alloc(b, 1, sizeof *copy) : NULL;
    if (copy) *copy = *view;
    return copy;
}

static bool shows_value(const aten_tensor *view) {
    const aten_storage *storage = view->storage;
    return view->offset == 0 && !view->shift && view->dtype == storage->value->dtype &&
           shape_equal(&view->layout.shape, &storage->value->shape) && layout_is_dense(&view->layout, &storage->order);
}

/* The storage's elements in the view's dtype, with a row-major order that is their order in memory. */
static ir_value memory_of(ir_builder *b, const aten_tensor *view) {
    ir_value memory = ir_permute(b, view->storage->value, view->storage->order);
    if (memory->dtype == view->dtype) return memory;
    int64_t used = capacity(view) * (int64_t)keel_dtype_size(view->dtype) / (int64_t)keel_dtype_size(memory->dtype);
    memory = ir_slice_axis(b, ir_reshape(b, memory, SHAPE(ir_count(memory))), 0, 0, used, 1);
    return ir_bitcast(b, memory, view->dtype, SHAPE(capacity(view)));
}

/* Finds whether a real view shows only the real or only the imaginary parts of a complex storage. If so, `elements`
 * becomes the view of the complex elements that they belong to. */
static bool find_whole_elements(const aten_tensor *view, aten_tensor *elements) {
    ir_value stored = view->storage->value;
    if (!ir_is_complex(stored) || view->dtype != dtype_real(stored->dtype) || view->shift) return false;
    *elements = (aten_tensor){view->storage, stored->dtype, view->layout, view->offset / 2};
    for (int axis = 0; axis < view->layout.shape.rank; axis++) {
        if (view->layout.strides[axis] % 2 != 0 && view->layout.shape.dims[axis] > 1) return false;
        elements->layout.strides[axis] /= 2;
    }
    return true;
}

static ir_value read_stored(ir_builder *b, const aten_tensor *view) {
    const tensor_shape *shape = &view->layout.shape;
    if (shows_value(view)) return view->storage->value;
    if (shape_count(shape) == 0) return ir_broadcast(b, ir_int(b, view->dtype, 0), *shape);

    /* Going through the memory would interleave the parts, only to take one of them out again. */
    aten_tensor elements;
    if (find_whole_elements(view, &elements)) {
        return (view->offset % 2 ? ir_imaginary_part : ir_real_part)(b, read_stored(b, &elements));
    }
    ir_value memory = memory_of(b, view);
    if (view->shift) return shifted_view_read(b, memory, view);
    if (view->offset == 0 && shape_count(shape) == capacity(view) && layout_is_dense(&view->layout, NULL)) {
        return ir_reshape(b, memory, *shape);
    }
    view_path path;
    if (!view_path_find(&view->layout, view->offset, capacity(view), &path)) {
        return ir_strided(b, memory, &view->layout, view->offset);
    }
    ir_value part = ir_slice(b, ir_reshape(b, memory, path.base), &path.slice, path.sliced);
    return ir_broadcast(b, ir_reshape(b, ir_permute(b, part, path.order), path.compact), *shape);
}

/* Conjugation and negation are their own inverses, so this serves both reads and writes. */
static ir_value through_lazy_bits(ir_builder *b, const aten_tensor *view, ir_value value) {
    if (view->is_conjugate) value = ir_conjugate(b, value);
    return view->is_negative ? ir_map1(b, MAP_NEG, value) : value;
}

ir_value storage_read(ir_builder *b, const aten_tensor *view) {
    return through_lazy_bits(b, view, read_stored(b, view));
}

static ir_value update_along_path(ir_builder *b, ir_value memory, const view_path *path, ir_value value) {
    tensor_shape permuted = path->sliced;
    axis_order inverse = order_row_major();
    for (int i = 0; i < permuted.rank; i++) {
        permuted.dims[i] = path->sliced.dims[path->order.axes[i]];
        inverse.axes[path->order.axes[i]] = (uint8_t)i;
    }
    ir_value part = ir_permute(b, ir_reshape(b, value, permuted), inverse);
    return ir_update(b, ir_reshape(b, memory, path->base), part, &path->slice);
}

static ir_value scatter_by_position(ir_builder *b, ir_value memory, const aten_tensor *view, ir_value value) {
    ir_value positions = ir_strided(b, ir_iota(b, ir_count(memory)), &view->layout, view->offset);
    return ir_scatter(b, ir_reshape(b, memory, SHAPE(ir_count(memory))), 0, &positions, 1, false, value, IR_REPLACE);
}

static bool check_writable(ir_builder *b, const aten_tensor *view) {
    if (view->storage->is_protected) {
        ir_fail(b, KEEL_ERROR_UNSUPPORTED,
                "this writes to a tensor that was viewed in a way that its strides do not allow; "
                "use reshape in place of view in the model");
    }
    for (int axis = 0; axis < view->layout.shape.rank; axis++) {
        if (view->layout.shape.dims[axis] == 1 || view->layout.strides[axis] != 0) continue;
        ir_fail(b, KEEL_ERROR_UNSUPPORTED, "this writes to an expanded tensor, whose elements share memory");
    }
    if (ir_bytes(view->storage->value) % keel_dtype_size(view->dtype) != 0) {
        ir_fail(b, KEEL_ERROR_UNSUPPORTED, "this writes through a dtype that does not divide the storage");
    }
    return !ir_failed(b);
}

void storage_write(ir_builder *b, const aten_tensor *view, ir_value value) {
    if (shape_count(&view->layout.shape) == 0 || !check_writable(b, view)) return;
    value = through_lazy_bits(b, view, value);
    aten_storage *storage = view->storage;
    axis_order order = shows_value(view) ? storage->order : layout_order(&view->layout);
    if (view->shift) {
        value = shifted_view_write(b, memory_of(b, view), view, value);
        order = order_row_major();
    } else if (ir_count(value) != capacity(view) || !layout_is_dense(&view->layout, &order)) {
        view_path path;
        ir_value memory = memory_of(b, view);
        bool has_path = view_path_find(&view->layout, view->offset, capacity(view), &path);
        value = has_path ? update_along_path(b, memory, &path, value) : scatter_by_position(b, memory, view, value);
        order = order_row_major();
    }
    if (ir_failed(b)) return;
    storage->value = value;
    storage->order = order;
    storage->is_written = true;
}
