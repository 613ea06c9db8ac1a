/* The body of an inference request: JSON, and after it any tensors that are sent as bytes. Nothing here knows a model
 * or a socket, and all of it is safe from any thread. Running out of memory ends the process, as in all of the command.
 */
#ifndef KEEL_CLI_SERVE_REQUEST_H
#define KEEL_CLI_SERVE_REQUEST_H

#include "../support.h"

#define REQUEST_MAX_TENSORS 1024

typedef enum content_coding { CODING_NONE, CODING_GZIP, CODING_DEFLATE } content_coding;

typedef struct request_body {
    const char *bytes;
    size_t size;
    content_coding coding;
    size_t json_size; /* after decompression; SIZE_MAX if all of it is JSON */
    size_t limit;     /* limits the decompressed size, and the total size of the tensors */
} request_body;

typedef struct named_tensor {
    char *name;
    keel_tensor tensor; /* dense */
} named_tensor;

typedef enum output_form { FORM_UNSTATED, FORM_JSON, FORM_BINARY } output_form;

typedef struct wanted_output {
    char *name;
    output_form form;
} wanted_output;

/* It owns all that it points to. Text that was not given is NULL. */
typedef struct request {
    char *id, *method;
    named_tensor *inputs;
    size_t input_count, input_bytes;
    wanted_output *outputs;
    size_t output_count;
    output_form form;

    char *sequence; /* a number in decimal, or a string after a quotation mark */
    bool starts_sequence, ends_sequence;
    uint64_t timeout_microseconds; /* 0 is none */
} request;

/* Fails with KEEL_ERROR_CAPACITY past the body's limit, and otherwise with KEEL_ERROR_FORMAT or KEEL_ERROR_INPUT. Call
 * request_free afterwards, even after a failure. */
keel_status request_read(const request_body *body, request *out, keel_error *err);

/* Frees the request's contents, and zeroes it. */
void request_free(request *r);

#endif
