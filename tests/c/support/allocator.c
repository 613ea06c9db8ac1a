#include "allocator.h"

#include <string.h>

#include "base/platform.h"

static void *allocate(void *context, size_t bytes, size_t alignment) {
    test_allocator *allocator = context;
    if (++allocator->requests == allocator->failing_request) {
        allocator->failures++;
        return NULL;
    }
    void *memory = platform_allocator().allocate(NULL, bytes, alignment);
    if (!memory) return NULL;
    allocator->live++;
    return memset(memory, 0xff, bytes);
}

static void release(void *context, void *memory) {
    test_allocator *allocator = context;
    allocator->live--;
    platform_allocator().release(NULL, memory);
}

keel_allocator test_allocator_hooks(test_allocator *allocator) {
    return (keel_allocator){allocate, release, allocator};
}

void test_heap_init(heap *memory, test_allocator *allocator) {
    memset(allocator, 0, sizeof *allocator);
    keel_allocator hooks = test_allocator_hooks(allocator);
    heap_init(memory, &hooks, 0);
}

void test_allocator_fail_after(test_allocator *allocator, size_t successes) {
    allocator->failures = 0;
    allocator->failing_request = allocator->requests + successes + 1;
}

void test_allocator_never_fail(test_allocator *allocator) { allocator->failing_request = 0; }
