/* The products of a mixture of experts. Offsets cut an axis into groups, and each offset is the end of its group. Past
 * the last group Keel gives zeros, where PyTorch leaves the result uninitialised. */
#include "ir/grouped_matmul.h"

#include "aten/ops/families.h"
#include "aten/ops/nn.h"

static ir_value group_starts(ir_builder *b, ir_value ends) {
    return ir_pad(b, ends, (int64_t[]){1}, (int64_t[]){-1}, ir_int(b, KEEL_INT64, 0));
}

static ir_value read_ends(aten_call *c) {
    ir_value offsets = aten_read(c, "offs");
    aten_require(c, dtype_is_integer(offsets->dtype), "the offsets must be integers");
    if (!nn_require_rank(c, "the offsets", offsets, 1)) return offsets;
    ir_value ends = ir_cast(c->b, offsets, KEEL_INT64);
    ir_assert(c->b, ir_map2(c->b, MAP_LE, group_starts(c->b, ends), ends), "the offsets must rise from 0");
    return ends;
}

/* x [M, K] and y [K, N] -> [G, M, N], as for the gradient of the experts' weights. */
static ir_value over_groups_of_depth(aten_call *c, ir_value x, ir_value y, ir_value ends) {
    ir_builder *b = c->b;
    ir_value steps = ir_iota(b, ir_dim(x, 1)), zero = ir_float(b, x->dtype, 0);
    ir_value has_begun = ir_map2(b, MAP_GE, steps, ir_unsqueeze(b, group_starts(b, ends), 1));
    ir_value is_inside = ir_map2(b, MAP_AND, has_begun, ir_map2(b, MAP_LT, steps, ir_unsqueeze(b, ends, 1)));
    aten_require(c, ir_dim(x, 1) == ir_dim(y, 0), "the factors' inner sizes differ");
    ir_value left = ir_where(b, ir_unsqueeze(b, is_inside, 1), x, zero);
    return ir_matmul(b, left, ir_where(b, ir_unsqueeze(b, is_inside, 2), y, zero));
}

static ir_value grouped_product(aten_call *c, ir_value x, ir_value y) {
    ir_builder *b = c->b;
    if (ir_rank(x) == 3 && ir_rank(y) == 3) {
        aten_require(c, !aten_has(c, "offs"), "two batches of matrices take no offsets");
        aten_require(c, ir_dim(x, 0) == ir_dim(y, 0), "the factors' batch sizes differ");
        return ir_matmul(b, x, y);
    }
    if (!aten_require(c, aten_has(c, "offs"), "a factor of 2 dimensions needs offsets")) return x;
    ir_value ends = read_ends(c);
    if (ir_rank(y) == 3) return ir_grouped_matmul(b, x, y, ends);
    if (ir_rank(x) == 2) return over_groups_of_depth(c, x, y, ends);
    ir_value transposed = ir_grouped_matmul(b, ir_transpose(b, y, 0, 1), ir_transpose(b, x, 1, 2), ends);
    return ir_transpose(b, transposed, 0, 1);
}

static void lower_grouped_mm(aten_call *c) {
    ir_value x = aten_read(c, "self|input");
    ir_value y = aten_read(c, "mat2|weight");
    aten_require(c, dtype_is_float(x->dtype), "the factors must be floats");
    nn_require_same_dtype(c, x, y);
    aten_require(c, min_i64(ir_rank(x), ir_rank(y)) >= 2 && max_i64(ir_rank(x), ir_rank(y)) <= 3,
                 "each factor must have 2 or 3 dimensions");
    aten_return_as(c, grouped_product(c, x, y), x->dtype);
}

static void lower_grouped_mm_with_options(aten_call *c) {
    keel_dtype dtype = aten_dtype_of(c, "self");
    aten_require(c, !aten_has(c, "bias"), "there can be no bias, as in PyTorch");
    aten_require(c, aten_dtype_or(c, "out_dtype", dtype) == dtype, "out_dtype must be the factors' dtype");
    lower_grouped_mm(c);
}

static const aten_row rows[] = {
    {"_grouped_mm", "Tensor self, Tensor mat2, Tensor? offs=None, Tensor? bias=None, ScalarType? out_dtype=None",
     lower_grouped_mm_with_options, 0, 0},
    {"transformers.grouped_mm_fallback.default", "Tensor input, Tensor weight, Tensor offs", lower_grouped_mm, 0, 0},
};

const aten_family aten_grouped_matmul_family = {"grouped_matmul", rows, COUNT_OF(rows)};
