/* The server's limits. docs/serving.md explains each. */
#ifndef KEEL_CLI_SERVE_SETTINGS_H
#define KEEL_CLI_SERVE_SETTINGS_H

#include <stddef.h>
#include <stdint.h>

#define MEBIBYTE ((size_t)1 << 20)
#define NANOSECONDS_PER_SECOND 1000000000

/* A reply, and all the requests and replies that are held at once, may take these multiples of the largest body. */
#define REPLY_BODIES 8
#define HELD_BODIES 16

/* The limits that the command line sets. */
typedef struct serve_options {
    const char *host;
    int32_t port;
    int32_t batch, queue, connections, sequences;
    int32_t body_mebibytes, memory_mebibytes;
    double batch_wait_milliseconds, timeout_seconds, sequence_idle_seconds, transfer_seconds;
} serve_options;

#define SERVE_DEFAULTS                            \
    ((serve_options){.host = "127.0.0.1",         \
                     .port = 8000,                \
                     .batch = 1,                  \
                     .queue = 256,                \
                     .connections = 2048,         \
                     .sequences = 256,            \
                     .body_mebibytes = 64,        \
                     .memory_mebibytes = 4096,    \
                     .timeout_seconds = 60,       \
                     .sequence_idle_seconds = 60, \
                     .transfer_seconds = 20})

static inline size_t body_limit(const serve_options *o) { return (size_t)o->body_mebibytes * MEBIBYTE; }
static inline int64_t to_nanoseconds(double seconds) { return (int64_t)(seconds * NANOSECONDS_PER_SECOND); }

#endif
