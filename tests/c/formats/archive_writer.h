/* Writes small zip archives for the readers' tests. */
#ifndef KEEL_TESTS_FORMATS_ARCHIVE_WRITER_H
#define KEEL_TESTS_FORMATS_ARCHIVE_WRITER_H

#include "base/text.h"

typedef struct archive_item {
    const char *name;
    const void *bytes;
    size_t size;
} archive_item;

enum archive_flags {
    ARCHIVE_DEFLATED = 1,
    ARCHIVE_ZIP64 = 2 /* every size and offset goes into the zip64 fields */
};

/* The caller frees the result with text_free. */
text archive_write(heap *memory, const archive_item *items, size_t count, unsigned flags);

#endif
