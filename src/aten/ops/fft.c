/* torch.fft, and the three operators that it decomposes into. */
#include <inttypes.h>
#include <string.h>

#include "aten/ops/formula.h"

/* A row's variant. A Hermitian transform is computed as the real transform in the opposite direction, with a
 * conjugation. */
enum transform_flags { INVERSE = 1, FROM_REAL = 2, TO_REAL = 4, HERMITIAN = 8, TWO_SIDED = 16 };

/* In the order of ATen's fft_norm_mode. */
typedef enum scaling { UNSCALED, BY_ROOT_OF_LENGTH, BY_LENGTH } scaling;

/* A real transform halves the spectrum along the last of `axes`. `lengths` are those of the signal, not of the
 * spectrum. */
typedef struct transform {
    int flags, count;
    int axes[KEEL_MAX_RANK];
    int64_t lengths[KEEL_MAX_RANK];
    scaling scaling;
} transform;

static bool read_axes(aten_call *c, transform *t, aten_ints dims, int rank) {
    uint32_t seen = 0;
    aten_require(c, dims.count <= (size_t)rank, "a tensor of rank %d has no %zu dimensions to transform", rank,
                 dims.count);
    for (; (size_t)t->count < dims.count && !ir_failed(c->b); t->count++) {
        int axis = t->axes[t->count] =
            dims.items ? aten_wrap_axis(c, dims.items[t->count], rank) : rank - (int)dims.count + t->count;
        aten_require(c, !(seen >> axis & 1), "dimension %d appears twice", axis);
        seen |= 1U << axis;
    }
    return aten_require(c, t->count > 0 || !(t->flags & (FROM_REAL | TO_REAL)),
                        "there must be a dimension to transform");
}

/* Cuts or pads each axis to the number of elements that its transform reads. */
static ir_value resized(aten_call *c, const transform *t, ir_value x) {
    int64_t before[KEEL_MAX_RANK] = {0}, after[KEEL_MAX_RANK] = {0};
    for (int i = 0; i < t->count; i++) {
        int64_t length = t->lengths[i], size = ir_dim(x, t->axes[i]);
        if (!aten_require(c, length >= 1, "a transform cannot have %" PRId64 " points", length)) return x;
        after[t->axes[i]] = (t->flags & TO_REAL && i == t->count - 1 ? length / 2 + 1 : length) - size;
    }
    return ir_pad(c->b, x, before, after, ir_int(c->b, x->dtype, 0));
}

static double scale_of(const transform *t, int i) {
    double length = (double)t->lengths[i];
    return t->scaling == UNSCALED ? 1 : 1 / (t->scaling == BY_LENGTH ? length : sqrt(length));
}

static void return_transformed(aten_call *c, const transform *t, ir_value x) {
    ir_builder *b = c->b;
    int last = t->count - 1;
    aten_require(c, !(t->flags & FROM_REAL && ir_is_complex(x)), "expected a real tensor, but got a complex one");
    x = resized(c, t, x);
    if (t->flags & HERMITIAN) x = ir_conjugate(b, x);
    for (int i = last - !!(t->flags & TO_REAL); i >= 0; i--) {
        bool is_halved = i == last && t->flags & FROM_REAL && !(t->flags & TWO_SIDED);
        x = is_halved ? ir_real_fft(b, x, t->axes[i], scale_of(t, i))
                      : ir_fft(b, x, t->axes[i], t->flags & INVERSE, scale_of(t, i));
    }
    if (t->flags & TO_REAL) {
        aten_return(c, ir_inverse_real_fft(b, x, t->axes[last], t->lengths[last], scale_of(t, last)));
    } else {
        aten_return_as(c, t->flags & HERMITIAN ? ir_conjugate(b, x) : x, dtype_complex(x->dtype));
    }
}

/* `norm` names the direction that is divided by the length. */
static scaling read_scaling(aten_call *c) {
    const char *norm = aten_has(c, "norm") ? aten_string(c, "norm") : "backward";
    if (strcmp(norm, "ortho") == 0) return BY_ROOT_OF_LENGTH;
    bool is_backward = !(c->variant & INVERSE) != !(c->variant & HERMITIAN),
         scales_backward = strcmp(norm, "backward") == 0;
    aten_require(c, scales_backward || strcmp(norm, "forward") == 0, "norm must be 'backward', 'forward' or 'ortho'");
    return is_backward == scales_backward ? BY_LENGTH : UNSCALED;
}

static void lower_fft(aten_call *c) {
    aten_name lengths = "n|s";
    ir_value x = aten_operand(c, "self", aten_floating(c, aten_dtype_of(c, "self")));
    transform t = {.flags = c->variant, .scaling = read_scaling(c)};
    aten_ints sizes = aten_int_list(c, lengths);
    aten_ints dims = aten_has(c, "dim") ? aten_int_list(c, "dim")
                                        : (aten_ints){NULL, aten_has(c, lengths) ? sizes.count : (size_t)ir_rank(x)};
    aten_require(c, !aten_has(c, lengths) || sizes.count == dims.count, "s and dim must have the same length");
    if (!read_axes(c, &t, dims, ir_rank(x))) return;
    for (int i = 0; i < t.count; i++) {
        int64_t size = ir_dim(x, t.axes[i]);
        bool is_given = aten_has(c, lengths) && (sizes.items[i] != -1 || !aten_parameter_of(c, lengths)->is_list);
        t.lengths[i] = is_given ? sizes.items[i] : t.flags & TO_REAL && i == t.count - 1 ? 2 * (size - 1) : size;
    }
    return_transformed(c, &t, x);
}

