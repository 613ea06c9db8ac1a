/* Constants on a device: each is uploaded once, and shared by all of a model's plans. One thread at a time for
 * a plan's holds. */
#ifndef KEEL_BACKENDS_OFFLOAD_WEIGHTS_H
#define KEEL_BACKENDS_OFFLOAD_WEIGHTS_H

#include "backends/offload/shared_device.h"

/* The weights that one plan uses. The struct is empty if only its first three fields are set. */
typedef struct weight_holds {
    shared_device *device;
    constant_store *store;
    uint64_t generation; /* of the device */
    heap_buffer list;
    size_t count;
} weight_holds;

/* Finds or uploads an IR_CONSTANT node's contents. The buffer lasts until the holds are freed. */
KEEL_MUST_CHECK keel_status weight_hold(weight_holds *holds, ir_value constant, cancellation cancel,
                                        device_buffer **out, keel_error *err);

void weight_holds_free(weight_holds *holds);

#endif
