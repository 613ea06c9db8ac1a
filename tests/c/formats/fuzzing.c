#include "formats/fuzzing.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "formats/archive_writer.h"
#include "formats/json.h"
#include "formats/pickle.h"
#include "formats/python_expression.h"
#include "formats/zip.h"
#include "support/allocator.h"

enum { MEMORY_LIMIT = 64 << 20, MAX_PORTS = 8, MAX_INPUT_BYTES = 1 << 16 };

static void require(bool holds, const char *promise) {
    if (holds) return;
    fprintf(stderr, "broken promise: %s\n", promise);
    abort();
}

static region begin(heap *memory) {
    heap_init(memory, NULL, MEMORY_LIMIT);
    return region_make(memory);
}

static void end(region *r) {
    region_free(r);
    require(r->heap->used == 0, "nothing leaks");
}

bool fuzz_zip(const uint8_t *bytes, size_t size) {
    heap memory;
    region r = begin(&memory);
    keel_error err;
    source file = source_from_memory(bytes, size);
    zip_archive archive, nested;
    bool is_valid = zip_open(&file, &memory, &archive, &err) == KEEL_OK;
    for (size_t i = 0; i < archive.count; i++) {
        const zip_entry *entry = &archive.entries[i];
        require(zip_find(&archive, "", entry->name) == entry, "every entry is found by its name");
        char *contents = NULL;
        is_valid &= zip_read_new(&archive, entry, &contents, &err) == KEEL_OK;
        heap_free(&memory, contents);
        if (zip_open_nested(&archive, entry, &nested, &err) == KEEL_OK) zip_close(&nested);
    }
    zip_close(&archive);
    end(&r);
    return is_valid;
}

bool fuzz_json(const uint8_t *bytes, size_t size) {
    heap memory;
    region r = begin(&memory);
    keel_error err;
    const json *root = NULL;

    /* A block of its own lets AddressSanitizer see a read past the end. */
    char *copy = calloc(size + 1, 1);
    require(copy, "the harness has memory");
    memcpy(copy, bytes, size);
    bool is_valid = json_parse(copy, size, &r, &root, &err) == KEEL_OK;
    for (size_t i = 0; json_is(root, JSON_OBJECT) && i < root->count; i++) {
        require(json_get(root, root->items[i].key), "every key is found");
    }
    free(copy);
    end(&r);
    return is_valid;
}

bool fuzz_pickle(const uint8_t *bytes, size_t size) {
    heap memory;
    region r = begin(&memory);
    keel_error err;
    const pickle *root = NULL;
    bool is_valid = pickle_parse(bytes, size, &r, &root, &err) == KEEL_OK;
    for (size_t i = 0; is_valid && i < root->count; i++) require(root->items[i], "no item is a mark");
    end(&r);
    return is_valid;
}

static const expression *any_symbol(void *b, const char *name) {
    (void)name;
    return expression_make(b, (expression){.op = EXPRESSION_INPUT, .name = "n"});
}

static const expression *any_source(void *b, const python_step *steps, size_t count) {
    return count > 0 ? any_symbol(b, steps[count - 1].name) : NULL;
}

bool fuzz_expression(const uint8_t *bytes, size_t size) {
    heap memory;
    region r = begin(&memory);
    expression_builder b = {.memory = &r};
    char *code = calloc(size + 1, 1);
    require(code, "the harness has memory");
    memcpy(code, bytes, size);
    const expression *e = python_expression_parse(code, &(python_scope){any_symbol, any_source, &b}, &b);
    free(code);

    static const int64_t sizes[] = {0, 1, -1, 7, INT64_MAX, INT64_MIN};
    for (size_t i = 0; e && i < COUNT_OF(sizes); i++) {
        expression_value value;
        bool has_value = expression_evaluate(e, &(keel_tensor){.shape = {sizes[i]}}, &value);
        require(has_value || e->depth > 1, "a constant and a size have values");
    }
    text printed = text_make(&memory);
    if (e) expression_print(e, &printed);
    text_free(&printed);
    end(&r);
    return e != NULL;
}

/* Zeros, with a small size on each dynamic axis. False if that would still be large. */
static bool make_input(const keel_port *port, void *zeros, keel_tensor *input) {
    *input = (keel_tensor){.data = zeros, .dtype = port->dtype, .rank = port->rank};
    int64_t bytes = (int64_t)keel_dtype_size(port->dtype);
    for (int axis = 0; axis < port->rank; axis++) {
        input->shape[axis] = max_i64(port->min_shape[axis], min_i64(4, port->max_shape[axis]));
        if (!checked_mul(bytes, input->shape[axis], &bytes)) return false;
    }
    return bytes <= MAX_INPUT_BYTES;
}

