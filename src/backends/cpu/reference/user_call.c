/* IR_CALL: the one place where a user's code runs. What it writes to is a copy, so its failure changes no state. */
#include <inttypes.h>
#include <string.h>

#include "backends/cpu/reference/kernels.h"
#include "backends/stash.h"
#include "ir/call.h"

typedef struct call_params {
    const ir_call_attrs *attrs;
    const keel_tensor *results; /* as expected, with no data */
    const keel_tensor *inputs;  /* likewise */
    int input_count;
    const char *const *keywords;
    size_t values_at, inputs_at, given_at; /* in scratch memory */
} call_params;

typedef struct invocation {
    keel_call public; /* comes first, so that its functions can find the whole struct */
    const cpu_call *call;
    bool *is_given; /* for each result of a whole call */
    keel_status status;
} invocation;

static size_t bytes_of(const keel_tensor *tensor) {
    tensor_shape shape = tensor_shape_of(tensor);
    return (size_t)shape_count(&shape) * keel_dtype_size(tensor->dtype);
}

static void *result_at(const cpu_call *call, size_t index) {
    return index == 0 ? call->output : call->later_outputs[index - 1];
}

/* ---- Outputs ---- */

static keel_status check_result(const cpu_call *call, size_t index, const keel_tensor *given) {
    const call_params *p = call->params;
    size_t written = (size_t)p->attrs->written_count, count = (size_t)p->attrs->result_count;
    if (!given) return error_set(call->err, KEEL_ERROR_OPERATOR, "the operator gave no output %zu", index - written);
    if (index >= (p->attrs->has_more_results ? IR_CALL_MAX_RESULTS : count)) {
        return error_set(call->err, KEEL_ERROR_OPERATOR,
                         "the operator gave an output %zu, but the model expects only %zu", index - written,
                         count - written);
    }
    if (index >= count || p->results[index].dtype == KEEL_NO_DTYPE) return KEEL_OK;

    tensor_shape shape = tensor_shape_of(given), expected = tensor_shape_of(&p->results[index]);
    for (int axis = 0; axis < expected.rank && axis < shape.rank; axis++) {
        if (expected.dims[axis] == IR_CALL_UNKNOWN) expected.dims[axis] = shape.dims[axis];
    }
    if (given->dtype == p->results[index].dtype && shape_equal(&shape, &expected)) return KEEL_OK;
    return error_set(call->err, KEEL_ERROR_OPERATOR, "the operator's output %zu is %s%s, but the model expects %s%s",
                     index - written, keel_dtype_name(given->dtype), shape_format(&shape).text,
                     keel_dtype_name(p->results[index].dtype), shape_format(&expected).text);
}

static void *place_result(invocation *in, size_t index, const keel_tensor *type) {
    const cpu_call *call = in->call;
    if (((const call_params *)call->params)->attrs->part == IR_CALL_WHOLE) {
        in->is_given[index] = true;
        return result_at(call, index);
    }
    void *data = stash_put(call->stash, index, type);
    if (!data) in->status = error_no_memory(call->err, "an operator's output");
    return data;
}

static keel_status set_error(keel_call *public, const char *message) {
    invocation *in = (invocation *)public;
    if (in->status != KEEL_OK) return in->status;
    return in->status = error_set(in->call->err, KEEL_ERROR_OPERATOR, "%s", message ? message : "the operator failed");
}

static void *give_output(keel_call *public, size_t index, keel_dtype dtype, int32_t rank, const int64_t *shape) {
    invocation *in = (invocation *)public;
    keel_tensor type = {.dtype = dtype, .rank = rank};
    bool is_valid = dtype_is_valid(dtype) && rank >= 0 && rank <= KEEL_MAX_RANK && (shape || rank == 0);
    for (int axis = 0; is_valid && axis < rank; axis++) type.shape[axis] = shape[axis];
    tensor_shape sizes = is_valid ? tensor_shape_of(&type) : SCALAR_SHAPE;
    if (!is_valid || !shape_is_valid(&sizes) || index >= IR_CALL_MAX_RESULTS) {
        set_error(public, "the operator gave an output whose index, dtype, rank or shape is out of range");
    }
    index += (size_t)((const call_params *)in->call->params)->attrs->written_count;
    if (in->status == KEEL_OK) in->status = check_result(in->call, index, &type);
    return in->status == KEEL_OK ? place_result(in, index, &type) : NULL;
}

