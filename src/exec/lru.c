#include "exec/lru.h"

static void unlink_entry(lru *cache, lru_entry *entry) {
    *(entry->newer ? &entry->newer->older : &cache->newest) = entry->older;
    *(entry->older ? &entry->older->newer : &cache->oldest) = entry->newer;
    cache->bytes -= entry->bytes;
}

static void link_as_newest(lru *cache, lru_entry *entry) {
    entry->newer = NULL;
    entry->older = cache->newest;
    *(cache->newest ? &cache->newest->newer : &cache->oldest) = entry;
    cache->newest = entry;
    cache->bytes += entry->bytes;
}

lru_entry *lru_take(lru *cache, lru_entry *entry) {
    unlink_entry(cache, entry);
    hash_table_remove(&cache->by_key, entry->key);
    return entry;
}

lru_entry *lru_find(lru *cache, hash128 key) {
    lru_entry *entry = hash_table_find(&cache->by_key, key);
    if (!entry) return NULL;
    unlink_entry(cache, entry);
    link_as_newest(cache, entry);
    return entry;
}

bool lru_add(heap *memory, lru *cache, lru_entry *entry) {
    if (!hash_table_put(memory, &cache->by_key, entry->key, entry)) return false;
    link_as_newest(cache, entry);
    return true;
}

lru_entry *lru_take_excess(lru *cache, size_t limit) {
    return cache->bytes > limit && cache->oldest != cache->newest ? lru_take(cache, cache->oldest) : NULL;
}

lru_entry *lru_drain(heap *memory, lru *cache) {
    if (cache->oldest) return lru_take(cache, cache->oldest);
    hash_table_free(memory, &cache->by_key);
    return NULL;
}
