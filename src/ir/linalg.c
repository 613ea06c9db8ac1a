/* IR_LINALG: its shape rule, its results, and the function that builds it. */
#include "ir/linalg.h"

#include "ir/builder_support.h"
#include "ir/rules.h"

static const struct {
    const char *name;
    int inputs;
    bool is_square;
    double flops; /* per m * n * min(m, n). For a solve: per element of b, per row of the second input */
} routines[LINALG_ROUTINE_COUNT] = {
    [LINALG_LU] = {"lu", 1, false, 2.0 / 3},
    [LINALG_SWAP_ROWS] = {"swap_rows", 2, false, 0},
    [LINALG_SOLVE_TRIANGULAR] = {"solve_triangular", 2, false, 1},
    [LINALG_CHOLESKY] = {"cholesky", 1, true, 1.0 / 3},
    [LINALG_LDL] = {"ldl", 1, true, 1.0 / 3},
    [LINALG_SOLVE_LDL] = {"solve_ldl", 3, false, 2},
    [LINALG_QR] = {"qr", 1, false, 4.0 / 3},
    [LINALG_APPLY_Q] = {"apply_q", 3, false, 2},
    [LINALG_EIGH] = {"eigh", 1, true, 9},
    [LINALG_EIG] = {"eig", 1, true, 25},
    [LINALG_SVD] = {"svd", 1, false, 20},
    [LINALG_EXP] = {"exp", 1, true, 20},
};

const char *linalg_routine_name(linalg_routine routine) { return routines[routine].name; }

static bool has_flag(const ir_node *node, linalg_flag flag) { return node->attrs.linalg->flags & flag; }

double linalg_flops(const ir_node *node) {
    ir_value x = node->inputs[0], second = node->inputs[1];
    int64_t depth = second ? ir_dim(second, 1) : min_i64(ir_dim(x, 1), ir_dim(x, 2));
    double per_element = routines[node->attrs.linalg->routine].flops * (has_flag(node, LINALG_COMPLEX) ? 2 : 1);
    return per_element * (double)ir_count(x) * (double)depth;
}

static ir_type complex_type(keel_dtype dtype, tensor_shape shape) {
    shape.dims[shape.rank++] = 2;
    return (ir_type){dtype, shape};
}

/* The type of a tensor of this shape, which is complex if the node is. */
static ir_type element_type(const ir_node *node, tensor_shape shape) {
    keel_dtype dtype = node->inputs[0]->dtype;
    return has_flag(node, LINALG_COMPLEX) ? complex_type(dtype, shape) : (ir_type){dtype, shape};
}

static keel_status expect_elements(const ir_node *node, int input, tensor_shape shape, keel_error *err) {
    ir_type type = element_type(node, shape);
    return expect(node->inputs[input], type.dtype, &type.shape, err);
}

static keel_status check_later_inputs(const ir_node *node, keel_error *err) {
    ir_value x = node->inputs[0], second = node->inputs[1];
    int64_t batch = ir_dim(x, 0), rows = ir_dim(x, 1), columns = ir_dim(x, 2), count = ir_dim(second, 1);
    switch (node->attrs.linalg->routine) {
    case LINALG_SWAP_ROWS:
        REQUIRE(count <= rows, "there are more pivots than rows");
        return expect(second, KEEL_INT32, &SHAPE(batch, count), err);
    case LINALG_APPLY_Q:
        REQUIRE(count <= columns, "there are more reflectors than rows");
        KEEL_TRY(expect_elements(node, 1, SHAPE(batch, count, columns), err));
        return expect_elements(node, 2, SHAPE(batch, count), err);
    default:
        if (node->inputs[2]) KEEL_TRY(expect(node->inputs[2], KEEL_INT32, &SHAPE(batch, rows), err));
        return expect_elements(node, 1, SHAPE(batch, rows, rows), err);
    }
}

keel_status check_linalg(const ir_node *node, keel_error *err) {
    linalg_routine routine = node->attrs.linalg->routine;
    const char *name = routines[routine].name;
    for (int i = 0; i < LINALG_MAX_INPUTS; i++) {
        REQUIRE(!node->inputs[i] == (i >= routines[routine].inputs), "%s has the wrong number of inputs", name);
        REQUIRE(!node->inputs[i] || ir_count(node->inputs[i]) > 0, "%s has an empty input", name);
    }
    ir_value x = node->inputs[0];
    int64_t rows = ir_dim(x, 1), columns = ir_dim(x, 2);
    KEEL_TRY(routine >= LINALG_EIGH ? expect_dtype(x, KEEL_FLOAT64, err) : expect_float(x, err));
    KEEL_TRY(expect_elements(node, 0, SHAPE(ir_dim(x, 0), rows, routines[routine].is_square ? rows : columns), err));
    REQUIRE(max_i64(rows, columns) < INT32_MAX, "a matrix of shape %s is too large", SHAPE_OF(x));
    REQUIRE(routine != LINALG_SVD || rows <= columns, "%s needs a tall matrix", name);
    REQUIRE(!has_flag(node, LINALG_FULL) || routine == LINALG_SVD, "%s has no full form", name);
    return node->inputs[1] ? check_later_inputs(node, err) : KEEL_OK;
}

