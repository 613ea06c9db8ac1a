/* A convolution as a cuDNN graph of one operation. A transposed one is the data gradient of its mirror image. */
#include "backends/cuda/products.h"

#define MAX_ENGINES 24

enum { RESULT, INPUT, WEIGHT };

/* Errors are sticky. */
typedef struct describer {
    device_lease *lease;
    const cuda_api *api;
    keel_status status;
    keel_error *err;
    keel_error set_aside;
} describer;

static void *create(describer *d, dnn_descriptor_kind kind) {
    void *made = NULL;
    if (d->status == KEEL_OK) d->status = CUDA_CALL(d->api, d->err, cudnnBackendCreateDescriptor, kind, &made);
    return made;
}

static void set(describer *d, void *descriptor, int attribute, dnn_value_type type, int64_t count, const void *values) {
    if (d->status == KEEL_OK)
        d->status = CUDA_CALL(d->api, d->err, cudnnBackendSetAttribute, descriptor, attribute, type, count, values);
}

static int64_t get(describer *d, void *descriptor, int attribute, dnn_value_type type, int64_t room, void *values) {
    int64_t count = 0;
    if (d->status == KEEL_OK)
        d->status =
            CUDA_CALL(d->api, d->err, cudnnBackendGetAttribute, descriptor, attribute, type, room, &count, values);
    return d->status == KEEL_OK ? min_i64(count, room) : 0;
}

static void finalize(describer *d, void *descriptor) {
    if (d->status == KEEL_OK) d->status = CUDA_CALL(d->api, d->err, cudnnBackendFinalize, descriptor);
}

static void destroy(const cuda_api *api, void *descriptor) {
    if (descriptor) api->cudnnBackendDestroyDescriptor(descriptor);
}

static void *keep(conv_plan *plan, void *descriptor) { return plan->descriptors[plan->count++] = descriptor; }

/* ---- The graph ---- */

static int dnn_dtype(keel_dtype dtype) {
    if (dtype_is_half(dtype)) return dtype == KEEL_FLOAT16 ? DNN_FLOAT16 : DNN_BFLOAT16;
    return dtype == KEEL_FLOAT64 ? DNN_FLOAT64 : DNN_FLOAT32;
}

/* cuDNN wants two spatial axes at least. */
static tensor_shape as_image(const placement *p) {
    tensor_shape shape = p->layout.shape;
    if (shape.rank == 3) shape.dims[shape.rank++] = 1;
    return shape;
}

static void *describe_tensor(describer *d, const placement *p, int64_t id) {
    tensor_shape shape = as_image(p);
    tensor_layout layout = layout_dense(&shape, NULL);
    void *tensor = create(d, DNN_TENSOR);
    set(d, tensor, DNN_TENSOR_DTYPE, DNN_AS_DTYPE, 1, &(int){dnn_dtype(p->dtype)});
    set(d, tensor, DNN_TENSOR_SIZES, DNN_AS_INT64, shape.rank, shape.dims);
    set(d, tensor, DNN_TENSOR_STRIDES, DNN_AS_INT64, shape.rank, layout.strides);
    set(d, tensor, DNN_TENSOR_ID, DNN_AS_INT64, 1, &id);
    set(d, tensor, DNN_TENSOR_ALIGNMENT, DNN_AS_INT64, 1, &(int64_t){PRODUCT_ALIGNMENT});
    finalize(d, tensor);
    return tensor;
}

