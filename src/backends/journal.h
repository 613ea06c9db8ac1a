/* The bytes that a run has overwritten in state and inputs, so that a failure can put them back.
 * One thread at a time. Only journal_reserve allocates. */
#ifndef KEEL_BACKENDS_JOURNAL_H
#define KEEL_BACKENDS_JOURNAL_H

#include "base/heap.h"

/* A zeroed journal is empty. Its owner frees `buffer`. */
typedef struct journal {
    heap_buffer buffer;
    size_t used;
} journal;

/* Returns the room needed for `pieces` calls of journal_save that save `bytes` in all. */
size_t journal_room(size_t pieces, size_t bytes);

/* Makes room for more entries. False, with the journal unchanged, if memory runs out. */
KEEL_MUST_CHECK bool journal_reserve(heap *memory, journal *j, size_t room);

/* Remembers what is at `address` now. The room must have been reserved. */
void journal_save(journal *j, void *address, size_t bytes);

/* Whether exactly these bytes have been saved. It looks at every entry. */
bool journal_holds(const journal *j, const void *address, size_t bytes);

/* Forgets the entries that came after `used` had this value. */
static inline void journal_truncate(journal *j, size_t used) { j->used = used; }

/* Both empty the journal. journal_roll_back first restores all that was saved, the latest first. */
void journal_roll_back(journal *j);
void journal_commit(journal *j);

#endif
