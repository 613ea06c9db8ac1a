/* Checks on the tensors that a caller passes in. They are safe from any thread, and only tensors_check_all_writable
 * allocates. */
#ifndef KEEL_EXEC_TENSORS_H
#define KEEL_EXEC_TENSORS_H

#include "aten/program.h"
#include "backends/backend.h"

/* Checks the number of inputs, and that each struct makes sense. What the program asks of them is checked when a stage
 * is made. If `needs_data` is false, only the inputs that are numbers must have data. */
KEEL_MUST_CHECK keel_status tensors_check_inputs(const program *p, const device *d, const keel_tensor *inputs,
                                                 size_t count, bool needs_data, keel_error *err);

KEEL_MUST_CHECK keel_status tensors_check_output_count(const program *p, const keel_tensor *outputs, size_t count,
                                                       keel_error *err);

static inline bool tensor_is_on_host(const keel_tensor *tensor) {
    return tensor->device_type == 0 || tensor->device_type == 1; /* DLPack's CPU */
}

/* The rest take inputs that have passed the check. */

tensor_layout tensor_layout_of(const keel_tensor *input);

/* Whether kernels can read it where it is: it is dense, row-major and aligned. */
bool tensor_is_plain(const keel_tensor *input);

/* The addresses from the lowest byte to one past the highest. */
typedef struct memory_range {
    uintptr_t begin, end;
} memory_range;

memory_range tensor_range(const keel_tensor *input);

static inline memory_range range_at(const void *data, size_t bytes) {
    return (memory_range){(uintptr_t)data, (uintptr_t)data + bytes};
}

static inline bool ranges_overlap(memory_range a, memory_range b) {
    return a.begin < b.end && b.begin < a.end && a.begin < a.end && b.begin < b.end;
}

/* Checks that the model may write to an input: it is not read-only, and shares no memory with itself or another. */
KEEL_MUST_CHECK keel_status tensors_check_writable(const program *p, const keel_tensor *inputs, size_t index,
                                                   keel_error *err);

/* The same for every input that the program may write to, in a time that suits an optimiser's thousands of them. */
KEEL_MUST_CHECK keel_status tensors_check_all_writable(const program *p, const keel_tensor *inputs, heap *memory,
                                                       keel_error *err);

/* Sets an output's dtype, rank and shape, and clears its strides. */
void tensor_describe(keel_tensor *output, keel_dtype dtype, const tensor_shape *shape);

#endif
