#include "exec/frame_memory.h"

#include <string.h>

#define NO_BLOCK SIZE_MAX

typedef struct frame_block {
    heap_buffer memory;
    size_t bytes;
    bool is_taken;
} frame_block;

static void take_current_blocks(frame_memory *f) {
    const size_t *carried = f->carried.data;
    frame_block *blocks = f->blocks.data;
    for (size_t i = 0; i < f->block_count; i++) blocks[i].is_taken = false;
    for (size_t i = 0; i < f->carried_count; i++) {
        if (carried[i] != NO_BLOCK) blocks[carried[i]].is_taken = true;
    }
}

void frame_memory_age(heap *memory, frame_memory *f) {
    frame_block *blocks = f->blocks.data;
    take_current_blocks(f);
    for (size_t i = 0; i < f->block_count; i++) {
        if (!blocks[i].is_taken) heap_buffer_age(memory, &blocks[i].memory);
    }
}

size_t frame_memory_bytes(const frame_memory *f) {
    const frame_block *blocks = f->blocks.data;
    size_t bytes = 0;
    for (size_t i = 0; i < f->block_count; i++) bytes += blocks[i].memory.capacity;
    return bytes;
}

static const frame_block *block_of(const frame_memory *f, size_t storage) {
    static const frame_block none;
    size_t index = ((const size_t *)f->carried.data)[storage];
    return index == NO_BLOCK ? &none : (const frame_block *)f->blocks.data + index;
}

void *frame_memory_find(const frame_memory *f, size_t storage) { return block_of(f, storage)->memory.data; }
size_t frame_memory_size(const frame_memory *f, size_t storage) { return block_of(f, storage)->bytes; }

/* Takes the first free block from `*index` on. The choice ignores sizes, so that it is the same in every run. */
static void *take_block(heap *memory, frame_memory *f, size_t *index, size_t bytes) {
    while (*index < f->block_count && ((frame_block *)f->blocks.data)[*index].is_taken) ++*index;
    if (*index == f->block_count) {
        size_t used = f->block_count * sizeof(frame_block);
        if (!heap_buffer_reserve(memory, &f->blocks, used + sizeof(frame_block), used)) return NULL;
        ((frame_block *)f->blocks.data)[f->block_count++] = (frame_block){0};
    }
    frame_block *taken = (frame_block *)f->blocks.data + *index;
    taken->is_taken = true;
    taken->bytes = bytes;
    return heap_buffer_reserve(memory, &taken->memory, bytes, 0) ? taken->memory.data : NULL;
}

keel_status frame_memory_bind(heap *memory, frame_memory *f, const replay_stage *stage, void **outputs,
                              keel_error *err) {
    const frame *next = stage->next ? stage->next : stage->held;
    size_t first = stage->next ? 0 : stage->output_count, end = stage->output_count + stage->held_output_count;
    take_current_blocks(f);

    size_t bytes = next->storage_count * sizeof(size_t);
    if (!heap_buffer_reserve(memory, &f->chosen, bytes + end * sizeof(size_t), 0) ||
        !heap_buffer_reserve(memory, &f->carried, bytes, f->carried_count * sizeof(size_t))) {
        return error_no_memory(err, "tensors between stages");
    }
    size_t *chosen = f->chosen.data, *of_output = chosen + next->storage_count;
    for (size_t i = first, index = 0; i < end; i++) {
        outputs[i] = take_block(memory, f, &index, replay_output_bytes(&stage->outputs[i]));
        if (!outputs[i]) return error_no_memory(err, "tensors between stages");
        of_output[i] = index;
    }
    for (size_t i = 0; i < next->storage_count; i++) {
        replay_source source = next->storages[i].source;
        chosen[i] = source.kind == REPLAY_OUTPUT ? of_output[source.index] : NO_BLOCK;
        if (source.kind == (stage->next ? REPLAY_CARRIED : REPLAY_HELD))
            chosen[i] = ((size_t *)f->carried.data)[source.index];
    }
    return KEEL_OK;
}

void frame_memory_advance(frame_memory *f, const frame *bound) {
    memcpy(f->carried.data, f->chosen.data, bound->storage_count * sizeof(size_t));
    f->carried_count = bound->storage_count;
}

bool frame_memory_copy(heap *memory, frame_memory *f, const frame_memory *original) {
    if (original->carried_count == 0) return true;
    if (!heap_buffer_reserve(memory, &f->carried, original->carried_count * sizeof(size_t), 0)) return false;
    for (size_t index = 0; f->carried_count < original->carried_count; f->carried_count++) {
        const frame_block *source = block_of(original, f->carried_count);
        void *copy = source->memory.data ? take_block(memory, f, &index, source->bytes) : NULL;
        if (source->memory.data && !copy) return false;
        if (copy) memcpy(copy, source->memory.data, source->bytes);
        ((size_t *)f->carried.data)[f->carried_count] = copy ? index : NO_BLOCK;
    }
    return true;
}

void frame_memory_free(heap *memory, frame_memory *f) {
    frame_block *blocks = f->blocks.data;
    for (size_t i = 0; i < f->block_count; i++) heap_buffer_free(memory, &blocks[i].memory);
    heap_buffer_free(memory, &f->blocks);
    heap_buffer_free(memory, &f->carried);
    heap_buffer_free(memory, &f->chosen);
    *f = (frame_memory){0};
}
