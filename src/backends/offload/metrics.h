/* What all accelerators have done in this process, for models and the lazy device alike. The counts only grow.
 * Safe from any thread; nothing here allocates or can fail. */
#ifndef KEEL_BACKENDS_OFFLOAD_METRICS_H
#define KEEL_BACKENDS_OFFLOAD_METRICS_H

#include <stdatomic.h>

#include "base/macros.h"

typedef enum device_metric {
    DEVICE_COMPILES,
    DEVICE_EXECUTIONS,
    DEVICE_BYTES_UPLOADED,
    DEVICE_BYTES_DOWNLOADED,
    DEVICE_METRIC_COUNT
} device_metric;

/* Such as "device_compiles". */
const char *metrics_name(device_metric metric);
void metrics_add(device_metric metric, uint64_t amount);
uint64_t metrics_read(device_metric metric);

/* How many of an operator's primitives have run on the CPU in a device's place. It lasts as long as the process. */
typedef struct fallback_counter {
    char operator_name[88];
    _Atomic(uint64_t) count;
} fallback_counter;

fallback_counter *metrics_fallback_counter(const char *operator_name);

/* NULL past the last. */
const fallback_counter *metrics_fallback_at(size_t index);

#endif
