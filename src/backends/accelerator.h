/* The table that a device with memory of its own implements. src/backends/offload builds a whole back end on it: it
 * splits graphs between the device and the CPU, checks indices, moves data, and keeps weights and state on the device.
 *
 * Every function may be called from many threads at once, except that a lease is for one thread at a time. Unless the
 * device is isolated, none is called in a forked child or once the process has begun to exit. A failure is
 * KEEL_ERROR_DEVICE, or KEEL_ERROR_MEMORY, unless it says otherwise, and leaves the context usable. A device may ignore
 * a cancellation. */
#ifndef KEEL_BACKENDS_ACCELERATOR_H
#define KEEL_BACKENDS_ACCELERATOR_H

#include <string.h>

#include "base/cancellation.h"
#include "ir/ir.h"

/* Returns the text after the first colon in a device's name, or NULL if there is no colon. */
static inline const char *device_argument(const char *name) {
    const char *colon = strchr(name, ':');
    return colon ? colon + 1 : NULL;
}

/* The first member of each accelerator's own struct for an open device. */
typedef struct device_context {
    char description[64];
    int index; /* DLPack's device_id */
} device_context;

/* The resources that one run holds exclusively, such as a stream, handles and an arena. One thread at a time. */
typedef struct device_lease device_lease;

/* A dense row-major tensor on the device. A zeroed buffer is empty. Where buffers are immutable, whatever writes to one
 * releases its handle and puts a new one in its place. */
typedef struct device_buffer {
    void *handle;     /* the address, where the device has addresses */
    size_t capacity;  /* in bytes */
    keel_dtype dtype; /* the type of the elements that it holds, or is about to be given */
    int64_t count;    /* the number of elements, never 0 */
    bool is_borrowed; /* a caller's memory, which is aligned only to its dtype and is never released */

    /* These two are used only by a device whose buffers are immutable. */
    uint64_t generation;       /* the isolated device's generation when it made the handle */
    const tensor_shape *shape; /* set while a weight is uploaded; any other buffer is flat */
} device_buffer;

static inline size_t device_buffer_bytes(const device_buffer *buffer) {
    return (size_t)buffer->count * keel_dtype_size(buffer->dtype);
}

/* A part of a graph, for a device to compile.
 * - It has only nodes that `supports` accepted, IR_INPUT, and what `rewrite` made. Weights have become inputs.
 * - No node is empty, and there is no IR_ASSERT.
 * - It never fails on data: indices, bounds and divisors are checked by other nodes. A bad one may give any result,
 *   but must not fault, hang, or write outside that result.
 * - A result may be any node: a view, an input, or the same as another result.
 * - A result that overwrites an input must leave every other result as if it had been written last. */
typedef struct device_graph {
    ir_graph *graph;  /* may be rewritten, and is freed after the call */
    uint32_t flags;   /* keel_load_flags */
    heap *heap;       /* for the program's host memory; it outlives the program */
    int weight_count; /* the last `weight_count` inputs are weights */
    cancellation cancel;
} device_graph;

/* The first member of each accelerator's compiled graph. It may be run under many leases at once. */
typedef struct device_program {
    size_t arena_bytes; /* the device memory that a run works in, if known */
    size_t held_bytes;  /* what keeping it costs, for the plan cache */
} device_program;

/* The extra functions of a device whose libraries run in a child process. That process can be lost at any time, with
 * all its programs and buffers. They then fail when used, and can still be released. The context goes on with a new
 * process, and so does a forked child. */
typedef struct device_isolation {
    /* Starts the process, unless it is running. It is called after each `open`, and does not block other devices. */
    keel_status (*start)(device_context *context, cancellation cancel, keel_error *err);

    /* Returns the number of processes that have been lost so far. */
    uint64_t (*generation)(device_context *context);

    /* Fails with the cause if a buffer is known to have been lost. */
    keel_status (*check)(device_context *context, const device_buffer *buffer, keel_error *err);
} device_isolation;

