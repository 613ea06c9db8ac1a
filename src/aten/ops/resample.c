/* Resizing images. */
#include "aten/ops/families.h"
#include "aten/ops/memory_format.h"
#include "aten/ops/nn.h"
#include "aten/ops/resample_taps.h"
#include "aten/ops/window.h"

/* A variant is a resample_filter together with these. VEC is the overload that takes a list of scale factors. */
enum { FILTER_BITS = 7, RANK_UNIT = 8, IN_1D = 8, IN_2D = 16, IN_3D = 24, RANK_BITS = 24, ANTIALIAS = 32, VEC = 64 };

static void read_scale_factors(aten_call *c, int rank, resample_axis *axes) {
    if (!(c->variant & VEC)) {
        const aten_name scales[IR_MAX_SPATIAL] = {"scales_d?", "scales_h?", "scales_w|scales?"};
        for (int i = 0; i < rank; i++) axes[i].scale_factor = aten_float(c, scales[IR_MAX_SPATIAL - rank + i]);
        return;
    }
    aten_require(c, aten_has(c, "output_size") != aten_has(c, "scale_factors?"),
                 "give either output_size or scale_factors");
    const aten_value *list = aten_arg(c, "scale_factors?");
    if (!aten_has(c, "scale_factors?")) return;
    if (!aten_require(c, list->kind == ATEN_LIST && list->count == (uint32_t)rank, "expected %d scale factors", rank)) {
        return;
    }
    for (int i = 0; i < rank; i++) {
        axes[i].scale_factor = aten_float_value(c, &list->items[i]);
        double size = (double)axes[i].input_size * axes[i].scale_factor;
        if (aten_require(c, size >= 1 && size <= INT32_MAX, "a scale factor is out of range")) {
            axes[i].output_size = (int64_t)size;
        }
    }
}

static void read_axes(aten_call *c, ir_value x, int rank, resample_axis *axes) {
    resample_filter filter = (resample_filter)(c->variant & FILTER_BITS);
    bool weighs_bytes = x->dtype == KEEL_UINT8 && !is_nearest(filter);
    int64_t sizes[IR_MAX_SPATIAL] = {1, 1, 1};
    if (aten_has(c, "output_size")) window_read(c, "output_size", rank, 1, sizes);
    nn_require_rank(c, "the input", x, rank + 2);
    if (x->dtype != KEEL_UINT8 || (weighs_bytes && rank != 2)) nn_require_float(c, x);
    for (int i = 0; i < rank; i++) {
        aten_require(c, ir_dim(x, 2 + i) > 0, "a spatial dimension is empty");
        axes[i] = (resample_axis){
            .filter = filter,
            .precision = x->dtype == KEEL_FLOAT64 || weighs_bytes ? KEEL_FLOAT64 : KEEL_FLOAT32,
            .weight_dtype = weighs_bytes ? KEEL_FLOAT64 : x->dtype,
            .align_corners = !is_nearest(filter) && aten_bool(c, "align_corners?"),
            .antialias = c->variant & ANTIALIAS,
            .input_size = ir_dim(x, 2 + i),
            .output_size = sizes[i],
        };
    }
    read_scale_factors(c, rank, axes);
}

static bool takes_alternate_kernel(aten_call *c, ir_value x, int rank, const resample_axis *axes) {
    bool has_wide_pixels = aten_is_channels_last(aten_arg(c, "self|input")) && ir_dim(x, 1) > 3;
    return has_wide_pixels || (rank == 2 && axes[0].output_size + axes[1].output_size <= 128);
}

/* PyTorch has alternate kernels for small and for channels-last images, and its gradients behave as those do. The
 * linear kernel does not round its weights. The nearest kernel always computes in float32, and ignores the scale factor
 * of an axis that keeps or doubles its size. */
static void follow_alternate_kernel(int rank, resample_axis *axes) {
    for (int i = 0; i < rank; i++) {
        bool is_simple = axes[i].output_size == axes[i].input_size || axes[i].output_size == 2 * axes[i].input_size;
        if (is_simple && axes[i].filter == RESAMPLE_NEAREST) axes[i].scale_factor = 0;
        if (is_nearest(axes[i].filter)) axes[i].precision = KEEL_FLOAT32;
        if (axes[i].filter == RESAMPLE_LINEAR) axes[i].weight_dtype = axes[i].precision;
    }
}

