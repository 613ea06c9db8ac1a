#include "support.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "arrays/elements.h"

#define ALIGNMENT 64

keel_status fail(keel_error *err, keel_status status, const char *format, ...) {
    keel_error fresh = {.status = status};
    va_list args;
    va_start(args, format);
    vsnprintf(fresh.message, sizeof fresh.message, format, args);
    va_end(args);
    *err = fresh;
    return status;
}

void *or_exit(void *pointer) {
    if (pointer) return pointer;
    fputs("keel: out of memory\n", stderr);
    exit(EXIT_FAILURE);
}

typedef struct allocation {
    struct allocation *next;
} allocation;

static allocation *blocks;

void *allocate(size_t count, size_t item_size) {
    size_t extra = sizeof(allocation) + ALIGNMENT;
    allocation *fresh = or_exit(count <= (SIZE_MAX - extra) / item_size ? calloc(1, count * item_size + extra) : NULL);
    fresh->next = blocks;
    blocks = fresh;
    char *items = (char *)(fresh + 1);
    return items + (ALIGNMENT - (uintptr_t)items % ALIGNMENT);
}

/* The room doubles, so an array is full when its count is a power of two. */
void *make_room(void *items, size_t count, size_t item_size) {
    if (count == 0) return allocate(1, item_size);
    return count & (count - 1) ? items : memcpy(allocate(2 * count, item_size), items, count * item_size);
}

char *allocate_text(const char *format, ...) {
    va_list args;
    va_start(args, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, args) + 1;
    va_end(args);
    char *text = ALLOCATE(char, size);
    va_start(args, format);
    vsnprintf(text, size, format, args);
    va_end(args);
    return text;
}

keel_tensor allocate_copy(const keel_tensor *tensor) {
    keel_tensor copy = {.data = ALLOCATE(char, array_bytes(tensor)), .dtype = tensor->dtype, .rank = tensor->rank};
    memcpy(copy.shape, tensor->shape, sizeof copy.shape);
    array_copy(copy.data, tensor);
    return copy;
}

void release_all(void) {
    while (blocks) {
        allocation *next = blocks->next;
        free(blocks);
        blocks = next;
    }
}
