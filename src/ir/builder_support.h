/* What the builder's own files share. The rules of ir/builder.h apply. */
#ifndef KEEL_IR_BUILDER_SUPPORT_H
#define KEEL_IR_BUILDER_SUPPORT_H

#include "ir/builder.h"

/* What every call returns after a failure. */
extern const ir_node ir_placeholder;

/* Whether building can go on with x. Records an error if x is NULL. */
bool ir_usable(ir_builder *b, ir_value x);

/* As ir_usable, and wraps `*axis` into [0, rank of x + extra), or records an error. */
bool ir_usable_axis(ir_builder *b, ir_value x, int *axis, int extra);

/* Whether a result may have this rank. Records an error if not. */
bool ir_usable_rank(ir_builder *b, int rank);

/* Broadcasts `*shape` with x's, or records an error. */
bool ir_usable_broadcast(ir_builder *b, tensor_shape *shape, ir_value x);

/* Normalises a slice's attributes, so that equal slices have equal bytes. */
ir_slice_attrs ir_canonical_slice(const ir_slice_attrs *slice, const tensor_shape *part);

/* A slice that takes all of every other axis. */
ir_slice_attrs ir_axis_slice(int axis, int64_t start, int64_t step);

/* ir_add, the maps and ir_cast pass complex values to these. The node has been checked, and no operand is NULL. */
bool ir_involves_complex(const ir_node *node);
ir_value ir_add_complex(ir_builder *b, const ir_node *node);
ir_value ir_map_complex(ir_builder *b, map_opcode opcode, const ir_value *operands, int count);
ir_value ir_cast_complex(ir_builder *b, ir_value x, keel_dtype dtype);

/* Fields of a node for ir_add, which copies what it points to. */
#define IR_ATTRS(value) .attrs = {.bytes = &(value)}, .attrs_size = sizeof(value)
#define IR_INPUTS(...)                         \
    .inputs = (const ir_value[]){__VA_ARGS__}, \
    .input_count = (int)(sizeof((ir_value[]){__VA_ARGS__}) / sizeof(ir_value))

#endif
