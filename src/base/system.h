/* Questions for the processor and the operating system. Safe from any thread; nothing here can fail. */
#ifndef KEEL_BASE_SYSTEM_H
#define KEEL_BASE_SYSTEM_H

#include <fenv.h>

#include "base/macros.h"

typedef enum isa_level { ISA_PORTABLE, ISA_NEON, ISA_AVX2, ISA_AVX512, ISA_COUNT } isa_level;

/* "portable", "neon", "avx2" or "avx512". */
const char *isa_name(isa_level isa);

/* Whether the processor and the operating system can run it. AVX2 includes FMA and F16C; AVX-512 is F, BW, DQ and VL.
 * In a virtual machine the question takes many microseconds, so keep the answer. */
bool system_has_isa(isa_level isa);

/* The CPUs that the process may use, given its affinity mask and its cgroup's quota. At least 1. */
int system_cpu_count(void);

/* Never 0, and constant but for a fork: a child's differs from each of its ancestors'. Keep it beside whatever a child
 * must neither use nor free, such as a device's context. A few nanoseconds. */
uint64_t system_process_epoch(void);

/* A monotonic clock. */
int64_t system_nanoseconds(void);

/* Differs between calls and between processes. Not for secrets. */
uint64_t system_random_seed(void);

/* Switches the calling thread to the default floating-point mode (round to nearest, no traps, denormals kept), and
 * back to exactly what the host had. A few nanoseconds each. */
typedef struct float_mode {
    uint64_t control, status;
    fenv_t fallback;
} float_mode;
void float_mode_enter(float_mode *saved);
void float_mode_leave(const float_mode *saved);

#endif
