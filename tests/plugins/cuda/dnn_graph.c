/* Runs one of cuDNN's graphs, an operation at a time and in float64. */
#include <math.h>
#include <string.h>

#include "dnn.h"

#define MAX_TENSORS 32

static const int64_t *numbers(const descriptor *d, cudnnBackendAttributeName_t name) {
    return find(d, name, CUDNN_TYPE_INT64)->values;
}

static const attribute *operations_of(const descriptor *graph) {
    return find(graph, CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR);
}

static cudnnPointwiseMode_t mode_of(const descriptor *op) {
    const descriptor *settings = part_of(op, CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
    return (cudnnPointwiseMode_t)*find(settings, CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE)->values;
}

/* ---- Tensors ---- */

/* Missing axes have size 1. */
typedef struct tensor {
    const descriptor *described;
    char *memory; /* NULL if it is virtual */
    keel_dtype dtype;
    int64_t sizes[5], strides[5], count;
    double *values; /* row-major, once it has been read or written */
    float scalar;
} tensor;

typedef struct tensors {
    const descriptor *graph;
    tensor items[MAX_TENSORS];
    int count;
} tensors;

static void list_tensors(const descriptor *graph, tensors *all) {
    static const keel_dtype dtypes[] = {
        [CUDNN_DATA_HALF] = KEEL_FLOAT16,   [CUDNN_DATA_BFLOAT16] = KEEL_BFLOAT16, [CUDNN_DATA_FLOAT] = KEEL_FLOAT32,
        [CUDNN_DATA_DOUBLE] = KEEL_FLOAT64, [CUDNN_DATA_INT32] = KEEL_INT32,       [CUDNN_DATA_BOOLEAN] = KEEL_BOOL};
    *all = (tensors){graph};
    for (int i = 0; i < operations_of(graph)->count; i++) {
        const descriptor *op = operations_of(graph)->pointers[i];
        for (const attribute *part = op->attributes; part < op->attributes + op->count; part++) {
            const descriptor *d = part->pointers[0];
            bool is_new = part->type == CUDNN_TYPE_BACKEND_DESCRIPTOR && d->kind == CUDNN_BACKEND_TENSOR_DESCRIPTOR;
            for (int k = 0; is_new && k < all->count; k++) is_new = all->items[k].described != d;
            if (!is_new) continue;
            const attribute *sizes = find(d, CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64);
            RULE(all->count < MAX_TENSORS && sizes->count >= 4);
            tensor *t = &all->items[all->count++];
            *t = (tensor){
                d, NULL, dtypes[*find(d, CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE)->values], {[4] = 1}};
            memcpy(t->sizes, sizes->values, (size_t)sizes->count * sizeof(int64_t));
            memcpy(t->strides, numbers(d, CUDNN_ATTR_TENSOR_STRIDES), sizeof t->strides);
            t->count = t->sizes[0] * t->sizes[1] * t->sizes[2] * t->sizes[3] * t->sizes[4];
        }
    }
}

static bool is_virtual(const tensor *t) { return find_optional(t->described, CUDNN_ATTR_TENSOR_IS_VIRTUAL); }
static bool is_by_value(const tensor *t) { return find_optional(t->described, CUDNN_ATTR_TENSOR_IS_BY_VALUE); }

static void unravel(const tensor *t, int64_t position, int64_t at[5]) {
    for (int axis = 4; axis >= 0; position /= t->sizes[axis--]) at[axis] = position % t->sizes[axis];
}

/* An axis of size 1 is broadcast. */
static double *value_at(const tensor *t, const int64_t at[5]) {
    int64_t position = 0;
    for (int axis = 0; axis < 5; axis++) position = position * t->sizes[axis] + (t->sizes[axis] > 1 ? at[axis] : 0);
    return &t->values[position];
}

static char *stored_at(const tensor *t, int64_t position) {
    int64_t at[5], offset = 0;
    unravel(t, position, at);
    for (int axis = 0; axis < 5; axis++) offset += at[axis] * t->strides[axis];
    return t->memory + offset * (int64_t)keel_dtype_size(t->dtype);
}

static tensor *lookup(tensors *all, const descriptor *op, cudnnBackendAttributeName_t name) {
    tensor *t = all->items;
    while (t->described != part_of(op, name)) t++;
    return t;
}

/* NULL if the operation has none such. */
static const tensor *input(tensors *all, const descriptor *op, cudnnBackendAttributeName_t name) {
    tensor *t = find_optional(op, name) ? lookup(all, op, name) : NULL;
    if (!t || t->values) return t;
    RULE(!is_virtual(t));
    t->values = stand_in_create((size_t)t->count * sizeof(double));
    for (int64_t i = 0; i < t->count; i++)
        t->values[i] = t->memory ? scalar_load(stored_at(t, i), t->dtype).f : t->scalar;
    return t;
}

/* Zeros. */
static tensor *output(tensors *all, const descriptor *op, cudnnBackendAttributeName_t name) {
    tensor *t = lookup(all, op, name);
    RULE(!t->values);
    t->values = stand_in_create((size_t)t->count * sizeof(double));
    return t;
}

/* ---- Operations. Each returns its result. ---- */

typedef struct window {
    int64_t strides[3], dilations[3], padding[3];
} window;

static window read_window(const descriptor *d, const tensor *image, const tensor *weight, const tensor *windows) {
    RULE(*find(d, CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE)->values == CUDNN_CROSS_CORRELATION);
    window w = {0};
    for (int i = 0; i < *numbers(d, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS); i++) {
        w.strides[i] = numbers(d, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES)[i];
        w.dilations[i] = numbers(d, CUDNN_ATTR_CONVOLUTION_DILATIONS)[i];
        w.padding[i] = numbers(d, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS)[i];
        int64_t padded = image->sizes[2 + i] + w.padding[i] + numbers(d, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS)[i];
        RULE(windows->sizes[2 + i] == (padded - (weight->sizes[2 + i] - 1) * w.dilations[i] - 1) / w.strides[i] + 1);
    }
    return w;
}

#define ROLE(forward, backward)                                         \
    (is_backward ? CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_##backward \
                 : CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_##forward)

static tensor *convolve(tensors *all, const descriptor *op) {
    bool is_backward = op->kind == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR;
    const tensor *x = input(all, op, ROLE(X, DY)), *weight = input(all, op, ROLE(W, W));
    tensor *y = output(all, op, ROLE(Y, DX));
    const tensor *image = is_backward ? y : x, *windows = is_backward ? x : y;
    window w = read_window(part_of(op, ROLE(CONV_DESC, CONV_DESC)), image, weight, windows);
    cudnnBackendAttributeType_t type = x->dtype == KEEL_FLOAT64 ? CUDNN_TYPE_DOUBLE : CUDNN_TYPE_FLOAT;
    RULE(scalar_load(find(op, ROLE(ALPHA, ALPHA), type)->values, dtype_compute(x->dtype)).f == 1 &&
         *find(op, ROLE(BETA, BETA), type)->values == 0 && x->dtype == weight->dtype);
    int64_t channels = weight->sizes[1], taps = weight->count / weight->sizes[0] / channels;
    int64_t per_group = weight->sizes[0] * channels / image->sizes[1],
            plane = image->count / image->sizes[0] / image->sizes[1];
    int64_t at[5], tap[5], pixel[5];
    for (int64_t i = 0; i < windows->count; i++) {
        unravel(windows, i, at);
        for (int64_t j = 0; j < taps; j++) {
            unravel(weight, j, tap);
            pixel[0] = at[0];
            pixel[1] = at[1] / per_group * channels;
            bool is_inside = true;
            for (int axis = 2; axis < 5; axis++) {
                pixel[axis] = at[axis] * w.strides[axis - 2] + tap[axis] * w.dilations[axis - 2] - w.padding[axis - 2];
                is_inside &= pixel[axis] >= 0 && pixel[axis] < image->sizes[axis];
            }
            if (!is_inside) continue;
            double *under = value_at(image, pixel), *factors = &weight->values[at[1] * channels * taps + j];
            for (int64_t c = 0; c < channels; c++) {
                if (is_backward) {
                    under[c * plane] += windows->values[i] * factors[c * taps];
                } else {
                    windows->values[i] += under[c * plane] * factors[c * taps];
                }
            }
        }
    }
    return y;
}

/* Heads on the left share those on the right in groups. */
static tensor *multiply(tensors *all, const descriptor *op) {
    const tensor *a = input(all, op, CUDNN_ATTR_OPERATION_MATMUL_ADESC),
                 *b = input(all, op, CUDNN_ATTR_OPERATION_MATMUL_BDESC);
    tensor *c = output(all, op, CUDNN_ATTR_OPERATION_MATMUL_CDESC);
    RULE(a->sizes[3] == b->sizes[2] && a->sizes[2] == c->sizes[2] && b->sizes[3] == c->sizes[3]);
    for (int64_t i = 0, at[5]; i < c->count; i++) {
        unravel(c, i, at);
        for (int64_t k = 0; k < a->sizes[3]; k++) {
            c->values[i] += *value_at(a, (int64_t[5]){at[0], at[1], at[2], k}) *
                            *value_at(b, (int64_t[5]){at[0], at[1] / (a->sizes[1] / b->sizes[1]), k, at[3]});
        }
    }
    return c;
}

static tensor *reduce(tensors *all, const descriptor *op) {
    const descriptor *settings = part_of(op, CUDNN_ATTR_OPERATION_REDUCTION_DESC);
    int64_t reducer = *find(settings, CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE)->values;
    RULE(reducer == CUDNN_REDUCE_TENSOR_ADD || reducer == CUDNN_REDUCE_TENSOR_MAX);
    const tensor *x = input(all, op, CUDNN_ATTR_OPERATION_REDUCTION_XDESC);
    tensor *y = output(all, op, CUDNN_ATTR_OPERATION_REDUCTION_YDESC);
    for (int64_t i = 0; reducer == CUDNN_REDUCE_TENSOR_MAX && i < y->count; i++) y->values[i] = -INFINITY;
    for (int64_t i = 0, at[5]; i < x->count; i++) {
        unravel(x, i, at);
        double *total = value_at(y, at);
        *total = reducer == CUDNN_REDUCE_TENSOR_ADD ? *total + x->values[i] : fmax(*total, x->values[i]);
    }
    return y;
}

static double apply(cudnnPointwiseMode_t mode, double x, double y, double condition) {
    bool spares_blind_rows = !stand_in.blind_rows_are_nan;
    switch (mode) {
    case CUDNN_POINTWISE_ADD: return x + y;
    case CUDNN_POINTWISE_MUL: return x * y;
    case CUDNN_POINTWISE_SUB: return spares_blind_rows && y == -INFINITY ? x : x - y;
    case CUDNN_POINTWISE_DIV: return spares_blind_rows && y == 0 ? 0 : x / y;
    case CUDNN_POINTWISE_EXP: return exp(x);
    case CUDNN_POINTWISE_LOG: return log(x);
    case CUDNN_POINTWISE_RELU_FWD: return stand_in_relu(x);
    case CUDNN_POINTWISE_CMP_GE: return x >= y;
    default: RULE(mode == CUDNN_POINTWISE_BINARY_SELECT); return condition != 0 ? x : y;
    }
}

static tensor *map(tensors *all, const descriptor *op) {
    const descriptor *settings = part_of(op, CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
    const tensor *x = input(all, op, CUDNN_ATTR_OPERATION_POINTWISE_XDESC);
    const tensor *b = input(all, op, CUDNN_ATTR_OPERATION_POINTWISE_BDESC);
    const tensor *t = input(all, op, CUDNN_ATTR_OPERATION_POINTWISE_TDESC);
    tensor *y = output(all, op, CUDNN_ATTR_OPERATION_POINTWISE_YDESC);
    cudnnPointwiseMode_t mode = mode_of(op);
    for (int64_t i = 0, at[5]; i < y->count; i++) {
        unravel(y, i, at);
        y->values[i] = mode == CUDNN_POINTWISE_GEN_INDEX
                           ? (double)at[*numbers(settings, CUDNN_ATTR_POINTWISE_AXIS)]
                           : apply(mode, *value_at(x, at), b ? *value_at(b, at) : 0, t ? *value_at(t, at) : 0);
    }
    return y;
}

/* ---- Graphs ---- */

static bool is_pointwise(const descriptor *op, cudnnPointwiseMode_t mode) {
    return op->kind == CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR && mode_of(op) == mode;
}

static int count_pointwise(const descriptor *graph, cudnnPointwiseMode_t mode) {
    int count = 0;
    for (int i = 0; i < operations_of(graph)->count; i++)
        count += is_pointwise(operations_of(graph)->pointers[i], mode);
    return count;
}

static void run_graph(const void *work) {
    tensors all = *(const tensors *)work;
    const attribute *operations = operations_of(all.graph);
    for (int i = 0; i < operations->count; i++) {
        const descriptor *op = operations->pointers[i];
        tensor *y = op->kind == CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR   ? map(&all, op)
                    : op->kind == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR    ? multiply(&all, op)
                    : op->kind == CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR ? reduce(&all, op)
                                                                               : convolve(&all, op);
        for (int64_t k = 0; y->memory && k < y->count; k++)
            scalar_store(stored_at(y, k), y->dtype, scalar_cast((scalar){.f = y->values[k]}, KEEL_FLOAT64, y->dtype));
    }
    for (int i = 0; i < all.count; i++) stand_in_destroy(all.items[i].values);
}

static void run_dry(const void *work) {
    const tensors *all = work;
    for (const tensor *t = all->items; t < all->items + all->count; t++) {
        if (t->memory) stand_in_pretend(t->memory, t->dtype, count_pointwise(all->graph, CUDNN_POINTWISE_RELU_FWD));
    }
}

void enqueue_graph(CUstream stream, const descriptor *graph, const descriptor *pack) {
    const attribute *ids = find(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64);
    const attribute *addresses = find(pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR);
    tensors all;
    list_tensors(graph, &all);
    int64_t bound = 0;
    for (tensor *t = all.items; t < all.items + all.count; t++) {
        int i = 0;
        while (i < ids->count && ids->values[i] != *numbers(t->described, CUDNN_ATTR_TENSOR_UNIQUE_ID)) i++;
        RULE(is_virtual(t) == (i == ids->count));
        bound += !is_virtual(t);
        if (is_by_value(t)) {
            t->scalar = *(const float *)addresses->pointers[i];
        } else if (!is_virtual(t)) {
            RULE(addresses->values[i] % *numbers(t->described, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT) == 0);
            t->memory = stand_in_memory(addresses->pointers[i]);
        }
    }
    RULE(bound == ids->count);
    stand_in_enqueue(stream, stand_in.is_dry ? run_dry : run_graph, &all, sizeof all);
}

int64_t graph_bytes(const descriptor *graph) {
    tensors all;
    list_tensors(graph, &all);
    int64_t bytes = 0;
    for (const tensor *t = all.items; t < all.items + all.count; t++) {
        int64_t stored = 1;
        for (int axis = 0; axis < 5; axis++) stored *= t->strides[axis] ? t->sizes[axis] : 1;
        if (!is_virtual(t)) bytes += stored * (int64_t)keel_dtype_size(t->dtype);
    }
    return bytes;
}

keel_dtype graph_dtype(const descriptor *graph) {
    tensors all;
    list_tensors(graph, &all);
    return all.items[0].dtype;
}

void describe_graph(const descriptor *graph, text *out) {
    tensors all;
    list_tensors(graph, &all);
    const tensor *first = all.items; /* a convolution's weight, or the queries */
    int sums = count_pointwise(graph, CUDNN_POINTWISE_ADD);
    text_printf(out, "\"operands\": \"%s\", \"shape\": [%lld, %lld, %lld, %lld], ", keel_dtype_name(first->dtype),
                (long long)first->sizes[0], (long long)first->sizes[1], (long long)first->sizes[2],
                (long long)first->sizes[3]);
    if (count_pointwise(graph, CUDNN_POINTWISE_EXP)) {
        text_printf(out, "\"call\": \"attention\", \"mask\": %d, \"causal\": %d", sums - 1,
                    count_pointwise(graph, CUDNN_POINTWISE_BINARY_SELECT));
        return;
    }
    bool is_channels_last = true;
    for (int i = 0; i < all.count; i++) is_channels_last &= all.items[i].strides[1] == 1;
    text_printf(out, "\"call\": \"conv\", \"channels_last\": %d, \"sums\": %d, \"relu\": %d", is_channels_last, sums,
                count_pointwise(graph, CUDNN_POINTWISE_RELU_FWD));
}
