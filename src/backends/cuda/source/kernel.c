#include "backends/cuda/source/kernel.h"

#include <inttypes.h>

#define THREADS 256
#define MAX_THREADS 1024
#define MAX_BLOCKS (1 << 20) /* so that a stride over all threads cannot wrap 32 bits */

const char *kernel_type(keel_dtype dtype) { return kernel_stored_type(dtype_compute(dtype)); }

const char *kernel_stored_type(keel_dtype dtype) { return dtype_row_of(dtype)->cuda; }

const char *kernel_combiner(ir_combiner combiner) {
    static const char *const names[] = {
        [IR_SUM] = "plus", [IR_PRODUCT] = "times", [IR_MAX] = "larger", [IR_MIN] = "smaller", [IR_REPLACE] = "latter"};
    return names[combiner];
}

void kernel_constant(kernel *k, keel_dtype dtype, scalar value) {
    text_printf(&k->body, "(%s)%s(0x%" PRIX64 "ULL)", kernel_type(dtype),
                dtype_is_float(dtype) ? "__longlong_as_double" : "", (uint64_t)value.i);
}

placement placement_permute(const placement *p, const axis_order *order) {
    placement permuted = *p;
    for (int axis = 0; axis < p->layout.shape.rank; axis++) {
        permuted.layout.shape.dims[axis] = p->layout.shape.dims[order->axes[axis]];
        permuted.layout.strides[axis] = p->layout.strides[order->axes[axis]];
    }
    return permuted;
}

/* One term for each run of axes that step evenly through memory. */
static void write_offset(text *out, const tensor_layout *layout) {
    int64_t count = shape_count(&layout->shape);
    text_printf(out, "0");
    for (int64_t axis = layout->shape.rank - 1, inner = 1; inner < count;) {
        while (layout->shape.dims[axis] == 1) axis--;
        int64_t stride = layout->strides[axis], size = 1;
        for (; axis >= 0 && (layout->shape.dims[axis] == 1 || layout->strides[axis] == stride * size); axis--) {
            size *= layout->shape.dims[axis];
        }
        if (stride != 0) {
            text_printf(out, " + i / %" PRId64 "U", inner);
            if (inner * size < count) text_printf(out, " %% %" PRId64 "U", size);
            text_printf(out, " * %" PRId64 "U", stride);
        }
        inner *= size;
    }
}

void kernel_bind(kernel *k, const char *name, const placement *p) {
    const char *type = kernel_stored_type(p->dtype);
    k->is_large |= max_i64(shape_count(&p->layout.shape), layout_span(&p->layout)) > INT32_MAX;
    text_printf(&k->body, "    auto %s = [&](place i) -> %s & { return ((%s *)operands.at[%d])[", name, type, type,
                k->operand_count);
    write_offset(&k->body, &p->layout);
    text_printf(&k->body, "]; };\n");
    k->operands[k->operand_count++] = *p;
}

void kernel_each_element(kernel *k, int64_t count) {
    k->threads = THREADS;
    k->blocks = (unsigned)min_i64(ceil_div(count, THREADS), MAX_BLOCKS);
    text_printf(&k->body,
                "    for (place i = blockIdx.x * blockDim.x + threadIdx.x; i < %" PRId64
                "U; i += gridDim.x * blockDim.x) {\n",
                count);
}

void kernel_each_row(kernel *k, int64_t rows, int64_t width) {
    k->threads = 32;
    while (k->threads < MAX_THREADS && (int64_t)k->threads * 4 < width) k->threads *= 2;
    k->blocks = (unsigned)min_i64(rows, MAX_BLOCKS);
    text_printf(&k->body,
                "    const place width = %" PRId64 "U;\n"
                "    for (place row = blockIdx.x; row < %" PRId64 "U; row += gridDim.x) {\n"
                "        const place first = row * width;\n",
                width, rows);
}

void kernel_write(const kernel *k, size_t number, text *out) {
    text_printf(
        out,
        "extern \"C\" __global__ void __launch_bounds__(%u) k%zu(const addresses operands) {\n    typedef %s place;\n",
        k->threads, number, k->is_large ? "u64" : "unsigned");
    text_append(out, text_string(&k->body), k->body.length);
    text_printf(out, "    }\n}\n");
    out->failed |= k->body.failed;
}
