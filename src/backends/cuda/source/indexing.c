/* Kernels that read or write at computed positions. */
#include <inttypes.h>

#include "backends/cuda/source/kernel.h"

/* Declares the sizes of x as [outer, size, inner], and `picked(n)`, the position along `size` that index n gives.
 * Returns outer * inner. */
static int64_t bind_indices(kernel *k, const ir_node *node, const cuda_placement *inputs, int first) {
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

void kernel_gather(kernel *k, const ir_node *node, const cuda_placement *out, const cuda_placement *inputs) {
    ir_value x = node->inputs[0];
    kernel_choose_lanes(k, out,
                        shape_count_range(&x->shape, node->attrs.along->axis + node->input_count - 1, ir_rank(x)));
    kernel_bind(k, "out", out);
    kernel_bind(k, "x", &inputs[0]);
    bind_indices(k, node, inputs, 1);
    kernel_each_element(k, ir_count(node));
    text_printf(&k->body, "        out.store(i, x.load(indexed(i)));\n");
}

/* The type as which a GPU adds a dtype atomically in one instruction, or NULL. */
static const char *atomic_sum_type(keel_dtype dtype) {
    size_t size = keel_dtype_size(dtype);
    if (size < 4) return NULL;
    return dtype_is_float(dtype) ? kernel_type(dtype) : size == 4 ? "unsigned" : "u64";
}

/* With few indices, one thread applies them in order. With more, each update has its own thread, and updates with equal
 * indices are applied in no fixed order, as in PyTorch on a GPU. */
void kernel_scatter(kernel *k, const ir_node *node, const cuda_placement *out, const cuda_placement *inputs) {
    enum { FEW_INDICES = 16 };
    ir_combiner combiner = node->attrs.along->combiner;
    const char *type = kernel_type(node->dtype), *sum_type = combiner == IR_SUM ? atomic_sum_type(node->dtype) : NULL;
    kernel_bind(k, "out", out);
    kernel_bind(k, "update", &inputs[1]);
    int64_t lines = bind_indices(k, node, inputs, 2);
    bool is_in_order = combiner != IR_REPLACE && ir_count(node->inputs[2]) <= FEW_INDICES;
    text_printf(&k->body, "    auto combine = [](%s x, %s y) { return %s(x, y); };\n", type, type,
                kernel_combiner(combiner));
    kernel_each_element(k, is_in_order ? lines : ir_count(node->inputs[1]));
    if (is_in_order) {
        text_printf(
            &k->body,
            "        for (place n = 0, at = i / inner * count * inner + i %% inner; n < count; n++, at += inner)\n"
            "            out(indexed(at)) = combine(out(indexed(at)), update(at));\n");
    } else if (combiner == IR_REPLACE) {
        text_printf(&k->body, "        out(indexed(i)) = update(i);\n");
    } else if (sum_type) {
        text_printf(&k->body, "        atomicAdd((%s *)&out(indexed(i)), (%s)update(i));\n", sum_type, sum_type);
    } else {
        text_printf(&k->body,
                    "        change_atomically<%s>(out(indexed(i)), [y = update(i), combine](%s x) { return combine(x, "
                    "y); });\n",
                    keel_dtype_size(node->dtype) == 8 ? "u64" : "unsigned", type);
    }
}

/* A maximum or a sum over regular windows. The others have been expanded. Both tensors are seen as
 * [outer, spatial..., inner], where `inner` is the channels if those are last in memory. */
void kernel_pool(kernel *k, const ir_node *node, const cuda_placement *out, const cuda_placement *inputs) {
    const ir_pool_attrs *pool = node->attrs.pool;
    int rank = ir_rank(node);
    bool is_channels_last = !layout_is_dense(&out->layout, NULL);
    axis_order order = is_channels_last ? order_channels_last(rank) : order_row_major();
    int64_t inner = is_channels_last ? ir_dim(node, 1) : 1, taps = 1;
    cuda_placement result = placement_permute(out, &order), x = placement_permute(&inputs[0], &order);
    for (int axis = 2; axis < rank; axis++) taps *= pool->size[axis - 2];
    ir_combiner combiner = pool->kind == IR_POOL_MAX ? IR_MAX : IR_SUM;
    keel_dtype dtype = kernel_total_dtype(combiner, node->dtype, taps);

    kernel_choose_lanes(k, &result, inner);
    kernel_bind(k, "out", &result);
    kernel_bind(k, "x", &x);
    kernel_each_element(k, ir_count(node));
    text_printf(&k->body,
                "        typedef %s T;\n        const place inner = %" PRId64 "U, at1 = i / inner / %" PRId64 "U;\n"
                "        pack<T, lanes> totals;\n        LANES totals.at[n] = ",
                kernel_type(dtype), inner, shape_count_range(&node->shape, 2, rank));
    kernel_constant(k, dtype, ir_identity(combiner, dtype));
    text_printf(&k->body, ";\n");
    for (int axis = 2; axis < rank; axis++) {
        int64_t size = ir_dim(node->inputs[0], axis);
        text_printf(&k->body,
                    "        for (i64 tap = 0; tap < %" PRId64 "; tap++) {\n"
                    "        i64 j = (i64)(i / inner / %" PRId64 "U %% %" PRId64 "U) * %" PRId64 " + tap * %" PRId64
                    " - %" PRId64 ";\n"
                    "        if (j < 0 || j >= %" PRId64 ") continue;\n"
                    "        place at%d = at%d * %" PRId64 "U + j;\n",
                    pool->size[axis - 2], shape_count_range(&node->shape, axis + 1, rank), ir_dim(node, axis),
                    pool->window.stride[axis - 2], pool->window.dilation[axis - 2], pool->window.padding[axis - 2],
                    size, axis, axis - 1, size);
    }
    text_printf(&k->body,
                "        auto values = x.load(at%d * inner + i %% inner);\n"
                "        LANES totals.at[n] = %s(totals.at[n], (T)values.at[n]);\n        %.*s\n"
                "        out.store(i, totals);\n",
                rank - 1, kernel_combiner(combiner), rank - 2, "}}}");
}

/* As in PyTorch, a NaN is the maximum only if it comes first. */
void kernel_bag(kernel *k, const ir_node *node, const cuda_placement *out, const cuda_placement *inputs) {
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