bool linalg_result(const ir_node *node, int64_t index, ir_type *out) {
    ir_value x = node->inputs[0];
    int64_t batch = ir_dim(x, 0), rows = ir_dim(x, 1), columns = ir_dim(x, 2), least = min_i64(rows, columns);
    const ir_type none = {KEEL_NO_DTYPE}, info = {KEEL_INT32, SHAPE(batch)};
    const ir_type values = {x->dtype, SHAPE(batch, least)};
    ir_type types[LINALG_MAX_RESULTS] = {{x->dtype, x->shape}, none, none, none};
    linalg_routine routine = node->attrs.linalg->routine;
    switch (routine) {
    case LINALG_LU:
    case LINALG_LDL:
        types[1] = (ir_type){KEEL_INT32, values.shape};
        types[2] = info;
        break;
    case LINALG_CHOLESKY: types[1] = info; break;
    case LINALG_QR: types[1] = element_type(node, values.shape); break;
    case LINALG_EIGH:
    case LINALG_EIG:
    case LINALG_SVD:
        types[0] = routine == LINALG_EIG ? complex_type(x->dtype, values.shape) : values;
        types[1] = info;
        if (!has_flag(node, LINALG_VECTORS)) break;
        tensor_shape vectors = SHAPE(batch, has_flag(node, LINALG_FULL) ? columns : rows, columns);
        types[2] = routine == LINALG_EIG ? complex_type(x->dtype, vectors) : element_type(node, vectors);
        if (routine == LINALG_SVD) types[3] = element_type(node, SHAPE(batch, rows, rows));
        break;
    default: break;
    }
    if (index < 0 || index >= LINALG_MAX_RESULTS || types[index].dtype == KEEL_NO_DTYPE) return false;
    *out = types[index];
    return true;
}

/* ---- Building ---- */

/* How many axes an input has beside those of the batch. */
static int item_rank(linalg_routine routine, int input) {
    return input == 2 || (input == 1 && routine == LINALG_SWAP_ROWS) ? 1 : 2;
}

/* Returns `batch`, followed by the axes of `shape` from `first` on. */
static tensor_shape with_batch(ir_builder *b, tensor_shape batch, const tensor_shape *shape, int first) {
    if (!ir_usable_rank(b, batch.rank + shape->rank - first)) return batch;
    for (int axis = first; axis < shape->rank; axis++) batch.dims[batch.rank++] = shape->dims[axis];
    return batch;
}

static ir_value take_result(ir_builder *b, const ir_node *node, ir_value added, int index, const ir_type *type) {
    ir_value result = added                           ? ir_pick(b, added, index)
                      : ir_count(node->inputs[0]) > 0 ? node->inputs[0]
                                                      : ir_broadcast(b, ir_int(b, type->dtype, 0), type->shape);
    linalg_routine routine = node->attrs.linalg->routine;
    bool is_real = type->dtype == KEEL_INT32 || (index == 0 && (routine == LINALG_EIGH || routine == LINALG_SVD));
    return !is_real && (routine == LINALG_EIG || has_flag(node, LINALG_COMPLEX)) ? ir_from_pairs(b, result) : result;
}

void ir_linalg(ir_builder *b, linalg_routine routine, uint32_t flags, const ir_value *inputs,
               ir_value results[LINALG_MAX_RESULTS]) {
    for (int i = 0; i < LINALG_MAX_RESULTS; i++) results[i] = &ir_placeholder;
    tensor_shape batch = SCALAR_SHAPE;
    int count = routines[routine].inputs;
    for (int i = 0; i < count && ir_usable(b, inputs[i]); i++) {
        tensor_shape own = inputs[i]->shape;
        own.rank -= item_rank(routine, i);
        if (own.rank < 0 || !shape_broadcast(&batch, &own, &batch) || !shape_is_valid(&batch)) {
            ir_fail(b, KEEL_ERROR_INPUT, "the batch dimensions do not broadcast");
        }
    }
    ir_value flat[LINALG_MAX_INPUTS] = {0};
    bool is_empty = false;
    for (int i = 0; i < count && !ir_failed(b); i++) {
        int first = ir_rank(inputs[i]) - item_rank(routine, i);
        ir_value whole = ir_broadcast(b, inputs[i], with_batch(b, batch, &inputs[i]->shape, first));
        flat[i] =
            ir_pairs(b, ir_reshape(b, whole, with_batch(b, SHAPE(shape_count(&batch)), &inputs[i]->shape, first)));
        is_empty |= ir_count(flat[i]) == 0;
    }
    if (ir_failed(b)) return;
    ir_linalg_attrs attrs = {routine, flags | (ir_is_complex(inputs[0]) ? LINALG_COMPLEX : 0)};
    ir_node node = {IR_LINALG, KEEL_BOOL, SHAPE(0), flat, LINALG_MAX_INPUTS, IR_ATTRS(attrs)};
    ir_value added = is_empty ? NULL : ir_add(b, &node);
    ir_type type;
    for (int i = 0; i < LINALG_MAX_RESULTS && linalg_result(&node, i, &type); i++) {
        ir_value result = take_result(b, &node, added, i, &type);
        results[i] = ir_reshape(b, result, with_batch(b, batch, &result->shape, 1));
    }
}