typedef struct accelerator {
    const char *name;                  /* what comes before the colon in a device's name */
    int32_t dlpack_type;               /* of the device memory that callers may pass; 0 if they may pass none */
    const device_isolation *isolation; /* NULL for a device whose libraries are in this process */

    /* May be NULL. Describes what `open` would load, for a device that must not be loaded unasked. */
    keel_status (*locate)(const char *argument, char *description, size_t size, keel_error *err);

    /* `argument` is the name's device_argument. Calls of `open` and `close` never overlap. All models with one
     * device name share a context, which is closed after the last of them, its programs and its buffers. Unless the
     * device is isolated, a failure is remembered, and that name is never tried again. */
    keel_status (*open)(const char *argument, device_context **out, keel_error *err);
    void (*close)(device_context *context);

    /* Says whether the device can run a node. It sees nodes before any fusion, views included, but never IR_INPUT,
     * IR_CONSTANT, IR_ASSERT, an empty tensor or a primitive with several results. It must refuse any primitive that it
     * does not know. The checks need IR_MAP, IR_CONCAT, views, and IR_REDUCE by IR_MIN and IR_MAX, on int64 and
     * bool. */
    bool (*supports)(const device_context *context, const ir_node *node);

    /* May be NULL. Runs the device's passes on a part that still has its IR_CONSTANT nodes, and keeps its inputs and
     * results as they are. Whatever then depends only on constants, views apart, is computed once on the CPU and
     * becomes a weight: so a map that copies a permuted constant gives a weight in another layout. */
    keel_status (*rewrite)(const device_context *context, ir_graph *graph, uint32_t flags, keel_error *err);

    /* KEEL_ERROR_UNSUPPORTED refuses the graph. Smaller ones are then tried, to find the nodes that go to the CPU. */
    keel_status (*compile)(device_context *context, const device_graph *part, device_program **out, keel_error *err);
    void (*release_program)(device_context *context, device_program *program);

    /* `allocate` sets `handle` for `capacity` bytes. It is NULL where buffers are immutable. Neither needs a lease, and
     * no work is pending on a buffer that is released, unless buffers are immutable. */
    keel_status (*allocate)(device_context *context, device_buffer *buffer, keel_error *err);
    void (*release_buffer)(device_context *context, device_buffer *buffer);

    /* `begin` and `end` bracket the calls below, on one thread. They take effect in order, and may return before they
     * have. `end` must be called after a failure too, and waits for what is still pending. */
    keel_status (*begin)(device_context *context, cancellation cancel, device_lease **out, keel_error *err);
    void (*end)(device_lease *lease);

    /* Until `wait` or `end` returns, `from` of an upload stays valid and unchanged, and `to` of a download is unread.
     */
    keel_status (*upload)(device_lease *lease, device_buffer *to, const void *from, keel_error *err);
    keel_status (*download)(device_lease *lease, void *to, const device_buffer *from, keel_error *err);

    /* There is a buffer for each input that has a node, weights included, and one for each result that overwrites no
     * input. A runner passes the same addresses in each run where it can. After a failure, an input that was to be
     * overwritten is unchanged, or else `*has_written` has been set. */
    keel_status (*run)(device_lease *lease, const device_program *program, device_buffer *const *inputs,
                       device_buffer *const *outputs, bool *has_written, keel_error *err);

    /* Waits for all pending work, and reports the first failure. NULL for a device that never leaves work pending. */
    keel_status (*wait)(device_lease *lease, keel_error *err);

    /* NULL if `dlpack_type` is 0. It sees each buffer of a caller's before its first use in a run, with its address as
     * the handle. It orders the lease after the work that produces it, and fails with KEEL_ERROR_INPUT if it is not
     * this device's memory. */
    keel_status (*borrow)(device_lease *lease, const device_buffer *buffer, keel_error *err);
} accelerator;

#endif
