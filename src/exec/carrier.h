/* The memory of the tensors that live from one stage of a run into the next. It is kept for later runs, and a run that
 * takes the same path as an earlier one allocates nothing. One thread at a time. */
#ifndef KEEL_EXEC_CARRIER_H
#define KEEL_EXEC_CARRIER_H

#include "aten/replay.h"

/* Zero is empty. */
typedef struct carrier {
    heap_buffer blocks;
    size_t block_count;
    heap_buffer carried; /* for each storage of the current frame, its block */
    size_t carried_count;
    heap_buffer chosen; /* room to work out the next `carried` */
} carrier;

/* Begins a run, and ages the blocks as heap_buffer_age does. */
void carrier_begin(heap *memory, carrier *c);

/* The capacity of its blocks. */
size_t carrier_bytes(const carrier *c);

/* The data of a storage of the frame that the stage begins from. */
void *carrier_find(const carrier *c, size_t storage);

/* Finds memory for the outputs of a stage that has a next frame, and moves on to that frame. So look up the stage's
 * inputs first; they stay valid until the next call. After a failure the run must end. */
KEEL_MUST_CHECK keel_status carrier_bind(heap *memory, carrier *c, const replay_stage *stage, void **outputs,
                                         keel_error *err);

/* It can be used again. */
void carrier_free(heap *memory, carrier *c);

#endif
