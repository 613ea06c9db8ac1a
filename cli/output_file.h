/* Writes a file whole or not at all: after a failure, what was at the path is as it was. */
#ifndef KEEL_CLI_OUTPUT_FILE_H
#define KEEL_CLI_OUTPUT_FILE_H

#include <stdio.h>

#include "support.h"

/* It need not check its writes: the stream's error flag is read afterwards. */
typedef keel_status (*file_writer)(FILE *to, void *context, keel_error *err);

keel_status output_file_write(const char *path, file_writer write, void *context, keel_error *err);

#endif
