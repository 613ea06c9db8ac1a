#include "aten/ops/affine.h"

#include "aten/ops/nn.h"

code_range affine_read_range(aten_call *c, keel_dtype dtype) {
    bool holds_codes = dtype_is_integer(dtype) && keel_dtype_size(dtype) <= sizeof(int32_t) && dtype != KEEL_UINT32;
    if (!aten_require(c, holds_codes, "codes cannot be %s", keel_dtype_name(dtype))) return (code_range){0, 1};
    code_range whole = {(double)dtype_lowest(dtype).i, (double)dtype_highest(dtype).i};
    code_range range = {aten_float_or(c, "quant_min", whole.low), aten_float_or(c, "quant_max", whole.high)};
    aten_require(c, range.low >= whole.low && range.high <= whole.high, "quant_min and quant_max must fit %s",
                 keel_dtype_name(dtype));
    return range;
}

static ir_value promoted(aten_call *c, map_opcode opcode, ir_value x, ir_value y) {
    if (!y) return x;
    keel_dtype dtype = aten_promote_types(c, x->dtype, y->dtype);
    return ir_map2(c->b, opcode, ir_cast(c->b, x, dtype), ir_cast(c->b, y, dtype));
}

ir_value affine_position(aten_call *c, ir_value x, ir_value reciprocal, ir_value zero) {
    return promoted(c, MAP_ADD, ir_map1(c->b, MAP_ROUND, promoted(c, MAP_MUL, x, reciprocal)), zero);
}

ir_value affine_position_rounded_last(aten_call *c, ir_value x, ir_value reciprocal, ir_value zero) {
    return ir_map1(c->b, MAP_ROUND, promoted(c, MAP_ADD, promoted(c, MAP_MUL, x, reciprocal), zero));
}

ir_value affine_codes(ir_builder *b, ir_value position, code_range range, keel_dtype dtype) {
    return ir_cast(b, clamped(b, position, range.low, range.high), dtype);
}

ir_value affine_values(ir_builder *b, ir_value codes, affine_map map, keel_dtype dtype) {
    keel_dtype compute = dtype_compute(dtype);
    ir_value steps = ir_cast(b, codes, compute);
    scalar zero;
    if (map.zero && !(ir_as_scalar(map.zero, &zero) && zero.i == 0)) {
        steps = minus(b, steps, ir_cast(b, map.zero, compute));
    }
    return ir_cast(b, times(b, steps, ir_cast(b, map.scale, compute)), dtype);
}

affine_map affine_along(aten_call *c, ir_value x, affine_map map, int axis) {
    int64_t count = ir_count(map.scale);
    bool fits =
        ir_rank(x) > 0 && (count == 1 || count == ir_dim(x, axis)) && (!map.zero || ir_count(map.zero) == count);
    if (!aten_require(c, fits, "there must be a scale and a zero point for each channel")) return map;
    map.scale = nn_along(c->b, flattened(c->b, map.scale), axis, ir_rank(x));
    if (map.zero) map.zero = nn_along(c->b, flattened(c->b, map.zero), axis, ir_rank(x));
    return map;
}

observed_range affine_observe(aten_call *c, ir_value x, uint32_t axes) {
    ir_builder *b = c->b;
    nn_require_float(c, x);
    for (int axis = 0; axis < ir_rank(x); axis++) {
        aten_require(c, !(axes >> axis & 1) || ir_dim(x, axis) > 0, "an empty tensor has no range to quantise");
    }
    /* Only float32 has fast reductions. */
    ir_value wide = widened(b, x);
    return (observed_range){ir_cast(b, ir_map_with(b, MAP_MIN, ir_reduce(b, wide, IR_MIN, axes), 0), x->dtype),
                            ir_cast(b, ir_map_with(b, MAP_MAX, ir_reduce(b, wide, IR_MAX, axes), 0), x->dtype)};
}

ir_value affine_divided(ir_builder *b, ir_value x, double divisor) {
    return ir_cast(b, ir_map_with(b, MAP_DIV, widened(b, x), divisor), x->dtype);
}

affine_map affine_fit(aten_call *c, observed_range values, code_range codes, ir_value epsilon) {
    ir_builder *b = c->b;
    ir_value scale = affine_divided(b, minus(b, values.high, values.low), codes.high - codes.low);
    scale = promoted(c, MAP_MAX, scale, epsilon);
    ir_value below_zero = ir_map1(b, MAP_ROUND, promoted(c, MAP_DIV, values.low, scale));
    return (affine_map){scale, clamped(b, ir_map_from(b, MAP_SUB, codes.low, below_zero), codes.low, codes.high)};
}

ir_value affine_symmetric_scale(aten_call *c, observed_range values, code_range codes, ir_value epsilon) {
    ir_builder *b = c->b;
    ir_value largest = ir_map2(b, MAP_MAX, ir_map1(b, MAP_NEG, values.low), values.high);
    return promoted(c, MAP_MAX, affine_divided(b, largest, (codes.high - codes.low) / 2), epsilon);
}
