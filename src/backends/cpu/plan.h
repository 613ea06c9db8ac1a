/* A finished CPU plan: a list of kernel calls, with each operand given as an offset into the arena, an input, an output
 * or a constant. It is immutable, so many threads may run it at once. */
#ifndef KEEL_BACKENDS_CPU_PLAN_H
#define KEEL_BACKENDS_CPU_PLAN_H

#include "backends/cpu/schedule.h"

typedef struct cpu_address {
    buffer_kind base;
    size_t index;         /* of the input or output */
    size_t offset;        /* in bytes */
    const void *constant; /* BUFFER_CONSTANT; NULL for an input that is absent */
    size_t commit_bytes;  /* the size of a journaled input that the step replaces whole; otherwise 0 */
} cpu_address;

typedef struct cpu_step {
    keel_status (*run)(const cpu_call *call);
    const void *params;
    const cpu_address *operands; /* the inputs, and then the outputs after the first */
    int input_count, operand_count;
    bool is_journaled;
    bool is_commit; /* once such a step has run, the run cannot be cancelled */
    cpu_address output;
    size_t scratch_offset;
    const ir_constant *upcoming_weights; /* may be NULL */
} cpu_step;

typedef struct cpu_plan {
    executable head;
    region memory; /* owns the plan itself too */
    constant_holds holds;
    const cpu_step *steps;
    const step_info *infos;
    size_t pointers_offset; /* where in the arena the addresses of a step's operands are gathered */
} cpu_plan;

/* These are the functions of cpu_backend, and follow the rules of backends/backend.h. */
keel_status cpu_compile(const device *d, ir_graph *graph, const compile_options *options, executable **out,
                        keel_error *err);
void cpu_release(executable *plan);
keel_status cpu_run(const executable *plan, const run_args *args, keel_error *err);

#endif