/* The padding after an axis is the same as before it, if that gives the right number of windows. */
static void *describe_window(describer *d, const ir_conv_attrs *attrs, const placement operands[3]) {
    tensor_shape windows = as_image(&operands[attrs->transposed ? INPUT : RESULT]);
    tensor_shape image = as_image(&operands[attrs->transposed ? RESULT : INPUT]), weight = as_image(&operands[WEIGHT]);
    ir_window window = attrs->window;
    int64_t spatial = image.rank - 2, after[IR_MAX_SPATIAL];
    if (operands[INPUT].layout.shape.rank == 3) window.stride[1] = window.dilation[1] = 1;
    for (int i = 0; i < spatial; i++) {
        int64_t reach =
            (windows.dims[2 + i] - 1) * window.stride[i] + (weight.dims[2 + i] - 1) * window.dilation[i] + 1;
        int64_t least = reach - window.padding[i] - image.dims[2 + i];
        after[i] = min_i64(max_i64(window.padding[i], least), least + window.stride[i] - 1);
        if (d->status == KEEL_OK && (after[i] < 0 || window.padding[i] < 0)) {
            d->status = error_set(d->err, KEEL_ERROR_UNSUPPORTED, "cuDNN cannot crop a convolution");
        }
    }
    void *convolution = create(d, DNN_CONVOLUTION);
    set(d, convolution, DNN_CONVOLUTION_DTYPE, DNN_AS_DTYPE, 1,
        &(int){dnn_dtype(dtype_compute(operands[INPUT].dtype))});
    set(d, convolution, DNN_CONVOLUTION_MODE, DNN_AS_CONVOLUTION_MODE, 1, &(int){DNN_CROSS_CORRELATION});
    set(d, convolution, DNN_CONVOLUTION_SPATIAL_RANK, DNN_AS_INT64, 1, &spatial);
    set(d, convolution, DNN_CONVOLUTION_PADDING_BEFORE, DNN_AS_INT64, spatial, window.padding);
    set(d, convolution, DNN_CONVOLUTION_PADDING_AFTER, DNN_AS_INT64, spatial, after);
    set(d, convolution, DNN_CONVOLUTION_DILATIONS, DNN_AS_INT64, spatial, window.dilation);
    set(d, convolution, DNN_CONVOLUTION_STRIDES, DNN_AS_INT64, spatial, window.stride);
    finalize(d, convolution);
    return convolution;
}

static void *describe_graph(describer *d, const ir_conv_attrs *attrs, const placement operands[3], conv_plan *plan) {
    void *tensors[3];
    for (int role = RESULT; role <= WEIGHT; role++)
        tensors[role] = keep(plan, describe_tensor(d, &operands[role], role + 1));
    void *parts[] = {keep(plan, describe_window(d, attrs, operands)), tensors[WEIGHT],
                     tensors[attrs->transposed ? RESULT : INPUT], tensors[attrs->transposed ? INPUT : RESULT]};
    void *operation = keep(plan, create(d, attrs->transposed ? DNN_BACKWARD_DATA : DNN_FORWARD));
    int alpha = attrs->transposed ? DNN_BACKWARD_DATA_ALPHA : DNN_FORWARD_ALPHA;
    for (int i = 0; i < 2; i++) {
        if (operands[INPUT].dtype == KEEL_FLOAT64) {
            set(d, operation, alpha + i, DNN_AS_DOUBLE, 1, &(double){i == 0});
        } else {
            set(d, operation, alpha + i, DNN_AS_FLOAT, 1, &(float){i == 0});
        }
    }
    for (int i = 0; i < 4; i++) set(d, operation, alpha + 2 + i, DNN_AS_DESCRIPTOR, 1, &parts[i]);
    finalize(d, operation);
    void *graph = keep(plan, create(d, DNN_GRAPH));
    set(d, graph, DNN_GRAPH_OPERATIONS, DNN_AS_DESCRIPTOR, 1, &operation);
    set(d, graph, DNN_GRAPH_HANDLE, DNN_AS_HANDLE, 1, &d->lease->dnn);
    finalize(d, graph);
    return graph;
}

/* ---- Choosing an engine ---- */

/* On float32, the tensor cores mean TF32. */
static bool is_exact_enough(describer *d, void *config, keel_dtype dtype) {
    void *engine = create(d, DNN_ENGINE);
    int notes[16];
    get(d, config, DNN_CONFIG_ENGINE, DNN_AS_DESCRIPTOR, 1, &engine);
    int64_t count = get(d, engine, DNN_ENGINE_NOTES, DNN_AS_NOTE, COUNT_OF(notes), notes);
    destroy(d->api, engine);
    bool is_strict = dtype == KEEL_FLOAT32 && !d->lease->context->allows_tf32;
    for (int64_t i = 0; i < count; i++) {
        if (notes[i] == DNN_NOTE_DOWN_CONVERTS || notes[i] == DNN_NOTE_REDUCED_PRECISION) return false;
        if (notes[i] == DNN_NOTE_NONDETERMINISTIC || (notes[i] == DNN_NOTE_TENSOR_CORE && is_strict)) return false;
    }
    return true;
}

