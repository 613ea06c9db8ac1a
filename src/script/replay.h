/* Interprets a script's method into the recorder, one stage at a time, as aten/replay.h replays a program. Numbers,
 * strings, lists and objects are worked out here, and only tensor operations reach the graph. A stage ends where the
 * method does, where it needs a value that only running can give, or in a loop that has unrolled far enough.
 *
 * A replay changes nothing in the script. Whatever the method assigns or writes to is copied first, and the last stage
 * leaves those copies in a frame that the runner *holds*: that is its state, from which its next call begins. */
#ifndef KEEL_SCRIPT_REPLAY_H
#define KEEL_SCRIPT_REPLAY_H

#include "aten/replay.h"
#include "script/script.h"

/* docs/torchscript.md states this limit. */
#define SCRIPT_MAX_STEPS ((uint64_t)1 << 30)

typedef enum script_action {
    SCRIPT_RUN_PORTS,  /* runs a method on the inputs of its program, into that program's outputs */
    SCRIPT_RUN_VALUES, /* runs it on `arguments`, into a value */

    /* These are for the script's `service`, and give a value too. */
    SCRIPT_GET,    /* the argument is an attribute's dotted name */
    SCRIPT_SET,    /* the arguments are such names and their new values, in turn */
    SCRIPT_RESTORE /* calls each __setstate__ */
} script_action;

/* The most steps that a whole call may take. `__setstate__` runs during a load, which cannot be cancelled, so its limit
 * is in proportion to the size of its data. */
static inline uint64_t script_step_limit(const script *s, script_action action) {
    if (action != SCRIPT_RESTORE) return SCRIPT_MAX_STEPS;
    return min_size(max_size(SCRIPT_MAX_STEPS >> 8, 16 * s->pickle_bytes), SCRIPT_MAX_STEPS);
}

/* What the first stage needs to know of a call, beside its inputs. */
typedef struct script_call {
    script_action action;
    const keel_value *arguments; /* well formed. Their tensors are the inputs, in order */
    size_t argument_count;
    const uint64_t *held; /* the words of the runner's frame, or NULL for the state that the file stores */
    hash128 held_key;
} script_call;

/* As replay_key and replay. The entry of a first stage must have its `call`. */
hash128 script_replay_key(const program *p, const replay_entry *entry);
KEEL_MUST_CHECK keel_status script_replay(const program *p, const replay_entry *entry, cancellation cancel,
                                          ir_graph *graph, region *memory, replay_stage *stage, keel_error *err);

/* Makes a held frame part of what the module stores. `contents` gives the bytes of each of the frame's storages. Call
 * it only during a load, when no plan exists. */
KEEL_MUST_CHECK keel_status script_adopt(script *s, const uint64_t *held,
                                         const void *(*contents)(const void *context, size_t storage),
                                         const void *context, keel_error *err);

/* Makes up a call for planning at load: the example of a trace, or else a guess from the shapes of the first weights.
 * The tensors have no data. Each `attempt`, from 0 on, gives another guess. Returns false when there are no more, or if
 * memory runs out. */
KEEL_MUST_CHECK bool script_guess_call(const program *p, int attempt, region *memory, replay_entry *entry);

/* Lists the module's state, and flags the methods that use it or that write to their arguments. It follows the code
 * without any inputs, so it may list an attribute that no call ever changes. Runs never rely on it. Fails only if
 * memory runs out. */
KEEL_MUST_CHECK keel_status script_analyze_effects(script *s, keel_error *err);

#endif
