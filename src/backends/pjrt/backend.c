/* Every call waits for its work, so nothing is pending between them, and a lease is just the client. */
#include "backends/pjrt/backend.h"

#include <stdio.h>
#include <stdlib.h>

#include "backends/pjrt/plugin.h"
#include "backends/stablehlo/emit.h"

/* PJRT cannot say what an executable holds, so the plan cache gets an estimate from the length of its source. */
#define EXECUTABLE_BYTES_PER_CHARACTER 8
#define EXECUTABLE_LEAST_BYTES ((size_t)128 << 10)

typedef struct pjrt_client {
    device_context head;
    const pjrt_api *api;
    void *handle, *device;
} pjrt_client;

typedef struct pjrt_program {
    device_program head;
    heap *heap;
    void *executable;
    size_t argument_count, result_count;
    int *arguments;  /* the input that each is */
    int *overwrites; /* for each result */
} pjrt_program;

/* ---- The client ---- */

static keel_status locate(const char *argument, char *description, size_t size, keel_error *err) {
    package_path path;
    KEEL_TRY(pjrt_locate(argument, &path, err));
    snprintf(description, size, "%.*s", (int)size - 1, path.text);
    return KEEL_OK;
}

static keel_status describe_client(pjrt_client *client, keel_error *err) {
    pjrt_devices_args devices = {PJRT_HEAD(pjrt_devices_args, count), client->handle};
    KEEL_TRY(pjrt_call(client->api, PJRT_DEVICES, &devices, err));
    if (devices.count == 0) return error_set(err, KEEL_ERROR_DEVICE, "the PJRT plugin has no device");
    client->device = devices.devices[0];
    pjrt_text_args platform = {PJRT_HEAD(pjrt_text_args, length), client->handle};
    KEEL_TRY(pjrt_call(client->api, PJRT_PLATFORM_NAME, &platform, err));
    snprintf(client->head.description, sizeof client->head.description, "XLA's %.*s, PJRT %d.%d",
             (int)min_size(platform.length, 20), platform.text, client->api->major_version, client->api->minor_version);
    return KEEL_OK;
}

static void close_client(device_context *context) {
    pjrt_client *client = (pjrt_client *)context;
    pjrt_destroy(client->api, PJRT_CLIENT_DESTROY, client->handle);
    free(client);
}

static keel_status open_client(const char *argument, device_context **out, keel_error *err) {
    package_path path;
    const pjrt_api *api;
    KEEL_TRY(pjrt_locate(argument, &path, err));
    KEEL_TRY(pjrt_load(path.text, &api, err));
    pjrt_client *client = calloc(1, sizeof *client);
    if (!client) return error_no_memory(err, "a device");
    client->api = api;
    pjrt_client_create_args created = {PJRT_HEAD(pjrt_client_create_args, unused_callbacks)};
    keel_status status = pjrt_call(api, PJRT_CLIENT_CREATE, &created, err);
    if (status == KEEL_OK) {
        client->handle = created.client;
        status = describe_client(client, err);
    }
    if (status != KEEL_OK) close_client(&client->head);
    if (status == KEEL_OK) *out = &client->head;
    return status;
}

/* ---- Programs ---- */

static bool supports(const device_context *context, const ir_node *node) {
    (void)context;
    return stablehlo_supports(node);
}

/* A CompileOptionsProto. XLA aborts without the counts of one replica and one partition. The two flags are set to
 * false, or it would skip roundings to half types, and lose NaN in a maximum. */
#define FLAG_OFF(lengths, name) "\x3A" lengths name "\x12\x02\x10\x00"
static const char compile_options_proto[] =
    "\x1A\x04\x20\x01\x28\x01" FLAG_OFF("\x20\x0A\x1A", "xla_allow_excess_precision")
        FLAG_OFF("\x21\x0A\x1B", "xla_cpu_enable_fast_min_max");

static pjrt_program *create_program(const device_graph *part) {
    const ir_graph *graph = part->graph;
    size_t input_count = (size_t)graph->input_count;
    pjrt_program *program =
        heap_alloc_zeroed(part->heap, 1, sizeof *program + (input_count + graph->result_count) * sizeof(int));
    if (!program) return NULL;
    *program =
        (pjrt_program){.heap = part->heap, .result_count = graph->result_count, .arguments = (int *)(program + 1)};
    program->overwrites = program->arguments + input_count;
    for (size_t i = 0; i < graph->result_count; i++) program->overwrites[i] = graph->results[i].overwrites;
    for (size_t id = 0; id < graph->node_count; id++) {
        if (graph->nodes[id]->op == IR_INPUT) program->arguments[*graph->nodes[id]->attrs.index] = true;
    }
    for (int i = 0; i < graph->input_count; i++) {
        if (program->arguments[i]) program->arguments[program->argument_count++] = i;
    }
    return program;
}

static keel_status compile_text(pjrt_client *client, const device_graph *part, const text *code, device_program **out,
                                keel_error *err) {
    pjrt_program *program = create_program(part);
    if (!program) return error_no_memory(err, "a plan");
    pjrt_source source = {PJRT_HEAD(pjrt_source, format_size), text_string(code), code->length, "mlir", 4};
    pjrt_compile_args args = {PJRT_HEAD(pjrt_compile_args, executable), client->handle, &source, compile_options_proto,
                              sizeof compile_options_proto - 1};
    keel_status status = pjrt_call(client->api, PJRT_COMPILE, &args, err);
    if (status != KEEL_OK) {
        heap_free(part->heap, program);
        return status;
    }
    program->executable = args.executable;
    program->head.held_bytes = EXECUTABLE_LEAST_BYTES + EXECUTABLE_BYTES_PER_CHARACTER * code->length;
    *out = &program->head;
    return KEEL_OK;
}

