#include "backends/pjrt/child/api.h"

#include "base/shared_library.h"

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

keel_status pjrt_load(const char *path, const pjrt_api **out, keel_error *err) {
    shared_library *library;
    KEEL_TRY(shared_library_open(path, LIBRARY_UNTIL_EXIT, &library, err));
    shared_function get_api = shared_library_find(library, "GetPjrtApi");
    shared_library_close(library);
    *out = get_api ? ((const pjrt_api *(*)(void))get_api)() : NULL;
    if (!*out) return error_set(err, KEEL_ERROR_DEVICE, "'%s' is not a PJRT plugin: it offers no GetPjrtApi", path);
    KEEL_TRY(check_api(*out, path, err));
    if (pjrt_call(*out, PJRT_INITIALIZE, &(pjrt_head){sizeof(pjrt_head)}, err) == KEEL_OK) return KEEL_OK;
    return error_context(err, "the PJRT plugin '%s' did not start", path);
}
