/* What the library asks of the process that holds a PJRT plugin. Both are of one build, so structs pass as they are.
 *
 * A channel's memory holds one batch: its head, then commands, each followed by its payload. The commands are carried
 * out in order until one fails. The library chooses the id of each buffer and program, and never uses one twice, so a
 * batch can upload, run and download in one round trip. */
#ifndef KEEL_BACKENDS_PJRT_PROTOCOL_H
#define KEEL_BACKENDS_PJRT_PROTOCOL_H

#include <stdatomic.h>

#include "base/packages.h"
#include "base/shape.h"

#define PJRT_PROGRAM_NAME "keel-pjrt"

/* Never 0. Ids go up in steps, and the remainder tells their kind. */
typedef uintptr_t pjrt_id;
typedef enum pjrt_id_kind { ID_UPLOAD, ID_RESULT, ID_PROGRAM, PJRT_ID_STEP } pjrt_id_kind;

#define PJRT_MOST_RELEASES 256

typedef struct pjrt_batch {
    _Alignas(TENSOR_ALIGNMENT) size_t bytes; /* with this head */
    size_t release_count;
    pjrt_id releases[PJRT_MOST_RELEASES]; /* done before the commands; an unknown id is ignored */

    /* The answer. */
    atomic_bool is_done;      /* set even if the library has stopped waiting */
    bool has_taken_donations; /* a run failed, and an input that it was to overwrite is gone */
    keel_error outcome;
} pjrt_batch;

typedef enum pjrt_verb {
    PJRT_DO_OPEN,     /* the payload is a pjrt_opening */
    PJRT_DO_COMPILE,  /* StableHLO text, as program `id` */
    PJRT_DO_UPLOAD,   /* the contents of buffer `id` */
    PJRT_DO_DOWNLOAD, /* room for the contents of buffer `id` */
    PJRT_DO_EXECUTE   /* the ids of the arguments of program `id` */
} pjrt_verb;

typedef struct pjrt_command {
    _Alignas(TENSOR_ALIGNMENT) pjrt_verb verb;
    pjrt_id id;
    size_t payload_bytes;
    union {
        struct {
            int type; /* PJRT's */
            tensor_shape shape;
        } upload;
        struct {
            pjrt_id first_result;
            size_t result_count;
            bool keeps_inputs; /* even those that the program asks to have donated */
        } execute;
    };
} pjrt_command;

static inline size_t pjrt_command_bytes(size_t payload_bytes) {
    return sizeof(pjrt_command) + align_up(payload_bytes, TENSOR_ALIGNMENT);
}

typedef struct pjrt_opening {
    package_path plugin;
    int ordinal;
    bool takes_gpu_options;

    /* The answer. */
    char description[64];
    bool is_gpu;
} pjrt_opening;

#endif
