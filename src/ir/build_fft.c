/* Fourier transforms of any length, from IR_FFT's short ones. A long transform is split into two sets of shorter ones,
 * which fit in the cache and can be shared among lanes and threads. One whose length has a large prime factor becomes
 * a convolution of a smooth length, by Bluestein's method. */
#include <inttypes.h>

#include "ir/builder_support.h"
#include "ir/complex.h"

#define TWO_PI 6.28318530717958647693

/* The limit makes the square of a position fit in an int64. */
#define MAX_LENGTH INT32_MAX

/* The kernel transforms one line in each lane of a vector. With fewer than FEW_LINES lines, a transform longer than
 * SHORT_LENGTH is split, so that its parts fill the lanes. */
#define FEW_LINES 4
#define SHORT_LENGTH 1024

/* A table of roots up to this size is folded into a constant. */
#define MAX_ROOTS ((int64_t)1 << 17)

static bool is_direct(ir_value x, int axis, int64_t length) {
    bool has_lines = ir_count(x) / ir_dim(x, axis) >= FEW_LINES;
    return length <= (has_lines ? IR_FFT_MAX_LENGTH : SHORT_LENGTH) && ir_fft_is_smooth(length);
}

static ir_value direct(ir_builder *b, ir_value x, ir_fft_attrs attrs, int64_t count) {
    ir_value real = ir_real_part(b, x), imaginary = attrs.kind == IR_FFT_FROM_REAL ? NULL : ir_imaginary_part(b, x);
    ir_node node = {.op = IR_FFT, .dtype = real->dtype, .shape = x->shape, IR_INPUTS(real, imaginary), IR_ATTRS(attrs)};
    node.shape.dims[attrs.axis] = count;
    if (attrs.kind == IR_FFT_TO_REAL) return ir_add(b, &node);
    if (!ir_usable_rank(b, node.shape.rank + 1)) return &ir_placeholder;
    node.shape.dims[node.shape.rank++] = 2;
    return ir_from_pairs(b, ir_add(b, &node));
}

/* exp(2 pi i k / n) for each k of an int64 value, with the exponent's sign taken from n. */
static ir_value roots_of_unity(ir_builder *b, ir_value k, int64_t n, keel_dtype dtype) {
    ir_value turns = ir_cast(b, ir_map2(b, MAP_FMOD, k, ir_int(b, KEEL_INT64, n)), KEEL_FLOAT64);
    turns = ir_map_with(b, MAP_DIV, turns, (double)n);
    ir_value angle = ir_map_with(b, MAP_MUL, ir_map2(b, MAP_SUB, turns, ir_map1(b, MAP_ROUND, turns)), TWO_PI);
    ir_value real = ir_cast(b, ir_map1(b, MAP_COS, angle), dtype_real(dtype));
    return ir_complex(b, real, ir_cast(b, ir_map1(b, MAP_SIN, angle), dtype_real(dtype)));
}

static int64_t divisor_near_root(int64_t n) {
    int64_t best = 1;
    for (int64_t divisor = 2; divisor <= SHORT_LENGTH && divisor * divisor <= n; divisor++) {
        if (n % divisor == 0) best = divisor;
    }
    return best;
}

/* Multiplies z [outer, rows, columns, inner] by the twiddle factor of each row and column. If that table is too large
 * to keep, it is factored into two: one for the groups of rows, and one for the rows within a group. */
static ir_value twiddled(ir_builder *b, ir_value z, bool is_inverse) {
    int64_t rows = ir_dim(z, 1), columns = ir_dim(z, 2), n = rows * columns, order = is_inverse ? n : -n;
    int64_t groups = n > MAX_ROOTS ? divisor_near_root(rows) : 1, each = rows / groups;
    ir_value column = ir_iota_along(b, SHAPE(columns, 1), 0);
    ir_value exponents = ir_map2(b, MAP_MUL, ir_iota_along(b, SHAPE(each, 1, 1), 0), column);
    ir_value roots = roots_of_unity(b, exponents, order, z->dtype);
    ir_value grouped = ir_reshape(b, z, SHAPE(ir_dim(z, 0), groups, each, columns, ir_dim(z, 3)));
    grouped = ir_map2(b, MAP_MUL, grouped, roots);
    if (groups > 1) {
        exponents = ir_map2(b, MAP_MUL, ir_iota_along(b, SHAPE(groups, 1, 1, 1), 0), column);
        grouped = ir_map2(b, MAP_MUL, grouped, roots_of_unity(b, exponents, order / each, z->dtype));
    }
    return ir_reshape(b, grouped, z->shape);
}

