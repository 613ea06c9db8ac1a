/* The few parts of PJRT's C API that Keel uses, under its own names. A test compares them with a plugin's header.
 * Each call takes one struct, whose `struct_size` is the offset just past its last field. */
#ifndef KEEL_BACKENDS_PJRT_CHILD_ABI_H
#define KEEL_BACKENDS_PJRT_CHILD_ABI_H

#include "base/macros.h"

#define PJRT_MAJOR_VERSION 0
#define PJRT_OLDEST_MINOR_VERSION 54 /* older plugins want structs of exactly their own size */

/* X(enumerator, PJRT's name, position among the table's functions). */
#define PJRT_FUNCTIONS(X)                                         \
    X(PJRT_ERROR_DESTROY, PJRT_Error_Destroy, 0)                  \
    X(PJRT_ERROR_MESSAGE, PJRT_Error_Message, 1)                  \
    X(PJRT_ERROR_CODE, PJRT_Error_GetCode, 2)                     \
    X(PJRT_INITIALIZE, PJRT_Plugin_Initialize, 3)                 \
    X(PJRT_EVENT_DESTROY, PJRT_Event_Destroy, 5)                  \
    X(PJRT_EVENT_AWAIT, PJRT_Event_Await, 8)                      \
    X(PJRT_CLIENT_CREATE, PJRT_Client_Create, 10)                 \
    X(PJRT_PLATFORM_NAME, PJRT_Client_PlatformName, 12)           \
    X(PJRT_DEVICES, PJRT_Client_AddressableDevices, 16)           \
    X(PJRT_COMPILE, PJRT_Client_Compile, 20)                      \
    X(PJRT_UPLOAD, PJRT_Client_BufferFromHostBuffer, 22)          \
    X(PJRT_EXECUTABLE_DESTROY, PJRT_LoadedExecutable_Destroy, 50) \
    X(PJRT_EXECUTE, PJRT_LoadedExecutable_Execute, 55)            \
    X(PJRT_BUFFER_DESTROY, PJRT_Buffer_Destroy, 58)               \
    X(PJRT_BUFFER_IS_DELETED, PJRT_Buffer_IsDeleted, 68)          \
    X(PJRT_DOWNLOAD, PJRT_Buffer_ToHostBuffer, 70)

#define PJRT_ENUMERATOR(enumerator, name, position) enumerator = (position),
typedef enum pjrt_function { PJRT_FUNCTIONS(PJRT_ENUMERATOR) PJRT_FUNCTION_LIMIT } pjrt_function;
#undef PJRT_ENUMERATOR

typedef struct pjrt_head {
    size_t struct_size;
    void *extensions;
} pjrt_head;

#define PJRT_HEAD(type, last) \
    { offsetof(type, last) + sizeof(((type *)0)->last), NULL }

typedef struct pjrt_api {
    pjrt_head head, version_head;
    int major_version, minor_version;
    void *(*functions[PJRT_FUNCTION_LIMIT])(void *args); /* each returns an error to be destroyed, or NULL */
} pjrt_api;

enum { PJRT_RESOURCE_EXHAUSTED = 8, PJRT_UNIMPLEMENTED = 12 };

enum { PJRT_COPY_DURING_CALL = 0 };

/* For awaiting an event, and for destroying anything. */
typedef struct pjrt_object_args {
    pjrt_head head;
    void *object;
} pjrt_object_args;

/* For an error's message, and a client's platform name. */
typedef struct pjrt_text_args {
    pjrt_head head;
    void *object;
    const char *text;
    size_t length;
} pjrt_text_args;

typedef struct pjrt_error_code_args {
    pjrt_head head;
    void *error;
    int code;
} pjrt_error_code_args;

enum { PJRT_VALUE_INT64_LIST = 2, PJRT_VALUE_FLOAT = 3, PJRT_VALUE_BOOL = 4 };

typedef struct pjrt_named_value {
    pjrt_head head;
    const char *name;
    size_t name_length;
    int type;
    union {
        const int64_t *integers;
        float real;
        bool boolean;
    };
    size_t count; /* 1 for a scalar */
} pjrt_named_value;

typedef struct pjrt_client_create_args {
    pjrt_head head;
    const pjrt_named_value *options;
    size_t option_count;
    void *unused_store[4];
    void *client;
    void *unused_callbacks[2];
} pjrt_client_create_args;

typedef struct pjrt_devices_args {
    pjrt_head head;
    void *client;
    void *const *devices;
    size_t count;
} pjrt_devices_args;

typedef struct pjrt_source {
    pjrt_head head;
    const char *code;
    size_t code_size;
    const char *format;
    size_t format_size;
} pjrt_source;

typedef struct pjrt_compile_args {
    pjrt_head head;
    void *client;
    const pjrt_source *source;
    const char *options;
    size_t options_size;
    void *executable;
} pjrt_compile_args;

typedef struct pjrt_upload_args {
    pjrt_head head;
    void *client;
    const void *data;
    int type;
    const int64_t *dims;
    size_t rank;
    void *unused_strides[2];
    int semantics;
    void *device;
    void *unused_placement[2];
    void *done;
    void *buffer;
} pjrt_upload_args;

typedef struct pjrt_execute_options {
    pjrt_head head;
    void *unused[5];
    const int64_t *kept_inputs; /* the positions of arguments that must not be donated */
    size_t kept_count;
    void *unused_later[5];
} pjrt_execute_options;

typedef struct pjrt_execute_args {
    pjrt_head head;
    void *executable;
    pjrt_execute_options *options;
    void *const *const *arguments; /* this and `results` have a list for each device */
    size_t device_count, argument_count;
    void **const *results;
    void **done;
    void *device;
} pjrt_execute_args;

typedef struct pjrt_is_deleted_args {
    pjrt_head head;
    void *buffer;
    bool is_deleted;
} pjrt_is_deleted_args;

typedef struct pjrt_download_args {
    pjrt_head head;
    void *buffer;
    void *unused_layout;
    void *to;
    size_t bytes;
    void *done;
} pjrt_download_args;

#endif
