#include "describe.h"

#include <inttypes.h>
#include <string.h>

#include "datatypes.h"
#include "json_writer.h"

#define ANY_SIZE (-1)

/* The protocol and Triton's configuration spell a tensor differently. */
typedef struct spelling {
    const char *inputs, *outputs, *datatype, *shape;
} spelling;

static const spelling protocol = {"inputs", "outputs", "datatype\":\"", "shape"};
static const spelling configuration = {"input", "output", "data_type\":\"TYPE_", "dims"};

static void open_named(struct evbuffer *to, size_t index, const char *name) {
    evbuffer_add_printf(to, "%s{\"name\":", index > 0 ? "," : "");
    json_write_string(to, name);
}

/* A script fixes neither dtype nor rank, but the protocol has no word for that. */
static void write_port(struct evbuffer *to, const spelling *words, size_t index, const keel_port *port) {
    int64_t shape[KEEL_MAX_RANK] = {ANY_SIZE};
    for (int i = 0; i < port->rank; i++)
        shape[i] = port->min_shape[i] == port->max_shape[i] ? port->min_shape[i] : ANY_SIZE;
    const char *datatype = datatype_name(port->dtype);
    open_named(to, index, port->name);
    evbuffer_add_printf(to, ",\"%s%s\",\"%s\":", words->datatype, datatype ? datatype : "FP32", words->shape);
    json_write_sizes(to, shape, port->flags & KEEL_PORT_ANY_SHAPE ? 1 : port->rank);
    evbuffer_add(to, "}", 1);
}

static keel_port port_of_parameter(const keel_parameter *p) {
    keel_dtype number = strstr(p->type, "int") ? KEEL_INT64 : strstr(p->type, "bool") ? KEEL_BOOL : KEEL_FLOAT64;
    return strstr(p->type, "Tensor") ? (keel_port){p->name, .flags = KEEL_PORT_ANY_SHAPE}
                                     : (keel_port){p->name, number};
}

static void write_ports(struct evbuffer *to, const spelling *words, const keel_method *method) {
    const keel_method none = {0}, *m = method ? method : &none;
    evbuffer_add_printf(to, ",\"platform\":\"%s\",\"%s\":[",
                        m->flags & KEEL_METHOD_SCRIPT ? "pytorch_torchscript" : "pytorch_export", words->inputs);
    for (size_t i = 0; i < m->input_count; i++) write_port(to, words, i, m->inputs[i]);
    for (size_t i = 0; m->flags & KEEL_METHOD_NEEDS_VALUES && i < m->parameter_count; i++) {
        keel_port port = port_of_parameter(m->parameters[i]);
        write_port(to, words, i, &port);
    }
    evbuffer_add_printf(to, "],\"%s\":[", words->outputs);
    for (size_t i = 0; i < m->output_count; i++) write_port(to, words, i, m->outputs[i]);
    evbuffer_add_printf(to, "]}");
}

void describe_server(struct evbuffer *to) {
    evbuffer_add_printf(to,
                        "{\"name\":\"keel\",\"version\":\"%s\",\"extensions\":[\"binary_tensor_data\",\"sequence\","
                        "\"model_configuration\"]}",
                        keel_version());
}

void describe_model(struct evbuffer *to, const served_model *m) {
    open_named(to, 0, m->name);
    evbuffer_add_printf(to, ",\"versions\":[\"%s\"]", m->version);
    write_ports(to, &protocol, m->method);
}

/* A max_batch_size of 0 says that the shapes include their first axis. */
void describe_configuration(struct evbuffer *to, const served_model *m) {
    open_named(to, 0, m->name);
    evbuffer_add_printf(to, ",\"backend\":\"keel\",\"max_batch_size\":0");
    if (m->method && m->method->flags & KEEL_METHOD_USES_STATE) evbuffer_add_printf(to, ",\"sequence_batching\":{}");
    write_ports(to, &configuration, m->method);
}

void describe_repository(struct evbuffer *to, const catalog *c) {
    evbuffer_add(to, "[", 1);
    for (size_t i = 0; i < c->count; i++) {
        open_named(to, i, c->models[i].name);
        evbuffer_add_printf(to, ",\"version\":\"%s\",\"state\":\"READY\"}", c->models[i].version);
    }
    evbuffer_add(to, "]", 1);
}

/* ---- Metrics. They have Triton's names, which dashboards and autoscalers know. ---- */

typedef struct metric {
    const char *name, *type, *help;
    uint64_t value;
} metric;

#define MODEL_METRICS 8

static metric metric_of(const model_metrics *m, size_t index) {
    const metric all[MODEL_METRICS] = {
        {"nv_inference_request_success", "counter", "Requests that were answered", m->successes},
        {"nv_inference_request_failure", "counter", "Requests that failed or were refused", m->failures},
        {"nv_inference_count", "counter", "Rows in the requests that were answered", m->rows},
        {"nv_inference_exec_count", "counter", "Runs of the model, of which a batch is one", m->runs},
        {"nv_inference_pending_request_count", "gauge", "Requests that are waiting or running", m->pending},
        {"nv_inference_request_duration_us", "counter", "Time from arrival to answer",
         (uint64_t)m->request_nanoseconds / 1000},
        {"nv_inference_queue_duration_us", "counter", "Time from arrival to the run",
         (uint64_t)m->queue_nanoseconds / 1000},
        {"nv_inference_compute_infer_duration_us", "counter", "Time in the model",
         (uint64_t)m->run_nanoseconds / 1000}};
    return all[index];
}

static void write_heading(struct evbuffer *to, metric m) {
    evbuffer_add_printf(to, "# HELP %s %s\n# TYPE %s %s\n", m.name, m.help, m.name, m.type);
}

void describe_metrics(struct evbuffer *to, const catalog *c, size_t connections, size_t sequences) {
    for (size_t index = 0; index < MODEL_METRICS; index++) {
        for (const served_model *m = c->models; m < c->models + c->count; m++) {
            metric one = metric_of(&m->metrics, index);
            if (m == c->models) write_heading(to, one);
            evbuffer_add_printf(to, "%s{model=", one.name);
            write_label(to, m->name);
            evbuffer_add_printf(to, ",version=\"%s\"} %" PRIu64 "\n", m->version, one.value);
        }
    }
    const metric own[] = {{"keel_connections", "gauge", "Open connections", connections},
                          {"keel_sequences", "gauge", "Open sequences", sequences}};
    for (size_t i = 0; i < LENGTH_OF(own); i++) {
        write_heading(to, own[i]);
        evbuffer_add_printf(to, "%s %" PRIu64 "\n", own[i].name, own[i].value);
    }
}
