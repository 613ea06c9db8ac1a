#include "infer_job.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../platform.h"
#include "arrays/elements.h"
#include "datatypes.h"
#include "json_writer.h"
#include "memory.h"
#include "reply.h"

infer_job *infer_job_create(served_model *model, struct evbuffer *body) {
    infer_job *j = or_exit(malloc(sizeof *j));
    *j = (infer_job){.model = model, .body = evbuffer_new(), .reply = evbuffer_new(), .arrival = platform_clock()};
    evbuffer_add_buffer(j->body, body);
    return j;
}

void infer_job_free(infer_job *j) {
    memory_hold(&j->held_bytes, 0, 0);
    evbuffer_free(j->body);
    evbuffer_free(j->reply);
    request_free(&j->request);
    free(j->arguments);
    free(j);
}

void infer_job_refuse(infer_job *j, enum http_status status, const char *format, ...) {
    char message[sizeof(keel_error) + 256];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    size_t length = strlen(message);
    if (j->has_changed_state) snprintf(message + length, sizeof message - length, ". The run itself has taken effect");
    evbuffer_drain(j->reply, evbuffer_get_length(j->reply));
    j->reply_json_size = 0;
    json_write_error(j->reply, message);
    j->status = status;
    j->reply_coding = CODING_NONE;
}

void infer_job_hold(infer_job *j) {
    if (memory_hold(&j->held_bytes, j->request.input_bytes + evbuffer_get_length(j->reply), j->format.limit)) return;
    infer_job_refuse(j, STATUS_UNAVAILABLE, MEMORY_HELD_MESSAGE);
}

void infer_job_fail(infer_job *j, const keel_error *err) {
    enum http_status status = STATUS_INTERNAL;
    switch (err->status) {
    case KEEL_ERROR_USAGE:
    case KEEL_ERROR_FORMAT:
    case KEEL_ERROR_INPUT:
    case KEEL_ERROR_VALUE: status = STATUS_BAD_REQUEST; break;
    case KEEL_ERROR_CAPACITY:
    case KEEL_ERROR_MEMORY: status = STATUS_TOO_LARGE; break;
    case KEEL_ERROR_UNSUPPORTED: status = STATUS_UNSUPPORTED; break;
    case KEEL_ERROR_CANCELLED: status = STATUS_TIMED_OUT; break;
    default: break;
    }
    infer_job_refuse(j, status, "%s%s", err->message,
                     err->status == KEEL_ERROR_MEMORY ? ". --max-memory sets the server's limit" : "");
}

/* ---- Matching the inputs ---- */

/* A script that takes or gives more than tensors has no ports, and is called with values for its parameters. */
static bool takes_values(const keel_method *m) { return m->flags & KEEL_METHOD_NEEDS_VALUES; }
static size_t argument_count(const keel_method *m) { return takes_values(m) ? m->parameter_count : m->input_count; }

static const char *argument_name(const keel_method *m, size_t index) {
    return takes_values(m) ? m->parameters[index]->name : m->inputs[index]->name;
}

static keel_status find_argument(const keel_method *m, const char *name, size_t *index, keel_error *err) {
    for (*index = 0; *index < argument_count(m); ++*index) {
        if (strcmp(argument_name(m, *index), name) == 0) return KEEL_OK;
    }
    *index = position_in_name(name);
    if (*index < argument_count(m)) return KEEL_OK;
    fail(err, KEEL_ERROR_INPUT, "the model has no input '%s'. Its inputs are:", name);
    for (size_t i = 0; i < argument_count(m); i++)
        fail(err, KEEL_ERROR_INPUT, "%s%s %s", err->message, i > 0 ? "," : "", argument_name(m, i));
    return KEEL_ERROR_INPUT;
}

