/* Stand-ins for NVIDIA's driver, NVRTC, cuBLASLt and cuDNN, in one library that has a link under each of their names.
 * They do just what Keel asks, naively and on the host, and abort where it breaks a documented rule. They are for tests
 * alone, and say nothing about rounding or speed on a GPU.
 *
 * What reaches them is appended to the file that STAND_IN_LOG names, as a JSON object on each line. */
#ifndef KEEL_TESTS_PLUGINS_CUDA_STAND_IN_H
#define KEEL_TESTS_PLUGINS_CUDA_STAND_IN_H

#pragma GCC visibility push(default)
#include <cublasLt.h>
#include <cuda.h>
#include <cudnn.h>
#include <nvrtc.h>
#pragma GCC visibility pop

#include "base/dtype.h"
#include "support/cuda_controls.h"

__attribute__((visibility("default"))) extern cuda_controls stand_in;

#define RULE(holds) ((holds) ? (void)0 : stand_in_abort(__func__, #holds))
_Noreturn void stand_in_abort(const char *function, const char *rule);

/* Counts a call, and says whether the test wants it to fail. The second also needs a current context. */
bool stand_in_fails(const char *function);
bool stand_in_fails_in_context(const char *function);
#define MAY_FAIL(status) \
    if (stand_in_fails(__func__)) return (status)
#define MAY_FAIL_IN_CONTEXT(status) \
    if (stand_in_fails_in_context(__func__)) return (status)

/* Writes one line of the log. */
KEEL_PRINTF(1) void stand_in_log(const char *format, ...);

/* Zeroed memory that is never freed. */
void *stand_in_create_for_good(size_t bytes);

/* Zeroed memory that counts as a live object. */
void *stand_in_create(size_t bytes);
void stand_in_destroy(void *object);

/* A device address has high bits set, so that the host faults on it. This gives the memory behind it. */
void *stand_in_memory(const void *address);

/* Work waits on its stream until that is synchronised, or goes into the graph that the stream is capturing. */
void stand_in_enqueue(CUstream stream, void (*run)(const void *work), const void *work, size_t bytes);

void stand_in_fill(CUstream stream, const void *address, uint16_t value, size_t count);

/* ReLU as the test wants the libraries to have it. */
static inline double stand_in_relu(double x) { return x > 0 || (x != x && !stand_in.relu_loses_nan) ? x : 0; }

/* In a dry run, gives a product the first element that a trial of its plan looks for. */
void stand_in_pretend(void *result, keel_dtype dtype, bool has_relu);

/* Holds a library's handle to the first stream that it is used on, which the handle keeps in `last`. */
void stand_in_use_handle(CUstream *last, CUstream stream);

#endif
