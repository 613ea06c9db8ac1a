#include "passes/dequantized.h"

#include <math.h>
#include <string.h>

#include "ir/quantization.h"
#include "passes/match.h"
#include "passes/patterns.h"

/* A real pattern has a few views and casts. The limit keeps a long chain of them from using up the stack. */
#define MAX_NESTING 16

/* The operands of (codes - zero) * scale. Each has as many elements as the result. */
typedef struct dequantization {
    ir_value codes, scale, zero;
} dequantization;

/* Whether this dtype can hold any code, and any difference of two codes. */
static bool holds_codes(keel_dtype dtype) {
    return dtype_is_float(dtype) || (dtype_kind_of(dtype) == DTYPE_SIGNED && !dtype_is_byte(dtype));
}

/* Whether a value of a half type holds codes, or a weight that is only as exact as Keel's own codes anyway. */
static bool may_skip_rounding(ir_value half) {
    ir_value source = operand(ir_view_base(half), MAP_CAST, 0);
    return source && (dtype_is_integer(source->dtype) || ir_view_base(source)->op == IR_DEQUANTIZE);
}

/* Returns the operand of a cast that can be ignored, or NULL. A cast to a half type can be, because it costs no more
 * accuracy than rounding the product does. A cast back from a half type usually cannot, because the model then depends
 * on that rounding. */
static ir_value cast_source(ir_value x) {
    ir_value source = operand(x, MAP_CAST, 0);
    if (!source || !holds_codes(x->dtype) || (dtype_is_float(source->dtype) && !dtype_is_float(x->dtype))) return NULL;
    return !dtype_is_half(source->dtype) || may_skip_rounding(source) ? source : NULL;
}

/* Whether x has the elements of its input, in the same row-major order. */
static bool keeps_order(ir_value x) {
    int last = -1;
    for (int axis = 0; x->op == IR_PERMUTE && axis < ir_rank(x); axis++) {
        if (ir_dim(x, axis) == 1) continue;
        if (x->attrs.order->axes[axis] < last) return false;
        last = x->attrs.order->axes[axis];
    }
    return x->op == IR_PERMUTE || x->op == IR_RESHAPE;
}

static ir_value without_casts(ir_value x) {
    for (ir_value inner = x; inner; inner = keeps_order(x) ? x->inputs[0] : cast_source(x)) x = inner;
    return x;
}

static double number_of(scalar value, keel_dtype dtype) { return scalar_cast(value, dtype, KEEL_FLOAT64).f; }

/* The value whose elements x shows, through any views and casts. */
static ir_value origin_of(ir_value x) {
    for (;;) {
        ir_value base = ir_view_base(x), source = cast_source(base);
        if (!source) return base;
        x = source;
    }
}

enum { CODES, ZERO, SCALE, DIFFERENCE, PRODUCT };

static bool is_whole_number(ir_value x) {
    scalar value;
    if (ir_as_scalar(x, &value)) return number_of(value, x->dtype) == trunc(number_of(value, x->dtype));
    return dtype_is_integer(origin_of(x)->dtype);
}

static bool has_dequantizing_types(const pattern_match *m) {
    const ir_value *v = m->values;
    double zero = match_number(m, ZERO, 0);
    return dtype_is_byte(v[CODES]->dtype) && (!v[DIFFERENCE] || holds_codes(v[DIFFERENCE]->dtype)) &&
           (!v[PRODUCT] || dtype_is_float(v[PRODUCT]->dtype)) &&
           (v[ZERO] ? is_whole_number(v[ZERO]) : zero == trunc(zero));
}

#define UNCAST(...) BEHIND(without_casts, __VA_ARGS__)

static const pattern centered_codes[] = {
    AS(DIFFERENCE, SUB(UNCAST(TENSOR(CODES)), OPERAND(ZERO))),
    TENSOR(CODES),
};

