/* The operators that PT2E quantisation puts around float ones. */
#include <float.h>

#include "aten/ops/affine.h"
#include "aten/ops/nn.h"

static affine_map read_map(aten_call *c) { return (affine_map){aten_read(c, "scales"), aten_read(c, "zero_points")}; }

static ir_value read_floats(aten_call *c) {
    ir_value x = widened(c->b, aten_read(c, "input"));
    aten_require(c, x->dtype == KEEL_FLOAT32, "the input must be float32, float16 or bfloat16");
    return x;
}

static ir_value read_codes(aten_call *c) {
    ir_value codes = aten_read(c, "input");
    keel_dtype named = aten_dtype_or(c, "dtype", codes->dtype);
    aten_require(c, codes->dtype == named && dtype_is_integer(named), "the input must be integers of the given dtype");
    return codes;
}

static keel_dtype read_float_dtype(aten_call *c, aten_name arg) {
    keel_dtype dtype = aten_dtype_or(c, arg, KEEL_FLOAT32);
    return aten_require(c, dtype_is_float(dtype), "the result's dtype must be a floating one") ? dtype : KEEL_FLOAT32;
}

static void return_codes(aten_call *c, ir_value position) {
    keel_dtype dtype = aten_dtype_or(c, "dtype", KEEL_INT8);
    aten_return(c, affine_codes(c->b, position, affine_read_range(c, dtype), dtype));
}

/* ---- One scale for a tensor ---- */

/* A number, or a tensor of one element, with rank 0. */
static ir_value read_single(aten_call *c, aten_name arg, keel_dtype dtype) {
    ir_value x = aten_operand(c, arg, dtype);
    aten_require(c, ir_count(x) == 1, "%s must have one element", aten_parameter_of(c, arg)->name);
    return ir_reshape(c->b, x, SCALAR_SHAPE);
}

/* PyTorch takes the reciprocal as a Python number. */
static ir_value read_reciprocal(aten_call *c) {
    ir_value scale = read_single(c, "scale", KEEL_FLOAT64);
    scalar known;
    if (!ir_as_scalar(scale, &known)) return ir_cast(c->b, reciprocal(c->b, scale), KEEL_FLOAT32);
    aten_require(c, known.f != 0, "the scale cannot be 0");
    return ir_float(c->b, KEEL_FLOAT32, 1 / known.f);
}

static void lower_quantize_per_tensor(aten_call *c) {
    ir_value x = read_floats(c);
    ir_value reciprocal = read_reciprocal(c);
    return_codes(c, affine_position(c, x, reciprocal, read_single(c, "zero_point", KEEL_FLOAT32)));
}

static void lower_dequantize_per_tensor(aten_call *c) {
    ir_value codes = read_codes(c);
    keel_dtype dtype = read_float_dtype(c, "out_dtype");
    ir_value scale = read_single(c, "scale", dtype_compute(dtype));
    aten_return(
        c, affine_values(c->b, codes, (affine_map){scale, read_single(c, "zero_point", dtype_compute(dtype))}, dtype));
}

enum { ASYMMETRIC, SYMMETRIC };

static void lower_choose_qparams(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = aten_read(c, "input");
    keel_dtype dtype = aten_dtype_or(c, "dtype", KEEL_INT8);
    code_range codes = {aten_float(c, "quant_min"), aten_float(c, "quant_max")};
    aten_require(c, codes.low <= 0 && codes.high >= 0 && codes.low < codes.high, "the range of codes must include 0");
    observed_range values = affine_observe(c, x, IR_ALL_AXES(x));
    ir_value epsilon = ir_float(b, KEEL_FLOAT32, aten_float(c, "eps"));
    affine_map map = c->variant == ASYMMETRIC ? affine_fit(c, values, codes, epsilon)
                                              : (affine_map){affine_symmetric_scale(c, values, codes, epsilon),
                                                             ir_int(b, KEEL_INT64, dtype == KEEL_UINT8 ? 128 : 0)};
    aten_return_as(c, flattened(b, map.scale), KEEL_FLOAT64);
    aten_return_as(c, flattened(b, map.zero), KEEL_INT64);
}

/* ---- One for each channel ---- */

static affine_map read_channel_map(aten_call *c, ir_value x) {
    affine_map map = read_map(c);
    nn_require_float(c, map.scale);
    return affine_along(c, x, map, aten_axis(c, "axis", ir_rank(x)));
}

static void lower_quantize_per_channel(aten_call *c) {
    ir_value x = read_floats(c);
    affine_map map = read_channel_map(c, x);
    return_codes(c, affine_position(c, x, reciprocal(c->b, map.scale), map.zero));
}

