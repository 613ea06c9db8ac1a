#include "plan/overlap_check.h"

#include "plan/sort.h"

#define NO_VALUE SIZE_MAX

/* Memory is cut wherever a write begins or ends. A segment's `key` is its start, and its `value` is what it holds. */
static size_t cut_into_segments(const plan_access *accesses, size_t count, sort_item *segments) {
    size_t cuts = 0, distinct = 0;
    for (size_t i = 0; i < count; i++) {
        if (!accesses[i].is_write) continue;
        segments[cuts++] = (sort_item){accesses[i].offset, NO_VALUE};
        segments[cuts++] = (sort_item){accesses[i].offset + accesses[i].bytes, NO_VALUE};
    }
    segments[cuts++] = (sort_item){0, NO_VALUE};
    sort_items(segments, cuts);
    for (size_t i = 0; i < cuts; i++) {
        if (distinct == 0 || segments[i].key != segments[distinct - 1].key) segments[distinct++] = segments[i];
    }
    return distinct;
}

static size_t segment_at(const sort_item *segments, size_t count, size_t offset) {
    size_t low = 0, high = count;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        if (segments[middle].key <= offset) {
            low = middle;
        } else {
            high = middle;
        }
    }
    return low;
}

static bool play(const plan_access *access, sort_item *segments, size_t count) {
    size_t end = access->offset + access->bytes;
    for (size_t i = segment_at(segments, count, access->offset); i < count && segments[i].key < end; i++) {
        if (access->is_write) segments[i].value = access->value;
        if (segments[i].value != access->value) return false;
    }
    return true;
}

keel_status plan_check_overlaps(const plan_access *accesses, size_t count, heap *memory, keel_error *err) {
    sort_item *segments = heap_alloc_zeroed(memory, 2 * count + 1, sizeof *segments);
    if (!segments) return error_no_memory(err, "checking a plan");
    size_t segment_count = cut_into_segments(accesses, count, segments), played = 0;
    while (played < count && (accesses[played].bytes == 0 || play(&accesses[played], segments, segment_count)))
        played++;
    heap_free(memory, segments);
    if (played == count) return KEEL_OK;
    const plan_access *bad = &accesses[played];
    return error_set(err, KEEL_ERROR_INTERNAL,
                     "the memory plan reads value %zu from %zu bytes at %zu that do not hold it", bad->value,
                     bad->bytes, bad->offset);
}
