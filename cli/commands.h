/* Each command prints its results, and leaves a failure in `err` for main to print. */
#ifndef KEEL_CLI_COMMANDS_H
#define KEEL_CLI_COMMANDS_H

#include "options.h"

keel_status command_run(const options *o, keel_error *err);
keel_status command_info(const options *o, keel_error *err);
keel_status command_bench(const options *o, keel_error *err);
keel_status command_check(const options *o, keel_error *err);
keel_status command_serve(const options *o, keel_error *err);
keel_status command_backends(const options *o, keel_error *err);

#endif