static void lower_fft_kernel(aten_call *c) {
    ir_value x = aten_read(c, "self");
    int64_t mode = aten_int(c, "normalization");
    if (!aten_require(c, mode >= UNSCALED && mode <= BY_LENGTH, "the normalization must be 0, 1 or 2")) return;
    transform t = {.flags = c->variant, .scaling = (scaling)mode};
    if (!(t.flags & TO_REAL) && !aten_bool(c, "forward|onesided?"))
        t.flags |= t.flags & FROM_REAL ? TWO_SIDED : INVERSE;
    if (!read_axes(c, &t, aten_int_list(c, "dim"), ir_rank(x))) return;
    for (int i = 0; i < t.count; i++) t.lengths[i] = ir_dim(x, t.axes[i]);
    if (t.flags & TO_REAL) t.lengths[t.count - 1] = aten_int(c, "last_dim_size?");
    return_transformed(c, &t, x);
}

static void lower_fftshift(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = aten_read(c, "self");
    aten_ints dims = aten_int_list(c, "dim");
    for (size_t i = 0; i < (aten_has(c, "dim") ? dims.count : (size_t)ir_rank(x)) && !ir_failed(b); i++) {
        int axis = aten_has(c, "dim") ? aten_wrap_axis(c, dims.items[i], ir_rank(x)) : (int)i;
        int64_t size = ir_dim(x, axis), front = c->variant & INVERSE ? size / 2 : size - size / 2;
        ir_value back = ir_slice_axis(b, x, axis, front, size - front, 1);
        x = ir_concat(b, (ir_value[]){back, ir_slice_axis(b, x, axis, 0, front, 1)}, 2, axis);
    }
    aten_return(c, x);
}

#define ONE "Tensor self, SymInt? n=None, int dim=-1, str? norm=None"
#define TWO "Tensor self, SymInt[1]? s=None, int[1] dim=[-2, -1], str? norm=None"
#define ANY "Tensor self, SymInt[1]? s=None, int[1]? dim=None, str? norm=None"
#define FLAGS (ATEN_TAKES_COMPLEX | ATEN_AUTOCAST_FLOAT32)

static const aten_row rows[] = {
    {"fft_fft", ONE, lower_fft, 0, FLAGS},
    {"fft_fft2", TWO, lower_fft, 0, FLAGS},
    {"fft_fftn", ANY, lower_fft, 0, FLAGS},
    {"fft_ifft", ONE, lower_fft, INVERSE, FLAGS},
    {"fft_ifft2", TWO, lower_fft, INVERSE, FLAGS},
    {"fft_ifftn", ANY, lower_fft, INVERSE, FLAGS},
    {"fft_rfft", ONE, lower_fft, FROM_REAL, FLAGS},
    {"fft_rfft2", TWO, lower_fft, FROM_REAL, FLAGS},
    {"fft_rfftn", ANY, lower_fft, FROM_REAL, FLAGS},
    {"fft_irfft", ONE, lower_fft, INVERSE | TO_REAL, FLAGS},
    {"fft_irfft2", TWO, lower_fft, INVERSE | TO_REAL, FLAGS},
    {"fft_irfftn", ANY, lower_fft, INVERSE | TO_REAL, FLAGS},
    {"fft_hfft", ONE, lower_fft, HERMITIAN | INVERSE | TO_REAL, FLAGS},
    {"fft_hfft2", TWO, lower_fft, HERMITIAN | INVERSE | TO_REAL, ATEN_TAKES_COMPLEX},
    {"fft_hfftn", ANY, lower_fft, HERMITIAN | INVERSE | TO_REAL, ATEN_TAKES_COMPLEX},
    {"fft_ihfft", ONE, lower_fft, HERMITIAN | FROM_REAL, FLAGS},
    {"fft_ihfft2", TWO, lower_fft, HERMITIAN | FROM_REAL, ATEN_TAKES_COMPLEX},
    {"fft_ihfftn", ANY, lower_fft, HERMITIAN | FROM_REAL, ATEN_TAKES_COMPLEX},
    {"_fft_c2c", "Tensor self, SymInt[] dim, int normalization, bool forward", lower_fft_kernel, 0, ATEN_TAKES_COMPLEX},
    {"_fft_r2c", "Tensor self, int[] dim, int normalization, bool onesided", lower_fft_kernel, FROM_REAL, 0},
    {"_fft_c2r", "Tensor self, int[] dim, int normalization, SymInt last_dim_size", lower_fft_kernel, INVERSE | TO_REAL,
     ATEN_TAKES_COMPLEX},
    {"fft_fftshift", "Tensor self, int[1]? dim=None", lower_fftshift, 0, ATEN_TAKES_COMPLEX},
    {"fft_ifftshift", "Tensor self, int[1]? dim=None", lower_fftshift, INVERSE, ATEN_TAKES_COMPLEX},
};

const aten_family aten_fft_family = {"fft", rows, COUNT_OF(rows)};