static const pattern scaled_codes[] = {
    AS(PRODUCT, ANY_ORDER(MUL(UNCAST(ONE_OF(centered_codes)), OPERAND(SCALE)))),
    ONE_OF(centered_codes),
};

static const pattern_rule dequantization_rule = {PATTERN(UNCAST(ONE_OF(scaled_codes))), has_dequantizing_types};

static ir_value as_value(ir_builder *b, const pattern_match *m, int name) {
    const map_instruction *literal = m->literals[name];
    if (!literal) return m->values[name];
    return dtype_is_float(literal->dtype) ? ir_float(b, literal->dtype, literal->value.f)
                                          : ir_int(b, literal->dtype, literal->value.i);
}

static bool match_affine(ir_builder *b, ir_value x, dequantization *out) {
    pattern_match m;
    if (!holds_codes(x->dtype) || !match_rule(&dequantization_rule, NULL, x, &m)) return false;
    out->codes = m.values[CODES];
    out->zero = as_value(b, &m, ZERO);
    out->scale = as_value(b, &m, SCALE);
    return true;
}

/* Undoes the broadcast of a scale or a zero point, and returns it as a vector. If `columns` is 0, each element must
 * cover an equal run of x in row-major order. Otherwise each must cover one column of a matrix that wide. Returns NULL
 * if x is not like that. */
static ir_value distinct_values(ir_builder *b, ir_value x, int64_t columns) {
    ir_value source = without_broadcast(x);
    bool fits = columns == 0 || ir_count(source) == 1 || (ir_count(source) == columns && ir_dim(source, -1) == columns);
    bool repeats = false;
    for (int axis = 0; columns == 0 && axis < ir_rank(x); axis++) {
        fits &= !repeats || ir_dim(source, axis) == 1;
        repeats |= ir_dim(source, axis) != ir_dim(x, axis);
    }
    return fits ? ir_reshape(b, source, SHAPE(ir_count(source))) : NULL;
}

static bool make_vectors(ir_builder *b, const dequantization *a, int64_t columns, quantized_value *out) {
    out->scale = a->scale ? distinct_values(b, a->scale, columns) : NULL;
    out->zero = a->zero ? distinct_values(b, a->zero, columns) : NULL;
    return !a->scale == !out->scale && !a->zero == !out->zero && !ir_failed(b);
}

static bool is_uniform(const quantized_value *q) {
    return (!q->scale || ir_count(q->scale) == 1) && (!q->zero || ir_count(q->zero) == 1);
}

static bool match_nested(ir_builder *b, ir_value x, int nesting, quantized_value *out) {
    ir_value inner = without_casts(x);
    dequantization a;
    if (ir_count(x) == 0 || !holds_codes(x->dtype) || nesting == MAX_NESTING) return false;
    if (match_affine(b, x, &a)) {
        out->codes = ir_reshape(b, a.codes, x->shape);
        return make_vectors(b, &a, 0, out);
    }
    if (!ir_is_view(inner->op) || !match_nested(b, inner->inputs[0], nesting + 1, out) || !is_uniform(out))
        return false;
    ir_node view = *inner;
    view.dtype = out->codes->dtype;
    view.inputs = &out->codes;
    out->codes = ir_reshape(b, ir_add(b, &view), x->shape);
    return !ir_failed(b);
}

bool match_quantized(ir_builder *b, ir_value x, quantized_value *out) { return match_nested(b, x, 0, out); }

bool quantized_numbers(const quantized_value *q, double *scale, double *zero) {
    scalar values[2];
    if ((q->scale && !ir_as_scalar(q->scale, &values[0])) || (q->zero && !ir_as_scalar(q->zero, &values[1])))
        return false;
    *scale = q->scale ? number_of(values[0], q->scale->dtype) : 1;
    *zero = q->zero ? number_of(values[1], q->zero->dtype) : 0;
    return true;
}

/* ---- Weights ---- */

