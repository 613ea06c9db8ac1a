/* Pieces of JSON, appended to a buffer. Safe from any thread that has the buffer to itself. */
#ifndef KEEL_CLI_SERVE_JSON_WRITER_H
#define KEEL_CLI_SERVE_JSON_WRITER_H

#include <event2/buffer.h>

#include "../support.h"

/* No element takes more characters, with its comma. */
#define JSON_MAX_ELEMENT 26

/* Writes a string in quotation marks. A byte that is not part of valid UTF-8 becomes U+FFFD. */
void json_write_string(struct evbuffer *to, const char *string);

/* Writes a string as Prometheus quotes a label. A control character that it cannot escape also becomes U+FFFD. */
void write_label(struct evbuffer *to, const char *string);

void json_write_sizes(struct evbuffer *to, const int64_t *sizes, int count);

/* Writes a dense, real tensor as a flat array. Each number reads back as the same one. It spells NaN and Infinity as
 * Python does. */
void json_write_elements(struct evbuffer *to, const keel_tensor *tensor);

/* {"error": message} */
void json_write_error(struct evbuffer *to, const char *message);

#endif
