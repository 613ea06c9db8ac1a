/* The body of the fuzz target for the server's requests, which test_requests.c also runs. */
#ifndef KEEL_TESTS_SERVE_REQUEST_FUZZING_H
#define KEEL_TESTS_SERVE_REQUEST_FUZZING_H

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "arrays/elements.h"
#include "serve/datatypes.h"
#include "serve/json_writer.h"
#include "serve/request.h"

/* Aborts unless the tensor, written as a reply has it, reads back with the same values. */
static void require_round_trip(const keel_tensor *t, const char *name, const char *datatype) {
    struct evbuffer *text = evbuffer_new();
    evbuffer_add_printf(text, "{\"inputs\":[{\"datatype\":\"%s\",\"shape\":", datatype);
    json_write_sizes(text, t->shape, t->rank);
    evbuffer_add_printf(text, ",\"data\":");
    json_write_elements(text, t);
    evbuffer_add_printf(text, ",\"name\":");
    json_write_string(text, strlen(name) < 300 ? name : "");
    evbuffer_add_printf(text, "}]}");
    request again;
    keel_error err;
    request_body body = {(const char *)evbuffer_pullup(text, -1), evbuffer_get_length(text), CODING_NONE, SIZE_MAX,
                         SIZE_MAX};
    if (request_read(&body, &again, &err) != KEEL_OK) abort();
    size_t width = keel_dtype_size(t->dtype);
    for (size_t i = 0; i < array_count(t); i++) {
        const keel_tensor *back = &again.inputs[0].tensor;
        bool are_nan = isnan(array_value_at(t, i)) && isnan(array_value_at(back, i));
        if (!are_nan && memcmp((char *)t->data + i * width, (char *)back->data + i * width, width) != 0) abort();
    }
    request_free(&again);
    evbuffer_free(text);
}

/* A body that starts as gzip or zlib does is compressed. In any other, the JSON ends at the first line feed, if there
 * is one. Returns whether it was accepted. */
static bool fuzz_request(const uint8_t *bytes, size_t size) {
    request_body body = {(const char *)bytes, size, CODING_NONE, SIZE_MAX, 1 << 20};
    if (size > 0) body.coding = bytes[0] == 0x1f ? CODING_GZIP : bytes[0] == 0x78 ? CODING_DEFLATE : CODING_NONE;
    const uint8_t *line_end = size > 0 && body.coding == CODING_NONE ? memchr(bytes, '\n', size) : NULL;
    if (line_end) body.json_size = (size_t)(line_end + 1 - bytes);
    request r;
    keel_error err;
    bool is_accepted = request_read(&body, &r, &err) == KEEL_OK;
    if (!is_accepted && !err.message[0]) abort();
    for (size_t i = 0; is_accepted && i < r.input_count; i++)
        require_round_trip(&r.inputs[i].tensor, r.inputs[i].name, datatype_name(r.inputs[i].tensor.dtype));
    request_free(&r);
    return is_accepted;
}

#endif
