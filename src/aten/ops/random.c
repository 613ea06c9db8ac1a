/* Random tensors and dropout. The distributions are PyTorch's; the draws are Keel's own. */
#include "aten/ops/formula.h"
#include "ir/selection.h"

static int significand_bits(keel_dtype dtype) {
    switch (dtype) {
    case KEEL_BFLOAT16: return 8;
    case KEEL_FLOAT16: return 11;
    case KEEL_FLOAT32: return 24;
    default: return 53;
    }
}

/* Draws from [0, 1), precise enough for a result of `dtype`. */
static ir_value uniform(aten_call *c, keel_dtype dtype, tensor_shape shape) {
    return aten_random(c, dtype == KEEL_FLOAT64 ? KEEL_FLOAT64 : KEEL_FLOAT32, shape);
}

/* A draw is never 0, so that it can be a divisor. */
static ir_value exponential(aten_call *c, keel_dtype dtype, tensor_shape shape) {
    ir_builder *b = c->b;
    ir_value draws = ir_map1(b, MAP_NEG, ir_map1(b, MAP_LOG1P, ir_map1(b, MAP_NEG, uniform(c, dtype, shape))));
    return ir_map_with(b, MAP_MAX, draws, ldexp(1, -significand_bits(draws->dtype)));
}

/* The Box-Muller transform. Each radius and angle give two draws. The cosines fill the first half of the tensor, and
 * the sines the second. */
static ir_value standard_normal(aten_call *c, keel_dtype dtype, tensor_shape shape) {
    ir_builder *b = c->b;
    if (!shape_is_valid(&shape)) return uniform(c, dtype, shape); /* which refuses it */
    int64_t count = shape_count(&shape);
    tensor_shape half = SHAPE(ceil_div(count, 2));
    ir_value radius = ir_map1(b, MAP_SQRT, scaled(b, exponential(c, dtype, half), 2)), turns = uniform(c, dtype, half);
    ir_value phases = scaled(b, ir_cast(b, ir_reshape(b, ir_iota(b, 2), SHAPE(2, 1)), turns->dtype), 0.25);
    ir_value draws = times(b, radius, ir_map1(b, MAP_COS, scaled(b, minus(b, turns, phases), 2 * PI)));
    return ir_reshape(b, ir_slice_axis(b, flattened(b, draws), 0, 0, count, 1), shape);
}

static aten_tensor_spec read_floating_spec(aten_call *c) {
    aten_tensor_spec spec = aten_read_spec(c, c->default_dtype);
    aten_require(c, dtype_is_inexact(spec.dtype), "this distribution cannot be drawn as %s",
                 keel_dtype_name(spec.dtype));
    return spec;
}

/* Some in-place overloads have no plain form to be derived from. They have rows of their own, which mark `self` as
 * written. */
static void return_draws(aten_call *c, const aten_tensor_spec *spec, ir_value draws) {
    if (aten_parameter_of(c, "self?")->is_written) {
        aten_write(c, "self?", draws);
        aten_return_view(c, aten_tensor_arg(c, "self?"));
    } else {
        aten_return_to_spec(c, spec, draws);
    }
}

/* A complex tensor is drawn as pairs of real numbers. */
static aten_tensor_spec parts_of(aten_call *c, aten_tensor_spec spec) {
    if (!dtype_is_complex(spec.dtype)) return spec;
    ir_value pairs = ir_pairs(c->b, filled(c->b, spec.dtype, spec.shape, 0));
    return (aten_tensor_spec){pairs->dtype, pairs->shape};
}

static void return_parts(aten_call *c, const aten_tensor_spec *spec, ir_value draws) {
    return_draws(c, spec, dtype_is_complex(spec->dtype) ? ir_from_pairs(c->b, draws) : draws);
}

static void lower_uniform(aten_call *c) {
    ir_builder *b = c->b;
    aten_tensor_spec spec = read_floating_spec(c);
    double from = aten_float(c, "from?"), to = aten_float_or(c, "to?", 1);
    if (!aten_require(c, from <= to, "the range cannot end before it starts")) return;
    aten_tensor_spec parts = parts_of(c, spec);
    ir_value draws = shifted(b, scaled(b, uniform(c, parts.dtype, parts.shape), to - from), from);
    draws = ir_cast(b, draws, parts.dtype);
    /* Rounding can reach the end that the range excludes. */
    return_parts(c, &spec, replaced(b, draws, ir_map_with(b, MAP_GE, draws, to), from));
}

typedef enum normal_kind { NORMAL, LOG_NORMAL } normal_kind;

