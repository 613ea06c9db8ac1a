/* A PJRT plugin that passes calls on to another. It refuses int64 dot products as TPUs have, fails a chosen call in a
 * chosen way, counts what is alive, logs what it is given, and times the other plugin. See pjrt_controls.h. */
#define _GNU_SOURCE

#include <dlfcn.h>
#include <inttypes.h>
#include <pjrt_c_api.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <time.h>

#include "pjrt_controls.h"

static pjrt_controls *controls;
static FILE *log_file; /* or NULL */
static const PJRT_Api *real;
static PJRT_Api table;

struct PJRT_Error {
    PJRT_Error_Code code;
    const char *message;
};

static PJRT_Error injected = {PJRT_Error_Code_INTERNAL, LAST_WORDS};
static PJRT_Error no_int64_dot = {PJRT_Error_Code_UNIMPLEMENTED, "no dot of s64 on this device"};
static PJRT_Error no_room = {PJRT_Error_Code_RESOURCE_EXHAUSTED, "no room for a copy"};

static bool is_ours(const PJRT_Error *error) {
    return error == &injected || error == &no_int64_dot || error == &no_room;
}

static PJRT_Error *counted(PJRT_Error *error, int64_t objects_if_none) {
    controls->live_objects += error ? 1 : objects_if_none;
    return error;
}

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (int64_t)time.tv_sec * 1000000000 + time.tv_nsec;
}

/* As Abseil does it: after some chatter, and before more addresses than an error has room for. */
static void fail_a_check(void) {
    for (int line = 0; line < 4000; line++) fputs("I0000 00:00:01.0 1 chatter.cc:1] All is well\n", stderr);
    fputs("F0000 00:00:02.0 1 wrapper.cc:1] Check failed: " LAST_WORDS "\n*** Check failure stack trace: ***\n",
          stderr);
    for (int line = 0; line < 200; line++) fputs("    @     0x7f0123456789  (unknown)\n", stderr);
    abort();
}

/* Whether this call is to return an error. It may do worse. */
static bool fails(void) {
    static atomic_bool is_deadlocked;
    bool is_due = --controls->calls_until_failure == 0;
    if (is_due && controls->failure == DEADLOCKS) is_deadlocked = true;
    while (is_deadlocked) pause();
    if (!is_due) return false;
    pjrt_failure failure = (pjrt_failure)controls->failure;
    if (failure == ABORTS) fail_a_check();
    if (failure != RETURNS_ERROR) printf(LAST_WORDS);
    if (failure == SEGFAULTS) signal(SIGSEGV, SIG_DFL); /* instead of a sanitizer's report */
    if (failure == SEGFAULTS || failure == IS_KILLED) raise(failure == SEGFAULTS ? SIGSEGV : SIGKILL);
    if (failure == EXITS) _exit(0);
    for (int number = 4; failure == WRITES_STRAY_BYTES && number < 32; number++) send(number, "?", 1, MSG_NOSIGNAL);
    while (controls->failure == HANGS || controls->failure == WRITES_STRAY_BYTES) usleep(2000);
    return failure == RETURNS_ERROR;
}

/* `objects` is how many more are alive after a success. A failure to destroy still destroys. */
#define WRAP(name, objects)                                             \
    static PJRT_Error *wrap_##name(PJRT_##name##_Args *args) {          \
        bool is_failure = fails();                                      \
        if (is_failure && (objects) >= 0) return counted(&injected, 0); \
        int64_t start = now();                                          \
        PJRT_Error *error = real->PJRT_##name(args);                    \
        controls->nanoseconds_in_plugin += now() - start;               \
        error = counted(error, objects);                                \
        return is_failure && !error ? counted(&injected, 0) : error;    \
    }

WRAP(Plugin_Initialize, 0)
WRAP(Client_Create, 0)
WRAP(Client_PlatformName, 0)
WRAP(Client_AddressableDevices, 0)
WRAP(Client_Compile, 1)
WRAP(Client_BufferFromHostBuffer, args->done_with_host_buffer ? 2 : 1)
WRAP(LoadedExecutable_Execute, args->device_complete_events[0] ? 1 : 0)
WRAP(LoadedExecutable_Destroy, -1)
WRAP(Buffer_ToHostBuffer, args->event ? 1 : 0)
WRAP(Buffer_IsDeleted, 0)
WRAP(Buffer_Destroy, -1)
WRAP(Event_Destroy, -1)

/* Work that fails has still ended. */
static PJRT_Error *await_event(PJRT_Event_Await_Args *args) {
    int64_t start = now();
    PJRT_Error *error = real->PJRT_Event_Await(args);
    controls->nanoseconds_in_plugin += now() - start;
    return counted(fails() && !error ? &injected : error, 0);
}