/* `taps` has an entry for each spatial axis, which has no weights if the axis is not resized. The last two resized axes
 * share one step. */
static ir_value resampled(ir_builder *b, ir_value x, const ir_taps *taps, int rank) {
    keel_dtype dtype = x->dtype;
    int end = rank;
    while (end > 0 && !taps[end - 1].weights) end--;
    for (int i = 0; i < end; i++) {
        if (!taps[i].weights) continue;
        bool is_last = i + 2 >= end;
        x = ir_resample(b, x, 2 + i, taps + i, is_last ? end - i : 1, is_last ? dtype : dtype_compute(dtype));
        if (is_last) break;
    }
    return x;
}

static ir_value pick_nearest(ir_builder *b, ir_value x, int rank, const resample_axis *axes) {
    ir_value by_axis[KEEL_MAX_RANK] = {0};
    for (int i = 0; i < rank; i++) {
        bool is_unscaled = axes[i].scale_factor == 0 || axes[i].scale_factor == 1;
        if (!is_unscaled || axes[i].input_size != axes[i].output_size) by_axis[2 + i] = resample_nearest(b, &axes[i]);
    }
    return ir_take_each(b, x, by_axis);
}

static ir_value interpolate(ir_builder *b, ir_value x, int rank, const resample_axis *axes) {
    bool is_bytes = x->dtype == KEEL_UINT8;
    ir_taps taps[IR_MAX_SPATIAL] = {0};
    for (int i = 0; i < rank; i++) {
        /* Only the plain cubic kernel applies a scale factor that leaves the size as it was. The linear one still adds
         * a second tap of weight 0, which turns an infinity into NaN. */
        bool keeps_size = axes[i].input_size == axes[i].output_size;
        if (keeps_size && (axes[i].antialias || is_bytes)) continue;
        if (keeps_size && axes[i].filter == RESAMPLE_LINEAR) {
            x = plus(b, x, scaled(b, x, 0));
        } else {
            taps[i] = resample_weighted(b, &axes[i], is_bytes);
        }
    }
    return resampled(b, x, taps, rank);
}

static void lower_resize(aten_call *c) {
    ir_value x = aten_read(c, "self|input");
    int rank = (c->variant & RANK_BITS) / RANK_UNIT;
    resample_axis axes[IR_MAX_SPATIAL] = {0};
    read_axes(c, x, rank, axes);
    if (takes_alternate_kernel(c, x, rank, axes)) follow_alternate_kernel(rank, axes);
    if (ir_failed(c->b)) return;
    ir_value y = (is_nearest(axes[0].filter) ? pick_nearest : interpolate)(c->b, x, rank, axes);
    aten_return_image(c, y, aten_is_channels_last(aten_arg(c, "self|input")));
}

static void lower_resize_backward(aten_call *c) {
    ir_builder *b = c->b;
    ir_value grad = aten_read(c, "grad_output");
    nn_require_float(c, grad);
    ir_value x = filled(b, dtype_compute(grad->dtype), aten_shape(c, "input_size"), 0);
    int rank = (c->variant & RANK_BITS) / RANK_UNIT;
    resample_axis axes[IR_MAX_SPATIAL] = {0};
    read_axes(c, x, rank, axes);
    follow_alternate_kernel(rank, axes);
    tensor_shape resized = x->shape;
    for (int i = 0; i < rank; i++) resized.dims[2 + i] = axes[i].output_size;
    nn_require_shape(c, "the gradient", grad, resized);
    bool is_copy = !is_nearest(axes[0].filter) && shape_equal(&resized, &x->shape);
    ir_taps taps[IR_MAX_SPATIAL] = {0};
    for (int i = 0; i < rank && !is_copy && !ir_failed(b); i++) {
        bool is_plain_linear = axes[i].filter == RESAMPLE_LINEAR && !axes[i].antialias;
        if (!is_plain_linear || axes[i].input_size != axes[i].output_size) taps[i] = resample_transposed(b, &axes[i]);
    }
    grad = resampled(b, grad, taps, rank);
    aten_return_image(c, grad, aten_is_channels_last(aten_arg(c, "grad_output")));
}

