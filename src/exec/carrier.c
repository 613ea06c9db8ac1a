#include "exec/carrier.h"

#include <string.h>

#define NO_BLOCK SIZE_MAX

typedef struct block {
    heap_buffer memory;
    bool is_taken;
} block;

void carrier_begin(heap *memory, carrier *c) {
    block *blocks = c->blocks.data;
    for (size_t i = 0; i < c->block_count; i++) heap_buffer_age(memory, &blocks[i].memory);
    c->carried_count = 0;
}

size_t carrier_bytes(const carrier *c) {
    const block *blocks = c->blocks.data;
    size_t bytes = 0;
    for (size_t i = 0; i < c->block_count; i++) bytes += blocks[i].memory.capacity;
    return bytes;
}

void *carrier_find(const carrier *c, size_t storage) {
    const block *blocks = c->blocks.data;
    return blocks[((const size_t *)c->carried.data)[storage]].memory.data;
}

/* Takes the first free block from `*index` on. The choice ignores sizes, so that it is the same in every run. */
static void *take_block(heap *memory, carrier *c, size_t *index, size_t bytes) {
    while (*index < c->block_count && ((block *)c->blocks.data)[*index].is_taken) ++*index;
    if (*index == c->block_count) {
        size_t used = c->block_count * sizeof(block);
        if (!heap_buffer_reserve(memory, &c->blocks, used + sizeof(block), used)) return NULL;
        ((block *)c->blocks.data)[c->block_count++] = (block){0};
    }
    block *taken = (block *)c->blocks.data + *index;
    taken->is_taken = true;
    return heap_buffer_reserve(memory, &taken->memory, bytes, 0) ? taken->memory.data : NULL;
}

keel_status carrier_bind(heap *memory, carrier *c, const replay_stage *stage, void **outputs, keel_error *err) {
    const frame *next = stage->next;
    const size_t *carried = c->carried.data;
    block *blocks = c->blocks.data;
    for (size_t i = 0; i < c->block_count; i++) blocks[i].is_taken = false;
    for (size_t i = 0; i < c->carried_count; i++) {
        if (carried[i] != NO_BLOCK) blocks[carried[i]].is_taken = true;
    }

    size_t bytes = next->storage_count * sizeof(size_t);
    if (!heap_buffer_reserve(memory, &c->chosen, bytes + stage->output_count * sizeof(size_t), 0)) {
        return error_no_memory(err, "tensors between stages");
    }
    size_t *chosen = c->chosen.data, *of_output = chosen + next->storage_count;
    for (size_t i = 0, index = 0; i < stage->output_count; i++) {
        outputs[i] = take_block(memory, c, &index, replay_output_bytes(&stage->outputs[i]));
        if (!outputs[i]) return error_no_memory(err, "tensors between stages");
        of_output[i] = index;
    }
    for (size_t i = 0; i < next->storage_count; i++) {
        replay_source source = next->storages[i].source;
        chosen[i] = source.kind == REPLAY_OUTPUT ? of_output[source.index] : NO_BLOCK;
        if (source.kind == REPLAY_CARRIED) chosen[i] = carried[source.index];
    }
    if (!heap_buffer_reserve(memory, &c->carried, bytes, 0)) return error_no_memory(err, "tensors between stages");
    memcpy(c->carried.data, chosen, bytes);
    c->carried_count = next->storage_count;
    return KEEL_OK;
}

void carrier_free(heap *memory, carrier *c) {
    block *blocks = c->blocks.data;
    for (size_t i = 0; i < c->block_count; i++) heap_buffer_free(memory, &blocks[i].memory);
    heap_buffer_free(memory, &c->blocks);
    heap_buffer_free(memory, &c->carried);
    heap_buffer_free(memory, &c->chosen);
    *c = (carrier){0};
}