/* PyTorch rounds the product to the dtype that the scales and zero points promote to, and then to the result's. */
static ir_value values_through_map_dtype(aten_call *c, ir_value codes, affine_map map, keel_dtype dtype) {
    keel_dtype product = map.zero ? aten_promote_types(c, map.scale->dtype, map.zero->dtype) : map.scale->dtype;
    return ir_cast(c->b, affine_values(c->b, codes, map, dtype_is_half(product) ? product : dtype), dtype);
}

static void lower_dequantize_per_channel(aten_call *c) {
    ir_value codes = read_codes(c);
    affine_map map = read_channel_map(c, codes);
    aten_return(c, values_through_map_dtype(c, codes, map, read_float_dtype(c, "out_dtype")));
}

static void lower_fake_quant_per_channel(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = read_floats(c);
    ir_value scales = aten_operand(c, "scales", KEEL_FLOAT32);
    affine_map map = {scales, aten_operand(c, "zero_points", KEEL_INT32)};
    map = affine_along(c, x, map, aten_axis(c, "axis", ir_rank(x)));
    ir_value position = affine_position(c, x, reciprocal(b, map.scale), map.zero);
    aten_return(c, affine_values(b, clamped(b, position, aten_float(c, "quant_min"), aten_float(c, "quant_max")), map,
                                 KEEL_FLOAT32));
}

/* ---- One for each token, or for each group of a row ---- */

/* PyTorch's trace says that this gives float64 and int64, but its run computes in the input's dtype. The difference
 * goes beyond the last bit of later results only for bfloat16, which is refused. */
static void lower_choose_per_token(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = aten_read(c, "input");
    nn_require_float(c, x);
    aten_require(c, aten_dtype_or(c, "dtype", KEEL_INT8) == KEEL_INT8, "the dtype must be int8");
    aten_require(c, ir_dim(x, -1) > 0, "an empty tensor has no range to quantise");
    if (x->dtype == KEEL_BFLOAT16) aten_unsupported(c, "PyTorch's trace and its run disagree on bfloat16");
    ir_value largest = widened(b, ir_reduce(b, magnitude(b, x), IR_MAX, nn_last_axis(x)));
    aten_return_as(c, affine_divided(b, ir_map_with(b, MAP_MAX, largest, 1e-5), INT8_MAX), KEEL_FLOAT64);
    aten_return(c, filled(b, KEEL_INT64, largest->shape, 0));
}

static void lower_choose_per_token_asymmetric(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = aten_read(c, "input");
    observed_range values = affine_observe(c, x, nn_last_axis(x));
    ir_value scale = affine_divided(b, minus(b, values.high, values.low), INT8_MAX - INT8_MIN);
    scale = ir_map_with(b, MAP_MAX, scale, FLT_EPSILON);
    ir_value low = divide(b, values.low, scale);
    ir_value high = divide(b, values.high, scale);
    ir_value imbalance = plus(b, shifted(b, low, INT8_MIN), shifted(b, high, INT8_MAX));
    ir_value zero = ir_where(b, ir_map_with(b, MAP_GT, imbalance, 0), ir_map_from(b, MAP_SUB, INT8_MIN, low),
                             ir_map_from(b, MAP_SUB, INT8_MAX, high));
    aten_return_as(c, scale, KEEL_FLOAT64);
    aten_return_as(c, ir_map1(b, MAP_ROUND, clamped(b, zero, INT8_MIN, INT8_MAX)), KEEL_INT64);
}

static void lower_quantize_per_token(aten_call *c) {
    ir_value x = aten_read(c, "input");
    affine_map map = read_map(c);
    int64_t tokens = shape_count_range(&x->shape, 0, ir_rank(x) > 0 ? ir_rank(x) - 1 : 0);
    aten_require(c, ir_count(map.scale) == tokens && ir_count(map.zero) == tokens,
                 "there must be a scale and a zero point for each token");
    nn_require_float(c, map.scale);
    return_codes(c, affine_position_rounded_last(c, x, reciprocal(c->b, map.scale), map.zero));
}

static void lower_dequantize_per_token(aten_call *c) {
    ir_value codes = aten_read(c, "input");
    affine_map map = read_map(c);
    aten_return(c, values_through_map_dtype(c, codes, map, read_float_dtype(c, "output_dtype")));
}

/* The first argument as [rows, groups, group_size], and the map to match. */
static ir_value read_groups(aten_call *c, affine_map *map) {
    ir_builder *b = c->b;
    ir_value x = aten_read(c, "input");
    *map = read_map(c);
    int64_t size = aten_int(c, "group_size"), width = ir_dim(x, 1);
    nn_require_rank(c, "the input", x, 2);
    nn_require_float(c, map->scale);
    aten_require(c, size > 1, "group_size must be more than 1");
    if (size > width && ir_dim(map->scale, -1) == 1) size = width;
    if (!aten_require(c, size > 0 && width % size == 0, "group_size must divide the rows")) return x;

    tensor_shape each = SHAPE(ir_dim(x, 0), width / size, 1);
    map->scale = ir_reshape(b, map->scale, ir_count(map->scale) == 1 ? SCALAR_SHAPE : each);
    if (map->zero) map->zero = ir_reshape(b, map->zero, ir_count(map->zero) == 1 ? SCALAR_SHAPE : each);
    return ir_reshape(b, x, SHAPE(ir_dim(x, 0), width / size, size));
}

