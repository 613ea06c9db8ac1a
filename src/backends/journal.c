#include "backends/journal.h"

#include <string.h>

/* A trailer follows the bytes that it describes, so that the journal can be read from its end. */
typedef struct journal_trailer {
    void *address;
    size_t bytes;
} journal_trailer;

size_t journal_room(size_t pieces, size_t bytes) { return pieces * sizeof(journal_trailer) + bytes; }

bool journal_reserve(heap *memory, journal *j, size_t room) {
    return room == 0 || heap_buffer_reserve(memory, &j->buffer, j->used + room, j->used);
}

void journal_save(journal *j, void *address, size_t bytes) {
    char *entry = (char *)j->buffer.data + j->used;
    memcpy(entry, address, bytes);
    memcpy(entry + bytes, &(journal_trailer){address, bytes}, sizeof(journal_trailer));
    j->used += journal_room(1, bytes);
}

bool journal_holds(const journal *j, const void *address, size_t bytes) {
    journal_trailer last;
    for (size_t end = j->used; end > 0; end -= journal_room(1, last.bytes)) {
        memcpy(&last, (const char *)j->buffer.data + end - sizeof last, sizeof last);
        if (last.address == address && last.bytes == bytes) return true;
    }
    return false;
}

void journal_roll_back(journal *j) {
    const char *start = j->buffer.data;
    while (j->used > 0) {
        journal_trailer last;
        memcpy(&last, start + j->used - sizeof last, sizeof last);
        j->used -= journal_room(1, last.bytes);
        memcpy(last.address, start + j->used, last.bytes);
    }
}

void journal_commit(journal *j) { j->used = 0; }
