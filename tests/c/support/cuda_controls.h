/* What a test sees of the CUDA stand-ins, which export one of these as `stand_in`. */
#ifndef KEEL_TESTS_SUPPORT_CUDA_CONTROLS_H
#define KEEL_TESTS_SUPPORT_CUDA_CONTROLS_H

#include <stdbool.h>
#include <stdint.h>

typedef struct cuda_controls {
    _Atomic(int64_t) calls_until_failure; /* the call that takes it to 0 fails; a release fails after releasing */
    _Atomic(int64_t) live_objects, handles_made, kernel_launches, graph_launches, bytes_copied, default_stream_waits;
    _Atomic(int64_t) tf32_choices, real_plans;
    int64_t architecture; /* 0 is 90 */
    const char *failed_call;
    bool is_refused_by_cudnn;
} cuda_controls;

#endif