/* One candidate's failure does not end the search. It is reported only if no other will do. */
static void set_failure_aside(describer *d) {
    if (d->status != KEEL_OK && d->status != KEEL_ERROR_UNSUPPORTED) d->set_aside = *d->err;
    d->status = KEEL_OK;
}

/* NULL if this engine will not do. */
static void *try_engine(describer *d, void *config, keel_dtype dtype) {
    void *made = NULL;
    int64_t workspace = 0;
    if (is_exact_enough(d, config, dtype)) {
        made = create(d, DNN_PLAN);
        set(d, made, DNN_PLAN_HANDLE, DNN_AS_HANDLE, 1, &d->lease->dnn);
        set(d, made, DNN_PLAN_CONFIG, DNN_AS_DESCRIPTOR, 1, &config);
        finalize(d, made);
        get(d, made, DNN_PLAN_WORKSPACE, DNN_AS_INT64, 1, &workspace);
    }
    if (d->status == KEEL_OK && (size_t)workspace <= CUDA_WORKSPACE_BYTES) return made;
    set_failure_aside(d);
    destroy(d->api, made);
    return NULL;
}

static bool try_heuristic(describer *d, void *graph, int mode, keel_dtype dtype, conv_plan *plan) {
    void *heuristic = create(d, DNN_HEURISTIC), *configs[MAX_ENGINES], *made = NULL;
    set(d, heuristic, DNN_HEURISTIC_GRAPH, DNN_AS_DESCRIPTOR, 1, &graph);
    set(d, heuristic, DNN_HEURISTIC_MODE, DNN_AS_HEURISTIC_MODE, 1, &mode);
    finalize(d, heuristic);
    for (int i = 0; i < MAX_ENGINES; i++) configs[i] = create(d, DNN_ENGINE_CONFIG);
    int64_t count = get(d, heuristic, DNN_HEURISTIC_RESULTS, DNN_AS_DESCRIPTOR, MAX_ENGINES, configs);
    for (int i = 0; i < MAX_ENGINES; i++) {
        if (!made && i < count && (made = try_engine(d, configs[i], dtype))) {
            keep(plan, configs[i]);
            keep(plan, made);
        } else {
            destroy(d->api, configs[i]);
        }
    }
    destroy(d->api, heuristic);
    set_failure_aside(d);
    return made != NULL;
}

keel_status conv_prepare(device_lease *lease, const ir_conv_attrs *attrs, const placement operands[3], conv_plan *plan,
                         keel_error *err) {
    describer d = {lease, &lease->context->api, KEEL_OK, err};
    void *graph = describe_graph(&d, attrs, operands, plan);
    KEEL_TRY(d.status);
    keel_dtype dtype = operands[INPUT].dtype;
    if (try_heuristic(&d, graph, DNN_HEURISTIC_A, dtype, plan) ||
        try_heuristic(&d, graph, DNN_HEURISTIC_FALLBACK, dtype, plan))
        return KEEL_OK;
    if (d.set_aside.status != KEEL_OK) return (*err = d.set_aside).status;
    return error_set(err, KEEL_ERROR_UNSUPPORTED, "cuDNN has no engine for this convolution");
}

keel_status conv_run(device_lease *lease, const conv_plan *plan, void *const addresses[3], keel_error *err) {
    describer d = {lease, &lease->context->api, KEEL_OK, err};
    void *pack = create(&d, DNN_VARIANT_PACK);
    set(&d, pack, DNN_PACK_IDS, DNN_AS_INT64, 3, (int64_t[]){RESULT + 1, INPUT + 1, WEIGHT + 1});
    set(&d, pack, DNN_PACK_POINTERS, DNN_AS_POINTER, 3, addresses);
    set(&d, pack, DNN_PACK_WORKSPACE, DNN_AS_POINTER, 1, &lease->workspace);
    finalize(&d, pack);
    lease->may_be_busy = true;
    if (d.status == KEEL_OK)
        d.status = CUDA_CALL(d.api, err, cudnnBackendExecute, lease->dnn, plan->descriptors[plan->count - 1], pack);
    destroy(d.api, pack);
    return d.status;
}

void conv_free(const cuda_api *api, conv_plan *plan) {
    while (plan->count > 0) destroy(api, plan->descriptors[--plan->count]);
}
