/* A cache that finds entries by key, orders them by last use, and totals their bytes. It owns no entry. One thread at a
 * time. */
#ifndef KEEL_EXEC_LRU_H
#define KEEL_EXEC_LRU_H

#include "base/hash.h"

/* A cached object has this as its first member. */
typedef struct lru_entry {
    hash128 key;
    size_t bytes;
    struct lru_entry *newer, *older;
} lru_entry;

/* A zeroed struct is empty. */
typedef struct lru {
    hash_table by_key;
    lru_entry *newest, *oldest;
    size_t bytes;
} lru;

/* Finds an entry and makes it the newest. Returns NULL if there is none. */
lru_entry *lru_find(lru *cache, hash128 key);

/* Adds an entry with a new key, as the newest. False, with nothing changed, if memory runs out. */
KEEL_MUST_CHECK bool lru_add(heap *memory, lru *cache, lru_entry *entry);

/* Takes an entry out, and returns it. */
lru_entry *lru_take(lru *cache, lru_entry *entry);

/* Takes out and returns the oldest entry while the total passes `limit`, but never the newest. NULL if there is none.
 */
lru_entry *lru_take_excess(lru *cache, size_t limit);

/* Takes out and returns an entry. With none left, it frees the table and returns NULL. */
lru_entry *lru_drain(heap *memory, lru *cache);

#endif