static bool run_once(keel_model *model) {
    keel_tensor inputs[MAX_PORTS], outputs[MAX_PORTS] = {0};
    size_t input_count = keel_model_input_count(model), output_count = keel_model_output_count(model);
    char *zeros = calloc(MAX_PORTS, MAX_INPUT_BYTES);
    bool can_run = zeros && input_count <= MAX_PORTS && output_count <= MAX_PORTS;
    if (can_run && keel_model_example_inputs(model, inputs, input_count, NULL) != KEEL_OK) {
        for (size_t i = 0; can_run && i < input_count; i++) {
            can_run = make_input(keel_model_input(model, i), zeros + i * MAX_INPUT_BYTES, &inputs[i]);
        }
    }

    keel_error err = {0};
    keel_runner *runner = NULL;
    keel_run_options options = {.size = sizeof options, .timeout_seconds = 2};
    bool has_run = can_run && keel_runner_create(model, &runner, &err) == KEEL_OK &&
                   keel_runner_run(runner, inputs, input_count, outputs, output_count, &options, &err) == KEEL_OK;
    require(err.status != KEEL_ERROR_INTERNAL, err.message);
    keel_runner_free(runner);
    free(zeros);
    return has_run;
}

bool fuzz_pt2(const uint8_t *bytes, size_t size) {
    test_allocator counter = {0};
    keel_allocator hooks = test_allocator_hooks(&counter);
    keel_load_options options = {
        .size = sizeof options, .threads = 1, .allocator = &hooks, .memory_limit = MEMORY_LIMIT};
    keel_model *model = NULL;
    bool has_run = keel_model_load_memory(bytes, size, &options, &model, NULL) == KEEL_OK && run_once(model);
    keel_model_free(model);
    require(counter.live == 0, "nothing leaks");
    return has_run;
}

bool fuzz_graph(const uint8_t *bytes, size_t size) {
    heap memory;
    heap_init(&memory, NULL, 0);
    archive_item items[] = {{"m/archive_format", "pt2", 3}, {"m/models/model.json", bytes, size}};
    text file = archive_write(&memory, items, COUNT_OF(items), 0);
    bool has_run = fuzz_pt2((const uint8_t *)text_string(&file), file.length);
    text_free(&file);
    return has_run;
}

/* ---- Changing JSON ---- */

typedef struct token {
    size_t start, size;
} token;

/* The first value after `from` that follows `lead`, such as the 7 in `"dtype": 7`. Its size is 0 if there is none. */
static token next_value(const uint8_t *bytes, size_t size, size_t from, const uint8_t *lead, size_t lead_size) {
    for (size_t step = 0; step < size; step++) {
        size_t start = (from + step) % size, stop = start;
        if (start < lead_size || memcmp(bytes + start - lead_size, lead, lead_size) != 0) continue;
        while (stop < size && !strchr(",[]{}", bytes[stop])) stop++;
        bool is_inside_string = stop > start && bytes[start] == '"' && bytes[stop - 1] != '"';
        if (stop > start && !is_inside_string) return (token){start, stop - start};
    }
    return (token){0, 0};
}

size_t fuzz_mutate_json(uint8_t *bytes, size_t size, size_t capacity, uint64_t seed) {
    static const char *const numbers[] = {"0",
                                          "1",
                                          "-1",
                                          "2",
                                          "3",
                                          "-2",
                                          "5",
                                          "7",
                                          "12",
                                          "17",
                                          "2147483648",
                                          "281474976710656",
                                          "9223372036854775807",
                                          "-9223372036854775808"};
    enum { LEAD_BYTES = 7 };
    hash128 random = hash_word((hash128){0}, seed), more = hash_word(random, seed);
    if (size == 0) return 0;
    token old = next_value(bytes, size, random.low % size, (const uint8_t *)"\": ", 3);
    if (more.high % 4 == 0) old = next_value(bytes, size, random.low % size, (const uint8_t *)"ints\": [", 8);
    if (old.size == 0 || old.start < LEAD_BYTES) return size;

    /* Anything but a number is replaced by another value of the same key. */
    char replacement[256];
    if (strchr("-0123456789", bytes[old.start])) {
        snprintf(replacement, sizeof replacement, "%s", numbers[random.high % COUNT_OF(numbers)]);
    } else {
        token other = next_value(bytes, size, more.low % size, bytes + old.start - LEAD_BYTES, LEAD_BYTES);
        snprintf(replacement, sizeof replacement, "%.*s", (int)other.size, (const char *)bytes + other.start);
    }
    size_t length = strlen(replacement), tail = size - old.start - old.size;
    if (size - old.size + length > capacity) return size;
    memmove(bytes + old.start + length, bytes + old.start + old.size, tail);
    for (size_t i = 0; i < length; i++) bytes[old.start + i] = (uint8_t)replacement[i];
    return old.start + length + tail;
}
