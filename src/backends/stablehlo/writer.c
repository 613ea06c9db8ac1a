#include "backends/stablehlo/writer.h"

#include <inttypes.h>
#include <string.h>

void hlo_write_type(hlo_writer *w, keel_dtype dtype, const tensor_shape *shape) {
    text_printf(w->out, "tensor<");
    for (int axis = 0; axis < shape->rank; axis++) text_printf(w->out, "%" PRId64 "x", shape->dims[axis]);
    text_printf(w->out, "%s>", dtype_row_of(dtype)->stablehlo);
}

void hlo_write_operands(hlo_writer *w, const hlo *operands, int count) {
    for (int i = 0; i < count; i++) text_printf(w->out, "%s%%%d", i > 0 ? ", " : "", operands[i].id);
}

void hlo_write_operand_types(hlo_writer *w, const hlo *operands, int count) {
    for (int i = 0; i < count; i++) {
        if (i > 0) text_printf(w->out, ", ");
        hlo_write_type(w, operands[i].dtype, &operands[i].shape);
    }
}

void hlo_write_list(hlo_writer *w, const int64_t *items, int count) {
    for (int i = 0; i < count; i++) text_printf(w->out, "%s%" PRId64, i > 0 ? ", " : "", items[i]);
}

void hlo_write_array(hlo_writer *w, const char *name, const int64_t *items, int count) {
    text_printf(w->out, "%s = array<i64%s", name, count > 0 ? ": " : "");
    hlo_write_list(w, items, count);
    text_printf(w->out, ">");
}

hlo_operation hlo_open(hlo_writer *w, const char *name, const hlo *operands, int count) {
    hlo_operation operation = {operands, count, w->next_id++};
    text_printf(w->out, "    %%%d = \"%s%s\"(", operation.id, strchr(name, '.') ? "" : "stablehlo.", name);
    hlo_write_operands(w, operands, count);
    text_printf(w->out, ")");
    return operation;
}

hlo hlo_close(hlo_writer *w, hlo_operation operation, keel_dtype dtype, tensor_shape shape) {
    text_printf(w->out, " : (");
    hlo_write_operand_types(w, operation.operands, operation.count);
    text_printf(w->out, ") -> ");
    hlo_write_type(w, dtype, &shape);
    text_printf(w->out, "\n");
    return (hlo){operation.id, dtype, shape};
}

void hlo_open_region(hlo_writer *w, hlo *parameters, int count) {
    text_printf(w->out, " ({\n    ^bb0(");
    for (int i = 0; i < count; i++) {
        parameters[i].id = w->next_id++;
        text_printf(w->out, "%s%%%d: ", i > 0 ? ", " : "", parameters[i].id);
        hlo_write_type(w, parameters[i].dtype, &SCALAR_SHAPE);
    }
    text_printf(w->out, "):\n");
}

void hlo_close_region(hlo_writer *w, hlo result) {
    text_printf(w->out, "    \"stablehlo.return\"(%%%d) : (", result.id);
    hlo_write_type(w, result.dtype, &result.shape);
    text_printf(w->out, ") -> ()\n    })");
}

void hlo_combiner_region(hlo_writer *w, ir_combiner combiner, keel_dtype dtype) {
    hlo pair[2] = {{.dtype = dtype}, {.dtype = dtype}};
    hlo_open_region(w, pair, 2);
    hlo_close_region(w, combiner == IR_REPLACE ? pair[1] : hlo_combine(w, combiner, pair[0], pair[1]));
}

/* ---- Elementwise ---- */

/* A float is written as its bits, which is exact, and the only way to spell NaN and the infinities. */
hlo hlo_scalar(hlo_writer *w, keel_dtype dtype, scalar value) {
    hlo_operation operation = hlo_open(w, "constant", NULL, 0);
    if (dtype_is_float(dtype)) {
        uint64_t bits = 0;
        scalar_store(&bits, dtype, value);
        text_printf(w->out, " {value = dense<0x%0*" PRIX64 "> : ", 2 * (int)keel_dtype_size(dtype), bits);
    } else if (dtype == KEEL_BOOL) {
        text_printf(w->out, " {value = dense<%s> : ", value.i ? "true" : "false");
    } else if (dtype_is_unsigned(dtype)) {
        text_printf(w->out, " {value = dense<%" PRIu64 "> : ", (uint64_t)value.i);
    } else {
        text_printf(w->out, " {value = dense<%" PRId64 "> : ", value.i);
    }
    hlo_write_type(w, dtype, &SCALAR_SHAPE);
    text_printf(w->out, "}");
    return hlo_close(w, operation, dtype, SCALAR_SHAPE);
}

hlo hlo_number(hlo_writer *w, hlo like, double value) {
    scalar converted = scalar_cast((scalar){.f = value}, KEEL_FLOAT64, like.dtype);
    return hlo_broadcast(w, hlo_scalar(w, like.dtype, converted), like.shape);
}

