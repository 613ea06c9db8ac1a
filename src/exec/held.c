#include "exec/held.h"

#include <string.h>

void held_clear(held_frame *h) {
    h->key = (hash128){0};
    h->word_count = 0;
    frame_memory_clear(&h->tensors);
}

static bool reserve_words(heap *memory, held_frame *h, size_t count) {
    return heap_buffer_reserve(memory, &h->words, count * sizeof(uint64_t), h->word_count * sizeof(uint64_t));
}

static void set_words(held_frame *h, hash128 key, const uint64_t *words, size_t count) {
    if (!hash_equal(h->key, key)) memcpy(h->words.data, words, count * sizeof *words);
    h->key = key;
    h->word_count = count;
}

keel_status held_bind(heap *memory, held_frame *h, const replay_stage *last, void **outputs, keel_error *err) {
    if (!last->held) return KEEL_OK;
    if (!reserve_words(memory, h, last->held->word_count)) return error_no_memory(err, "a runner's state");
    return frame_memory_bind(memory, &h->tensors, last, outputs, err);
}

void held_advance(held_frame *h, const replay_stage *last) {
    if (!last->held) {
        held_clear(h);
        return;
    }
    set_words(h, last->held->key, last->held->words, last->held->word_count);
    frame_memory_advance(&h->tensors, last->held);
}

bool held_copy(heap *memory, held_frame *h, const held_frame *original) {
    if (original->word_count == 0) return true;
    if (!reserve_words(memory, h, original->word_count)) return false;
    set_words(h, original->key, original->words.data, original->word_count);
    return frame_memory_copy(memory, &h->tensors, &original->tensors);
}

void held_free(heap *memory, held_frame *h) {
    heap_buffer_free(memory, &h->words);
    frame_memory_free(memory, &h->tensors);
}
