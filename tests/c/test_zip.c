#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "formats/archive_writer.h"
#include "formats/crc32.h"
#include "formats/zip.h"
#include "support/allocator.h"
#include "support/test.h"

/* More than two of the pieces that the reader works in. */
enum { LARGE_BYTES = 600001 };

static unsigned char *noise(size_t size) {
    unsigned char *bytes = malloc(size);
    assert_non_null(bytes);
    for (size_t i = 0; i < size; i++) bytes[i] = (unsigned char)hash_word((hash128){0}, i).low;
    return bytes;
}

static void a_crc_goes_on_over_empty_pieces(void **state) {
    (void)state;
    uint32_t crc = crc32_extend(crc32_extend(0, "1234", 4), NULL, 0);
    assert_int_equal(crc32_extend(crc, "56789", 5), 0xcbf43926);
}

static void assert_holds(const zip_archive *archive, const archive_item *item) {
    keel_error err;
    char *contents = NULL;
    const zip_entry *entry = zip_find(archive, "top/", item->name + strlen("top/"));
    assert_non_null(entry);
    assert_int_equal(entry->size, item->size);
    assert_int_equal(zip_read_new(archive, entry, &contents, &err), KEEL_OK);
    assert_memory_equal(contents, item->bytes, item->size);
    assert_int_equal(contents[item->size], '\0');
    heap_free(archive->memory.heap, contents);
}

static void reads_every_form_also_when_nested(void **state) {
    (void)state;
    heap memory;
    test_allocator allocator;
    test_heap_init(&memory, &allocator);
    unsigned char *large = noise(LARGE_BYTES);
    archive_item items[] = {{"top/empty", "", 0}, {"top/a/large", large, LARGE_BYTES}, {"top/a/", "", 0}};

    for (unsigned flags = 0; flags <= (ARCHIVE_DEFLATED | ARCHIVE_ZIP64); flags++) {
        text inner = archive_write(&memory, items, COUNT_OF(items), flags);
        archive_item wrapped = {"top/inner", text_string(&inner), inner.length};
        text outer = archive_write(&memory, &wrapped, 1, flags);
        source file = source_from_memory(text_string(&outer), outer.length);

        keel_error err;
        zip_archive archive, nested;
        assert_int_equal(zip_open(&file, &memory, &archive, &err), KEEL_OK);
        assert_holds(&archive, &wrapped);
        assert_int_equal(zip_open_nested(&archive, &archive.entries[0], &nested, &err), KEEL_OK);
        assert_int_equal(nested.count, 2);
        assert_holds(&nested, &items[0]);
        assert_holds(&nested, &items[1]);
        assert_null(zip_find(&nested, "top/", "a"));
        zip_close(&nested);
        zip_close(&archive);
        text_free(&inner);
        text_free(&outer);
    }
    free(large);
    assert_int_equal(allocator.live, 0);
}

static void no_flipped_bit_changes_what_is_read(void **state) {
    (void)state;
    heap memory;
    heap_init(&memory, NULL, 1 << 20);
    archive_item items[] = {{"a", "the contents, the contents", 26}, {"b", "more", 4}};
    for (unsigned flags = 0; flags <= (ARCHIVE_DEFLATED | ARCHIVE_ZIP64); flags++) {
        text zip = archive_write(&memory, items, COUNT_OF(items), flags);
        unsigned char *bytes = zip.buffer.data;
        source file = source_from_memory(bytes, zip.length);
        for (size_t bit = 0; bit < 8 * zip.length; bit++) {
            bytes[bit / 8] ^= 1 << bit % 8;
            keel_error err;
            zip_archive archive;
            char *contents = NULL;
            const zip_entry *entry = zip_open(&file, &memory, &archive, &err) ? NULL : zip_find(&archive, "", "a");
            if (entry && zip_read_new(&archive, entry, &contents, &err) == KEEL_OK) {
                assert_string_equal(contents, items[0].bytes);
            }
            heap_free(&memory, contents);
            zip_close(&archive);
            bytes[bit / 8] ^= 1 << bit % 8;
        }
        text_free(&zip);
    }
    assert_int_equal(memory.used, 0);
}

static void refuses_two_entries_of_one_name(void **state) {
    (void)state;
    heap memory;
    heap_init(&memory, NULL, 0);
    text zip = archive_write(&memory, (archive_item[]){{"a", "1", 1}, {"a", "2", 1}}, 2, 0);
    source file = source_from_memory(text_string(&zip), zip.length);
    keel_error err;
    zip_archive archive;
    assert_int_equal(zip_open(&file, &memory, &archive, &err), KEEL_ERROR_FORMAT);
    assert_non_null(strstr(err.message, "two entries named a"));
    text_free(&zip);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_crc_goes_on_over_empty_pieces),
        cmocka_unit_test(reads_every_form_also_when_nested),
        cmocka_unit_test(no_flipped_bit_changes_what_is_read),
        cmocka_unit_test(refuses_two_entries_of_one_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
