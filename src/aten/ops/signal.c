/* Window functions for signal processing. */
#include "aten/ops/special.h"

typedef enum window_kind { BARTLETT, BLACKMAN, HAMMING, HANN, KAISER } window_kind;

static ir_value harmonic(ir_builder *b, ir_value t, int number, double amplitude) {
    return scaled(b, ir_map1(b, MAP_COS, scaled(b, t, number * PI)), amplitude);
}

static ir_value kaiser(ir_builder *b, ir_value t, double beta) {
    ir_value peak = ir_float(b, t->dtype, fabs(beta));
    ir_value x = times(b, peak, ir_map1(b, MAP_SQRT, ir_map_from(b, MAP_SUB, 1, squared(b, t))));
    ir_value ratio = divide(b, aten_scaled_bessel_i(b, x, 0), aten_scaled_bessel_i(b, peak, 0));
    return times(b, ratio, ir_map1(b, MAP_EXP, minus(b, x, peak)));
}

/* t runs from -1 to 1 across the window. */
static ir_value window_at(aten_call *c, ir_value t) {
    ir_builder *b = c->b;
    switch ((window_kind)c->variant) {
    case BARTLETT: return ir_map_from(b, MAP_SUB, 1, magnitude(b, t));
    case BLACKMAN: return shifted(b, plus(b, harmonic(b, t, 1, 0.5), harmonic(b, t, 2, 0.08)), 0.42);
    case HAMMING:
        return shifted(b, harmonic(b, t, 1, aten_float_or(c, "beta?", 0.46)), aten_float_or(c, "alpha?", 0.54));
    case HANN: return shifted(b, harmonic(b, t, 1, 0.5), 0.5);
    default: return kaiser(b, t, aten_float_or(c, "beta?", 12));
    }
}

/* A periodic window is a symmetric window that is one element longer, with its last element dropped. */
static void lower_window(aten_call *c) {
    ir_builder *b = c->b;
    keel_dtype dtype = aten_read_spec(c, c->default_dtype).dtype;
    int64_t length = aten_int(c, "window_length");
    if (!aten_require(c, dtype_is_float(dtype), "a window must have a floating-point dtype")) return;
    double span = (double)length - (aten_bool_or(c, "periodic?", true) ? 0 : 1);
    ir_value t = shifted(b, ir_map_with(b, MAP_DIV, ir_cast(b, ir_iota(b, length), KEEL_FLOAT64), span / 2), -1);
    aten_return_as(c, length == 1 ? filled(b, dtype, t->shape, 1) : window_at(c, t), dtype);
}

#define LENGTH "int window_length, "
#define PERIODIC LENGTH "bool periodic, "
#define OPTIONS "*, " TENSOR_OPTIONS

static const aten_row rows[] = {
    {"bartlett_window", LENGTH OPTIONS, lower_window, BARTLETT, 0},
    {"bartlett_window.periodic", PERIODIC OPTIONS, lower_window, BARTLETT, 0},
    {"blackman_window", LENGTH OPTIONS, lower_window, BLACKMAN, 0},
    {"blackman_window.periodic", PERIODIC OPTIONS, lower_window, BLACKMAN, 0},
    {"hamming_window", LENGTH OPTIONS, lower_window, HAMMING, 0},
    {"hamming_window.periodic", PERIODIC OPTIONS, lower_window, HAMMING, 0},
    {"hamming_window.periodic_alpha", PERIODIC "float alpha, " OPTIONS, lower_window, HAMMING, 0},
    {"hamming_window.periodic_alpha_beta", PERIODIC "float alpha, float beta, " OPTIONS, lower_window, HAMMING, 0},
    {"hann_window", LENGTH OPTIONS, lower_window, HANN, 0},
    {"hann_window.periodic", PERIODIC OPTIONS, lower_window, HANN, 0},
    {"kaiser_window", LENGTH OPTIONS, lower_window, KAISER, 0},
    {"kaiser_window.periodic", PERIODIC OPTIONS, lower_window, KAISER, 0},
    {"kaiser_window.beta", PERIODIC "float beta, " OPTIONS, lower_window, KAISER, 0},
};

const aten_family aten_signal_family = {"signal", rows, COUNT_OF(rows)};
