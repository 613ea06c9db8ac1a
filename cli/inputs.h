/* The method to run and its inputs, from the files that -i names, or else from the examples stored with it. */
#ifndef KEEL_CLI_INPUTS_H
#define KEEL_CLI_INPUTS_H

#include "options.h"

/* The method that --method names, or else the default one. */
keel_status inputs_choose_method(const keel_model *model, const options *o, const keel_method **out, keel_error *err);

/* Allocates one dense, writable tensor for each of the method's inputs. Prints a notice for each conversion. */
keel_status inputs_gather(const keel_method *method, const options *o, keel_tensor **out, keel_error *err);

#endif
