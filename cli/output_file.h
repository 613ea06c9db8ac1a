/* Writes a file whole or not at all: a failure leaves the old file unchanged. */
#ifndef KEEL_CLI_OUTPUT_FILE_H
#define KEEL_CLI_OUTPUT_FILE_H

#include <stdio.h>

#include "support.h"

/* A writer need not check its writes: the stream's error flag is read afterwards. */
typedef keel_status (*file_writer)(FILE *to, void *context, keel_error *err);

keel_status output_file_write(const char *path, file_writer write, void *context, keel_error *err);

#endif
