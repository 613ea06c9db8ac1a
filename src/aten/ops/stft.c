/* The short-time Fourier transform, and its inverse. */
#include <inttypes.h>

#include "aten/ops/formula.h"
#include "aten/ops/pad.h"

/* Below this, the windows do not overlap enough to give a signal back. */
#define LEAST_ENVELOPE 1e-11

typedef struct framing {
    int64_t size, hop, window_length;
    ir_value window; /* of `size`; NULL if it is all ones */
} framing;

/* `dtype` is for a window of ones. */
static framing read_framing(aten_call *c, keel_dtype dtype) {
    ir_builder *b = c->b;
    framing f = {.size = aten_int(c, "n_fft"), .window = aten_read(c, "window")};
    f.hop = aten_has(c, "hop_length") ? aten_int(c, "hop_length") : f.size / 4;
    f.window_length = aten_has(c, "win_length") ? aten_int(c, "win_length") : f.size;
    aten_require(c, f.hop > 0, "hop_length must be positive, but is %" PRId64, f.hop);
    aten_require(c, f.window_length > 0 && f.window_length <= f.size && f.size <= SHAPE_MAX_ELEMENTS,
                 "win_length must be from 1 to n_fft");
    aten_require(c, !f.window || shape_equal(&f.window->shape, &SHAPE(f.window_length)),
                 "the window must be a vector of win_length, %" PRId64, f.window_length);
    if (ir_failed(b) || f.window_length == f.size) return f;
    int64_t before = (f.size - f.window_length) / 2, after = f.size - f.window_length - before;
    if (!f.window) f.window = filled(b, dtype, SHAPE(f.window_length), 1);
    f.window = ir_pad(b, f.window, &before, &after, ir_int(b, f.window->dtype, 0));
    return f;
}

static ir_value windowed(aten_call *c, ir_value frames, ir_value window) {
    if (!window) return frames;
    keel_dtype dtype = aten_promote_types(c, frames->dtype, window->dtype);
    frames = ir_cast(c->b, frames, dtype);
    return times(c->b, frames, ir_cast(c->b, window, dtype));
}

static void lower_stft(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = aten_read_floating(c, "self");
    framing f = read_framing(c, x->dtype);
    bool is_batch = ir_rank(x) == 2, is_complex = ir_is_complex(x) || ir_is_complex(f.window);
    bool is_centered = aten_bool(c, "center?"), is_one_sided = aten_bool_or(c, "onesided", !is_complex);
    aten_require(c, is_batch || ir_rank(x) == 1, "expected a signal or a batch of them");
    aten_require(c, is_complex || aten_has(c, "return_complex"), "a real signal needs return_complex");
    if (!aten_require(c, !is_complex || !is_one_sided, "a complex signal or window has no one-sided transform")) return;

    const char *mode = aten_has(c, "pad_mode?") ? aten_string(c, "pad_mode?") : "constant";
    if (!is_batch) x = ir_unsqueeze(b, x, 0);
    if (is_centered) x = aten_pad_ends(c, x, f.size / 2, mode);
    if (!aten_require(c, f.size <= ir_dim(x, 1), "n_fft is longer than the signal's %" PRId64 " samples", ir_dim(x, 1)))
        return;
    bool is_aligned = !is_centered && aten_bool(c, "align_to_window");
    int64_t count = 1 + (ir_dim(x, 1) - (is_aligned ? f.window_length : f.size)) / f.hop;
    if (is_aligned) x = aten_pad_ends(c, x, (f.size - f.window_length) / 2, mode);

    tensor_layout frames = {SHAPE(ir_dim(x, 0), f.size, count), {ir_dim(x, 1), 1, f.hop}};
    ir_value window = f.window ? ir_unsqueeze(b, f.window, 1) : NULL;
    x = windowed(c, ir_strided(b, x, &frames, 0), window);
    double scale = aten_bool(c, "normalized") ? 1 / sqrt((double)f.size) : 1;
    x = is_one_sided ? ir_real_fft(b, x, 1, scale) : ir_fft(b, x, 1, false, scale);
    if (!is_batch) x = ir_squeeze(b, x, 1);
    aten_return(c, aten_bool_or(c, "return_complex", is_complex) ? x : ir_pairs(b, x));
}

/* Sums frames [batch, count, size] that start `hop` apart. Cut into pieces of length `hop`, the frames form a table in
 * which each antidiagonal covers the same samples. Each row is padded and then shifted by one piece more than the row
 * before, so that a sum over the rows adds the antidiagonals. */