static void lower_normal(aten_call *c) {
    ir_builder *b = c->b;
    aten_tensor_spec spec = read_floating_spec(c);
    double deviation = aten_float_or(c, "std?", 1);
    if (!aten_require(c, deviation >= 0, "std cannot be negative")) return;
    aten_tensor_spec parts = parts_of(c, spec);
    if (dtype_is_complex(spec.dtype)) deviation *= SQRT_HALF;
    ir_value draws = scaled(b, standard_normal(c, parts.dtype, parts.shape), deviation);
    draws = shifted(b, draws, aten_float(c, "mean?"));
    return_parts(c, &spec, c->variant == LOG_NORMAL ? ir_map1(b, MAP_EXP, draws) : draws);
}

static void lower_normal_of_tensors(aten_call *c) {
    ir_builder *b = c->b;
    keel_dtype dtype = aten_dtype_of(c, aten_is_tensor(c, "mean") ? "mean" : "std");
    ir_value mean = aten_widened(c, "mean", dtype), deviation = aten_widened(c, "std", dtype);
    tensor_shape shape;
    if (!aten_require(c, shape_broadcast(&mean->shape, &deviation->shape, &shape), "the shapes do not broadcast"))
        return;
    ir_assert(b, ir_map_with(b, MAP_GE, deviation, 0), "std cannot be negative");
    aten_return_as(c, plus(b, mean, times(b, deviation, standard_normal(c, dtype, shape))), dtype);
}

static void lower_exponential(aten_call *c) {
    aten_tensor_spec spec = read_floating_spec(c);
    double rate = aten_float(c, "lambd");
    if (!aten_require(c, rate > 0, "lambd must be positive")) return;
    return_draws(c, &spec, scaled(c->b, exponential(c, spec.dtype, spec.shape), 1 / rate));
}

static void lower_cauchy(aten_call *c) {
    ir_builder *b = c->b;
    aten_tensor_spec spec = read_floating_spec(c);
    if (!aten_require(c, aten_float(c, "sigma") > 0, "sigma must be positive")) return;
    ir_value draws = ir_map1(b, MAP_TAN, scaled(b, shifted(b, uniform(c, KEEL_FLOAT64, spec.shape), -0.5), PI));
    return_draws(c, &spec, shifted(b, scaled(b, draws, aten_float(c, "sigma")), aten_float(c, "median")));
}

static void lower_geometric(aten_call *c) {
    aten_tensor_spec spec = aten_read_spec(c, c->default_dtype);
    double p = aten_float(c, "p");
    if (!aten_require(c, p > 0 && p < 1, "p must lie between 0 and 1")) return;
    ir_value waits = scaled(c->b, exponential(c, KEEL_FLOAT64, spec.shape), -1 / log1p(-p));
    return_draws(c, &spec, ir_map1(c->b, MAP_CEIL, waits));
}

/* An overload without `p` takes the probabilities from `self`. */
static void lower_bernoulli(aten_call *c) {
    ir_builder *b = c->b;
    aten_tensor_spec spec = aten_read_spec(c, c->default_dtype);
    ir_value draws = uniform(c, aten_dtype_of(c, "p|self"), spec.shape);
    ir_value p = aten_operand(c, "p|self", draws->dtype);
    ir_assert(b, ir_map2(b, MAP_EQ, p, clamped(b, p, 0, 1)), "a probability must lie between 0 and 1");
    return_draws(c, &spec, ir_map2(b, MAP_LT, draws, p));
}

/* ---- Integers ---- */

/* A range's ends are int64, so a draw of uint64 stops at INT64_MAX. */
static int64_t highest_draw(keel_dtype dtype) { return dtype == KEEL_UINT64 ? INT64_MAX : dtype_highest(dtype).i; }

/* Draws from `first` to `last`, both included. */
static void return_integers(aten_call *c, const aten_tensor_spec *spec, int64_t first, int64_t last) {
    ir_builder *b = c->b;
    keel_dtype dtype = spec->dtype;
    bool fits = dtype_is_float(dtype) || (first >= dtype_lowest(dtype).i && last <= highest_draw(dtype));
    aten_require(c, fits, "the range does not fit in %s", keel_dtype_name(dtype));
    if (!aten_require(c, first <= last, "the range is empty")) return;
    ir_value draws = aten_random(c, KEEL_INT64, spec->shape);
    ir_value start = ir_int(b, KEEL_INT64, first);
    int64_t span;
    if (!checked_sub(last, first, &span)) {
        if (first != INT64_MIN || last < INT64_MAX - 1) aten_unsupported(c, "the range has more than 2^63 values");
        draws = ir_map2(b, MAP_MIN, draws, ir_int(b, KEEL_INT64, last));
    } else if (span == INT64_MAX) {
        draws = plus(b, both(b, draws, ir_int(b, KEEL_INT64, span)), start);
    } else {
        /* 50 bits are plenty for a small range, and divide faster. */
        if (span < 1 << 24) draws = both(b, draws, ir_int(b, KEEL_INT64, ((int64_t)1 << 50) - 1));
        draws = plus(b, ir_map2(b, MAP_REMAINDER, draws, ir_int(b, KEEL_INT64, span + 1)), start);
    }
    return_draws(c, spec, draws);
}

