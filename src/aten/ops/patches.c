/* Unfolding images into patches, and folding patches back. */
#include "aten/ops/nn.h"
#include "aten/ops/window.h"

/* Where the patches of an image lie in it once it is padded. */
typedef struct patches {
    ir_value positions[2]; /* row and column, which broadcast to [kernel rows, kernel columns, rows, columns] */
    int64_t size[2], count[2], padding[2];
    ir_window window;
} patches;

static patches read_patches(aten_call *c, const int64_t *image_size) {
    ir_builder *b = c->b;
    patches p = {0};
    window_read(c, "kernel_size", 2, 1, p.size);
    ir_window window = p.window = window_arguments(c, 2);
    for (int i = 0; i < 2; i++) {
        p.padding[i] = window.padding[i];
        p.count[i] = window_count(c, &window, i, image_size[i], p.size[i], false);
        ir_value within = scaled(b, ir_iota(b, p.size[i]), (double)window.dilation[i]);
        ir_value start = scaled(b, ir_iota(b, p.count[i]), (double)window.stride[i]);
        p.positions[i] = plus(b, nn_along(b, within, i, 4), nn_along(b, start, 2 + i, 4));
    }
    return p;
}

static void lower_im2col(aten_call *c) {
    ir_builder *b = c->b;
    ir_value input = aten_read(c, "self");
    ir_value x = window_batched(c, input, 2);
    patches p = read_patches(c, (int64_t[]){ir_dim(x, 2), ir_dim(x, 3)});
    int64_t padding[KEEL_MAX_RANK] = {0, 0, p.padding[0], p.padding[1]};
    x = ir_pad(b, x, padding, padding, ir_int(b, x->dtype, 0));
    if (ir_failed(b)) return;
    tensor_layout windows = layout_dense(&x->shape, NULL);
    windows.shape = SHAPE(ir_dim(x, 0), ir_dim(x, 1), p.size[0], p.size[1], p.count[0], p.count[1]);
    for (int i = 0; i < 2; i++) {
        int64_t step = windows.strides[2 + i];
        windows.strides[2 + i] = p.size[i] > 1 ? step * p.window.dilation[i] : 0;
        windows.strides[4 + i] = p.count[i] > 1 ? step * p.window.stride[i] : 0;
    }
    ir_value columns = ir_strided(b, x, &windows, 0);
    aten_return(c, window_unbatched(b, ir_flatten(b, ir_flatten(b, columns, 4, 5), 1, 3), input, 2));
}

static void lower_col2im(aten_call *c) {
    ir_builder *b = c->b;
    ir_value input = aten_read(c, "self");
    ir_value x = widened(b, window_batched(c, input, 1));
    int64_t size[2];
    window_read(c, "output_size", 2, 0, size);
    patches p = read_patches(c, size);
    int64_t channels = ir_dim(x, 1) / (p.size[0] * p.size[1]);
    ir_value columns = ir_reshape(b, x, SHAPE(ir_dim(x, 0), channels, p.size[0], p.size[1], p.count[0], p.count[1]));
    tensor_shape padded = SHAPE(ir_dim(x, 0), channels, size[0] + 2 * p.padding[0], size[1] + 2 * p.padding[1]);
    ir_combiner combiner = x->dtype == KEEL_BOOL ? IR_MAX : IR_SUM;
    ir_value image = filled(b, x->dtype, padded, 0);
    if (p.window.stride[1] == 1) {
        image = ir_scatter(b, image, 2, p.positions, 2, false, columns, combiner);
    } else {
        /* With a stride, the scatter cannot add whole rows at a time, and then one flat index is faster than two. */
        ir_value places = plus(b, scaled(b, p.positions[0], (double)padded.dims[3]), p.positions[1]);
        image =
            ir_reshape(b, ir_scatter(b, ir_flatten(b, image, 2, 3), 2, &places, 1, false, columns, combiner), padded);
    }
    for (int i = 0; i < 2; i++) image = ir_slice_axis(b, image, 2 + i, p.padding[i], size[i], 1);
    aten_return_as(c, window_unbatched(b, image, input, 1), input->dtype);
}

#define PATCHES "int[2] kernel_size, int[2] dilation, int[2] padding, int[2] stride"

static const aten_row rows[] = {
    {"im2col", "Tensor self, " PATCHES, lower_im2col, 0, 0},
    {"col2im", "Tensor self, SymInt[2] output_size, " PATCHES, lower_col2im, 0, 0},
};

const aten_family aten_patches_family = {"patches", rows, COUNT_OF(rows), .takes_complex = true};
