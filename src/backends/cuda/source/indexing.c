/* Kernels that read or write at computed positions. */
#include <inttypes.h>

#include "backends/cuda/source/kernel.h"

/* Declares the sizes of x as [outer, size, inner], and `picked(n)`, the position along `size` that index n gives.
 * Returns outer * inner. */
static int64_t bind_indices(kernel *k, const ir_node *node, const placement *inputs, int first) {
    const tensor_shape *shape = &node->inputs[0]->shape;
    int axis = node->attrs.along->axis, count = node->input_count - first;
    for (int i = 0; i < count; i++) kernel_bind(k, (char[]){'i', '_', (char)('a' + i), 0}, &inputs[first + i]);
    int64_t size = shape_count_range(shape, axis, axis + count);
    text_printf(&k->body,
                "    const place size = %" PRId64 "U, inner = %" PRId64 "U, count = %" PRId64 "U;\n"
                "    auto picked = [&](place n) {\n        place at = 0;\n",
                size, shape_count_range(shape, axis + count, shape->rank), ir_count(node->inputs[first]));
    for (int i = 0; i < count; i++) {
        text_printf(&k->body, "        at = at * %" PRId64 "U + %s(i_%c(n), %" PRId64 ");\n", shape->dims[axis + i],
                    node->attrs.along->wrap ? "wrapped" : "within", 'a' + i, shape->dims[axis + i]);
    }
    text_printf(&k->body, "        return at;\n    };\n"
                          "    auto indexed = [&](place i) { return (i / inner / count * size + picked(i / inner %% "
                          "count)) * inner + i %% inner; };\n");
    return shape_count(shape) / size;
}

void kernel_gather(kernel *k, const ir_node *node, const placement *out, const placement *inputs) {
    kernel_bind(k, "out", out);
    kernel_bind(k, "x", &inputs[0]);
    bind_indices(k, node, inputs, 1);
    kernel_each_element(k, ir_count(node));
    text_printf(&k->body, "        out(i) = x(indexed(i));\n");
}

/* Among equal indices, a replacement or a sum goes in no fixed order, as in PyTorch on a GPU. For what the GPU cannot
 * do atomically, one thread takes all the indices. */
void kernel_scatter(kernel *k, const ir_node *node, const placement *out, const placement *inputs) {
    ir_combiner combiner = node->attrs.along->combiner;
    kernel_bind(k, "out", out);
    kernel_bind(k, "update", &inputs[1]);
    int64_t lines = bind_indices(k, node, inputs, 2);
    bool has_atomic_add = node->dtype == KEEL_FLOAT32 || node->dtype == KEEL_FLOAT64 || node->dtype == KEEL_INT64;
    bool is_atomic = combiner == IR_SUM && has_atomic_add;
    if (combiner == IR_REPLACE || is_atomic) {
        kernel_each_element(k, ir_count(node->inputs[1]));
        text_printf(&k->body, is_atomic ? "        add_atomically(out(indexed(i)), update(i));\n"
                                        : "        out(indexed(i)) = update(i);\n");
        return;
    }
    const char *type = kernel_type(node->dtype);
    kernel_each_element(k, lines);
    text_printf(
        &k->body,
        "        for (place n = 0, at = i / inner * count * inner + i %% inner; n < count; n++, at += inner) {\n"
        "            out(indexed(at)) = %s((%s)out(indexed(at)), (%s)update(at));\n        }\n",
        kernel_combiner(combiner), type, type);
}

/* A maximum or a sum over regular windows. The others have been expanded. */
void kernel_pool(kernel *k, const ir_node *node, const placement *out, const placement *inputs) {
    const ir_pool_attrs *pool = node->attrs.pool;
    int rank = ir_rank(node);
    kernel_bind(k, "out", out);
    kernel_bind(k, "x", &inputs[0]);
    kernel_each_element(k, ir_count(node));
    text_printf(&k->body, "        place at1 = i / %" PRId64 "U;\n        auto total = ",
                shape_count_range(&node->shape, 2, rank));
    ir_combiner combiner = pool->kind == IR_POOL_MAX ? IR_MAX : IR_SUM;
    int64_t taps = 1;
    for (int axis = 2; axis < rank; axis++) taps *= pool->size[axis - 2];
    keel_dtype dtype = kernel_total_dtype(combiner, node->dtype, taps);
    kernel_constant(k, dtype, combiner == IR_MAX ? dtype_lowest(dtype) : (scalar){0});
    text_printf(&k->body, ";\n");
    for (int axis = 2; axis < rank; axis++) {
        int64_t size = ir_dim(node->inputs[0], axis);
        text_printf(&k->body,
                    "        for (i64 tap = 0; tap < %" PRId64 "; tap++) {\n"
                    "        i64 j = (i64)(i / %" PRId64 "U %% %" PRId64 "U) * %" PRId64 " + tap * %" PRId64
                    " - %" PRId64 ";\n"
                    "        if (j < 0 || j >= %" PRId64 ") continue;\n"
                    "        place at%d = at%d * %" PRId64 "U + j;\n",
                    pool->size[axis - 2], shape_count_range(&node->shape, axis + 1, rank), ir_dim(node, axis),
                    pool->window.stride[axis - 2], pool->window.dilation[axis - 2], pool->window.padding[axis - 2],
                    size, axis, axis - 1, size);
    }
    text_printf(&k->body,
                "        total = %s(total, (decltype(total))x(at%d));\n        %.*s\n        out(i) = total;\n",
                kernel_combiner(combiner), rank - 1, rank - 2, "}}}");
}

/* As in PyTorch, a NaN is the maximum only if it comes first. */
void kernel_bag(kernel *k, const ir_node *node, const placement *out, const placement *inputs) {
    static const char *const results[] = {[IR_BAG_SUM] = "sum",
                                          [IR_BAG_MEAN] = "taken > 0 ? sum / taken : 0",
                                          [IR_BAG_MAX] = "best",
                                          [IR_BAG_ARGMAX] = "winner"};
    kernel_bind(k, "out", out);
    kernel_bind(k, "table", &inputs[0]);
    kernel_bind(k, "indices", &inputs[1]);
    kernel_bind(k, "bounds", &inputs[2]);
    if (node->inputs[3]) kernel_bind(k, "weights", &inputs[3]);
    kernel_each_element(k, ir_count(node));
    text_printf(
        &k->body,
        "        const i64 width = %" PRId64 ", limit = %" PRId64 ", rows = %" PRId64 ", padding = %" PRId64 ";\n"
        "        %s sum = 0, best = 0;\n"
        "        i64 taken = 0, winner = 0;\n"
        "        for (i64 n = within(bounds(i / width), limit); n < within(bounds(i / width + 1), limit); n++) {\n"
        "            if (indices(n) == padding) continue;\n"
        "            decltype(sum) x = table(within(indices(n), rows) * width + i %% width);\n"
        "            sum += x%s;\n"
        "            if (taken++ == 0 || x > best) best = x, winner = indices(n);\n"
        "        }\n"
        "        out(i) = %s;\n",
        ir_dim(node, 1), ir_count(node->inputs[1]) + 1, ir_dim(node->inputs[0], 0), node->attrs.bag->padding_row,
        kernel_type(node->inputs[0]->dtype), node->inputs[3] ? " * weights(n)" : "", results[node->attrs.bag->mode]);
}