static keel_status compile(device_context *context, const device_graph *part, device_program **out, keel_error *err) {
    text code = text_make(part->heap);
    keel_status status = stablehlo_emit(part->graph, &code, err);
    if (status == KEEL_OK) status = compile_text((pjrt_client *)context, part, &code, out, err);
    text_free(&code);
    return status;
}

static void release_program(device_context *context, device_program *head) {
    pjrt_program *program = (pjrt_program *)head;
    pjrt_destroy(((pjrt_client *)context)->api, PJRT_EXECUTABLE_DESTROY, program->executable);
    heap_free(program->heap, program);
}

/* ---- Buffers ---- */

static void replace_handle(const pjrt_client *client, device_buffer *buffer, void *handle) {
    pjrt_destroy(client->api, PJRT_BUFFER_DESTROY, buffer->handle);
    buffer->handle = handle;
}

static void release_buffer(device_context *context, device_buffer *buffer) {
    replace_handle((pjrt_client *)context, buffer, NULL);
}

static keel_status begin(device_context *context, cancellation cancel, device_lease **out, keel_error *err) {
    (void)cancel, (void)err;
    *out = (device_lease *)context;
    return KEEL_OK;
}

static void end(device_lease *lease) { (void)lease; }

static keel_status upload(device_lease *lease, device_buffer *to, const void *from, keel_error *err) {
    int type = dtype_row_of(to->dtype)->pjrt;
    const pjrt_client *client = (const pjrt_client *)lease;
    pjrt_upload_args args = {PJRT_HEAD(pjrt_upload_args, buffer), client->handle,          from, type, &to->count, 1,
                             .semantics = PJRT_COPY_DURING_CALL,  .device = client->device};
    KEEL_TRY(pjrt_call(client->api, PJRT_UPLOAD, &args, err));
    replace_handle(client, to, args.buffer);
    return pjrt_await(client->api, args.done, err);
}

static keel_status download(device_lease *lease, void *to, const device_buffer *from, keel_error *err) {
    const pjrt_client *client = (const pjrt_client *)lease;
    pjrt_download_args args = {PJRT_HEAD(pjrt_download_args, done), from->handle, NULL, to, device_buffer_bytes(from)};
    KEEL_TRY(pjrt_call(client->api, PJRT_DOWNLOAD, &args, err));
    return pjrt_await(client->api, args.done, err);
}

/* ---- Running ---- */

static keel_status execute(const pjrt_client *client, const pjrt_program *program, void *const *arguments,
                           void **results, keel_error *err) {
    void *done = NULL;
    pjrt_execute_options options = {PJRT_HEAD(pjrt_execute_options, unused)};
    pjrt_execute_args args = {PJRT_HEAD(pjrt_execute_args, device),
                              program->executable,
                              &options,
                              &arguments,
                              1,
                              program->argument_count,
                              &results,
                              &done,
                              client->device};
    KEEL_TRY(pjrt_call(client->api, PJRT_EXECUTE, &args, err));
    keel_status status = pjrt_await(client->api, done, err);
    for (size_t i = 0; status != KEEL_OK && i < program->result_count; i++) {
        pjrt_destroy(client->api, PJRT_BUFFER_DESTROY, results[i]);
    }
    return status;
}

static bool has_taken_donations(const pjrt_client *client, const pjrt_program *program, device_buffer *const *inputs) {
    for (size_t i = 0; i < program->result_count; i++) {
        if (program->overwrites[i] == IR_NO_INPUT || !inputs[program->overwrites[i]]->handle) continue;
        pjrt_is_deleted_args args = {PJRT_HEAD(pjrt_is_deleted_args, is_deleted),
                                     inputs[program->overwrites[i]]->handle};
        keel_error unknown;
        if (pjrt_call(client->api, PJRT_BUFFER_IS_DELETED, &args, &unknown) != KEEL_OK || args.is_deleted) return true;
    }
    return false;
}

static keel_status run(device_lease *lease, const device_program *head, device_buffer *const *inputs,
                       device_buffer *const *outputs, bool *has_written, keel_error *err) {
    const pjrt_client *client = (const pjrt_client *)lease;
    const pjrt_program *program = (const pjrt_program *)head;
    void **handles = heap_alloc_zeroed(program->heap, program->argument_count + program->result_count, sizeof(void *));
    if (!handles) return error_no_memory(err, "a run's buffers");
    void **results = handles + program->argument_count;
    for (size_t i = 0; i < program->argument_count; i++) handles[i] = inputs[program->arguments[i]]->handle;
    keel_status status = execute(client, program, handles, results, err);
    if (status != KEEL_OK) *has_written |= has_taken_donations(client, program, inputs);
    for (size_t i = 0; status == KEEL_OK && i < program->result_count; i++) {
        int overwrites = program->overwrites[i];
        replace_handle(client, overwrites == IR_NO_INPUT ? *outputs++ : inputs[overwrites], results[i]);
    }
    heap_free(program->heap, handles);
    return status;
}

const accelerator pjrt_accelerator = {.name = "pjrt",
                                      .locate = locate,
                                      .open = open_client,
                                      .close = close_client,
                                      .supports = supports,
                                      .compile = compile,
                                      .release_program = release_program,
                                      .release_buffer = release_buffer,
                                      .begin = begin,
                                      .end = end,
                                      .upload = upload,
                                      .download = download,
                                      .run = run};
