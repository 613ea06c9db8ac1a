/* The XXH3-128 hash, which is wide enough to identify what it hashes, and a table keyed by it. */
#ifndef KEEL_BASE_HASH_H
#define KEEL_BASE_HASH_H

#include "base/heap.h"

/* Zero is the hash of nothing. A hash is the same in every process. It resists accidents, not attackers. */
typedef struct hash128 {
    uint64_t low, high;
} hash128;

/* Each returns the hash of the data behind `seed` followed by the new data. These are pure. */
hash128 hash_word(hash128 seed, uint64_t word);
hash128 hash_bytes(hash128 seed, const void *bytes, size_t size);
hash128 hash_join(hash128 seed, hash128 more);

static inline bool hash_equal(hash128 a, hash128 b) { return a.low == b.low && a.high == b.high; }

/* Maps hashes to pointers that are not NULL, and owns none of them. A zeroed table is empty. One thread at a time. */
typedef struct hash_table {
    struct hash_entry *entries;
    size_t count, capacity;
} hash_table;

/* Returns NULL if the key is absent. */
void *hash_table_find(const hash_table *table, hash128 key);

/* Adds or replaces. False, with the table unchanged, if memory runs out. */
KEEL_MUST_CHECK bool hash_table_put(heap *memory, hash_table *table, hash128 key, void *value);
void hash_table_remove(hash_table *table, hash128 key);

/* Shrinks the table after removals. If memory runs out, the table stays as it is. */
void hash_table_trim(heap *memory, hash_table *table);
void hash_table_free(heap *memory, hash_table *table);

#endif
