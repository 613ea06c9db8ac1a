/* A plan for an accelerator: parts that run on the device and on the CPU in turn. It is immutable. */
#ifndef KEEL_BACKENDS_OFFLOAD_PLAN_H
#define KEEL_BACKENDS_OFFLOAD_PLAN_H

#include "backends/backend.h"
#include "backends/offload/metrics.h"
#include "backends/offload/weights.h"

#define NO_SLOT (-1)

/* A tensor that passes into or out of a part. The graph's inputs come first, then its outputs, then the values that
 * pass between parts. */
typedef struct plan_slot {
    keel_dtype dtype;
    int64_t count; /* 0 if no part touches it */
    bool is_read_by_cpu;
} plan_slot;

static inline size_t slot_bytes(const plan_slot *slot) { return (size_t)slot->count * keel_dtype_size(slot->dtype); }

typedef struct part_input {
    int slot; /* NO_SLOT for a weight */
    device_buffer *weight;
    bool is_read; /* otherwise it is at most overwritten */
} part_input;

typedef struct plan_part {
    bool is_on_cpu;
    executable *cpu_plan;
    device_program *program;
    part_input *inputs;
    int *outputs; /* slots */
    size_t input_count, output_count;
    step_info info;
} plan_part;

/* New contents for one of the graph's inputs. */
typedef struct plan_write {
    int slot;
    int source;      /* the slot in which the CPU leaves them, or NO_SLOT if the last part writes them on the device */
    bool is_scratch; /* as in ir_result */
} plan_write;

typedef struct offload_plan {
    executable head;
    region memory; /* owns the plan itself too */
    shared_device *device;
    constant_holds constants;
    weight_holds weights;

    plan_part *parts;
    plan_slot *slots;
    plan_write *writes;
    size_t part_count, slot_count, write_count;
    size_t input_count, output_count;
    size_t most_operands;        /* inputs and outputs of one part */
    fallback_counter **counters; /* for each of the head's fallbacks */
} offload_plan;

extern const backend offload_backend;

keel_status offload_run(const executable *head, const run_args *args, keel_error *err);

#endif
