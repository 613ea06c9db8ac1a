/* The plugin's client, and the device that was asked for. It is immutable once open, and safe from any thread. */
#ifndef KEEL_BACKENDS_PJRT_CHILD_CLIENT_H
#define KEEL_BACKENDS_PJRT_CHILD_CLIENT_H

#include "backends/pjrt/child/api.h"
#include "backends/pjrt/protocol.h"

typedef struct pjrt_client {
    const pjrt_api *api;
    void *handle, *device;
    bool is_default_device;
} pjrt_client;

/* Fills in the opening's answer. A client lasts as long as its process. */
KEEL_MUST_CHECK keel_status client_open(pjrt_client *client, pjrt_opening *opening, keel_error *err);

KEEL_MUST_CHECK keel_status client_compile(const pjrt_client *client, const char *code, size_t length,
                                           void **executable, keel_error *err);

#endif
