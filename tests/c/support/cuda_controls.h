/* What a test sees of the CUDA stand-ins, which export one of these as `stand_in`. */
#ifndef KEEL_TESTS_SUPPORT_CUDA_CONTROLS_H
#define KEEL_TESTS_SUPPORT_CUDA_CONTROLS_H

#include <stdbool.h>
#include <stdint.h>

typedef struct cuda_controls {
    _Atomic(int64_t) calls_until_failure; /* the call that takes it to 0 fails; a release fails after releasing */

    /* Streams, events, handles and contexts last as long as the process, and are no live objects. */
    _Atomic(int64_t) live_objects, handles_made, kernel_launches, graph_launches, bytes_copied, default_stream_waits;
    _Atomic(int64_t) tf32_choices, captures;

    int64_t architecture, driver_version; /* 0 is 90, and 13000 */
    bool is_refused_by_cudnn;
    bool refuses_fusion;       /* both libraries take only a bare product */
    bool relu_loses_nan;       /* in both */
    bool blind_rows_are_nan;   /* in cuDNN's attention */
    bool another_is_capturing; /* in the global mode, so a call that would spoil that capture aborts */
    bool is_dry;               /* no work is done, and no memory is touched */
    bool refuses_halves;
    bool has_few_engines;
    const char *failed_call;
} cuda_controls;

#endif