static int64_t before(int64_t end) { return max_i64(end, INT64_MIN + 1) - 1; }

static void lower_randint(aten_call *c) {
    aten_tensor_spec spec = aten_read_spec(c, KEEL_INT64);
    return_integers(c, &spec, aten_int(c, "low?"), before(aten_int(c, "high")));
}

/* With no end given, the range runs up to where the dtype stops holding every integer. */
static void lower_random(aten_call *c) {
    aten_tensor_spec spec = aten_read_spec(c, KEEL_INT64);
    int64_t last = dtype_is_float(spec.dtype) ? (int64_t)1 << significand_bits(spec.dtype) : highest_draw(spec.dtype);
    if (aten_has(c, "to?")) last = before(aten_int(c, "to?"));
    return_integers(c, &spec, aten_int(c, "from?"), last);
}

static void lower_randperm(aten_call *c) {
    int64_t count = aten_int(c, "n");
    ir_value order = ir_argsort(c->b, aten_random(c, KEEL_INT64, SHAPE(count)), 0, false, count);
    aten_return_as(c, order, aten_read_spec(c, KEEL_INT64).dtype);
}

static void lower_multinomial(aten_call *c) {
    ir_builder *b = c->b;
    ir_value weights = ir_cast(b, aten_read_floating(c, "self"), KEEL_FLOAT64);
    int64_t count = aten_int(c, "num_samples"), categories = ir_dim(weights, -1);
    if (!aten_require(c, ir_rank(weights) == 1 || ir_rank(weights) == 2, "the weights must have rank 1 or 2")) return;
    if (!aten_require(c, count > 0 && categories > 0, "there must be at least one sample and one category")) return;
    ir_value running = ir_scan(b, weights, IR_SUM, -1);
    ir_value total = ir_slice_axis(b, running, -1, categories - 1, 1, 1);
    ir_assert(b, both(b, ir_map_with(b, MAP_GE, weights, 0), is_finite(b, weights)),
              "a weight is negative, inf or NaN");
    ir_assert(b, ir_map_with(b, MAP_GT, total, 0), "the weights of a distribution are all 0");
    if (aten_bool(c, "replacement") || count == 1) {
        tensor_shape shape = weights->shape;
        shape.dims[shape.rank - 1] = count;
        aten_return(c, ir_search(b, divide(b, running, total), uniform(c, KEEL_FLOAT64, shape), true));
    } else if (aten_require(c, count <= categories, "without replacement, samples cannot outnumber the categories")) {
        /* Dividing each weight by an exponential draw and sorting gives a sample without replacement. */
        aten_return(c,
                    ir_argsort(b, divide(b, weights, exponential(c, KEEL_FLOAT64, weights->shape)), -1, true, count));
    }
}

/* ---- Dropout ---- */

enum dropout_flags { DROPS_CHANNELS = 1, KEEPS_MOMENTS = 2 };

static double read_drop_rate(aten_call *c) {
    double p = aten_float(c, "p");
    aten_require(c, p >= 0 && p <= 1, "the probability of dropping must lie between 0 and 1");
    return p;
}

static ir_value keep_mask(aten_call *c, tensor_shape shape, double p) {
    return ir_map_with(c->b, MAP_GE, uniform(c, KEEL_FLOAT32, shape), p);
}

static ir_value dropped_out(ir_builder *b, ir_value x, ir_value kept, double p) {
    return times(b, x, scaled(b, ir_cast(b, kept, x->dtype), p == 1 ? 0 : 1 / (1 - p)));
}

/* Dropped elements take SELU's lower limit, and the result is moved back to zero mean and unit variance. */
static ir_value alpha_dropped_out(ir_builder *b, ir_value x, ir_value kept, double p) {
    double limit = SELU_ALPHA * SELU_SCALE;
    double gain = p == 1 ? 0 : 1 / sqrt((limit * limit * p + 1) * (1 - p));
    return scaled(b, shifted(b, ir_where(b, kept, x, ir_float(b, x->dtype, -limit)), limit * p), gain);
}

