#include "base/hash.h"

/* xxHash is compiled in from its header, so the library does not link it. */
#define XXH_INLINE_ALL
#define XXH_PREFETCH_DIST 2048 /* a cache of weights is then checked almost as fast as memory can be read */
#include <xxhash.h>

static hash128 digest(const void *bytes, size_t size) {
    XXH128_hash_t hash = XXH3_128bits(bytes, size);
    return (hash128){hash.low64, hash.high64};
}

hash128 hash_word(hash128 seed, uint64_t word) {
    uint64_t words[] = {seed.low, seed.high, word};
    return digest(words, sizeof words);
}

hash128 hash_join(hash128 seed, hash128 more) {
    hash128 pair[] = {seed, more};
    return digest(pair, sizeof pair);
}

/* XXH3's own seed has only 64 bits. */
hash128 hash_bytes(hash128 seed, const void *bytes, size_t size) { return hash_join(seed, digest(bytes, size)); }

/* ---- The table: linear probing, a capacity that is a power of two, and at most half full ---- */

#define FIRST_CAPACITY 16

typedef struct hash_entry {
    hash128 key;
    void *value; /* NULL where the entry is free */
} hash_entry;

static size_t first_slot(const hash_table *table, hash128 key) { return (size_t)key.low & (table->capacity - 1); }

/* The key's entry, or the free one where it would go. */
static hash_entry *probe(const hash_table *table, hash128 key) {
    size_t at = first_slot(table, key);
    while (table->entries[at].value && !hash_equal(table->entries[at].key, key)) at = (at + 1) & (table->capacity - 1);
    return &table->entries[at];
}

void *hash_table_find(const hash_table *table, hash128 key) { return table->count ? probe(table, key)->value : NULL; }

static bool resize(heap *memory, hash_table *table, size_t capacity) {
    hash_table resized = {heap_alloc_zeroed(memory, capacity, sizeof(hash_entry)), table->count, capacity};
    if (!resized.entries) return false;
    for (size_t i = 0; i < table->capacity; i++) {
        if (table->entries[i].value) *probe(&resized, table->entries[i].key) = table->entries[i];
    }
    heap_free(memory, table->entries);
    *table = resized;
    return true;
}

bool hash_table_put(heap *memory, hash_table *table, hash128 key, void *value) {
    if (!hash_table_find(table, key)) {
        bool is_full = table->count >= table->capacity / 2;
        if (is_full && !resize(memory, table, max_size(2 * table->capacity, FIRST_CAPACITY))) return false;
        table->count++;
    }
    *probe(table, key) = (hash_entry){key, value};
    return true;
}

void hash_table_remove(hash_table *table, hash128 key) {
    if (!hash_table_find(table, key)) return;
    size_t mask = table->capacity - 1;
    size_t hole = (size_t)(probe(table, key) - table->entries);
    /* Entries that were pushed past the hole move back into it, so that no search stops short of them. */
    for (size_t at = (hole + 1) & mask; table->entries[at].value; at = (at + 1) & mask) {
        size_t pushed_by = (at - first_slot(table, table->entries[at].key)) & mask;
        if (pushed_by < ((at - hole) & mask)) continue;
        table->entries[hole] = table->entries[at];
        hole = at;
    }
    table->entries[hole].value = NULL;
    table->count--;
}

void hash_table_trim(heap *memory, hash_table *table) {
    size_t capacity = FIRST_CAPACITY;
    while (capacity / 2 < table->count) capacity *= 2;
    if (capacity < table->capacity) resize(memory, table, capacity);
}

void hash_table_free(heap *memory, hash_table *table) {
    heap_free(memory, table->entries);
    *table = (hash_table){0};
}