/* Transforms by the four-step method. Here and below, x is [outer, n, inner]. */
static ir_value in_two_passes(ir_builder *b, ir_value x, bool is_inverse, double scale) {
    int64_t rows = divisor_near_root(ir_dim(x, 1));
    ir_value matrix = ir_reshape(b, x, SHAPE(ir_dim(x, 0), rows, ir_dim(x, 1) / rows, ir_dim(x, 2)));
    matrix = ir_fft(b, matrix, 1, is_inverse, 1);
    if (ir_failed(b)) return &ir_placeholder;
    matrix = ir_transpose(b, twiddled(b, matrix, is_inverse), 1, 2);
    return ir_reshape(b, ir_fft(b, matrix, 1, is_inverse, scale), x->shape);
}

/* The smallest multiple of 16 that is at least `least`, and has no prime factors but 2, 3 and 5. */
static int64_t fast_length(int64_t least) {
    int64_t best = INT64_MAX;
    for (int64_t fives = 16; fives < 5 * least; fives *= 5) {
        for (int64_t odd = fives; odd < 3 * least; odd *= 3) {
            int64_t length = odd;
            while (length < least) length *= 2;
            best = min_i64(best, length);
        }
    }
    return best;
}

/* Since 2jk = j^2 + k^2 - (k - j)^2, the transform is a convolution with a chirp, between two products with one. */
static ir_value by_convolution(ir_builder *b, ir_value x, bool is_inverse, double scale) {
    int64_t n = ir_dim(x, 1), padded = fast_length(2 * n - 1);
    keel_dtype dtype = dtype_complex(x->dtype);
    ir_value position = ir_iota_along(b, SHAPE(n, 1), 0), zero = ir_int(b, dtype, 0);
    ir_value chirp = roots_of_unity(b, ir_map2(b, MAP_MUL, position, position), is_inverse ? 2 * n : -2 * n, dtype);

    ir_value pieces[] = {chirp, ir_broadcast(b, zero, SHAPE(padded - (2 * n - 1), 1)), NULL};
    pieces[2] = ir_flip(b, ir_slice_axis(b, chirp, 0, 1, n - 1, 1), 0);
    ir_value filter = ir_fft(b, ir_conjugate(b, ir_concat(b, pieces, 3, 0)), 0, false, 1 / (double)padded);

    ir_value signal = ir_is_complex(x) ? ir_map2(b, MAP_MUL, x, chirp) : ir_scale_parts(b, chirp, x);
    signal = ir_pad(b, signal, (int64_t[]){0, 0, 0}, (int64_t[]){0, padded - n, 0}, zero);
    signal = ir_fft(b, ir_map2(b, MAP_MUL, ir_fft(b, signal, 1, false, 1), filter), 1, true, scale);
    return ir_map2(b, MAP_MUL, ir_slice_axis(b, signal, 1, 0, n, 1), chirp);
}

/* A real signal's terms at 0 and n / 2 are real. Their angle must not depend on the sign of a rounding error. */
static ir_value with_real_ends(ir_builder *b, ir_value z, int axis, int64_t length) {
    tensor_shape line = shape_reduced(&z->shape, ~(1u << axis));
    double period = (double)(length % 2 ? length : length / 2);
    ir_value is_end = ir_map_with(b, MAP_EQ, ir_map_with(b, MAP_FMOD, ir_iota_along(b, line, axis), period), 0);
    ir_value real = ir_real_part(b, z), zero = ir_int(b, real->dtype, 0);
    return ir_complex(b, real, ir_where(b, is_end, zero, ir_imaginary_part(b, z)));
}

