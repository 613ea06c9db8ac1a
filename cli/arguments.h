/* The arguments of a script's method, from the command line. A dotted name puts an array or a literal inside a list or
 * a dict: `-i images.0=a.npy -i batch.mask=m.npy -i rate=16000`. All memory lasts until release_all. */
#ifndef KEEL_CLI_ARGUMENTS_H
#define KEEL_CLI_ARGUMENTS_H

#include "options.h"

/* Allocates one value for each parameter: what the user named or, with no -i, a trace's example. Tensors are dense
 * copies. */
keel_status arguments_gather(const keel_method *method, const options *o, keel_value **out, keel_error *err);

/* Converts arguments to one input for each of the method's ports, for planning. The inputs borrow the arguments'
 * memory. */
keel_status arguments_as_inputs(const keel_method *method, const keel_value *arguments, keel_tensor **out,
                                keel_error *err);

/* Copies the values. The copy shares no tensor with them. */
keel_value *arguments_copy(const keel_value *values, size_t count);

/* A tensor, a number or a string in a tree of values. A number has rank 0, and a string is its bytes. */
typedef struct leaf {
    const char *name;
    keel_tensor tensor;
    const char *string; /* NULL unless the leaf is a string */
} leaf;

typedef struct leaves {
    leaf *items;
    size_t count;
} leaves;

/* Adds the leaves of a value, with names that begin with `name`. They borrow its memory. */
void leaves_add(leaves *all, const keel_value *value, const char *name);

#endif
