/* What a session holds, for the files that make it up. */
#ifndef KEEL_LAZY_SESSION_STATE_H
#define KEEL_LAZY_SESSION_STATE_H

#include "aten/recorder.h"
#include "lazy/contents.h"
#include "lazy/session.h"

struct lazy_buffer {
    lazy_session *session;
    atomic_size_t users;
    lazy_buffer *next_dead;
    size_t bytes;
    void *data;          /* of contents.h, as of the last sync, in PyTorch's layout; NULL is zeros */
    keel_error *failure; /* why it has no contents, or NULL */
    size_t binding;      /* 1 + its index in the pending graph's, or 0 */
};

/* A storage of the pending graph. Its `home` is 1 + the index of this. */
typedef struct binding {
    aten_storage *storage;
    lazy_buffer *buffer; /* NULL once it has died, or has been given other contents */
    void *data;          /* the graph's input, or NULL. The binding owns it while `buffer` is NULL */
    ir_value input;
    bool is_new; /* the storage is a call's result */
} binding;

struct lazy_session {
    heap heap;
    lazy_controls controls;
    region operators;
    lazy_plans plans;
    _Atomic(lazy_buffer *) dead;

    /* What is pending. */
    ir_graph graph;
    recorder recorder;
    call_results call_results;
    binding *bindings; /* in the graph's memory */
    size_t binding_count, binding_capacity;
    size_t orphaned_bytes; /* that bindings own */

    heap_buffer results, answers;
};

/* Frees the buffers that have been released for the last time. */
void session_bury_dead(lazy_session *s);

/* Takes a buffer out of the pending graph, which keeps its old contents if it reads them. */
void session_unbind(lazy_session *s, lazy_buffer *buffer);

/* Starts a new, empty graph. */
void session_clear_pending(lazy_session *s);

/* As lazy_sync. If `demand` is not NULL, it is computed too, and its one element goes in `answer`. */
KEEL_MUST_CHECK keel_status session_sync(lazy_session *s, ir_value demand, scalar *answer, keel_error *err);

#endif
