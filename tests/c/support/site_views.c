#include "site_views.h"

#include <math.h>

#include "test.h"

bool site_chance(uint64_t *seed, int64_t n) { return site_random(seed, 1, n) == 1; }

int64_t site_random_size(uint64_t *seed, int64_t limit) {
    static const int64_t sizes[] = {1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 48, 63, 64, 65, 130, 1031};
    int64_t size = sizes[site_random(seed, 0, COUNT_OF(sizes) - 1)];
    return size <= limit ? size : site_random(seed, 1, limit);
}

axis_order site_random_order(uint64_t *seed, int rank) {
    axis_order order = order_row_major();
    for (int i = 1; i < rank; i++) {
        int64_t j = site_random(seed, 0, i);
        order.axes[i] = order.axes[j];
        order.axes[j] = (uint8_t)i;
    }
    return order;
}

tensor_shape site_random_shape(uint64_t *seed, int rank, int64_t limit) {
    tensor_shape shape = {.rank = rank};
    axis_order order = site_random_order(seed, rank);
    for (int i = 0; i < rank; i++) {
        shape.dims[order.axes[i]] = site_random_size(seed, limit);
        limit /= shape.dims[order.axes[i]];
    }
    return shape;
}

static site_tensor with_layout(keel_dtype dtype, const tensor_layout *layout) {
    site_tensor t = site_tensor_new(dtype, SHAPE(layout_span(layout)), NULL);
    t.layout = *layout;
    return t;
}

site_tensor site_random_view(uint64_t *seed, keel_dtype dtype, tensor_shape shape, bool may_broadcast) {
    axis_order order = site_chance(seed, 2) ? order_row_major() : site_random_order(seed, shape.rank);
    tensor_layout layout = {.shape = shape};
    int64_t stride = site_chance(seed, 8) ? 2 : 1;
    for (int i = shape.rank - 1; i >= 0; i--) {
        int axis = order.axes[i];
        if (may_broadcast && site_chance(seed, 4)) continue;
        layout.strides[axis] = stride;
        stride = stride * shape.dims[axis] + (site_chance(seed, 8) ? 3 : 0);
    }
    return with_layout(dtype, &layout);
}

site_tensor site_broadcast(keel_dtype dtype, tensor_shape shape, uint32_t axes) {
    tensor_layout layout = {.shape = shape};
    int64_t stride = 1;
    for (int axis = shape.rank - 1; axis >= 0; axis--) {
        if (axes >> axis & 1) continue;
        layout.strides[axis] = stride;
        stride *= shape.dims[axis];
    }
    return with_layout(dtype, &layout);
}

void site_add_non_finite(site_tensor *t, uint64_t *seed, int count) {
    static const double values[] = {NAN, INFINITY, -INFINITY};
    for (int i = 0; i < count; i++) {
        int64_t offset = site_random(seed, 0, layout_span(&t->layout) - 1);
        site_set(t, offset, values[site_random(seed, 0, 2)]);
    }
}

axis_order site_output_order(const cpu_kernel *const *kernels, const site_case *c) {
    cpu_operand inputs[SITE_MAX_INPUTS];
    for (int i = 0; i < c->input_count; i++) inputs[i] = (cpu_operand){c->inputs[i].dtype, c->inputs[i].layout};
    cpu_site site = {c->op, c->attrs, c->program, inputs, c->input_count, {c->dtype, {c->shape}}, ISA_PORTABLE, 1};
    cpu_input_request input_requests[SITE_MAX_INPUTS] = {0};
    cpu_layout_request request = {input_requests, order_row_major()};
    while (*kernels && !((*kernels)->op == c->op && (*kernels)->choose(&site, &request))) kernels++;
    assert_non_null(*kernels);
    return request.output_order;
}