typedef enum zero_kind { ZEROS_ABSENT, ZEROS_SMALL, ZEROS_UNKNOWN } zero_kind;

/* A file has its zero points as tensors even where all are 0. A constant has no data if the model was loaded only to be
 * inspected. */
static zero_kind classify_zeros(ir_value zeros) {
    scalar value;
    if (!zeros) return ZEROS_ABSENT;
    if (ir_as_scalar(zeros, &value)) {
        double zero = number_of(value, zeros->dtype);
        return zero == 0 ? ZEROS_ABSENT : zero >= INT8_MIN && zero <= INT8_MAX ? ZEROS_SMALL : ZEROS_UNKNOWN;
    }
    zeros = origin_of(zeros);
    if (zeros->op != IR_CONSTANT) return zeros->dtype == KEEL_INT8 ? ZEROS_SMALL : ZEROS_UNKNOWN;
    const ir_constant *constant = *zeros->attrs.constant;
    const char *bytes = constant->data;
    if (!bytes || (bytes[0] == 0 && memcmp(bytes, bytes + 1, constant->bytes - 1) == 0)) return ZEROS_ABSENT;
    for (size_t i = 0; zeros->dtype != KEEL_INT8 && i < constant->bytes; i += keel_dtype_size(zeros->dtype)) {
        int64_t zero = scalar_load(bytes + i, zeros->dtype).i;
        if (zero < INT8_MIN || zero > INT8_MAX) return ZEROS_UNKNOWN;
    }
    return ZEROS_SMALL;
}

/* Broadcasts a vector to [rows, groups]. It must have one element in all, or one for each row, or one for each group of
 * each row. */
static ir_value for_each_group(ir_builder *b, ir_value vector, int64_t rows, int64_t groups) {
    int64_t count = ir_count(vector);
    if (count != 1 && count != rows && count != rows * groups) return NULL;
    return ir_broadcast(b, ir_reshape(b, vector, SHAPE(min_i64(count, rows), max_i64(count / rows, 1))),
                        SHAPE(rows, groups));
}

/* `q` has its codes as [N, depth]. */
static bool describe_weight(ir_builder *b, const quantized_value *q, quantized_weight *out) {
    zero_kind zeros = classify_zeros(q->zero);
    if (q->codes->dtype != KEEL_INT8 || zeros == ZEROS_UNKNOWN || (q->scale && q->scale->dtype == KEEL_FLOAT64))
        return false;
    int64_t rows = ir_dim(q->codes, 0), depth = ir_dim(q->codes, 1);
    int64_t most = max_i64(q->scale ? ir_count(q->scale) : 1, zeros == ZEROS_SMALL ? ir_count(q->zero) : 1);
    int64_t groups = max_i64(most / rows, 1);
    if (depth % groups != 0) return false;
    bool is_nibbles = q->codes->op == IR_DEQUANTIZE && depth / groups % NIBBLES_IN_WORD == 0;
    *out = (quantized_weight){.codes = is_nibbles ? q->codes->inputs[0] : q->codes};
    if (!q->scale && zeros == ZEROS_ABSENT) return true;
    out->scales = for_each_group(b, q->scale ? q->scale : ir_float(b, KEEL_FLOAT32, 1), rows, groups);
    if (zeros == ZEROS_SMALL) out->zeros = for_each_group(b, ir_cast(b, q->zero, KEEL_BFLOAT16), rows, groups);
    return out->scales && (out->zeros || zeros == ZEROS_ABSENT);
}

/* Whether x transposes a matrix, ignoring axes of size 1, and the result has `size` along `axis`. The caller has ruled
 * out permutations that keep the order. */
static bool is_transposition(ir_value x, int axis, int64_t size) {
    tensor_shape matrix = {0};
    for (int i = 0; i < ir_rank(x); i++) {
        if (ir_dim(x, i) != 1) matrix.dims[matrix.rank++] = ir_dim(x, i);
    }
    return x->op == IR_PERMUTE && matrix.rank == 2 && matrix.dims[axis] == size;
}

