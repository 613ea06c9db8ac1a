/* The method to run and its inputs, from the files that -i names, or else from the examples stored with it. */
#ifndef KEEL_CLI_INPUTS_H
#define KEEL_CLI_INPUTS_H

#include "options.h"

/* The method that --method names, or else the default one. */
keel_status inputs_choose_method(const keel_model *model, const options *o, const keel_method **out, keel_error *err);

/* Allocates one dense, writable tensor for each of the method's inputs. Prints a notice for each conversion. */
keel_status inputs_gather(const keel_method *method, const options *o, keel_tensor **out, keel_error *err);

/* ---- The steps of inputs_gather, which arguments_gather shares ---- */

/* Splits NAME=FILE, and gives the file. `*name` is NULL for a bare FILE, which may itself have an equals sign in it. */
const char *inputs_split(const char *argument, const char **name);

/* Hands each array of a file to `take`, under `name` or else its own. An array that has neither has a NULL name. */
typedef keel_status (*array_taker)(const void *context, const char *name, const keel_tensor *array, keel_error *err);
keel_status inputs_read_arrays(const keel_method *method, const char *name, const char *path, array_taker take,
                               const void *context, keel_error *err);

/* Converts a dense input to a dtype of the same kind, and prints a notice. An input of another kind is left as it
 * is. */
keel_status inputs_convert(keel_tensor *input, keel_dtype dtype, const char *name, keel_error *err);

#endif