static PJRT_Error *create_client(PJRT_Client_Create_Args *args) {
    for (size_t i = 0; log_file && i < args->num_options; i++) {
        const PJRT_NamedValue *option = &args->create_options[i];
        double value = option->type == PJRT_NamedValue_kBool ? option->bool_value
                       : option->type == PJRT_NamedValue_kFloat
                           ? option->float_value
                           : (double)option->int64_array_value[option->value_size - 1];
        fprintf(log_file, "option %.*s=%g\n", (int)option->name_size, option->name, value);
    }
    args->num_options = 0;
    return wrap_Client_Create(args);
}

static PJRT_Error *name_platform(PJRT_Client_PlatformName_Args *args) {
    PJRT_Error *error = wrap_Client_PlatformName(args);
    if (controls->platform[0]) args->platform_name_size = strlen(args->platform_name = controls->platform);
    return error;
}

static PJRT_Error *upload(PJRT_Client_BufferFromHostBuffer_Args *args) {
    if (log_file) {
        fputs("upload", log_file);
        for (size_t axis = 0; axis < args->num_dims; axis++) fprintf(log_file, " %" PRId64, args->dims[axis]);
        fputs("\n", log_file);
    }
    return wrap_Client_BufferFromHostBuffer(args);
}

/* Keel's list of results ends with a NULL. */
static PJRT_Error *execute(PJRT_LoadedExecutable_Execute_Args *args) {
    if (controls->lacks_room_for_copies && args->options->num_non_donatable_input_indices > 0)
        return counted(&no_room, 0);
    PJRT_Error *error = wrap_LoadedExecutable_Execute(args);
    for (PJRT_Buffer **result = args->output_lists[0]; !error && *result; result++) controls->live_objects++;
    return error;
}

static PJRT_Error *compile(PJRT_Client_Compile_Args *args) {
    const char *end = args->program->code + args->program->code_size;
    if (log_file) fwrite(args->program->code, 1, args->program->code_size, log_file);
    controls->compilations++;
    usleep((useconds_t)controls->compile_milliseconds * 1000);
    for (const char *at = args->program->code; (at = memmem(at, (size_t)(end - at), "dot_general", 11)); at++) {
        const char *line_end = memchr(at, '\n', (size_t)(end - at));
        if (line_end && memcmp(line_end - 4, "i64>", 4) == 0) return counted(&no_int64_dot, 0);
    }
    return wrap_Client_Compile(args);
}

static void destroy_error(PJRT_Error_Destroy_Args *args) {
    controls->live_objects--;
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

static bool read_controls(void) {
    Dl_info self;
    if (!dladdr(&table, &self) || !(controls = map_controls(self.dli_fname))) return false;
    controls->live_objects = controls->compilations = 0;
    controls->process_id = getpid();
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    char path[4200];
    snprintf(path, sizeof path, "%s" LOG_SUFFIX, self.dli_fname);
    if (access(path, F_OK) == 0 && (log_file = fopen(path, "ae"))) setvbuf(log_file, NULL, _IONBF, 0);
    return true;
}

__attribute__((visibility("default"))) const PJRT_Api *GetPjrtApi(void);
const PJRT_Api *GetPjrtApi(void) {
    void *library = read_controls() ? dlopen(controls->inner_plugin, RTLD_NOW | RTLD_LOCAL) : NULL;
    if (!library) return NULL;
    real = ((const PJRT_Api *(*)(void))dlsym(library, "GetPjrtApi"))();
    table = *real;
    table.pjrt_api_version.major_version = (int)controls->major_version;
    table.PJRT_Error_Destroy = destroy_error;
    table.PJRT_Error_Message = error_message;
    table.PJRT_Error_GetCode = error_code;
    table.PJRT_Plugin_Initialize = wrap_Plugin_Initialize;
    table.PJRT_Client_Create = create_client;
    table.PJRT_Client_PlatformName = name_platform;
    table.PJRT_Client_AddressableDevices = wrap_Client_AddressableDevices;
    table.PJRT_Client_Compile = compile;
    table.PJRT_Client_BufferFromHostBuffer = upload;
    table.PJRT_LoadedExecutable_Execute = execute;
    table.PJRT_LoadedExecutable_Destroy = wrap_LoadedExecutable_Destroy;
    table.PJRT_Buffer_ToHostBuffer = wrap_Buffer_ToHostBuffer;
    table.PJRT_Buffer_IsDeleted = wrap_Buffer_IsDeleted;
    table.PJRT_Buffer_Destroy = wrap_Buffer_Destroy;
    table.PJRT_Event_Await = await_event;
    table.PJRT_Event_Destroy = wrap_Event_Destroy;
    return &table;
}
