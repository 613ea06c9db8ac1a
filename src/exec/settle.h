/* Settling prepacks a module's weights, once, at load. Every branch of each program is planned (see explore.h), and the
 * back end arranges each weight for the first kernel that reads it. Values that are computed from weights alone are
 * kept too. Nothing changes afterwards, so forked processes share it all, and a cache file can hold it. */
#ifndef KEEL_EXEC_SETTLE_H
#define KEEL_EXEC_SETTLE_H

#include "aten/module.h"
#include "exec/executor.h"

typedef enum settling {
    SETTLED_FULLY,
    SETTLED_FRUGALLY, /* there was no room for transformed weights */
    SETTLED_IN_PART   /* there was no room even for the other constants */
} settling;

/* No other thread may use the module or the executor, which must have no plans yet. It does nothing for an accelerator.
 * A failure only leaves some weights unpacked. Runs can handle those, and report the error if it recurs. */
settling settle_weights(executor *e, const aten_module *m);

#endif