/* ---- Arguments ---- */

static keel_value number_in(const keel_tensor *input, keel_value_kind kind) {
    const double *parts = input->data;
    if (kind == KEEL_VALUE_COMPLEX) return (keel_value){kind, .real = parts[0], .imaginary = parts[1]};
    if (kind == KEEL_VALUE_FLOAT) return (keel_value){kind, .real = parts[0]};
    return (keel_value){kind, .integer = scalar_load(input->data, input->dtype).i};
}

static void unpack_values(const ir_call_attrs *attrs, const keel_tensor *inputs, keel_value *values) {
    for (int64_t i = 0; i < attrs->value_count; i++) {
        const ir_call_value *packed = &ir_call_values(attrs)[i];
        keel_value *value = &values[i];
        *value = (keel_value){(keel_value_kind)packed->kind, (size_t)packed->count};
        if (value->kind == KEEL_VALUE_TENSOR) {
            value->tensor = &inputs[packed->input];
        } else if (value->kind == KEEL_VALUE_LIST) {
            value->items = values + packed->integer;
        } else if (value->kind == KEEL_VALUE_STRING) {
            value->string = ir_call_text(attrs) + packed->integer;
        } else if (packed->input != IR_NO_INPUT) {
            *value = number_in(&inputs[packed->input], value->kind);
        } else {
            *value = (keel_value){value->kind, 0, packed->integer, packed->real, packed->imaginary};
        }
    }
}

static keel_status bind_inputs(invocation *in, keel_tensor *inputs) {
    const call_params *p = in->call->params;
    for (int i = 0; i < p->input_count; i++) {
        inputs[i] = p->inputs[i];
        inputs[i].data = (void *)in->call->inputs[i];
        if (i >= p->attrs->written_count) continue;
        void *copy = place_result(in, (size_t)i, &inputs[i]);
        if (!copy) return in->status;
        inputs[i].data = memcpy(copy, inputs[i].data, bytes_of(&inputs[i]));
    }
    return KEEL_OK;
}

/* ---- The parts of a call ---- */

static keel_status invoke(const cpu_call *call) {
    const call_params *p = call->params;
    const ir_call_attrs *attrs = p->attrs;
    keel_value *values = (keel_value *)((char *)call->scratch + p->values_at);
    keel_tensor *inputs = (keel_tensor *)((char *)call->scratch + p->inputs_at);
    invocation in = {{attrs->callee->context, values, p->keywords, (size_t)attrs->argument_count,
                      p->results + attrs->written_count, (size_t)(attrs->result_count - attrs->written_count),
                      give_output, set_error},
                     call,
                     memset((char *)call->scratch + p->given_at, 0, (size_t)attrs->result_count)};
    if (attrs->part == IR_CALL_BEGIN) stash_clear(call->stash);
    KEEL_TRY(bind_inputs(&in, inputs));
    unpack_values(attrs, inputs, values);

    /* The rest of the run must not inherit a floating-point mode that the operator sets. */
    float_mode ours;
    float_mode_enter(&ours);
    if (attrs->callee->run(&in.public) != KEEL_OK) set_error(&in.public, NULL);
    float_mode_leave(&ours);
    KEEL_TRY(in.status);
    for (size_t i = 0; attrs->part == IR_CALL_WHOLE && i < (size_t)attrs->result_count; i++) {
        if (!in.is_given[i]) return check_result(call, i, NULL);
    }
    return KEEL_OK;
}