static ir_value composed(ir_builder *b, ir_value x, int axis, bool is_inverse, double scale) {
    int64_t n = ir_dim(x, axis), outer = shape_count_range(&x->shape, 0, axis);
    ir_value lines = ir_reshape(b, x, SHAPE(outer, n, shape_count_range(&x->shape, axis + 1, ir_rank(x))));
    if (ir_failed(b)) return &ir_placeholder;
    return ir_reshape(b, (ir_fft_is_smooth(n) ? in_two_passes : by_convolution)(b, lines, is_inverse, scale), x->shape);
}

static bool usable_signal(ir_builder *b, ir_value x, int *axis, int64_t length) {
    if (!ir_usable_axis(b, x, axis, 0)) return false;
    if (dtype_real(x->dtype) != KEEL_FLOAT32 && dtype_real(x->dtype) != KEEL_FLOAT64) {
        ir_fail(b, KEEL_ERROR_INPUT, "cannot transform %s", keel_dtype_name(x->dtype));
    } else if (length < 1 || ir_dim(x, *axis) < 1) {
        ir_fail(b, KEEL_ERROR_INPUT, "a transform needs at least one point");
    } else if (length > MAX_LENGTH) {
        ir_fail(b, KEEL_ERROR_UNSUPPORTED, "a transform of %" PRId64 " points is past the limit of %d", length,
                MAX_LENGTH);
    }
    return !ir_failed(b);
}

/* The first `count` terms of the transform of a real x. */
static ir_value from_real(ir_builder *b, ir_value x, int axis, int64_t count, double scale) {
    int64_t n = ir_dim(x, axis);
    if (is_direct(x, axis, n)) return direct(b, x, (ir_fft_attrs){scale, axis, IR_FFT_FROM_REAL}, count);
    return with_real_ends(b, ir_slice_axis(b, composed(b, x, axis, false, scale), axis, 0, count, 1), axis, n);
}

ir_value ir_fft(ir_builder *b, ir_value x, int axis, bool is_inverse, double scale) {
    if (!ir_usable(b, x) || !usable_signal(b, x, &axis, ir_dim(x, axis))) return &ir_placeholder;
    int64_t n = ir_dim(x, axis);
    if (!ir_is_complex(x)) {
        ir_value spectrum = from_real(b, x, axis, n, scale);
        return is_inverse ? ir_conjugate(b, spectrum) : spectrum;
    }
    if (!is_direct(x, axis, n)) return composed(b, x, axis, is_inverse, scale);
    return direct(b, x, (ir_fft_attrs){scale, axis, is_inverse ? IR_FFT_INVERSE : IR_FFT_FORWARD}, n);
}

ir_value ir_real_fft(ir_builder *b, ir_value x, int axis, double scale) {
    if (!ir_usable(b, x) || !usable_signal(b, x, &axis, ir_dim(x, axis))) return &ir_placeholder;
    if (ir_is_complex(x)) return ir_fail(b, KEEL_ERROR_INPUT, "expected a real signal, but got a complex one");
    return from_real(b, x, axis, ir_dim(x, axis) / 2 + 1, scale);
}

ir_value ir_inverse_real_fft(ir_builder *b, ir_value z, int axis, int64_t length, double scale) {
    if (!usable_signal(b, z, &axis, length)) return &ir_placeholder;
    if (is_direct(z, axis, length)) return direct(b, z, (ir_fft_attrs){scale, axis, IR_FFT_TO_REAL}, length);
    ir_value halves[] = {with_real_ends(b, z, axis, length), NULL};
    halves[1] = ir_conjugate(b, ir_flip(b, ir_slice_axis(b, halves[0], axis, 1, (length - 1) / 2, 1), axis));
    return ir_real_part(b, ir_fft(b, ir_concat(b, halves, 2, axis), axis, true, scale));
}