static void lower_dropout(aten_call *c) {
    double p = read_drop_rate(c);
    if (p == 0 || !aten_bool(c, "train")) {
        aten_return_view(c, aten_tensor_arg(c, "self|input"));
        return;
    }
    ir_value x = aten_read_floating(c, "self|input");
    tensor_shape shape = x->shape;
    if (c->variant & DROPS_CHANNELS) {
        for (int axis = 2; axis < shape.rank; axis++) shape.dims[axis] = 1;
    }
    ir_value kept = keep_mask(c, shape, p);
    ir_value y = c->variant & KEEPS_MOMENTS ? alpha_dropped_out(c->b, x, kept, p) : dropped_out(c->b, x, kept, p);
    aten_tensor_spec spec = {aten_dtype_of(c, "self|input"), x->shape,
                             layout_order(&aten_tensor_arg(c, "self|input")->layout)};
    return_draws(c, &spec, y);
}

static void lower_native_dropout(aten_call *c) {
    double p = read_drop_rate(c);
    ir_value x = aten_read(c, "input");
    if (!aten_bool_or(c, "train", true)) {
        aten_return(c, x);
        aten_return(c, filled(c->b, KEEL_BOOL, x->shape, 1));
        return;
    }
    ir_value kept = keep_mask(c, x->shape, p);
    aten_return_real(c, dropped_out(c->b, aten_read_floating(c, "input"), kept, p));
    aten_return(c, kept);
}

static void lower_native_dropout_backward(aten_call *c) {
    ir_value gradient = aten_read_real(c, "grad_output");
    ir_value masked = times(c->b, gradient, aten_operand(c, "mask", gradient->dtype));
    aten_return_real(c, scaled(c->b, masked, aten_float(c, "scale")));
}

/* The variant says whether the factor that each element got, its noise, is returned too. */
static void lower_rrelu(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = aten_read_floating(c, "self");
    double lower = aten_float(c, "lower"), upper = aten_float(c, "upper");
    if (!aten_require(c, lower <= upper, "the lower bound cannot exceed the upper")) return;
    bool is_training = aten_bool(c, "training");
    ir_value slope = ir_float(b, x->dtype, (lower + upper) / 2);
    if (is_training) slope = shifted(b, scaled(b, uniform(c, x->dtype, x->shape), upper - lower), lower);
    ir_value noise = replaced(b, slope, ir_map_with(b, MAP_GT, x, 0), 1);
    aten_return_real(c, times(b, x, noise));
    if (c->variant) aten_return_real(c, is_training ? noise : aten_read(c, "noise?"));
}

#define GENERATOR "Generator? generator=None"
#define OPTIONS "*, " TENSOR_OPTIONS
#define LIKE OPTIONS ", " MEMORY_FORMAT
#define DROPOUT "Tensor input, float p, bool train"
#define DROPOUT_IN_PLACE "Tensor(a!) self, float p, bool train"
#define RRELU "Scalar lower=0.125, Scalar upper=0.3333333333333333, bool training=False, " GENERATOR
#define WRITES_IN_TRAINING (ATEN_VIEW | ATEN_WRITES_IN_TRAINING)

