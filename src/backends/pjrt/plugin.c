#include "backends/pjrt/plugin.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/platform.h"
#include "base/shared_library.h"

#define GOOGLE_PCI_VENDOR 0x1ae0

typedef struct known_plugin {
    const char *name, *package, *files[3];
} known_plugin;

static const known_plugin known_plugins[] = {
    {"cpu", "xla-cpu-pjrt", {"xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so"}},
    {"cuda",
     "xla-cuda13-pjrt",
     {"xla_plugins/xla_cuda13_pjrt/xla_gpu_pjrt.so", "jax_plugins/xla_cuda13/xla_cuda_plugin.so",
      "jax_plugins/xla_cuda12/xla_cuda_plugin.so"}},
    {"tpu", "libtpu", {"libtpu/libtpu.so"}}};

static keel_status find_known(const known_plugin *plugin, package_path *out, keel_error *err) {
    for (size_t i = 0; i < COUNT_OF(plugin->files) && plugin->files[i]; i++) {
        if (packages_find(plugin->files[i], out)) return KEEL_OK;
    }
    return error_set(err, KEEL_ERROR_DEVICE,
                     "the PJRT plugin '%s' was not found; install the Python package %s, and outside Python put its "
                     "site-packages folder in " PACKAGE_PATH_VARIABLE ", or give the plugin's path",
                     plugin->name, plugin->package);
}

static keel_status guard_libtpu(const char *path, keel_error *err) {
    const char *slash = strrchr(path, '/');
    if (!strstr(slash ? slash : path, "libtpu")) return KEEL_OK;
    if (!platform_has_pci_vendor(GOOGLE_PCI_VENDOR)) {
        return error_set(err, KEEL_ERROR_DEVICE, "'%s' was not loaded, because this machine has no TPU", path);
    }
    if (getenv("TPU_SKIP_MDS_QUERY")) return KEEL_OK;
    return error_set(err, KEEL_ERROR_DEVICE,
                     "'%s' was not loaded, because it would query a cloud metadata server; set TPU_SKIP_MDS_QUERY=1, "
                     "and give the TPU's topology in the environment",
                     path);
}

keel_status pjrt_locate(const char *name, package_path *out, keel_error *err) {
    if (!name || !*name) {
        return error_set(err, KEEL_ERROR_DEVICE, "the device 'pjrt' needs a plugin, as in pjrt:cpu or pjrt:<path>");
    }
    for (size_t i = 0; i < COUNT_OF(known_plugins); i++) {
        if (strcmp(name, known_plugins[i].name) != 0) continue;
        KEEL_TRY(find_known(&known_plugins[i], out, err));
        return guard_libtpu(out->text, err);
    }
    if ((size_t)snprintf(out->text, sizeof out->text, "%s", name) >= sizeof out->text) {
        return error_set(err, KEEL_ERROR_DEVICE, "the plugin's path is too long");
    }
    return guard_libtpu(name, err);
}

/* ---- Calls ---- */

static const char *function_name(pjrt_function function) {
#define PJRT_NAME(enumerator, name, position) [enumerator] = #name,
    static const char *const names[PJRT_FUNCTION_LIMIT] = {PJRT_FUNCTIONS(PJRT_NAME)};
    return names[function];
}

/* The two functions on errors that return nothing. */
static void call_void(const pjrt_api *api, pjrt_function function, void *args) {
    ((void (*)(void *))(shared_function)api->functions[function])(args);
}

static void destroy_error(const pjrt_api *api, void *error) {
    if (error) call_void(api, PJRT_ERROR_DESTROY, &(pjrt_object_args){PJRT_HEAD(pjrt_object_args, object), error});
}