static keel_status answer(const cpu_call *call) {
    const ir_call_attrs *attrs = ((const call_params *)call->params)->attrs;
    int64_t *out = call->output;
    *out = (int64_t)call->stash->count;
    if (attrs->asked_axis == IR_CALL_ASK_COUNT) return KEEL_OK;
    const keel_tensor *result = stash_get(call->stash, (size_t)attrs->asked_result);
    if (!result) return check_result(call, (size_t)attrs->asked_result, NULL);
    *out = attrs->asked_axis == IR_CALL_ASK_TYPE ? (int64_t)result->dtype * IR_CALL_RANKS + result->rank
                                                 : result->shape[attrs->asked_axis];
    return KEEL_OK;
}

/* Every size is known by now, so this also finds those that should have been equal. */
static keel_status finish(const cpu_call *call) {
    for (size_t i = 0; i < (size_t)((const call_params *)call->params)->attrs->result_count; i++) {
        const keel_tensor *result = stash_get(call->stash, i);
        KEEL_TRY(check_result(call, i, result));
        memcpy(result_at(call, i), result->data, result->capacity);
    }
    return KEEL_OK;
}

static keel_status run_call(const cpu_call *call) {
    int64_t part = ((const call_params *)call->params)->attrs->part;
    if (part == IR_CALL_FINISH) return finish(call);
    if (part != IR_CALL_ASK) KEEL_TRY(invoke(call));
    return part == IR_CALL_WHOLE ? KEEL_OK : answer(call);
}

/* ---- Planning ---- */

static bool choose_call(const cpu_site *site, cpu_layout_request *request) {
    for (int i = 0; i < site->input_count; i++) {
        request->inputs[i] = (cpu_input_request){.relayout = true, .order = order_row_major()};
    }
    return true;
}

static keel_tensor describe(int64_t dtype, int64_t rank, const int64_t *dims) {
    keel_tensor tensor = {.dtype = (keel_dtype)max_i64(dtype, KEEL_NO_DTYPE), .rank = (int32_t)max_i64(rank, 0)};
    for (int axis = 0; axis < tensor.rank; axis++) tensor.shape[axis] = dims[axis];
    return tensor;
}

static bool prepare_call(const cpu_site *site, region *memory, cpu_prepared *out) {
    const ir_call_attrs *attrs = site->attrs.call;
    keel_tensor *results = REGION_NEW(memory, keel_tensor, (size_t)attrs->result_count);
    keel_tensor *inputs = REGION_NEW(memory, keel_tensor, (size_t)site->input_count);
    const char **keywords = REGION_NEW(memory, const char *, (size_t)attrs->argument_count);
    if (!results || !inputs || !keywords) return false;
    for (int64_t i = 0; i < attrs->result_count; i++) {
        const ir_call_type *type = &ir_call_types(attrs)[i];
        results[i] = describe(type->dtype, type->rank, type->dims);
    }
    for (int64_t i = 0; i < attrs->value_count; i++) {
        const ir_call_value *value = &ir_call_values(attrs)[i];
        if (i < attrs->argument_count) keywords[i] = value->keyword;
        if (value->input == IR_NO_INPUT) continue;
        const tensor_shape *shape = &site->inputs[value->input].layout.shape;
        inputs[value->input] =
            describe(value->integer, shape->rank - dtype_is_complex((keel_dtype)value->integer), shape->dims);
        inputs[value->input].flags = value->input < attrs->written_count ? 0 : KEEL_TENSOR_READ_ONLY;
    }
    call_params p = {attrs, results, inputs, site->input_count, keywords};
    p.values_at = reserve_scratch(out, (size_t)attrs->value_count * sizeof(keel_value));
    p.inputs_at = reserve_scratch(out, (size_t)site->input_count * sizeof(keel_tensor));
    p.given_at = reserve_scratch(out, (size_t)attrs->result_count + 1);
    return reference_keep(memory, &p, sizeof p, out);
}

const cpu_kernel reference_call_kernel = {"user's operator", IR_CALL, choose_call, prepare_call, run_call, NULL};