static const aten_row rows[] = {
    {"rand", "SymInt[] size, " OPTIONS, lower_uniform, 0, ATEN_TAKES_COMPLEX},
    {"rand_like", "Tensor self, " LIKE, lower_uniform, 0, ATEN_TAKES_COMPLEX},
    {"uniform", "Tensor self, float from=0.0, float to=1.0, *, " GENERATOR, lower_uniform, 0, ATEN_TAKES_COMPLEX},
    {"randn", "SymInt[] size, " OPTIONS, lower_normal, NORMAL, ATEN_TAKES_COMPLEX},
    {"randn_like", "Tensor self, " LIKE, lower_normal, NORMAL, ATEN_TAKES_COMPLEX},
    {"normal_functional", "Tensor self, float mean=0.0, float std=1.0, *, " GENERATOR, lower_normal, NORMAL,
     ATEN_TAKES_COMPLEX},
    {"normal_", "Tensor(a!) self, float mean=0.0, float std=1.0, *, " GENERATOR, lower_normal, NORMAL,
     ATEN_VIEW | ATEN_TAKES_COMPLEX},
    {"normal.float_float", "float mean, float std, SymInt[] size, *, " GENERATOR ", " TENSOR_OPTIONS, lower_normal,
     NORMAL, ATEN_TAKES_COMPLEX},
    {"normal.Tensor_Tensor", "Tensor mean, Tensor std, *, " GENERATOR, lower_normal_of_tensors, 0, 0},
    {"normal.Tensor_float", "Tensor mean, float std=1.0, *, " GENERATOR, lower_normal_of_tensors, 0, 0},
    {"normal.float_Tensor", "float mean, Tensor std, *, " GENERATOR, lower_normal_of_tensors, 0, 0},
    {"log_normal", "Tensor self, float mean=1.0, float std=2.0, *, " GENERATOR, lower_normal, LOG_NORMAL, 0},
    {"exponential", "Tensor self, float lambd=1.0, *, " GENERATOR, lower_exponential, 0, 0},
    {"cauchy", "Tensor self, float median=0.0, float sigma=1.0, *, " GENERATOR, lower_cauchy, 0, 0},
    {"geometric", "Tensor self, float p, *, " GENERATOR, lower_geometric, 0, 0},
    {"bernoulli", "Tensor self, *, " GENERATOR, lower_bernoulli, 0, 0},
    {"bernoulli.Tensor", "Tensor self, Tensor p, *, " GENERATOR, lower_bernoulli, 0, 0},
    {"bernoulli.p", "Tensor self, float p, *, " GENERATOR, lower_bernoulli, 0, 0},
    {"bernoulli_.float", "Tensor(a!) self, float p=0.5, *, " GENERATOR, lower_bernoulli, 0, ATEN_VIEW},

    {"randint", "SymInt high, SymInt[] size, " OPTIONS, lower_randint, 0, 0},
    {"randint.low", "SymInt low, SymInt high, SymInt[] size, " OPTIONS, lower_randint, 0, 0},
    {"randint_like", "Tensor self, SymInt high, " LIKE, lower_randint, 0, 0},
    {"randint_like.Tensor", "Tensor self, Tensor high, " LIKE, lower_randint, 0, 0},
    {"randint_like.low_dtype", "Tensor self, SymInt low, SymInt high, " LIKE, lower_randint, 0, 0},
    {"random", "Tensor self, *, " GENERATOR, lower_random, 0, 0},
    {"random.to", "Tensor self, int to, *, " GENERATOR, lower_random, 0, 0},
    {"random.from", "Tensor self, int from, int? to, *, " GENERATOR, lower_random, 0, 0},
    {"randperm", "SymInt n, " OPTIONS, lower_randperm, 0, 0},
    {"multinomial", "Tensor self, SymInt num_samples, bool replacement=False, *, " GENERATOR, lower_multinomial, 0, 0},

    {"dropout", DROPOUT, lower_dropout, 0, ATEN_VIEW | ATEN_TAKES_COMPLEX},
    {"feature_dropout", DROPOUT, lower_dropout, DROPS_CHANNELS, ATEN_VIEW | ATEN_TAKES_COMPLEX},
    {"alpha_dropout", DROPOUT, lower_dropout, KEEPS_MOMENTS, ATEN_VIEW | ATEN_TAKES_COMPLEX},
    {"feature_alpha_dropout", DROPOUT, lower_dropout, DROPS_CHANNELS | KEEPS_MOMENTS, ATEN_VIEW | ATEN_TAKES_COMPLEX},
    {"dropout_", DROPOUT_IN_PLACE, lower_dropout, 0, WRITES_IN_TRAINING},
    {"feature_dropout_", DROPOUT_IN_PLACE, lower_dropout, DROPS_CHANNELS, WRITES_IN_TRAINING},
    {"alpha_dropout_", DROPOUT_IN_PLACE, lower_dropout, KEEPS_MOMENTS, WRITES_IN_TRAINING},
    {"feature_alpha_dropout_", DROPOUT_IN_PLACE, lower_dropout, DROPS_CHANNELS | KEEPS_MOMENTS, WRITES_IN_TRAINING},
    {"native_dropout", "Tensor input, float p, bool? train", lower_native_dropout, 0, ATEN_POINTWISE},
    {"native_dropout_backward", "Tensor grad_output, Tensor mask, float scale", lower_native_dropout_backward, 0,
     ATEN_POINTWISE},
    {"rrelu", "Tensor self, " RRELU, lower_rrelu, false, ATEN_POINTWISE},
    {"rrelu_with_noise_functional", "Tensor self, Tensor noise, " RRELU, lower_rrelu, true, ATEN_POINTWISE},
};

const aten_family aten_random_family = {"random", rows, COUNT_OF(rows)};
