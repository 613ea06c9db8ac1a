/* Kernels that combine the elements of each row. */
#include <inttypes.h>

#include "backends/cuda/source/kernel.h"

/* Up to the first width, a thread takes a whole row. So it does up to the second, if that makes neighbouring threads
 * read neighbouring elements, and there are rows enough to fill the GPU. */
#define SHORT_ROW 32
#define LONG_STRIDED_ROW 2048
#define MANY_ROWS 4096

/* Moves some axes to the end, and counts their elements. */
static placement as_rows(const placement *p, uint32_t axes, int64_t *width) {
    axis_order order = {0};
    int rank = p->layout.shape.rank, next = 0;
    *width = 1;
    for (uint32_t is_chosen = 0; is_chosen < 2; is_chosen++) {
        for (int axis = 0; axis < rank; axis++) {
            if ((axes >> axis & 1) != is_chosen) continue;
            order.axes[next++] = (uint8_t)axis;
            if (is_chosen) *width *= p->layout.shape.dims[axis];
        }
    }
    return placement_permute(p, &order);
}

static void declare_total(kernel *k, ir_combiner combiner, keel_dtype dtype, int64_t terms) {
    dtype = kernel_total_dtype(combiner, dtype, terms);
    text_printf(&k->body,
                "        typedef %s T;\n        auto combine = [](T x, T y) { return %s(x, y); };\n        T total = ",
                kernel_type(dtype), kernel_combiner(combiner));
    kernel_constant(k, dtype, ir_identity(combiner, dtype));
    text_printf(&k->body, ";\n");
}

/* For a sum across a row, after kernel_each_row. */
static const char *sum_type(const kernel *k, keel_dtype dtype, int64_t width) {
    return kernel_type(kernel_total_dtype(IR_SUM, dtype, width / k->threads));
}

void kernel_reduce(kernel *k, const ir_node *node, const placement *out, const placement *inputs) {
    int64_t width, rows = ir_count(node);
    placement x = as_rows(&inputs[0], node->attrs.along->axes, &width);
    kernel_bind(k, "out", out);
    kernel_bind(k, "x", &x);
    bool is_strided = x.layout.strides[ir_rank(node) - 1] > 1;
    if (width <= SHORT_ROW || (is_strided && width <= LONG_STRIDED_ROW && rows >= MANY_ROWS)) {
        kernel_each_element(k, rows);
        declare_total(k, node->attrs.along->combiner, node->dtype, width);
        text_printf(&k->body,
                    "        for (place j = 0; j < %" PRId64 "U; j++) total = combine(total, x(i * %" PRId64
                    "U + j));\n"
                    "        out(i) = total;\n",
                    width, width);
        return;
    }
    kernel_each_row(k, rows, width);
    declare_total(k, node->attrs.along->combiner, node->dtype, width / k->threads);
    text_printf(&k->body, "        ACROSS(j) total = combine(total, x(first + j));\n"
                          "        total = across_block(total, combine);\n"
                          "        if (threadIdx.x == 0) out(row) = total;\n");
}

void kernel_softmax(kernel *k, const ir_node *node, const placement *out, const placement *inputs) {
    int64_t width;
    uint32_t axes = 1u << node->attrs.along->axis;
    placement x = as_rows(&inputs[0], axes, &width), result = as_rows(out, axes, &width);
    kernel_bind(k, "out", &result);
    kernel_bind(k, "x", &x);
    kernel_each_row(k, ir_count(node) / width, width);
    declare_total(k, IR_MAX, node->dtype, width);
    text_printf(&k->body,
                "        ACROSS(j) total = combine(total, x(first + j));\n"
                "        T largest = across_block(total, combine);\n        %s sum = 0;\n"
                "        ACROSS(j) sum += exp(x(first + j) - largest);\n"
                "        sum = block_sum(sum);\n"
                "        ACROSS(j) out(first + j) = %s;\n",
                sum_type(k, node->dtype, width),
                node->attrs.along->log ? "x(first + j) - largest - log(sum)" : "exp(x(first + j) - largest) / sum");
}

void kernel_norm(kernel *k, const ir_node *node, const placement *out, const placement *inputs) {
    const ir_norm_attrs *norm = node->attrs.norm;
    int64_t width = shape_count_range(&node->shape, norm->first_axis, ir_rank(node));
    kernel_bind(k, "out", out);
    kernel_bind(k, "x", &inputs[0]);
    if (node->inputs[1]) kernel_bind(k, "weight", &inputs[1]);
    if (node->inputs[2]) kernel_bind(k, "bias", &inputs[2]);
    kernel_each_row(k, ir_count(node) / width, width);
    text_printf(&k->body, "        %s mean = 0, excess = 0, squares = 0, epsilon = ", sum_type(k, node->dtype, width));
    kernel_constant(k, node->dtype, (scalar){.f = norm->epsilon});
    text_printf(&k->body, ";\n");
    /* The mean's own rounding would count as spread, so what it leaves is taken off too. */
    if (norm->centered) {
        text_printf(&k->body, "        ACROSS(j) mean += x(first + j);\n        mean = block_sum(mean) / width;\n"
                              "        ACROSS(j) excess += x(first + j) - mean;\n"
                              "        excess = block_sum(excess) / width;\n");
    }
    text_printf(&k->body,
                "        auto deviation = [&](place j) { return x(first + j) - mean - excess; };\n"
                "        ACROSS(j) squares += deviation(j) * deviation(j);\n"
                "        auto scale = 1 / sqrt(block_sum(squares) / width + epsilon);\n"
                "        ACROSS(j) out(first + j) = deviation(j) * scale%s%s;\n",
                node->inputs[1] ? " * weight(first + j)" : "", node->inputs[2] ? " + bias(first + j)" : "");
}
