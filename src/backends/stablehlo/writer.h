/* Writes StableHLO operations in MLIR's generic syntax, which changes least between versions. Running out of memory is
 * sticky in the text, so nothing here fails. One thread at a time. */
#ifndef KEEL_BACKENDS_STABLEHLO_WRITER_H
#define KEEL_BACKENDS_STABLEHLO_WRITER_H

#include "backends/stablehlo/emit.h"

typedef struct hlo_writer {
    text *out;
    stablehlo_target target;
    int next_id;
    int *ids; /* for each node that has been written */
} hlo_writer;

/* An SSA value and its type. */
typedef struct hlo {
    int id;
    keel_dtype dtype;
    tensor_shape shape;
} hlo;

/* An operation whose name and operands have been written. Its regions and attributes go next. */
typedef struct hlo_operation {
    const hlo *operands;
    int count, id;
} hlo_operation;

#define HLO_OPERANDS(...) (const hlo[]){__VA_ARGS__}, (int)(sizeof((const hlo[]){__VA_ARGS__}) / sizeof(hlo))

static inline hlo hlo_of(const hlo_writer *w, ir_value node) {
    return (hlo){w->ids[node->id], node->dtype, node->shape};
}

/* `name` is StableHLO's, or starts with another dialect's. The operands must last until the operation is closed. */
hlo_operation hlo_open(hlo_writer *w, const char *name, const hlo *operands, int count);
hlo hlo_close(hlo_writer *w, hlo_operation operation, keel_dtype dtype, tensor_shape shape);

void hlo_write_type(hlo_writer *w, keel_dtype dtype, const tensor_shape *shape);
void hlo_write_operands(hlo_writer *w, const hlo *operands, int count);
void hlo_write_operand_types(hlo_writer *w, const hlo *operands, int count);

/* "1, 2, 3", and "name = array<i64: 1, 2, 3>". */
void hlo_write_list(hlo_writer *w, const int64_t *items, int count);
void hlo_write_array(hlo_writer *w, const char *name, const int64_t *items, int count);

/* A region takes scalars of the dtypes that `parameters` have, which get their ids, and gives one. */
void hlo_open_region(hlo_writer *w, hlo *parameters, int count);
void hlo_close_region(hlo_writer *w, hlo result);

/* A whole region that combines two elements. */
void hlo_combiner_region(hlo_writer *w, ir_combiner combiner, keel_dtype dtype);

/* ---- Elementwise. The operands have one shape. ---- */

hlo hlo_scalar(hlo_writer *w, keel_dtype dtype, scalar value);

/* `value` in the type of `like`. */
hlo hlo_number(hlo_writer *w, hlo like, double value);

hlo hlo_unary(hlo_writer *w, const char *name, hlo x);
hlo hlo_binary(hlo_writer *w, const char *name, hlo x, hlo y);
hlo hlo_compare(hlo_writer *w, const char *direction, hlo x, hlo y);
hlo hlo_select(hlo_writer *w, hlo condition, hlo x, hlo y);
hlo hlo_combine(hlo_writer *w, ir_combiner combiner, hlo x, hlo y);

/* StableHLO's own conversion, which is PyTorch's only where the value fits. */
hlo hlo_convert(hlo_writer *w, hlo x, keel_dtype dtype);
hlo hlo_bitcast(hlo_writer *w, hlo x, keel_dtype dtype, tensor_shape shape);

/* ---- Shapes. Those that would change nothing write nothing. ---- */

hlo hlo_reshape(hlo_writer *w, hlo x, tensor_shape shape);
hlo hlo_transpose(hlo_writer *w, hlo x, const axis_order *order);
hlo hlo_broadcast(hlo_writer *w, hlo x, tensor_shape shape); /* x has that rank, or 0 */
hlo hlo_slice(hlo_writer *w, hlo x, const int64_t *starts, const int64_t *steps, tensor_shape shape); /* NULL is 0, 1 */
hlo hlo_iota(hlo_writer *w, tensor_shape shape, int axis);

/* ---- Nodes, by family. Their inputs have been written. ---- */

bool hlo_supports_map(const ir_node *node);
hlo hlo_map(hlo_writer *w, const ir_node *node);

hlo hlo_node_bitcast(hlo_writer *w, const ir_node *node);
hlo hlo_concat(hlo_writer *w, const ir_node *node);
hlo hlo_update(hlo_writer *w, const ir_node *node);
hlo hlo_gather(hlo_writer *w, const ir_node *node);
hlo hlo_scatter(hlo_writer *w, const ir_node *node);

hlo hlo_reduce(hlo_writer *w, const ir_node *node);
hlo hlo_argsort(hlo_writer *w, const ir_node *node);
hlo hlo_matmul(hlo_writer *w, const ir_node *node);
hlo hlo_conv(hlo_writer *w, const ir_node *node);
hlo hlo_pool(hlo_writer *w, const ir_node *node);

#endif
