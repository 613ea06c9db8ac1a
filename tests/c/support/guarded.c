#define _GNU_SOURCE

#include "guarded.h"

#include <string.h>

#include "test.h"

#ifdef _WIN32
#include <windows.h>

static size_t page_size(void) { return 4096; }
static void *reserve(size_t bytes) { return VirtualAlloc(NULL, bytes, MEM_RESERVE, PAGE_NOACCESS); }
static bool open_up(void *start, size_t bytes) { return VirtualAlloc(start, bytes, MEM_COMMIT, PAGE_READWRITE); }
static void release(const guarded_buffer *buffer) { VirtualFree(buffer->mapping, 0, MEM_RELEASE); }
#else
#include <sys/mman.h>
#include <unistd.h>

static size_t page_size(void) { return (size_t)sysconf(_SC_PAGESIZE); }
static void *reserve(size_t bytes) { return mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }
static bool open_up(void *start, size_t bytes) { return mprotect(start, bytes, PROT_READ | PROT_WRITE) == 0; }
static void release(const guarded_buffer *buffer) { munmap(buffer->mapping, buffer->mapping_bytes); }
#endif

guarded_buffer guarded_alloc(size_t bytes, guard_side side) {
    size_t page = page_size();
    size_t usable = align_up(max_size(bytes, 1), page); /* QEMU refuses to protect an empty range */
    char *mapping = reserve(usable + 2 * page);
    char *start = mapping + page;
    assert_true(open_up(start, usable));
    memset(start, 0xff, usable);
    return (guarded_buffer){side == GUARD_BEFORE ? start : start + (usable - bytes), mapping, usable + 2 * page};
}

void guarded_free(guarded_buffer *buffer) {
    if (buffer->mapping) release(buffer);
    *buffer = (guarded_buffer){0};
}
