/* The plan for one stage of a program, with the description of its inputs and outputs. Safe from any thread. */
#ifndef KEEL_EXEC_STAGE_H
#define KEEL_EXEC_STAGE_H

#include "exec/executor.h"
#include "script/replay.h"

typedef struct stage {
    cached_plan head;
    replay_stage replay;
    bound_code bound;
} stage;

/* Where a stage begins, and how it is to be compiled. */
typedef struct stage_request {
    const program *program;
    replay_entry entry;
    compile_options options;
} stage_request;

/* Returns the stage's cache key. It is cheap, and allocates nothing. */
static inline hash128 stage_key(const stage_request *request) {
    uint64_t variant = (uintptr_t)request->program + request->options.is_frugal; /* no address has its top bits set */
    variant += (uint64_t)request->options.threads << 54;
    hash128 key = (request->program->script ? script_replay_key : replay_key)(request->program, &request->entry);
    if (request->options.generation > 0) key = hash_word(key, request->options.generation);
    return hash_word(key, variant);
}

/* As replay, for a program or a script. */
KEEL_MUST_CHECK keel_status stage_record(const stage_request *request, ir_graph *graph, region *memory,
                                         replay_stage *out, keel_error *err);

/* Finds the stage, or checks the inputs and makes it. `key` is stage_key's. The caller is then one of its users, and it
 * stays valid, evicted or not, until stage_release. `*out` is NULL after a failure. Finding allocates nothing. */
KEEL_MUST_CHECK keel_status stage_get(executor *e, const stage_request *request, hash128 key, stage **out,
                                      keel_error *err);

/* NULL is ignored. */
static inline void stage_release(const executor *e, stage *s) { plan_release(&e->plans, (cached_plan *)s); }

/* Says in which form to print a graph, and where to append the text. */
typedef struct listing {
    enum { LISTING_IR, LISTING_STABLEHLO } form;
    text *out;
} listing;

/* Appends the IR of the stage, as the back end's passes leave it. */
KEEL_MUST_CHECK keel_status stage_print(executor *e, const stage_request *request, listing wanted, keel_error *err);

#endif
