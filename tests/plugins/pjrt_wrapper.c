/* A PJRT plugin that passes calls on to XLA's CPU plugin. It refuses int64 dot products as TPUs have, fails a chosen
 * call, counts what is alive, and times the real plugin. The tests steer it through `wrapper`, with ctypes. */
#define _GNU_SOURCE

#include <dlfcn.h>
#include <pjrt_c_api.h>
#include <stdatomic.h>
#include <string.h>
#include <time.h>

#define EXPORTED __attribute__((visibility("default")))

EXPORTED struct {
    _Atomic(int64_t) calls_until_failure; /* the call that takes it to 0 fails */
    _Atomic(int64_t) live_objects;
    _Atomic(int64_t) nanoseconds_in_plugin;
    _Atomic(int64_t) major_version;
} wrapper;

static const PJRT_Api *real;
static PJRT_Api table;

struct PJRT_Error {
    PJRT_Error_Code code;
    const char *message;
};

static PJRT_Error injected = {PJRT_Error_Code_INTERNAL, "the test's failure"};
static PJRT_Error no_int64_dot = {PJRT_Error_Code_UNIMPLEMENTED, "no dot of s64 on this device"};

static bool is_ours(const PJRT_Error *error) { return error == &injected || error == &no_int64_dot; }

static PJRT_Error *counted(PJRT_Error *error, int64_t objects_if_none) {
    wrapper.live_objects += error ? 1 : objects_if_none;
    return error;
}

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (int64_t)time.tv_sec * 1000000000 + time.tv_nsec;
}

/* `objects` is how many more are alive after a success. A failure to destroy still destroys. */
#define WRAP(name, objects)                                        \
    static PJRT_Error *wrap_##name(PJRT_##name##_Args *args) {     \
        bool fails = --wrapper.calls_until_failure == 0;           \
        if (fails && (objects) >= 0) return counted(&injected, 0); \
        wrapper.nanoseconds_in_plugin -= now();                    \
        PJRT_Error *error = real->PJRT_##name(args);               \
        wrapper.nanoseconds_in_plugin += now();                    \
        error = counted(error, objects);                           \
        return fails && !error ? counted(&injected, 0) : error;    \
    }

static int64_t count_outputs(PJRT_LoadedExecutable *loaded) {
    PJRT_LoadedExecutable_GetExecutable_Args got = {sizeof got, .loaded_executable = loaded};
    real->PJRT_LoadedExecutable_GetExecutable(&got);
    PJRT_Executable_NumOutputs_Args outputs = {sizeof outputs, .executable = got.executable};
    real->PJRT_Executable_NumOutputs(&outputs);
    real->PJRT_Executable_Destroy(
        &(PJRT_Executable_Destroy_Args){sizeof(PJRT_Executable_Destroy_Args), NULL, got.executable});
    return (int64_t)outputs.num_outputs;
}

WRAP(Plugin_Initialize, 0)
WRAP(Client_Create, 1)
WRAP(Client_Destroy, -1)
WRAP(Client_PlatformName, 0)
WRAP(Client_AddressableDevices, 0)
WRAP(Client_Compile, 1)
WRAP(Client_BufferFromHostBuffer, 2)
WRAP(LoadedExecutable_Execute, 1)
WRAP(LoadedExecutable_Destroy, -1)
WRAP(Buffer_ToHostBuffer, 1)
WRAP(Buffer_IsDeleted, 0)
WRAP(Buffer_Destroy, -1)
WRAP(Event_Destroy, -1)

/* Work that fails has still ended. */
static PJRT_Error *await_event(PJRT_Event_Await_Args *args) {
    wrapper.nanoseconds_in_plugin -= now();
    PJRT_Error *error = real->PJRT_Event_Await(args);
    wrapper.nanoseconds_in_plugin += now();
    return counted(--wrapper.calls_until_failure == 0 && !error ? &injected : error, 0);
}

static PJRT_Error *execute(PJRT_LoadedExecutable_Execute_Args *args) {
    PJRT_Error *error = wrap_LoadedExecutable_Execute(args);
    wrapper.nanoseconds_in_plugin -= now();
    if (!error) wrapper.live_objects += count_outputs(args->executable);
    wrapper.nanoseconds_in_plugin += now();
    return error;
}

static PJRT_Error *compile(PJRT_Client_Compile_Args *args) {
    const char *end = args->program->code + args->program->code_size;
    for (const char *at = args->program->code; (at = memmem(at, (size_t)(end - at), "dot_general", 11)); at++) {
        const char *line_end = memchr(at, '\n', (size_t)(end - at));
        if (line_end && memcmp(line_end - 4, "i64>", 4) == 0) return counted(&no_int64_dot, 0);
    }
    return wrap_Client_Compile(args);
}

static void destroy_error(PJRT_Error_Destroy_Args *args) {
    wrapper.live_objects--;
    if (!is_ours(args->error)) real->PJRT_Error_Destroy(args);
}

static void error_message(PJRT_Error_Message_Args *args) {
    if (is_ours(args->error)) {
        args->message = args->error->message;
        args->message_size = strlen(args->message);
    } else {
        real->PJRT_Error_Message(args);
    }
}

static PJRT_Error *error_code(PJRT_Error_GetCode_Args *args) {
    if (!is_ours(args->error)) return real->PJRT_Error_GetCode(args);
    args->code = args->error->code;
    return NULL;
}

EXPORTED const PJRT_Api *GetPjrtApi(void);
const PJRT_Api *GetPjrtApi(void) {
    if (real) return &table;
    void *library = dlopen(REAL_PLUGIN, RTLD_NOW | RTLD_LOCAL);
    if (!library) return NULL;
    real = ((const PJRT_Api *(*)(void))dlsym(library, "GetPjrtApi"))();
    table = *real;
    table.pjrt_api_version.major_version = (int)wrapper.major_version;
    table.PJRT_Error_Destroy = destroy_error;
    table.PJRT_Error_Message = error_message;
    table.PJRT_Error_GetCode = error_code;
    table.PJRT_Plugin_Initialize = wrap_Plugin_Initialize;
    table.PJRT_Client_Create = wrap_Client_Create;
    table.PJRT_Client_Destroy = wrap_Client_Destroy;
    table.PJRT_Client_PlatformName = wrap_Client_PlatformName;
    table.PJRT_Client_AddressableDevices = wrap_Client_AddressableDevices;
    table.PJRT_Client_Compile = compile;
    table.PJRT_Client_BufferFromHostBuffer = wrap_Client_BufferFromHostBuffer;
    table.PJRT_LoadedExecutable_Execute = execute;
    table.PJRT_LoadedExecutable_Destroy = wrap_LoadedExecutable_Destroy;
    table.PJRT_Buffer_ToHostBuffer = wrap_Buffer_ToHostBuffer;
    table.PJRT_Buffer_IsDeleted = wrap_Buffer_IsDeleted;
    table.PJRT_Buffer_Destroy = wrap_Buffer_Destroy;
    table.PJRT_Event_Await = await_event;
    table.PJRT_Event_Destroy = wrap_Event_Destroy;
    return &table;
}
