/* Buffers that touch a page which cannot be read or written, so that a stray access faults in every build. */
#ifndef KEEL_TESTS_SUPPORT_GUARDED_H
#define KEEL_TESTS_SUPPORT_GUARDED_H

#include <stddef.h>

typedef enum guard_side { GUARD_AFTER, GUARD_BEFORE } guard_side;

typedef struct guarded_buffer {
    void *data; /* filled with 0xff, which is NaN in every floating dtype */
    void *mapping;
    size_t mapping_bytes;
} guarded_buffer;

/* Fails the test if memory runs out. With GUARD_AFTER, `data` is only as aligned as `bytes` is. */
guarded_buffer guarded_alloc(size_t bytes, guard_side side);
void guarded_free(guarded_buffer *buffer);

#endif
