/* A script's state: the frame that a runner holds from one call to the next (see script/replay.h). A call reads it, and
 * only one that succeeds replaces it. Its tensors lie in the host's memory. One thread at a time. */
#ifndef KEEL_EXEC_HELD_H
#define KEEL_EXEC_HELD_H

#include "exec/frame_memory.h"

/* A zeroed struct stands for the state that the file stores. */
typedef struct held_frame {
    hash128 key;
    heap_buffer words;
    size_t word_count;
    frame_memory tensors;
} held_frame;

static inline const uint64_t *held_words(const held_frame *h) { return h->word_count > 0 ? h->words.data : NULL; }

/* Goes back to the state that the file stores. */
void held_clear(held_frame *h);

/* Makes room for the new state that a call's last stage writes, and puts the addresses of those outputs in `outputs`.
 * The state stays as it is until held_advance, which cannot fail. */
KEEL_MUST_CHECK keel_status held_bind(heap *memory, held_frame *h, const replay_stage *last, void **outputs,
                                      keel_error *err);
void held_advance(held_frame *h, const replay_stage *last);

/* Copies `original` into `h`, which must be zeroed. Returns false if memory runs out. Call held_free either way. */
KEEL_MUST_CHECK bool held_copy(heap *memory, held_frame *h, const held_frame *original);

void held_free(heap *memory, held_frame *h);

#endif
