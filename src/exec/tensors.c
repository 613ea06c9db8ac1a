#include "exec/tensors.h"

#include "plan/sort.h"

static keel_status refuse_count(const program *p, size_t count, keel_error *err) {
    error_set(err, KEEL_ERROR_INPUT, "expected %zu input%s (", p->input_count, p->input_count == 1 ? "" : "s");
    for (size_t i = 0; i < p->input_count; i++) error_append(err, "%s%s", i > 0 ? ", " : "", p->inputs[i].port.name);
    return error_append(err, "), but got %zu", count);
}

/* Finds the lowest and the highest element's offset from the first. Returns false if they cannot be addressed. */
static bool find_reach(const keel_tensor *input, int64_t *low, int64_t *high) {
    tensor_layout layout = tensor_layout_of(input);
    *low = *high = 0;
    for (int axis = 0; axis < input->rank; axis++) {
        int64_t step;
        if (!checked_mul(max_i64(input->shape[axis] - 1, 0), layout.strides[axis], &step)) return false;
        if (!checked_add(step < 0 ? *low : *high, step, step < 0 ? low : high)) return false;
    }
    return *low >= -INT64_MAX / 16 && *high <= INT64_MAX / 16;
}

static keel_status check_input(const keel_port *port, const device *d, const keel_tensor *input, bool needs_data,
                               keel_error *err) {
    if (!dtype_is_valid(input->dtype)) {
        if (port->flags & KEEL_PORT_ANY_SHAPE)
            return error_set(err, KEEL_ERROR_INPUT, "input '%s' has no valid dtype", port->name);
        return error_set(err, KEEL_ERROR_INPUT, "input '%s' has no valid dtype; expected %s", port->name,
                         keel_dtype_name(port->dtype));
    }
    if (input->rank < 0 || input->rank > KEEL_MAX_RANK) {
        if (port->flags & KEEL_PORT_ANY_SHAPE)
            return error_set(err, KEEL_ERROR_INPUT, "input '%s' has a rank of %d", port->name, input->rank);
        return error_set(err, KEEL_ERROR_INPUT, "input '%s' must have %d dimensions, but has %d", port->name,
                         port->rank, input->rank);
    }
    tensor_shape shape = tensor_shape_of(input);
    int64_t low, high;
    if (!shape_is_valid(&shape) || (input->strides && !find_reach(input, &low, &high))) {
        return error_set(err, KEEL_ERROR_INPUT, "input '%s' has shape %s, which is negative or reaches too far",
                         port->name, shape_format(&shape).text);
    }
    if (!tensor_is_on_host(input) && (input->device_type != device_dlpack_type(d) || port->flags & KEEL_PORT_NUMBER)) {
        return error_set(err, KEEL_ERROR_INPUT, "input '%s' must be in the host's memory, but has device type %d",
                         port->name, input->device_type);
    }
    if (!tensor_is_on_host(input) && input->device_index != device_dlpack_index(d)) {
        return error_set(err, KEEL_ERROR_INPUT, "input '%s' is on GPU %d, but the model is on GPU %d", port->name,
                         input->device_index, device_dlpack_index(d));
    }
    if (!input->data && shape_count(&shape) > 0 && (needs_data || port->flags & KEEL_PORT_NUMBER)) {
        return error_set(err, KEEL_ERROR_USAGE, "input '%s' has no data", port->name);
    }
    if (!tensor_is_on_host(input) && needs_data && shape_count(&shape) > 0 && !tensor_is_plain(input)) {
        return error_set(err, KEEL_ERROR_INPUT,
                         "input '%s' is in a device's memory, so it must be dense, row-major and aligned", port->name);
    }
    return KEEL_OK;
}

keel_status tensors_check_inputs(const program *p, const device *d, const keel_tensor *inputs, size_t count,
                                 bool needs_data, keel_error *err) {
    if (count != p->input_count) return refuse_count(p, count, err);
    if (count > 0 && !inputs) return error_set(err, KEEL_ERROR_USAGE, "the inputs are NULL");
    for (size_t i = 0; i < count; i++) KEEL_TRY(check_input(&p->inputs[i].port, d, &inputs[i], needs_data, err));
    return KEEL_OK;
}

keel_status tensors_check_output_count(const program *p, const keel_tensor *outputs, size_t count, keel_error *err) {
    if (count > 0 && !outputs) return error_set(err, KEEL_ERROR_USAGE, "the outputs are NULL");
    if (count == p->output_count) return KEEL_OK;
    return error_set(err, KEEL_ERROR_USAGE, "the model has %zu output%s, but there is room for %zu", p->output_count,
                     p->output_count == 1 ? "" : "s", count);
}

tensor_layout tensor_layout_of(const keel_tensor *input) {
    tensor_shape shape = tensor_shape_of(input);
    tensor_layout layout = layout_dense(&shape, NULL);
    for (int axis = 0; input->strides && axis < input->rank; axis++) layout.strides[axis] = input->strides[axis];
    return layout;
}