keel_status pjrt_call(const pjrt_api *api, pjrt_function function, void *args, keel_error *err) {
    void *error = api->functions[function](args);
    if (!error) return KEEL_OK;
    pjrt_error_code_args kind = {PJRT_HEAD(pjrt_error_code_args, code), error};
    destroy_error(api, api->functions[PJRT_ERROR_CODE](&kind));
    keel_status status = kind.code == PJRT_RESOURCE_EXHAUSTED ? KEEL_ERROR_MEMORY : KEEL_ERROR_DEVICE;
    if (kind.code == PJRT_UNIMPLEMENTED && function == PJRT_COMPILE) status = KEEL_ERROR_UNSUPPORTED;
    pjrt_text_args message = {PJRT_HEAD(pjrt_text_args, length), error, ""};
    call_void(api, PJRT_ERROR_MESSAGE, &message);
    error_set(err, status, "%s failed: %.*s", function_name(function),
              (int)min_size(message.length, sizeof err->message), message.text);
    destroy_error(api, error);
    return status;
}

void pjrt_destroy(const pjrt_api *api, pjrt_function function, void *object) {
    if (object)
        destroy_error(api, api->functions[function](&(pjrt_object_args){PJRT_HEAD(pjrt_object_args, object), object}));
}

keel_status pjrt_await(const pjrt_api *api, void *event, keel_error *err) {
    if (!event) return KEEL_OK;
    keel_status status =
        pjrt_call(api, PJRT_EVENT_AWAIT, &(pjrt_object_args){PJRT_HEAD(pjrt_object_args, object), event}, err);
    pjrt_destroy(api, PJRT_EVENT_DESTROY, event);
    return status;
}

/* ---- Loading ---- */

static keel_status check_api(const pjrt_api *api, const char *path, keel_error *err) {
    if (api->major_version != PJRT_MAJOR_VERSION || api->minor_version < PJRT_OLDEST_MINOR_VERSION) {
        return error_set(err, KEEL_ERROR_DEVICE,
                         "'%s' has version %d.%d of the PJRT API, but Keel needs %d.%d or a later %d.x", path,
                         api->major_version, api->minor_version, PJRT_MAJOR_VERSION, PJRT_OLDEST_MINOR_VERSION,
                         PJRT_MAJOR_VERSION);
    }
    for (pjrt_function function = 0; function < PJRT_FUNCTION_LIMIT; function++) {
        if (!function_name(function) || (api->head.struct_size >= sizeof *api && api->functions[function])) continue;
        return error_set(err, KEEL_ERROR_DEVICE, "the PJRT plugin '%s' lacks %s", path, function_name(function));
    }
    return KEEL_OK;
}

/* A plugin is initialised once, whatever it is named, and lasts as long as the process. */
typedef struct started_plugin {
    const pjrt_api *api;
    keel_error failure;
    struct started_plugin *next;
} started_plugin;

static started_plugin *started_plugins;

static keel_status start(const pjrt_api *api, keel_error *err) {
    started_plugin *plugin = started_plugins;
    while (plugin && plugin->api != api) plugin = plugin->next;
    if (!plugin) {
        plugin = malloc(sizeof *plugin);
        if (!plugin) return error_no_memory(err, "a plugin");
        *plugin = (started_plugin){.api = api, .next = started_plugins};
        started_plugins = plugin;
        plugin->failure.status = pjrt_call(api, PJRT_INITIALIZE, &(pjrt_head){sizeof(pjrt_head)}, &plugin->failure);
    }
    if (plugin->failure.status != KEEL_OK) *err = plugin->failure;
    return plugin->failure.status;
}

keel_status pjrt_load(const char *path, const pjrt_api **out, keel_error *err) {
    shared_library *library;
    KEEL_TRY(shared_library_open(path, LIBRARY_UNTIL_EXIT, &library, err));
    shared_function get_api = shared_library_find(library, "GetPjrtApi");
    shared_library_close(library);
    *out = get_api ? ((const pjrt_api *(*)(void))get_api)() : NULL;
    if (!*out) return error_set(err, KEEL_ERROR_DEVICE, "'%s' is not a PJRT plugin: it offers no GetPjrtApi", path);
    KEEL_TRY(check_api(*out, path, err));
    return start(*out, err) == KEEL_OK ? KEEL_OK : error_context(err, "the PJRT plugin '%s' did not start", path);
}