#define BACKWARD_1D "Tensor grad_output, SymInt[1] output_size, SymInt[3] input_size, "
#define BACKWARD_2D "Tensor grad_output, SymInt[2] output_size, SymInt[4] input_size, "
#define BACKWARD_3D "Tensor grad_output, SymInt[3] output_size, SymInt[5] input_size, "
#define SIZE_1D "Tensor self, SymInt[1] output_size, "
#define SIZE_2D "Tensor self, SymInt[2] output_size, "
#define SIZE_3D "Tensor self, SymInt[3] output_size, "
#define CORNERS "bool align_corners, "
#define SCALES_1D "float? scales=None"
#define SCALES_2D "float? scales_h=None, float? scales_w=None"
#define SCALES_3D "float? scales_d=None, " SCALES_2D
#define NEAREST_VEC "Tensor input, SymInt[]? output_size, float[]? scale_factors"
#define WEIGHTED_VEC "Tensor input, SymInt[]? output_size, bool align_corners, float[]? scale_factors"
#define WEIGHTED_2D SIZE_2D CORNERS SCALES_2D

static const aten_row rows[] = {
    {"upsample_nearest1d", SIZE_1D SCALES_1D, lower_resize, RESAMPLE_NEAREST | IN_1D, 0},
    {"upsample_nearest2d", SIZE_2D SCALES_2D, lower_resize, RESAMPLE_NEAREST | IN_2D, 0},
    {"upsample_nearest3d", SIZE_3D SCALES_3D, lower_resize, RESAMPLE_NEAREST | IN_3D, 0},
    {"upsample_nearest1d.vec", NEAREST_VEC, lower_resize, RESAMPLE_NEAREST | IN_1D | VEC, 0},
    {"upsample_nearest2d.vec", NEAREST_VEC, lower_resize, RESAMPLE_NEAREST | IN_2D | VEC, 0},
    {"upsample_nearest3d.vec", NEAREST_VEC, lower_resize, RESAMPLE_NEAREST | IN_3D | VEC, 0},
    {"_upsample_nearest_exact1d", SIZE_1D SCALES_1D, lower_resize, RESAMPLE_NEAREST_EXACT | IN_1D, 0},
    {"_upsample_nearest_exact2d", SIZE_2D SCALES_2D, lower_resize, RESAMPLE_NEAREST_EXACT | IN_2D, 0},
    {"_upsample_nearest_exact3d", SIZE_3D SCALES_3D, lower_resize, RESAMPLE_NEAREST_EXACT | IN_3D, 0},
    {"_upsample_nearest_exact1d.vec", NEAREST_VEC, lower_resize, RESAMPLE_NEAREST_EXACT | IN_1D | VEC, 0},
    {"_upsample_nearest_exact2d.vec", NEAREST_VEC, lower_resize, RESAMPLE_NEAREST_EXACT | IN_2D | VEC, 0},
    {"_upsample_nearest_exact3d.vec", NEAREST_VEC, lower_resize, RESAMPLE_NEAREST_EXACT | IN_3D | VEC, 0},
    {"upsample_linear1d", SIZE_1D CORNERS SCALES_1D, lower_resize, RESAMPLE_LINEAR | IN_1D, 0},
    {"upsample_bilinear2d", WEIGHTED_2D, lower_resize, RESAMPLE_LINEAR | IN_2D, 0},
    {"upsample_trilinear3d", SIZE_3D CORNERS SCALES_3D, lower_resize, RESAMPLE_LINEAR | IN_3D, 0},
    {"upsample_bicubic2d", WEIGHTED_2D, lower_resize, RESAMPLE_CUBIC | IN_2D, 0},
    {"upsample_linear1d.vec", WEIGHTED_VEC, lower_resize, RESAMPLE_LINEAR | IN_1D | VEC, 0},
    {"upsample_bilinear2d.vec", WEIGHTED_VEC, lower_resize, RESAMPLE_LINEAR | IN_2D | VEC, 0},
    {"upsample_trilinear3d.vec", WEIGHTED_VEC, lower_resize, RESAMPLE_LINEAR | IN_3D | VEC, 0},
    {"upsample_bicubic2d.vec", WEIGHTED_VEC, lower_resize, RESAMPLE_CUBIC | IN_2D | VEC, 0},
    {"_upsample_bilinear2d_aa", WEIGHTED_2D, lower_resize, RESAMPLE_LINEAR | IN_2D | ANTIALIAS, 0},
    {"_upsample_bicubic2d_aa", WEIGHTED_2D, lower_resize, RESAMPLE_CUBIC | IN_2D | ANTIALIAS, 0},
    {"_upsample_lanczos2d_aa", WEIGHTED_2D, lower_resize, RESAMPLE_LANCZOS | IN_2D | ANTIALIAS, 0},
    {"_upsample_bilinear2d_aa.vec", WEIGHTED_VEC, lower_resize, RESAMPLE_LINEAR | IN_2D | ANTIALIAS | VEC, 0},
    {"_upsample_bicubic2d_aa.vec", WEIGHTED_VEC, lower_resize, RESAMPLE_CUBIC | IN_2D | ANTIALIAS | VEC, 0},
    {"_upsample_lanczos2d_aa.vec", WEIGHTED_VEC, lower_resize, RESAMPLE_LANCZOS | IN_2D | ANTIALIAS | VEC, 0},
    {"upsample_nearest1d_backward", BACKWARD_1D SCALES_1D, lower_resize_backward, RESAMPLE_NEAREST | IN_1D, 0},
    {"upsample_nearest2d_backward", BACKWARD_2D SCALES_2D, lower_resize_backward, RESAMPLE_NEAREST | IN_2D, 0},
    {"upsample_nearest3d_backward", BACKWARD_3D SCALES_3D, lower_resize_backward, RESAMPLE_NEAREST | IN_3D, 0},
    {"_upsample_nearest_exact1d_backward", BACKWARD_1D SCALES_1D, lower_resize_backward, RESAMPLE_NEAREST_EXACT | IN_1D,
     0},
    {"_upsample_nearest_exact2d_backward", BACKWARD_2D SCALES_2D, lower_resize_backward, RESAMPLE_NEAREST_EXACT | IN_2D,
     0},
    {"_upsample_nearest_exact3d_backward", BACKWARD_3D SCALES_3D, lower_resize_backward, RESAMPLE_NEAREST_EXACT | IN_3D,
     0},
    {"upsample_linear1d_backward", BACKWARD_1D CORNERS SCALES_1D, lower_resize_backward, RESAMPLE_LINEAR | IN_1D, 0},
    {"upsample_bilinear2d_backward", BACKWARD_2D CORNERS SCALES_2D, lower_resize_backward, RESAMPLE_LINEAR | IN_2D, 0},
    {"upsample_trilinear3d_backward", BACKWARD_3D CORNERS SCALES_3D, lower_resize_backward, RESAMPLE_LINEAR | IN_3D, 0},
    {"upsample_bicubic2d_backward", BACKWARD_2D CORNERS SCALES_2D, lower_resize_backward, RESAMPLE_CUBIC | IN_2D, 0},
    {"_upsample_bilinear2d_aa_backward", BACKWARD_2D CORNERS SCALES_2D, lower_resize_backward,
     RESAMPLE_LINEAR | IN_2D | ANTIALIAS, 0},
    {"_upsample_bicubic2d_aa_backward", BACKWARD_2D CORNERS SCALES_2D, lower_resize_backward,
     RESAMPLE_CUBIC | IN_2D | ANTIALIAS, 0},
    {"_upsample_lanczos2d_aa_backward", BACKWARD_2D CORNERS SCALES_2D, lower_resize_backward,
     RESAMPLE_LANCZOS | IN_2D | ANTIALIAS, 0},
};

const aten_family aten_resample_family = {"resample", rows, COUNT_OF(rows)};
