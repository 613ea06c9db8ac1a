/* Chooses the weights that a load quantises, from how every method of a module reads them. */
#ifndef KEEL_EXEC_WEIGHT_SELECTION_H
#define KEEL_EXEC_WEIGHT_SELECTION_H

#include "aten/module.h"

typedef struct weight_selection {
    region memory;
    hash_table codings; /* as aten_module has them */
} weight_selection;

/* Allocates nothing. */
weight_selection weight_selection_make(heap *memory);
void weight_selection_free(weight_selection *selection);

/* Fills in `codings` for a finished module, which need not have its weights' data. `bits` is 8 or 4. The result keeps
 * no pointer into the module. Fails only if memory runs out. */
KEEL_MUST_CHECK keel_status weight_selection_run(weight_selection *selection, const aten_module *m, int bits,
                                                 keel_error *err);

#endif