static keel_status match_inputs(infer_job *j, keel_error *err) {
    const request *r = &j->request;
    j->method = r->method ? NULL : j->model->method;
    if (!j->method && keel_model_find_method(j->model->model, r->method, &j->method, err) != KEEL_OK)
        return r->method ? err->status : fail(err, err->status, "%s, with the parameter \"method\"", err->message);

    const keel_method *m = j->method;
    j->arguments = or_exit(calloc(argument_count(m) + 1, sizeof(keel_tensor *)));
    for (named_tensor *input = r->inputs; input < r->inputs + r->input_count; input++) {
        size_t index;
        TRY(find_argument(m, input->name, &index, err));
        if (j->arguments[index])
            return fail(err, KEEL_ERROR_INPUT, "the input '%s' is given twice", argument_name(m, index));
        j->arguments[index] = &input->tensor;

        /* Some clients cannot send a tensor of rank 0. */
        bool is_number = !takes_values(m) && m->inputs[index]->flags & KEEL_PORT_NUMBER;
        if (is_number && array_count(&input->tensor) == 1) input->tensor.rank = 0;
    }
    for (size_t i = 0; i < argument_count(m); i++) {
        if (j->arguments[i] || (takes_values(m) && m->parameters[i]->default_value)) continue;
        return fail(err, KEEL_ERROR_INPUT, "the input '%s' is missing", argument_name(m, i));
    }
    return reply_check_wanted(r, m, err);
}

/* A body with no JSON is the bytes of the model's one input. This puts the JSON that says so before them. */
static void describe_raw_input(infer_job *j) {
    const keel_method *m = j->model->method;
    if (!m || m->input_count != 1 || m->inputs[0]->flags & KEEL_PORT_ANY_SHAPE || j->format.coding != CODING_NONE)
        return;
    const keel_port *port = m->inputs[0];
    size_t size = evbuffer_get_length(j->body);
    int64_t shape[KEEL_MAX_RANK], rest = (int64_t)(size / keel_dtype_size(port->dtype)), *open_size = NULL;
    for (int i = 0; i < port->rank; i++) {
        shape[i] = port->min_shape[i];
        if (shape[i] == port->max_shape[i]) {
            if (shape[i] > 0) rest /= shape[i];
        } else if (open_size) {
            return;
        } else {
            open_size = &shape[i];
        }
    }
    if (open_size) *open_size = rest;
    struct evbuffer *json = evbuffer_new();
    evbuffer_add_printf(json,
                        "{\"parameters\":{\"binary_data_output\":true},\"inputs\":[{\"name\":\"INPUT__0\",\"shape\":");
    json_write_sizes(json, shape, port->rank);
    evbuffer_add_printf(json, ",\"datatype\":\"%s\",\"parameters\":{\"binary_data_size\":%zu}}]}",
                        datatype_name(port->dtype), size);
    j->format.json_size = evbuffer_get_length(json);
    evbuffer_prepend_buffer(j->body, json);
    evbuffer_free(json);
}

void infer_job_read(infer_job *j) {
    if (j->format.json_size == 0) describe_raw_input(j);
    request_body body = j->format;
    body.size = evbuffer_get_length(j->body);
    body.bytes = (const char *)evbuffer_pullup(j->body, -1);
    keel_error err;
    keel_status status = request_read(&body, &j->request, &err);
    evbuffer_drain(j->body, body.size);
    if (status == KEEL_OK) status = match_inputs(j, &err);
    if (status == KEEL_OK) {
        infer_job_hold(j);
    } else {
        infer_job_fail(j, &err);
    }
    uint64_t wished = j->request.timeout_microseconds;
    if (wished > 0 && wished < (uint64_t)(j->deadline - j->arrival) / 1000)
        j->deadline = j->arrival + (int64_t)wished * 1000;
}

/* ---- Running ---- */

keel_run_options run_until(int64_t deadline) {
    int64_t left = deadline - platform_clock();
    return (keel_run_options){sizeof(keel_run_options), (double)(left > 0 ? left : 1) / NANOSECONDS_PER_SECOND};
}

