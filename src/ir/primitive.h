/* The constant descriptor of each primitive. */
#ifndef KEEL_IR_PRIMITIVE_H
#define KEEL_IR_PRIMITIVE_H

#include "ir/ir.h"

typedef struct ir_primitive {
    const char *name;
    int required_inputs; /* these come first, and are never NULL */
    int inputs;          /* with the optional ones; or IR_ANY_INPUTS, and then none is optional */

    /* Sees a node whose dtype, shape and number of inputs are valid. */
    keel_status (*check)(const ir_node *node, keel_error *err);
} ir_primitive;

#define IR_ANY_INPUTS INT32_MAX

extern const ir_primitive ir_primitives[IR_OP_COUNT];

#endif
