/* What a session holds, for the files that make it up. */
#ifndef KEEL_LAZY_SESSION_STATE_H
#define KEEL_LAZY_SESSION_STATE_H

#include "aten/recorder.h"
#include "lazy/contents.h"
#include "lazy/ranges.h"
#include "lazy/session.h"

struct lazy_buffer {
    lazy_session *session;
    atomic_size_t users;
    lazy_buffer *next_dead;
    size_t bytes;
    void *data;     /* of contents.h, as of the last sync, in PyTorch's layout; NULL is zeros */
    bool is_lost;   /* the sync that was to compute it failed for good */
    size_t binding; /* 1 + its index in the pending graph's, or 0 */
};

/* A storage of the pending graph. The index of this is its input's number, and its `home` less 1. */
typedef struct binding {
    aten_storage *storage;
    lazy_buffer *buffer; /* NULL once it has died, or has been given other contents */
    void *data;          /* the graph's input, or NULL. The binding owns it while `buffer` is NULL */
    ir_value input;
    bool is_new; /* the storage is a call's result */
} binding;

/* Whether the next sync gives its buffer new contents. */
static inline bool binding_is_pending(const binding *bound) {
    return bound->buffer && (bound->is_new || bound->storage->is_written);
}

/* What checking calls has found out about a node of the pending graph. */
typedef struct node_facts {
    value_range range;
    bool has_range;
    uint64_t copied_by; /* the number of the probe whose graph has `copy` */
    ir_value copy;
} node_facts;

/* A storage as it was before the latest call, which may have written to it. */
typedef struct saved_storage {
    aten_storage *storage;
    aten_storage before;
} saved_storage;

struct lazy_session {
    heap heap;
    lazy_controls controls;
    region operators;
    lazy_plans plans;
    _Atomic(lazy_buffer *) dead;
    keel_error loss; /* what a lost buffer says */
    bool is_doomed;  /* the pending graph reads what the accelerator has lost */

    /* Probes run on the CPU whatever the device is, and are not counted as its graphs. */
    lazy_plans probes;
    lazy_controls probe_controls;
    uint64_t probe_count;

    /* What is pending. */
    ir_graph graph;
    recorder recorder;
    call_results call_results;
    binding *bindings; /* in the graph's memory */
    size_t binding_count, binding_capacity;
    size_t orphaned_bytes; /* that bindings own */
    size_t updated_bytes;  /* of the inputs that maps replace */

    heap_buffer facts; /* node_facts, for the first `fact_count` nodes */
    size_t fact_count;

    /* The latest call, which is taken back if it fails. */
    size_t first_node_of_call;
    bool call_takes_integers; /* it has a tensor of them */
    heap_buffer saved;        /* saved_storage */
    size_t saved_count;

    heap_buffer results, answers;
};

static inline node_facts *session_facts_of(const lazy_session *s, ir_value x) {
    return (node_facts *)s->facts.data + x->id;
}

/* An input of the pending graph, in host memory. If an accelerator fails to give it, or the wait is cancelled, this
 * fails the recorder's builder, and so the call that is being recorded. NULL after any failure of that builder. */
const void *session_read_input(lazy_session *s, ir_value input);

/* Frees the buffers that have been released for the last time. */
void session_bury_dead(lazy_session *s);

/* Takes a buffer out of the pending graph, which keeps its old contents if it reads them. */
void session_unbind(lazy_session *s, lazy_buffer *buffer);

/* Gives up a pending graph that is doomed. Its results then say why. */
void session_drop_doomed(lazy_session *s);

/* Starts a new, empty graph. */
void session_clear_pending(lazy_session *s);

/* Runs what is pending. If `demand` is not NULL, it is computed too, and its one element goes in `answer`. A run that
 * fails changes nothing, and leaves everything pending. */
KEEL_MUST_CHECK keel_status session_sync(lazy_session *s, ir_value demand, scalar *answer, keel_error *err);

#endif