static keel_status run_with_tensors(infer_job *j, keel_runner *runner, keel_error *err) {
    const keel_method *m = j->method;
    keel_tensor *inputs = or_exit(calloc(m->input_count + m->output_count + 1, sizeof *inputs));
    keel_tensor *outputs = inputs + m->input_count;
    for (size_t i = 0; i < m->input_count; i++) inputs[i] = *j->arguments[i];
    for (size_t i = 0; runner && i < m->output_count; i++) outputs[i].flags = KEEL_TENSOR_OWNED;
    keel_run_options limits = run_until(j->deadline);
    keel_status status =
        runner ? keel_runner_run_method(runner, m, inputs, m->input_count, outputs, m->output_count, &limits, err)
               : keel_method_run(m, inputs, m->input_count, outputs, m->output_count, &limits, err);
    j->run_end = platform_clock();
    j->has_changed_state = runner && status == KEEL_OK;
    if (status == KEEL_OK) reply_with_tensors(j, outputs);
    for (size_t i = 0; status == KEEL_OK && i < m->output_count; i++) keel_tensor_free(&outputs[i]);
    free(inputs);
    return status;
}

/* A list of tensors is sent as one tensor with a row for each. The result is one allocation, which starts at its
 * items. */
static keel_value list_of_rows(const keel_tensor *t) {
    size_t count = (size_t)t->shape[0];
    keel_value *items = or_exit(calloc(count + 1, sizeof(keel_value) + sizeof(keel_tensor)));
    keel_tensor *rows = (keel_tensor *)(items + count);
    for (size_t i = 0; i < count; i++) {
        rows[i] = (keel_tensor){(char *)t->data + i * (array_bytes(t) / count), t->dtype, t->rank - 1};
        memcpy(rows[i].shape, t->shape + 1, (size_t)rows[i].rank * sizeof *t->shape);
        items[i] = (keel_value){KEEL_VALUE_TENSOR, .tensor = &rows[i]};
    }
    return (keel_value){KEEL_VALUE_LIST, count, .items = items};
}

/* What does not fit the parameter stays a tensor, for the call to refuse. */
static keel_value value_for(const keel_parameter *parameter, const keel_tensor *t) {
    if (!t) return (keel_value){KEEL_VALUE_DEFAULT};
    if (strstr(parameter->type, "List[Tensor]") && t->rank > 0 && t->shape[0] <= REQUEST_MAX_TENSORS)
        return list_of_rows(t);
    if (strstr(parameter->type, "Tensor") || array_count(t) != 1) return (keel_value){KEEL_VALUE_TENSOR, .tensor = t};
    array_kind kind = array_kind_of(t->dtype);
    if (kind == ARRAY_OF_FLOATS) return (keel_value){KEEL_VALUE_FLOAT, .real = array_value_at(t, 0)};
    return (keel_value){kind == ARRAY_OF_BOOLS ? KEEL_VALUE_BOOL : KEEL_VALUE_INT, .integer = array_integer_at(t, 0)};
}

static keel_status run_with_values(infer_job *j, keel_runner *runner, keel_error *err) {
    const keel_method *m = j->method;
    keel_value *arguments = or_exit(calloc(m->parameter_count + 1, sizeof *arguments)), *result;
    for (size_t i = 0; i < m->parameter_count; i++) arguments[i] = value_for(m->parameters[i], j->arguments[i]);
    keel_run_options limits = run_until(j->deadline);
    keel_status status = runner ? keel_runner_call(runner, m, arguments, m->parameter_count, &result, &limits, err)
                                : keel_method_call(m, arguments, m->parameter_count, &result, &limits, err);
    j->run_end = platform_clock();
    j->has_changed_state = runner && status == KEEL_OK;
    if (status == KEEL_OK) reply_with_value(j, result);
    keel_value_free(result);
    for (size_t i = 0; i < m->parameter_count; i++) free((void *)arguments[i].items);
    free(arguments);
    return status;
}

bool infer_job_run(infer_job *j, keel_runner *runner) {
    j->run_start = j->run_end = platform_clock();
    if (j->run_start >= j->deadline) {
        infer_job_refuse_as_late(j);
        return false;
    }
    j->counts_as_run = true;
    keel_error err;
    if ((takes_values(j->method) ? run_with_values : run_with_tensors)(j, runner, &err) == KEEL_OK) return true;
    if (err.status == KEEL_ERROR_USAGE && !runner && keel_model_has_state(j->model->model)) {
        infer_job_refuse(j, STATUS_BAD_REQUEST, "the model has state, so the request needs the parameter sequence_id");
    } else {
        infer_job_fail(j, &err);
    }
    return false;
}