/* If a slice takes whole, adjacent rows of `depth` elements, returns the first row's number. Otherwise returns -1. */
static int64_t first_sliced_row(ir_value x, int64_t depth) {
    ir_value whole = x->inputs[0];
    if (x->attrs.slice->steps[0] != 1 && ir_dim(x, 0) > 1) return -1;
    for (int axis = 1; axis < ir_rank(x); axis++) {
        if (ir_dim(x, axis) != ir_dim(whole, axis)) return -1;
    }
    int64_t first = x->attrs.slice->starts[0] * shape_count_range(&x->shape, 1, ir_rank(x));
    return first % depth == 0 && ir_count(whole) % depth == 0 ? first / depth : -1;
}

static bool match_weight_nested(ir_builder *b, ir_value x, int64_t depth, bool is_transposed, int nesting,
                                quantized_weight *out) {
    ir_value inner = without_casts(x);
    int64_t rows = ir_count(x) / depth;
    if (nesting == MAX_NESTING) return false;
    if (inner->op == IR_DEQUANTIZE && inner->inputs[1]) {
        *out = (quantized_weight){inner->inputs[0], inner->inputs[1], NULL, inner};
        return ir_dim(inner, 1) == depth && (!is_transposed || rows == 1);
    }
    if (dtype_is_float(inner->dtype) && is_transposition(inner, is_transposed ? 0 : 1, depth))
        return match_weight_nested(b, inner->inputs[0], depth, !is_transposed, nesting + 1, out);
    int64_t first =
        inner->op == IR_SLICE && dtype_is_float(inner->dtype) && !is_transposed ? first_sliced_row(inner, depth) : -1;
    if (first >= 0 && match_weight_nested(b, inner->inputs[0], depth, false, nesting + 1, out)) {
        ir_value *parts[] = {&out->codes, &out->scales, &out->zeros};
        for (size_t i = 0; i < COUNT_OF(parts); i++) {
            if (*parts[i]) *parts[i] = ir_slice_axis(b, *parts[i], 0, first, rows, 1);
        }
        return true;
    }

    quantized_value q;
    dequantization a;
    if (!is_transposed) {
        if (!match_quantized(b, x, &q)) return false;
        q.codes = ir_reshape(b, q.codes, SHAPE(rows, depth));
    } else {
        if (!match_affine(b, x, &a) || !make_vectors(b, &a, rows, &q)) return false;
        q.codes = ir_transpose(b, ir_reshape(b, a.codes, SHAPE(depth, rows)), 0, 1);
    }
    return !ir_failed(b) && describe_weight(b, &q, out);
}

bool match_weight(ir_builder *b, ir_value x, int64_t depth, bool is_transposed, quantized_weight *out) {
    return ir_count(x) > 0 && match_weight_nested(b, x, depth, is_transposed, 0, out) && !ir_failed(b);
}

ir_value weight_values(ir_builder *b, const quantized_weight *w, int64_t depth) {
    if (w->dequantize) return ir_dequantize(b, w->codes, w->scales, depth, w->dequantize->attrs.dequantize->is_rotated);
    ir_value values =
        ir_cast(b, w->codes->dtype == KEEL_UINT8 ? ir_widen_nibbles(b, w->codes) : w->codes, KEEL_FLOAT32);
    if (!w->scales) return values;
    values = ir_reshape(b, values, SHAPE(ir_dim(w->scales, 0), ir_dim(w->scales, 1), -1));
    if (w->zeros) values = ir_map2(b, MAP_SUB, values, ir_unsqueeze(b, ir_cast(b, w->zeros, KEEL_FLOAT32), 2));
    values = ir_map2(b, MAP_MUL, values, ir_unsqueeze(b, ir_cast(b, w->scales, KEEL_FLOAT32), 2));
    return ir_flatten(b, values, 1, 2);
}
