/* A PJRT plugin that computes nothing: each result is its program's first argument, repeated to fill it. It starts at
 * once and is clean under the sanitizers, which XLA is not. */
#define _GNU_SOURCE

#include <pjrt_c_api.h>
#include <stdlib.h>
#include <string.h>

#define MOST_RESULTS 16

struct PJRT_Buffer {
    size_t bytes;
    bool is_deleted;
    char data[];
};

struct PJRT_LoadedExecutable {
    size_t result_count, result_bytes[MOST_RESULTS];
    uint64_t donated; /* a bit for each argument */
};

static PJRT_Error *succeed(void *args) {
    (void)args;
    return NULL;
}

static PJRT_Buffer *make_buffer(size_t bytes) {
    PJRT_Buffer *buffer = calloc(1, sizeof *buffer + bytes);
    if (!buffer) abort();
    buffer->bytes = bytes;
    return buffer;
}

static PJRT_Error *platform_name(PJRT_Client_PlatformName_Args *args) {
    args->platform_name = "echo";
    args->platform_name_size = 4;
    return NULL;
}

static PJRT_Error *list_devices(PJRT_Client_AddressableDevices_Args *args) {
    static PJRT_Device *const devices[1];
    args->addressable_devices = devices;
    args->num_addressable_devices = 1;
    return NULL;
}

/* The signature has one argument on each line, and then "-> (tensor<8xf32>, tensor<1xi64>) {". */
static PJRT_Error *compile(PJRT_Client_Compile_Args *args) {
    PJRT_LoadedExecutable *made = args->executable = calloc(1, sizeof *made);
    char *text = strndup(args->program->code, args->program->code_size), *rest = NULL;
    if (!made || !text) abort();
    char *line = strtok_r(text, "\n", &rest);
    for (int argument = 0; !strstr(line, "-> ("); line = strtok_r(NULL, "\n", &rest)) {
        if (strstr(line, "aliasing_output")) made->donated |= (uint64_t)1 << argument;
        argument += strchr(line, '%') != NULL;
    }
    for (char *type = line; (type = strstr(type, "tensor<")) && made->result_count < MOST_RESULTS;) {
        size_t count = strtoul(type + strlen("tensor<"), &type, 10);
        size_t bits = strtoul(type + strcspn(type, "0123456789"), &type, 10);
        made->result_bytes[made->result_count++] = count * ((bits + 7) / 8);
    }
    free(text);
    return NULL;
}

static PJRT_Error *upload(PJRT_Client_BufferFromHostBuffer_Args *args) {
    size_t bytes = args->type == PJRT_Buffer_Type_S64 ? 8 : 4; /* the tests' models have no other types */
    for (size_t axis = 0; axis < args->num_dims; axis++) bytes *= (size_t)args->dims[axis];
    args->buffer = make_buffer(bytes);
    memcpy(args->buffer->data, args->data, bytes);
    return NULL;
}

static PJRT_Error *download(PJRT_Buffer_ToHostBuffer_Args *args) {
    if (args->src->is_deleted || args->dst_size != args->src->bytes) abort();
    memcpy(args->dst, args->src->data, args->dst_size);
    return NULL;
}

static PJRT_Error *execute(PJRT_LoadedExecutable_Execute_Args *args) {
    PJRT_Buffer *const *arguments = args->argument_lists[0];
    for (size_t i = 0; i < args->executable->result_count; i++) {
        PJRT_Buffer *result = args->output_lists[0][i] = make_buffer(args->executable->result_bytes[i]);
        for (size_t done = 0; done < result->bytes; done += arguments[0]->bytes) {
            size_t left = result->bytes - done;
            memcpy(result->data + done, arguments[0]->data, left < arguments[0]->bytes ? left : arguments[0]->bytes);
        }
    }
    for (size_t i = 0; i < args->num_args; i++) {
        bool is_donated = args->executable->donated >> i & 1 && args->options->num_non_donatable_input_indices == 0;
        if (is_donated) arguments[i]->is_deleted = true;
    }
    return NULL;
}

static PJRT_Error *is_deleted(PJRT_Buffer_IsDeleted_Args *args) {
    args->is_deleted = args->buffer->is_deleted;
    return NULL;
}

static PJRT_Error *destroy_buffer(PJRT_Buffer_Destroy_Args *args) {
    free(args->buffer);
    return NULL;
}

static PJRT_Error *destroy_executable(PJRT_LoadedExecutable_Destroy_Args *args) {
    free(args->executable);
    return NULL;
}

#define SUCCEEDS(name) .PJRT_##name = (PJRT_##name *)succeed

__attribute__((visibility("default"))) const PJRT_Api *GetPjrtApi(void);
const PJRT_Api *GetPjrtApi(void) {
    static const PJRT_Api table = {sizeof table,
                                   .pjrt_api_version = {.minor_version = PJRT_API_MINOR},
                                   SUCCEEDS(Plugin_Initialize),
                                   SUCCEEDS(Client_Create),
                                   SUCCEEDS(Event_Await),
                                   SUCCEEDS(Event_Destroy),
                                   .PJRT_Client_PlatformName = platform_name,
                                   .PJRT_Client_AddressableDevices = list_devices,
                                   .PJRT_Client_Compile = compile,
                                   .PJRT_Client_BufferFromHostBuffer = upload,
                                   .PJRT_Buffer_ToHostBuffer = download,
                                   .PJRT_LoadedExecutable_Execute = execute,
                                   .PJRT_Buffer_IsDeleted = is_deleted,
                                   .PJRT_Buffer_Destroy = destroy_buffer,
                                   .PJRT_LoadedExecutable_Destroy = destroy_executable};
    return &table;
}
