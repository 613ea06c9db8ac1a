#include "aten/ops/batch_norm.h"

#include "aten/ops/nn.h"

enum { ARG_RUNNING_MEAN = 3, ARG_RUNNING_VAR = 4 };

/* Tensors are in the compute dtype. All but x are vectors over the channels, or NULL. */
typedef struct channel_norm {
    ir_value x, weight, bias, running_mean, running_var;
    keel_dtype dtype, parameter_dtype;
    bool training;
    double momentum, epsilon;
} channel_norm;

static ir_value read_channel_vector(aten_call *c, channel_norm *norm, int arg) {
    ir_value vector = aten_read(c, arg);
    if (!vector) return NULL;
    int64_t channels = ir_dim(norm->x, 1);
    aten_require(c, ir_count(vector) == channels, "%s must have %lld elements, but has %lld",
                 c->op->parameters[arg].name, (long long)channels, (long long)ir_count(vector));
    norm->parameter_dtype = vector->dtype;
    return ir_reshape(c->b, ir_cast(c->b, vector, norm->x->dtype), SHAPE(channels));
}

static channel_norm read_arguments(aten_call *c) {
    ir_value input = aten_read(c, 0);
    nn_require_float(c, input);
    aten_require(c, ir_rank(input) >= 2, "the input needs at least 2 dimensions");
    channel_norm norm = {.x = widened(c->b, input), .dtype = input->dtype, .parameter_dtype = input->dtype};
    norm.weight = read_channel_vector(c, &norm, 1);
    norm.bias = read_channel_vector(c, &norm, 2);
    int next = 3;
    if (c->variant & BATCH_NORM_TAKES_STATS) {
        norm.running_mean = read_channel_vector(c, &norm, next++);
        norm.running_var = read_channel_vector(c, &norm, next++);
    }
    norm.training = c->variant & BATCH_NORM_ALWAYS_TRAINS;
    if (c->variant & BATCH_NORM_TAKES_TRAINING) norm.training = aten_bool(c, next++);
    norm.momentum = aten_float(c, next);
    norm.epsilon = aten_float(c, next + 1);
    aten_require(c, norm.training || (norm.running_mean && norm.running_var),
                 "running_mean and running_var are needed in evaluation mode");
    return norm;
}

static ir_value per_channel(ir_builder *b, const channel_norm *norm, ir_value vector) {
    return vector ? nn_along(b, vector, 1, ir_rank(norm->x)) : NULL;
}

/* x * alpha + beta, the form that folds into a convolution. */
static ir_value normalize(ir_builder *b, const channel_norm *norm, ir_value mean, ir_value variance) {
    ir_value alpha = nn_inverse_deviation(b, variance, norm->epsilon);
    if (norm->weight) alpha = times(b, alpha, norm->weight);
    ir_value shift = times(b, mean, alpha);
    ir_value beta = norm->bias ? minus(b, norm->bias, shift) : ir_map1(b, MAP_NEG, shift);
    ir_value stretched = times(b, norm->x, per_channel(b, norm, alpha));
    return plus(b, stretched, per_channel(b, norm, beta));
}

static ir_value moving_average(ir_builder *b, ir_value running, ir_value observed, double momentum) {
    if (!running) return NULL;
    ir_value kept = scaled(b, running, 1 - momentum);
    return plus(b, scaled(b, observed, momentum), kept);
}

/* `observed` is over `samples` elements. The running variance is the unbiased one. */
static void update_statistics(ir_builder *b, channel_norm *norm, nn_moments observed, int64_t samples) {
    ir_value unbiased = scaled(b, observed.variance, (double)samples);
    unbiased = ir_map_with(b, MAP_DIV, unbiased, (double)(samples - 1));
    norm->running_mean = moving_average(b, norm->running_mean, observed.mean, norm->momentum);
    norm->running_var = moving_average(b, norm->running_var, unbiased, norm->momentum);
}

static void write_statistics(aten_call *c, const channel_norm *norm) {
    if (norm->running_mean) aten_write(c, ARG_RUNNING_MEAN, norm->running_mean);
    if (norm->running_var) aten_write(c, ARG_RUNNING_VAR, norm->running_var);
}

static nn_moments squeeze_moments(ir_builder *b, nn_moments m, uint32_t axes) {
    return (nn_moments){ir_squeeze(b, m.mean, axes), ir_squeeze(b, m.variance, axes)};
}

void aten_lower_batch_norm(aten_call *c) {
    ir_builder *b = c->b;
    if (!(c->variant & BATCH_NORM_GIVES_MOMENTS) && ir_count(aten_read(c, 0)) == 0) {
        aten_return(c, aten_read(c, 0)); /* PyTorch checks nothing more of an empty input */
        return;
    }
    channel_norm norm = read_arguments(c);
    if (ir_failed(b)) return;

    nn_moments used = {norm.running_mean, norm.running_var};
    if (norm.training) {
        uint32_t axes = IR_ALL_AXES(norm.x) & ~2U;
        used = squeeze_moments(b, nn_moments_over(b, norm.x, axes), axes);
    }
    if (norm.training && ir_count(norm.x) > 0) {
        update_statistics(b, &norm, used, ir_count(norm.x) / ir_dim(norm.x, 1));
        if (!(c->variant & BATCH_NORM_GIVES_STATS)) write_statistics(c, &norm);
    }
    nn_return_image(c, normalize(b, &norm, used.mean, used.variance), norm.dtype, nn_is_channels_last(c, 0));

    if (c->variant & BATCH_NORM_GIVES_MOMENTS) {
        ir_value empty = filled(b, norm.parameter_dtype, SHAPE(0), 0);
        aten_return_as(c, norm.training ? used.mean : empty, norm.parameter_dtype);
        aten_return_as(c, norm.training ? nn_inverse_deviation(b, used.variance, norm.epsilon) : empty,
                       norm.parameter_dtype);
    }
    if (c->variant & BATCH_NORM_GIVES_RESERVE) aten_return(c, filled(b, KEEL_UINT8, SHAPE(0), 0));
    if (c->variant & BATCH_NORM_GIVES_STATS) {
        aten_return_as(c, norm.running_mean, norm.parameter_dtype);
        aten_return_as(c, norm.running_var, norm.parameter_dtype);
    }
}

void aten_lower_instance_norm(aten_call *c) {
    ir_builder *b = c->b;
    channel_norm norm = read_arguments(c);
    if (!aten_require(c, ir_rank(norm.x) >= 3, "the input needs at least 3 dimensions")) return;
    if (!norm.training) {
        aten_return_as(c, normalize(b, &norm, norm.running_mean, norm.running_var), norm.dtype);
        return;
    }
    if ((norm.running_mean || norm.running_var) && ir_count(norm.x) > 0) {
        nn_moments each = nn_moments_over(b, norm.x, nn_axes_from(norm.x, 2));
        nn_moments average = {ir_mean(b, each.mean, 1), ir_mean(b, each.variance, 1)};
        average = squeeze_moments(b, average, IR_ALL_AXES(norm.x) & ~2U);
        update_statistics(b, &norm, average, shape_count_range(&norm.x->shape, 2, ir_rank(norm.x)));
        write_statistics(c, &norm);
    }
    ir_norm_attrs attrs = {.epsilon = norm.epsilon, .first_axis = 2, .centered = true};
    ir_value y = ir_norm(b, norm.x, per_channel(b, &norm, norm.weight), per_channel(b, &norm, norm.bias), attrs);
    aten_return_as(c, y, norm.dtype);
}
