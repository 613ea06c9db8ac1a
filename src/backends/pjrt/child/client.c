#include "backends/pjrt/child/client.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

static pjrt_named_value option_named(const char *name, int type) {
    return (pjrt_named_value){PJRT_HEAD(pjrt_named_value, count), name, strlen(name), type, .count = 1};
}

/* JAX reads these variables in Python, and the plugin does not. But XLA's users know them, and its own messages name
 * them. */
static keel_status read_memory_settings(bool *preallocates, float *fraction, keel_error *err) {
    const char *preallocate = getenv("XLA_PYTHON_CLIENT_PREALLOCATE");
    *preallocates = preallocate && *preallocate && !strchr("fF0", *preallocate);
    *fraction = *preallocates ? 0.75f : 1;
    static const char *const names[] = {"XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const char *value = getenv(names[i]);
        if (!value || !*value) continue;
        char *end;
        *fraction = strtof(value, &end);
        if (*end == '\0' && *fraction > 0) continue;
        return error_set(err, KEEL_ERROR_DEVICE, "%s must be a positive number, but is '%s'", names[i], value);
    }
    return KEEL_OK;
}

/* By default XLA's GPU plugin takes three quarters of every GPU at once, and can never have more. */
static keel_status create_client(pjrt_client *client, const pjrt_opening *opening, keel_error *err) {
    pjrt_client_create_args args = {PJRT_HEAD(pjrt_client_create_args, unused_callbacks)};
    int64_t ordinal = opening->ordinal;
    pjrt_named_value options[] = {option_named("preallocate", PJRT_VALUE_BOOL),
                                  option_named("memory_fraction", PJRT_VALUE_FLOAT),
                                  option_named("visible_devices", PJRT_VALUE_INT64_LIST)};
    if (opening->takes_gpu_options) {
        KEEL_TRY(read_memory_settings(&options[0].boolean, &options[1].real, err));
        options[2].integers = &ordinal;
        args.options = options;
        args.option_count = COUNT_OF(options);
    }
    KEEL_TRY(pjrt_call(client->api, PJRT_CLIENT_CREATE, &args, err));
    client->handle = args.client;
    return KEEL_OK;
}

static keel_status choose_device(pjrt_client *client, const pjrt_opening *opening, keel_error *err) {
    pjrt_devices_args args = {PJRT_HEAD(pjrt_devices_args, count), client->handle};
    KEEL_TRY(pjrt_call(client->api, PJRT_DEVICES, &args, err));
    size_t index = opening->takes_gpu_options ? 0 : (size_t)opening->ordinal;
    if (index >= args.count) {
        return error_set(err, KEEL_ERROR_DEVICE, "the PJRT plugin has no device %d: it offers %zu", opening->ordinal,
                         args.count);
    }
    client->device = args.devices[index];
    client->is_default_device = index == 0;
    return KEEL_OK;
}

keel_status client_open(pjrt_client *client, pjrt_opening *opening, keel_error *err) {
    KEEL_TRY(pjrt_load(opening->plugin.text, &client->api, err));
    KEEL_TRY(create_client(client, opening, err));
    KEEL_TRY(choose_device(client, opening, err));
    pjrt_text_args platform = {PJRT_HEAD(pjrt_text_args, length), client->handle};
    KEEL_TRY(pjrt_call(client->api, PJRT_PLATFORM_NAME, &platform, err));
    snprintf(opening->description, sizeof opening->description, "XLA's %.*s, PJRT %d.%d",
             (int)min_size(platform.length, 20), platform.text, client->api->major_version, client->api->minor_version);
    static const char *const gpus[] = {"cuda", "rocm", "gpu"};
    for (size_t i = 0; i < COUNT_OF(gpus); i++) opening->is_gpu |= span_equals(platform.text, platform.length, gpus[i]);
    return KEEL_OK;
}

/* A CompileOptionsProto. XLA aborts without the counts of one replica and one partition. The two flags are set to
 * false, or it would skip roundings to half types, and lose NaN in a maximum. The last field makes an executable that
 * runs on any device, and is left off for the default one. */
#define FLAG_OFF(lengths, name) "\x3A" lengths name "\x12\x02\x10\x00"
#define IS_PORTABLE "\x20\x01"
static const char options_proto[] = "\x1A\x04\x20\x01\x28\x01" FLAG_OFF("\x20\x0A\x1A", "xla_allow_excess_precision")
    FLAG_OFF("\x21\x0A\x1B", "xla_cpu_enable_fast_min_max") IS_PORTABLE;

keel_status client_compile(const pjrt_client *client, const char *code, size_t length, void **executable,
                           keel_error *err) {
    pjrt_source source = {PJRT_HEAD(pjrt_source, format_size), code, length, "mlir", 4};
    size_t options_size = sizeof options_proto - (client->is_default_device ? sizeof IS_PORTABLE : 1);
    pjrt_compile_args args = {PJRT_HEAD(pjrt_compile_args, executable), client->handle, &source, options_proto,
                              options_size};
    KEEL_TRY(pjrt_call(client->api, PJRT_COMPILE, &args, err));
    *executable = args.executable;
    return KEEL_OK;
}