hlo hlo_unary(hlo_writer *w, const char *name, hlo x) {
    return hlo_close(w, hlo_open(w, name, &x, 1), x.dtype, x.shape);
}

hlo hlo_binary(hlo_writer *w, const char *name, hlo x, hlo y) {
    return hlo_close(w, hlo_open(w, name, HLO_OPERANDS(x, y)), x.dtype, x.shape);
}

hlo hlo_compare(hlo_writer *w, const char *direction, hlo x, hlo y) {
    hlo_operation operation = hlo_open(w, "compare", HLO_OPERANDS(x, y));
    text_printf(w->out, " {comparison_direction = #stablehlo<comparison_direction %s>}", direction);
    return hlo_close(w, operation, KEEL_BOOL, x.shape);
}

hlo hlo_select(hlo_writer *w, hlo condition, hlo x, hlo y) {
    return hlo_close(w, hlo_open(w, "select", HLO_OPERANDS(condition, x, y)), x.dtype, x.shape);
}

hlo hlo_combine(hlo_writer *w, ir_combiner combiner, hlo x, hlo y) {
    static const char *const names[] = {
        [IR_SUM] = "add", [IR_PRODUCT] = "multiply", [IR_MAX] = "maximum", [IR_MIN] = "minimum"};
    if (x.dtype == KEEL_BOOL) return hlo_binary(w, combiner == IR_SUM || combiner == IR_MAX ? "or" : "and", x, y);
    return hlo_binary(w, names[combiner], x, y);
}

hlo hlo_convert(hlo_writer *w, hlo x, keel_dtype dtype) {
    return x.dtype == dtype ? x : hlo_close(w, hlo_open(w, "convert", &x, 1), dtype, x.shape);
}

hlo hlo_bitcast(hlo_writer *w, hlo x, keel_dtype dtype, tensor_shape shape) {
    return x.dtype == dtype ? x : hlo_close(w, hlo_open(w, "bitcast_convert", &x, 1), dtype, shape);
}

/* ---- Shapes ---- */

static hlo with_array(hlo_writer *w, const char *name, hlo x, const char *attribute, const int64_t *items,
                      tensor_shape shape) {
    hlo_operation operation = hlo_open(w, name, &x, 1);
    text_printf(w->out, " {");
    hlo_write_array(w, attribute, items, x.shape.rank);
    text_printf(w->out, "}");
    return hlo_close(w, operation, x.dtype, shape);
}

hlo hlo_reshape(hlo_writer *w, hlo x, tensor_shape shape) {
    return shape_equal(&x.shape, &shape) ? x : hlo_close(w, hlo_open(w, "reshape", &x, 1), x.dtype, shape);
}

hlo hlo_transpose(hlo_writer *w, hlo x, const axis_order *order) {
    int64_t axes[KEEL_MAX_RANK] = {0};
    tensor_shape shape = x.shape;
    for (int axis = 0; axis < shape.rank; axis++) {
        axes[axis] = order->axes[axis];
        shape.dims[axis] = x.shape.dims[order->axes[axis]];
    }
    return with_array(w, "transpose", x, "permutation", axes, shape);
}

hlo hlo_broadcast(hlo_writer *w, hlo x, tensor_shape shape) {
    if (shape_equal(&x.shape, &shape)) return x;
    int64_t axes[KEEL_MAX_RANK] = {0};
    for (int axis = 0; axis < x.shape.rank; axis++) axes[axis] = axis;
    return with_array(w, "broadcast_in_dim", x, "broadcast_dimensions", axes, shape);
}

hlo hlo_slice(hlo_writer *w, hlo x, const int64_t *starts, const int64_t *steps, tensor_shape shape) {
    if (shape_equal(&x.shape, &shape)) return x;
    int64_t first[KEEL_MAX_RANK], limit[KEEL_MAX_RANK], step[KEEL_MAX_RANK];
    for (int axis = 0; axis < shape.rank; axis++) {
        first[axis] = starts ? starts[axis] : 0;
        step[axis] = steps ? steps[axis] : 1;
        limit[axis] = first[axis] + (shape.dims[axis] - 1) * step[axis] + 1;
    }
    hlo_operation operation = hlo_open(w, "slice", &x, 1);
    hlo_write_array(w, " {start_indices", first, shape.rank);
    hlo_write_array(w, ", limit_indices", limit, shape.rank);
    hlo_write_array(w, ", strides", step, shape.rank);
    text_printf(w->out, "}");
    return hlo_close(w, operation, x.dtype, shape);
}

hlo hlo_iota(hlo_writer *w, tensor_shape shape, int axis) {
    hlo_operation operation = hlo_open(w, "iota", NULL, 0);
    text_printf(w->out, " {iota_dimension = %d : i64}", axis);
    return hlo_close(w, operation, KEEL_INT64, shape);
}