bool tensor_is_plain(const keel_tensor *input) {
    if (!input->data || (uintptr_t)input->data % keel_dtype_size(dtype_real(input->dtype)) != 0) return false;
    if (!input->strides) return true;
    tensor_layout layout = tensor_layout_of(input);
    return layout_is_dense(&layout, NULL);
}

memory_range tensor_range(const keel_tensor *input) {
    tensor_shape shape = tensor_shape_of(input);
    int64_t low, high, size = (int64_t)keel_dtype_size(input->dtype);
    if (shape_count(&shape) == 0 || !find_reach(input, &low, &high)) return (memory_range){0, 0};
    uintptr_t first = (uintptr_t)input->data;
    return (memory_range){first + (uintptr_t)(low * size), first + (uintptr_t)((high + 1) * size)};
}

/* Whether no two elements share memory: each axis's stride must exceed the extent of the axes inside it. */
static bool has_distinct_elements(const keel_tensor *input) {
    tensor_layout layout = tensor_layout_of(input);
    if (shape_count(&layout.shape) == 0) return true;
    for (int axis = 0; axis < input->rank; axis++) {
        if (input->shape[axis] > 1 && layout.strides[axis] < 0) layout.strides[axis] = -layout.strides[axis];
    }
    axis_order order = layout_order(&layout);
    int64_t covered = 1;
    for (int i = input->rank - 1; i >= 0; i--) {
        int axis = order.axes[i];
        if (input->shape[axis] == 1) continue;
        if (layout.strides[axis] < covered) return false;
        covered += (input->shape[axis] - 1) * layout.strides[axis];
    }
    return true;
}

keel_status tensors_check_writable(const program *p, const keel_tensor *inputs, size_t index, keel_error *err) {
    const char *name = p->inputs[index].port.name;
    if (inputs[index].flags & KEEL_TENSOR_READ_ONLY) {
        return error_set(err, KEEL_ERROR_INPUT, "the model writes to input '%s', which is read-only; pass a copy",
                         name);
    }
    if (!has_distinct_elements(&inputs[index])) {
        return error_set(err, KEEL_ERROR_INPUT,
                         "the model writes to input '%s', whose elements share memory; pass a copy", name);
    }
    memory_range range = tensor_range(&inputs[index]);
    for (size_t other = 0; other < p->input_count; other++) {
        if (other == index || !ranges_overlap(range, tensor_range(&inputs[other]))) continue;
        return error_set(err, KEEL_ERROR_INPUT,
                         "the model writes to input '%s', which overlaps input '%s'; pass a copy", name,
                         p->inputs[other].port.name);
    }
    return KEEL_OK;
}

static bool is_written(const program *p, size_t input) { return p->inputs[input].port.flags & KEEL_PORT_WRITTEN; }

/* Goes through the inputs by rising address. Returns one that is written and overlaps another, or else their count. */
static size_t find_overlap(const program *p, const keel_tensor *inputs, const sort_item *by_address) {
    uintptr_t end = 0, written_end = 0;
    size_t last_written = 0;
    for (const sort_item *next = by_address; next < by_address + p->input_count; next++) {
        memory_range range = tensor_range(&inputs[next->value]);
        if (range.begin == range.end) continue;
        if (range.begin < written_end) return last_written;
        if (is_written(p, next->value)) {
            if (range.begin < end || !has_distinct_elements(&inputs[next->value])) return next->value;
            last_written = next->value;
            written_end = range.end;
        }
        end = max_size(end, range.end);
    }
    return p->input_count;
}

keel_status tensors_check_all_writable(const program *p, const keel_tensor *inputs, heap *memory, keel_error *err) {
    bool writes = false;
    for (size_t i = 0; i < p->input_count; i++) writes |= is_written(p, i);
    if (!writes) return KEEL_OK;
    sort_item *by_address = heap_alloc(memory, p->input_count * sizeof *by_address);
    if (!by_address) return error_no_memory(err, "checking the inputs");
    for (size_t i = 0; i < p->input_count; i++) by_address[i] = (sort_item){tensor_range(&inputs[i]).begin, i};
    sort_items(by_address, p->input_count);
    size_t at_fault = find_overlap(p, inputs, by_address);
    heap_free(memory, by_address);
    return at_fault < p->input_count ? tensors_check_writable(p, inputs, at_fault, err) : KEEL_OK;
}

void tensor_describe(keel_tensor *output, keel_dtype dtype, const tensor_shape *shape) {
    output->dtype = dtype;
    output->rank = shape->rank;
    for (int axis = 0; axis < KEEL_MAX_RANK; axis++) output->shape[axis] = axis < shape->rank ? shape->dims[axis] : 0;
    output->strides = NULL;
}
