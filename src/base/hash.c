#include "base/hash.h"

#include <string.h>

/* SplitMix64's step: a bijection in which every input bit reaches every output bit. */
static uint64_t scramble(uint64_t x) {
    x += 0x9e3779b97f4a7c15u;
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9u;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebu;
    return x ^ (x >> 31);
}

/* Each step can be undone, so nothing that the state has taken in is lost. */
static hash128 absorb(hash128 state, uint64_t first, uint64_t second) {
    uint64_t low = scramble(state.low ^ first);
    uint64_t high = scramble((state.high ^ second) + low);
    return (hash128){scramble(low + high), high};
}

hash128 hash_word(hash128 seed, uint64_t word) { return absorb(seed, word, 0); }

hash128 hash_bytes(hash128 seed, const void *bytes, size_t size) {
    const unsigned char *next = bytes;
    hash128 state = absorb(seed, size, 1);
    uint64_t words[2];
    for (; size >= sizeof words; size -= sizeof words, next += sizeof words) {
        memcpy(words, next, sizeof words);
        state = absorb(state, words[0], words[1]);
    }
    if (size == 0) return state;
    memset(words, 0, sizeof words);
    memcpy(words, next, size);
    return absorb(state, words[0], words[1]);
}

/* ---- The table: linear probing, a capacity that is a power of two, and at most half full ---- */

#define FIRST_CAPACITY 16

typedef struct hash_entry {
    hash128 key;
    void *value; /* NULL where the entry is free */
} hash_entry;

static size_t home_of(const hash_table *table, hash128 key) { return (size_t)key.low & (table->capacity - 1); }

/* The key's entry, or the free one where it would go. */
static hash_entry *probe(const hash_table *table, hash128 key) {
    size_t at = home_of(table, key);
    while (table->entries[at].value && !hash_equal(table->entries[at].key, key)) at = (at + 1) & (table->capacity - 1);
    return &table->entries[at];
}

void *hash_table_find(const hash_table *table, hash128 key) { return table->count ? probe(table, key)->value : NULL; }

static bool grow(heap *memory, hash_table *table) {
    hash_table larger = {.count = table->count, .capacity = max_size(2 * table->capacity, FIRST_CAPACITY)};
    larger.entries = heap_alloc_zeroed(memory, larger.capacity, sizeof(hash_entry));
    if (!larger.entries) return false;
    for (size_t i = 0; i < table->capacity; i++) {
        if (table->entries[i].value) *probe(&larger, table->entries[i].key) = table->entries[i];
    }
    heap_free(memory, table->entries);
    *table = larger;
    return true;
}

bool hash_table_put(heap *memory, hash_table *table, hash128 key, void *value) {
    if (!hash_table_find(table, key)) {
        if (table->count >= table->capacity / 2 && !grow(memory, table)) return false;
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
        size_t pushed_by = (at - home_of(table, table->entries[at].key)) & mask;
        if (pushed_by < ((at - hole) & mask)) continue;
        table->entries[hole] = table->entries[at];
        hole = at;
    }
    table->entries[hole].value = NULL;
    table->count--;
}

void hash_table_free(heap *memory, hash_table *table) {
    heap_free(memory, table->entries);
    *table = (hash_table){0};
}