static ir_value overlap_add(ir_builder *b, ir_value frames, int64_t hop) {
    if (ir_failed(b)) return frames;
    int64_t batch = ir_dim(frames, 0), size = ir_dim(frames, 2), pieces = ceil_div(size, hop);
    ir_value zero = ir_int(b, frames->dtype, 0);
    ir_value table = ir_pad(b, frames, (int64_t[3]){0}, (int64_t[]){0, 0, pieces * hop - size}, zero);
    table = ir_reshape(b, table, SHAPE(batch, ir_dim(frames, 1), pieces, hop));
    if (pieces < ir_dim(table, 1)) table = ir_transpose(b, table, 1, 2);

    int64_t rows = ir_dim(table, 1);
    table = ir_pad(b, table, (int64_t[4]){0}, (int64_t[]){0, 0, rows, 0}, zero);
    if (ir_failed(b)) return frames;
    int64_t pitch = ir_dim(table, 2) * hop, length = (ir_dim(frames, 1) - 1) * hop + size;
    ir_value skewed =
        ir_strided(b, table, &(tensor_layout){SHAPE(batch, rows, length), {rows * pitch, pitch - hop, 1}}, 0);
    return ir_squeeze(b, ir_reduce(b, skewed, IR_SUM, 1U << 1), 1U << 1);
}

/* The frames [batch, count, size] whose spectra are the columns of z. */
static ir_value frames_of(aten_call *c, ir_value z, const framing *f) {
    ir_builder *b = c->b;
    bool is_one_sided = aten_bool_or(c, "onesided", ir_dim(z, -2) != f->size),
         gives_complex = aten_bool(c, "return_complex");
    int64_t half = f->size / 2 + 1, expected = is_one_sided ? half : f->size;
    aten_require(c, ir_dim(z, -2) == expected, "expected %" PRId64 " frequencies, but got %" PRId64, expected,
                 ir_dim(z, -2));
    aten_require(c, gives_complex ? !is_one_sided : !ir_is_complex(f->window),
                 "a complex signal has no one-sided transform, and a real one no complex window");
    z = ir_transpose(b, ir_rank(z) == 2 ? ir_unsqueeze(b, z, 0) : z, 1, 2);
    double scale = 1 / (aten_bool(c, "normalized") ? sqrt((double)f->size) : (double)f->size);
    if (gives_complex) return ir_fft(b, z, 2, true, scale);
    return ir_inverse_real_fft(b, ir_slice_axis(b, z, 2, 0, half, 1), 2, f->size, scale);
}

static void lower_istft(aten_call *c) {
    ir_builder *b = c->b;
    ir_value z = aten_read(c, "self");
    framing f = read_framing(c, dtype_real(z->dtype));
    aten_require(c, ir_is_complex(z) && (ir_rank(z) == 2 || ir_rank(z) == 3) && ir_count(z) > 0,
                 "expected a complex spectrogram that is not empty, or a batch of them");
    aten_require(c, !aten_has(c, "length") || aten_int(c, "length") >= 0, "the length cannot be negative");
    if (!aten_require(c, f.hop <= f.window_length, "hop_length cannot exceed win_length")) return;

    ir_value signal = overlap_add(b, windowed(c, frames_of(c, z, &f), f.window), f.hop);
    ir_value weights =
        f.window ? squared(b, ir_cast(b, f.window, ir_is_complex(f.window) ? signal->dtype : dtype_real(signal->dtype)))
                 : ir_int(b, dtype_real(signal->dtype), 1);
    ir_value envelope = overlap_add(b, ir_broadcast(b, weights, SHAPE(1, ir_dim(z, -1), f.size)), f.hop);
    if (ir_failed(b)) return;

    int64_t start = aten_bool(c, "center") ? f.size / 2 : 0, available = ir_dim(signal, 1) - start;
    int64_t length = aten_has(c, "length") ? aten_int(c, "length") : available - start,
            kept = min_i64(length, available);
    envelope = ir_slice_axis(b, envelope, 1, start, kept, 1);
    ir_assert(b, ir_map1(b, MAP_NOT, ir_map_with(b, MAP_LT, magnitude(b, envelope), LEAST_ENVELOPE)),
              "the windows add up to zero at some sample, so the signal cannot be recovered");
    signal = ir_slice_axis(b, signal, 1, start, kept, 1);
    signal = divide(b, signal, ir_cast(b, envelope, signal->dtype));
    signal = ir_pad(b, signal, (int64_t[2]){0}, (int64_t[]){0, length - kept}, ir_int(b, signal->dtype, 0));
    aten_return(c, ir_rank(z) == 2 ? ir_squeeze(b, signal, 1) : signal);
}

#define FRAMING "Tensor self, int n_fft, int? hop_length=None, int? win_length=None, Tensor? window=None, "
#define SPECTRUM "bool normalized=False, bool? onesided=None, "
#define RESULT "bool? return_complex=None, bool? align_to_window=None"

static const aten_row rows[] = {
    {"stft", FRAMING SPECTRUM RESULT, lower_stft, 0, ATEN_TAKES_COMPLEX | ATEN_AUTOCAST_FLOAT32},
    {"stft.center", FRAMING "bool center=True, str pad_mode='reflect', " SPECTRUM RESULT, lower_stft, 0,
     ATEN_TAKES_COMPLEX | ATEN_AUTOCAST_FLOAT32},
    {"istft", FRAMING "bool center=True, " SPECTRUM "int? length=None, bool return_complex=False", lower_istft, 0,
     ATEN_TAKES_COMPLEX},
};

const aten_family aten_stft_family = {"stft", rows, COUNT_OF(rows)};
