/* The memory of a frame's tensors: those that live from one stage of a run into the next, or those that a runner holds
 * from one call of a script to the next. It is kept for later runs, and a run that takes the same path as an earlier
 * one allocates nothing. One thread at a time. */
#ifndef KEEL_EXEC_FRAME_MEMORY_H
#define KEEL_EXEC_FRAME_MEMORY_H

#include "aten/replay.h"

/* A zeroed struct is empty. */
typedef struct frame_memory {
    heap_buffer blocks;
    size_t block_count;
    heap_buffer carried; /* for each storage of the current frame, its block */
    size_t carried_count;
    heap_buffer chosen; /* room to work out the next `carried` */
} frame_memory;

/* Forgets the current frame, and keeps its memory. */
static inline void frame_memory_clear(frame_memory *f) { f->carried_count = 0; }

/* Before a run, ages the blocks that the current frame does not use, as heap_buffer_age does. */
void frame_memory_age(heap *memory, frame_memory *f);

/* The capacity of its blocks. */
size_t frame_memory_bytes(const frame_memory *f);

/* These give the data and the size of a storage of the current frame, or NULL and 0 if the storage lies elsewhere. */
void *frame_memory_find(const frame_memory *f, size_t storage);
size_t frame_memory_size(const frame_memory *f, size_t storage);

/* Finds memory for the outputs that go into the stage's next frame, or into its held frame if it is the last stage. The
 * current frame stays as it is, even after a failure, until frame_memory_advance makes the new frame current. */
KEEL_MUST_CHECK keel_status frame_memory_bind(heap *memory, frame_memory *f, const replay_stage *stage, void **outputs,
                                              keel_error *err);
void frame_memory_advance(frame_memory *f, const frame *bound);

/* Copies the current frame of `original` into `f`, which must be empty. Returns false if memory runs out. */
KEEL_MUST_CHECK bool frame_memory_copy(heap *memory, frame_memory *f, const frame_memory *original);

/* Frees all its memory, and leaves it empty. */
void frame_memory_free(heap *memory, frame_memory *f);

#endif
