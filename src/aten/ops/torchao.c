/* The operators behind torchao's quantised tensors, where each block of a tensor has its own scale and zero point. */
#include <float.h>
#include <string.h>

#include "aten/ops/affine.h"
#include "aten/ops/nn.h"

/* A tensor's shape, with each axis that has several blocks of several elements split in two. */
typedef struct quantization_blocks {
    tensor_shape split;
    tensor_shape maps; /* the same, with size 1 within a block */
    tensor_shape grid; /* the number of blocks along each of the tensor's own axes */
    uint32_t within;   /* the axes of `split` that lie within a block */
} quantization_blocks;

static void add_axis(aten_call *c, quantization_blocks *all, int64_t size, bool is_within) {
    if (all->split.rank == KEEL_MAX_RANK) {
        aten_unsupported(c, "the blocks need more than %d dimensions", KEEL_MAX_RANK);
        return;
    }
    all->within |= (uint32_t)is_within << all->split.rank;
    all->split.dims[all->split.rank++] = size;
    all->maps.dims[all->maps.rank++] = is_within ? 1 : size;
}

static quantization_blocks read_blocks(aten_call *c, ir_value x) {
    aten_ints sizes = aten_int_list(c, "block_size");
    quantization_blocks all = {.grid = x->shape};
    aten_require(c, sizes.count == (size_t)ir_rank(x), "block_size must have a size for each dimension");
    for (int axis = 0; axis < ir_rank(x) && !ir_failed(c->b); axis++) {
        int64_t whole = ir_dim(x, axis), size = sizes.items[axis];
        if (size <= 1 || size == whole) {
            add_axis(c, &all, whole, size != 1);
            all.grid.dims[axis] = size == 1 ? whole : 1;
        } else if (aten_require(c, whole % size == 0, "block_size must divide the input's sizes")) {
            add_axis(c, &all, whole / size, false);
            add_axis(c, &all, size, true);
            all.grid.dims[axis] = whole / size;
        }
    }
    return all;
}

static affine_map read_map(aten_call *c, const quantization_blocks *all) {
    ir_value scale = aten_read(c, "scale");
    ir_value zero = aten_read(c, "zero_point");
    nn_require_float(c, scale);
    scale = ir_reshape(c->b, scale, all->maps);
    return (affine_map){scale, zero ? ir_reshape(c->b, zero, all->maps) : NULL};
}

static void lower_quantize_affine(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = aten_read(c, "input");
    nn_require_float(c, x);
    quantization_blocks all = read_blocks(c, x);
    affine_map map = read_map(c, &all);
    keel_dtype dtype = aten_dtype_or(c, "output_dtype", KEEL_INT8);
    ir_value position = affine_position(c, ir_reshape(b, x, all.split), reciprocal(b, map.scale), map.zero);
    aten_return(c, ir_reshape(b, affine_codes(b, position, affine_read_range(c, dtype), dtype), x->shape));
}

static void lower_dequantize_affine(aten_call *c) {
    ir_builder *b = c->b;
    ir_value codes = aten_read(c, "input");
    keel_dtype dtype = aten_dtype_or(c, "output_dtype", KEEL_FLOAT32);
    aten_require(c, codes->dtype == aten_dtype_or(c, "input_dtype", KEEL_INT8), "the input must have input_dtype");
    aten_require(c, dtype_compute(dtype) == KEEL_FLOAT32, "output_dtype must be float32, float16 or bfloat16");
    affine_read_range(c, codes->dtype);
    quantization_blocks all = read_blocks(c, codes);
    affine_map map = read_map(c, &all);
    aten_return(c, ir_reshape(b, affine_values(b, ir_reshape(b, codes, all.split), map, dtype), codes->shape));
}

static double least_normal(keel_dtype dtype) {
    return dtype == KEEL_FLOAT16 ? 0x1p-14 : dtype == KEEL_FLOAT64 ? DBL_MIN : FLT_MIN;
}

static ir_value scale_without_clipping(ir_builder *b, observed_range values, code_range codes, ir_value epsilon) {
    ir_value below = affine_divided(b, values.low, codes.low);
    ir_value above = affine_divided(b, values.high, codes.high);
    return ir_map2(b, MAP_MAX, ir_where(b, ir_map2(b, MAP_GT, below, above), below, above), epsilon);
}

static void lower_choose_qparams_affine(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = aten_read(c, "input");
    aten_require(c, x != NULL, "the input cannot be None");
    if (!x) return;
    const char *mapping = aten_string(c, "mapping_type");
    quantization_blocks all = read_blocks(c, x);
    code_range codes = affine_read_range(c, aten_dtype_or(c, "target_dtype", KEEL_INT8));

    /* torch.amin over an empty list of dimensions takes them all. */
    ir_value split = ir_reshape(b, x, all.split);
    uint32_t axes = all.within ? all.within : IR_ALL_AXES(split);
    observed_range values = affine_observe(c, split, axes);
    ir_value epsilon = ir_float(b, x->dtype, aten_float_or(c, "eps", least_normal(x->dtype)));

    affine_map map = {.zero = filled(b, x->dtype, values.low->shape, trunc((codes.high + codes.low + 1) / 2))};
    keel_dtype zero_dtype = x->dtype;
    if (strcmp(mapping, "ASYMMETRIC") == 0) {
        map = affine_fit(c, values, codes, epsilon);
        zero_dtype = KEEL_INT32;
    } else if (strcmp(mapping, "SYMMETRIC") == 0) {
        map.scale = affine_symmetric_scale(c, values, codes, epsilon);
    } else {
        aten_require(c, strcmp(mapping, "SYMMETRIC_NO_CLIPPING_ERR") == 0, "mapping_type cannot be '%s'", mapping);
        map.scale = scale_without_clipping(b, values, codes, epsilon);
    }
    tensor_shape shape = aten_bool(c, "keepdim") ? all.grid : ir_squeeze(b, map.scale, axes)->shape;
    aten_return_as(c, ir_reshape(b, map.scale, shape), aten_dtype_or(c, "scale_dtype", x->dtype));
    aten_return_as(c, ir_reshape(b, map.zero, shape), aten_dtype_or(c, "zero_point_dtype", zero_dtype));
}

#define MAP "Tensor input, SymInt[] block_size, Tensor scale, Tensor? zero_point, "
#define RANGE "Scalar? quant_min=None, Scalar? quant_max=None"

static const aten_row rows[] = {
    {"torchao.quantize_affine.default", MAP "ScalarType output_dtype, " RANGE, lower_quantize_affine, 0,
     ATEN_POINTWISE},
    {"torchao.dequantize_affine.default", MAP "ScalarType input_dtype, " RANGE ", ScalarType output_dtype=float",
     lower_dequantize_affine, 0, ATEN_POINTWISE},
    {"torchao.choose_qparams_affine.default",
     "Tensor? input, str mapping_type, SymInt[] block_size, ScalarType target_dtype, " RANGE
     ", float? eps=None, ScalarType? scale_dtype=None, ScalarType? zero_point_dtype=None, bool keepdim=False",
     lower_choose_qparams_affine, 0, 0},
};

const aten_family aten_torchao_family = {"torchao", rows, COUNT_OF(rows)};
