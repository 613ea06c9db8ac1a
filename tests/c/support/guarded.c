#define _GNU_SOURCE

#include "guarded.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "test.h"

guarded_buffer guarded_alloc(size_t bytes, guard_side side) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t usable = align_up(max_size(bytes, 1), page); /* QEMU refuses to protect an empty range */
    char *mapping = mmap(NULL, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_true(mapping != MAP_FAILED);

    char *start = mapping + page;
    assert_int_equal(mprotect(start, usable, PROT_READ | PROT_WRITE), 0);
    memset(start, 0xff, usable);
    return (guarded_buffer){side == GUARD_BEFORE ? start : start + (usable - bytes), mapping, usable + 2 * page};
}

void guarded_free(guarded_buffer *buffer) {
    if (buffer->mapping) munmap(buffer->mapping, buffer->mapping_bytes);
    *buffer = (guarded_buffer){0};
}