static void lower_quantize_per_group(aten_call *c) {
    affine_map map;
    ir_value x = read_groups(c, &map);
    ir_value position = affine_position_rounded_last(c, x, reciprocal(c->b, map.scale), map.zero);
    return_codes(c, ir_flatten(c->b, position, 1, 2));
}

static void lower_dequantize_per_group(aten_call *c) {
    affine_map map;
    ir_value codes = read_groups(c, &map);
    aten_return(c,
                ir_flatten(c->b, values_through_map_dtype(c, codes, map, read_float_dtype(c, "output_dtype")), 1, 2));
}

static void lower_convert(aten_call *c) {
    aten_return(c, aten_operand(c, "input", aten_dtype_or(c, "dtype", KEEL_FLOAT32)));
}

#define OP(name) "quantized_decomposed." name
#define NUMBERS "Tensor input, float scale, int zero_point, "
#define TENSORS "Tensor input, Tensor scale, Tensor zero_point, "
#define VECTORS "Tensor input, Tensor scales, Tensor zero_points, "
#define OPTIONAL_ZEROS "Tensor input, Tensor scales, Tensor? zero_points, "
#define CODES "int quant_min, int quant_max, ScalarType dtype"
#define TENSOR_CODES "Tensor quant_min, Tensor quant_max, ScalarType dtype"
#define OUT_DTYPE ", *, ScalarType? out_dtype=None"
#define CHOICE "Tensor input, int quant_min, int quant_max, float eps, ScalarType dtype"

static const aten_row rows[] = {
    {OP("quantize_per_tensor.default"), NUMBERS CODES, lower_quantize_per_tensor, 0, ATEN_POINTWISE},
    {OP("quantize_per_tensor.tensor"), TENSORS CODES, lower_quantize_per_tensor, 0, ATEN_POINTWISE},
    {OP("quantize_per_tensor.tensor2"), TENSORS TENSOR_CODES, lower_quantize_per_tensor, 0, ATEN_POINTWISE},
    {OP("dequantize_per_tensor.default"), NUMBERS CODES OUT_DTYPE, lower_dequantize_per_tensor, 0, ATEN_POINTWISE},
    {OP("dequantize_per_tensor.tensor"), TENSORS CODES OUT_DTYPE, lower_dequantize_per_tensor, 0, ATEN_POINTWISE},
    {OP("dequantize_per_tensor.tensor2"), TENSORS TENSOR_CODES OUT_DTYPE, lower_dequantize_per_tensor, 0,
     ATEN_POINTWISE},
    {OP("choose_qparams.tensor"), CHOICE, lower_choose_qparams, ASYMMETRIC, 0},
    {OP("choose_qparams_symmetric.tensor"), CHOICE, lower_choose_qparams, SYMMETRIC, 0},
    {OP("quantize_per_channel.default"), VECTORS "int axis, " CODES, lower_quantize_per_channel, 0, ATEN_POINTWISE},
    {OP("dequantize_per_channel.default"), OPTIONAL_ZEROS "int axis, " CODES OUT_DTYPE, lower_dequantize_per_channel, 0,
     ATEN_POINTWISE},
    {OP("fake_quant_per_channel.default"), VECTORS "int axis, int quant_min, int quant_max",
     lower_fake_quant_per_channel, 0, ATEN_POINTWISE},
    {OP("choose_qparams_per_token.default"), "Tensor input, ScalarType dtype", lower_choose_per_token, 0, 0},
    {OP("choose_qparams_per_token_asymmetric.default ") OP("_choose_qparams_per_token_asymmetric_impl.default"),
     "Tensor input, ScalarType dtype", lower_choose_per_token_asymmetric, 0, 0},
    {OP("quantize_per_token.default"), VECTORS CODES, lower_quantize_per_token, 0, ATEN_POINTWISE},
    {OP("dequantize_per_token.default"), VECTORS CODES ", ScalarType output_dtype", lower_dequantize_per_token, 0,
     ATEN_POINTWISE},
    {OP("quantize_per_channel_group.default"), VECTORS CODES ", int group_size", lower_quantize_per_group, 0, 0},
    {OP("dequantize_per_channel_group.default"), OPTIONAL_ZEROS CODES ", int group_size, ScalarType output_dtype",
     lower_dequantize_per_group, 0, 0},
    {OP("convert_element_type.no_fuse"), "Tensor input, ScalarType dtype", lower_convert, 0, ATEN_POINTWISE},
};

const aten_family aten_quantized_decomposed_family = {"quantized_decomposed", rows, COUNT_OF(rows)};
