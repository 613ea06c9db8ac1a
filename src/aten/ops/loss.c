/* Loss functions. Those that PyTorch composes from other operators round each step, and so do these. */
#include "aten/ops/loss.h"

#include <string.h>

#include "aten/ops/families.h"
#include "aten/ops/nn.h"

int64_t loss_read_reduction(aten_call *c) {
    int64_t reduction = aten_int(c, "reduction");
    aten_require(c, reduction >= REDUCTION_NONE && reduction <= REDUCTION_SUM, "the reduction must be 0, 1 or 2");
    return reduction;
}

static ir_value sum_over(ir_builder *b, ir_value x, uint32_t axes) {
    return ir_squeeze(b, ir_reduce(b, widened(b, x), IR_SUM, axes), axes);
}

/* `total_weight` is what a mean divides by. NULL stands for the number of losses. */
static ir_value reduce_losses(aten_call *c, ir_value losses, ir_value total_weight) {
    ir_builder *b = c->b;
    int64_t reduction = loss_read_reduction(c);
    if (reduction == REDUCTION_NONE) return widened(b, losses);
    ir_value sum = sum_over(b, losses, IR_ALL_AXES(losses));
    if (reduction == REDUCTION_SUM) return sum;
    return divide(b, sum, total_weight ? total_weight : ir_int(b, sum->dtype, ir_count(losses)));
}

static void return_loss(aten_call *c, ir_value losses, keel_dtype dtype) {
    aten_return_as(c, reduce_losses(c, ir_cast(c->b, losses, dtype), NULL), dtype);
}

/* ---- Element by element ---- */

typedef struct loss_operands {
    keel_dtype dtype;
    ir_value input, target;
} loss_operands;

static loss_operands read_operands(aten_call *c) {
    keel_dtype dtype = aten_floating(c, aten_promote(c, "self|input", "target"));
    return (loss_operands){dtype, aten_operand(c, "self|input", dtype), aten_operand(c, "target", dtype)};
}

static ir_value absolute_error(ir_builder *b, loss_operands o) { return magnitude(b, minus(b, o.input, o.target)); }

static ir_value apply_weight(aten_call *c, ir_value losses) {
    return aten_has(c, "weight") ? times(c->b, losses, aten_operand(c, "weight", losses->dtype)) : losses;
}

static void lower_l1_loss(aten_call *c) {
    loss_operands o = read_operands(c);
    return_loss(c, absolute_error(c->b, o), dtype_real(o.dtype));
}

static void lower_mse_loss(aten_call *c) {
    loss_operands o = read_operands(c);
    return_loss(c, squared(c->b, minus(c->b, o.input, o.target)), o.dtype);
}

enum { SMOOTH_L1, HUBER };

/* Quadratic below a threshold and linear above it. Huber's loss is the threshold times the smooth L1 loss. */
static void lower_smooth_loss(aten_call *c) {
    ir_builder *b = c->b;
    loss_operands o = read_operands(c);
    double threshold = aten_float(c, "beta|delta");
    aten_require(c, threshold >= 0, "the threshold must not be negative");
    ir_value error = absolute_error(b, (loss_operands){o.dtype, widened(b, o.input), widened(b, o.target)});
    ir_value quadratic = scaled(b, squared(b, error), 0.5);
    ir_value linear = ir_map_with(b, MAP_SUB, error, threshold / 2);
    if (c->variant == HUBER) {
        linear = scaled(b, linear, threshold);
    } else {
        quadratic = ir_map_with(b, MAP_DIV, quadratic, threshold);
    }
    return_loss(c, ir_where(b, ir_map_with(b, MAP_LT, error, threshold), quadratic, linear), o.dtype);
}

static void lower_soft_margin_loss(aten_call *c) {
    ir_builder *b = c->b;
    loss_operands o = read_operands(c);
    ir_value odds = exp_neg(b, times(b, o.input, o.target));
    return_loss(c, ir_map1(b, MAP_LOG1P, odds), o.dtype);
}

static void lower_binary_cross_entropy(aten_call *c) {
    enum { LOWEST_LOG = -100 };
    ir_builder *b = c->b;
    loss_operands o = read_operands(c);
    ir_value p = widened(b, o.input);
    ir_value target = ir_reshape(b, widened(b, o.target), p->shape);
    ir_assert(b, ir_map2(b, MAP_EQ, clamped(b, p, 0, 1), p), "every input must be between 0 and 1");
    ir_assert(b, ir_map2(b, MAP_EQ, clamped(b, target, 0, 1), target), "every target must be between 0 and 1");
    ir_value log_yes = ir_map_with(b, MAP_MAX, ir_map1(b, MAP_LOG, p), LOWEST_LOG);
    ir_value log_no = ir_map_with(b, MAP_MAX, ir_map1(b, MAP_LOG1P, ir_map1(b, MAP_NEG, p)), LOWEST_LOG);
    ir_value from_no = times(b, ir_map_with(b, MAP_SUB, target, 1), log_no);
    ir_value losses = minus(b, from_no, times(b, target, log_yes));
    return_loss(c, apply_weight(c, ir_cast(b, losses, o.dtype)), o.dtype);
}

/* The result has the target's dtype, because PyTorch computes it in place. */
static void lower_binary_cross_entropy_with_logits(aten_call *c) {
    ir_builder *b = c->b;
    loss_operands o = read_operands(c);
    ir_value log_yes = ir_cast(b, aten_log_sigmoid(b, widened(b, o.input)), o.dtype);
    if (aten_has(c, "pos_weight")) {
        ir_value extra = times(b, ir_map_with(b, MAP_SUB, aten_operand(c, "pos_weight", o.dtype), 1), o.target);
        log_yes = times(b, log_yes, shifted(b, extra, 1));
    }
    ir_value losses = minus(b, times(b, ir_map_from(b, MAP_SUB, 1, o.target), o.input), log_yes);
    nn_require_float(c, aten_read(c, "target"));
    return_loss(c, apply_weight(c, losses), aten_read(c, "target")->dtype);
}

static void lower_kl_div(aten_call *c) {
    ir_builder *b = c->b;
    loss_operands o = read_operands(c);
    ir_value losses = NULL;
    if (aten_bool(c, "log_target")) {
        losses = times(b, ir_map1(b, MAP_EXP, o.target), minus(b, o.target, o.input));
    } else {
        ir_value own = times(b, o.target, ir_map1(b, MAP_LOG, o.target));
        own = nn_keep(b, ir_map_with(b, MAP_NE, o.target, 0), own);
        losses = minus(b, own, times(b, o.target, o.input));
    }
    return_loss(c, losses, o.dtype);
}

/* Stirling's approximation of log(n!). */
static ir_value log_factorial(ir_builder *b, ir_value n) {
    ir_value leading = minus(b, times(b, n, ir_map1(b, MAP_LOG, n)), n);
    ir_value circumference = ir_cast(b, scaled(b, widened(b, n), 2 * PI), n->dtype);
    ir_value sum = plus(b, leading, scaled(b, ir_map1(b, MAP_LOG, circumference), 0.5));
    return ir_where(b, ir_map_with(b, MAP_LE, n, 1), ir_float(b, n->dtype, 0), sum);
}

static void lower_poisson_nll_loss(aten_call *c) {
    ir_builder *b = c->b;
    loss_operands o = read_operands(c);
    ir_value losses = NULL;
    if (aten_bool(c, "log_input")) {
        keel_dtype promoted = aten_promote(c, "input", "target");
        ir_value product = times(b, aten_operand(c, "target", promoted), aten_operand(c, "input", promoted));
        losses = minus(b, ir_map1(b, MAP_EXP, o.input), ir_cast(b, product, o.dtype));
    } else {
        ir_value log_rate = ir_map1(b, MAP_LOG, shifted(b, o.input, aten_float(c, "eps")));
        losses = minus(b, o.input, times(b, o.target, log_rate));
    }
    if (aten_bool(c, "full")) losses = plus(b, losses, log_factorial(b, o.target));
    return_loss(c, losses, o.dtype);
}

/* ---- Margins ---- */

static ir_value hinge(ir_builder *b, ir_value x) { return ir_map_with(b, MAP_MAX, x, 0); }

static void lower_margin_ranking_loss(aten_call *c) {
    ir_builder *b = c->b;
    keel_dtype promoted = aten_promote3(c, "input1", "input2", "target");
    keel_dtype dtype = aten_floating(c, promoted);
    ir_value lead = minus(b, aten_operand(c, "input1", promoted), aten_operand(c, "input2", promoted));
    ir_value deficit = times(b, ir_map1(b, MAP_NEG, aten_operand(c, "target", promoted)), lead);
    return_loss(c, hinge(b, shifted(b, ir_cast(b, deficit, dtype), aten_float(c, "margin"))), dtype);
}

static void lower_hinge_embedding_loss(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = aten_read(c, "self");
    ir_value target = aten_operand(c, "target", KEEL_FLOAT64);
    x = ir_cast(b, x, aten_floating(c, x->dtype));
    ir_value apart =
        nn_keep(b, ir_map_with(b, MAP_NE, target, 1), hinge(b, ir_map_from(b, MAP_SUB, aten_float(c, "margin"), x)));
    return_loss(c, plus(b, apart, nn_keep(b, ir_map_with(b, MAP_NE, target, -1), x)), x->dtype);
}

static ir_value row_products(aten_call *c, ir_value x, ir_value y) {
    ir_builder *b = c->b;
    ir_value products = times(b, x, y);
    if (!dtype_is_float(x->dtype)) products = ir_cast(b, products, KEEL_INT64);
    return ir_cast(b, sum_over(b, products, nn_last_axis(products)), aten_floating(c, x->dtype));
}

static void lower_cosine_embedding_loss(aten_call *c) {
    static const double epsilon = 1e-12;
    ir_builder *b = c->b;
    keel_dtype promoted = aten_promote(c, "input1", "input2");
    ir_value x = aten_operand(c, "input1", promoted);
    ir_value y = aten_operand(c, "input2", promoted);
    ir_value target = aten_operand(c, "target", KEEL_FLOAT64);
    aten_require(c, ir_rank(target) <= 1 && ir_rank(x) == ir_rank(target) + 1 && ir_rank(y) == ir_rank(x),
                 "the inputs must be vectors or matrices, and the target must have one dimension less");
    ir_value squares = times(b, shifted(b, row_products(c, x, x), epsilon), shifted(b, row_products(c, y, y), epsilon));
    ir_value cosine = divide(b, row_products(c, x, y), ir_map1(b, MAP_SQRT, squares));
    ir_value alike = nn_keep(b, ir_map_with(b, MAP_EQ, target, 1), ir_map_from(b, MAP_SUB, 1, cosine));
    ir_value excess = hinge(b, ir_map_with(b, MAP_SUB, cosine, aten_float(c, "margin")));
    return_loss(c, plus(b, alike, nn_keep(b, ir_map_with(b, MAP_EQ, target, -1), excess)), cosine->dtype);
}

static ir_value triplet_distance(aten_call *c, aten_name from, aten_name to) {
    keel_dtype dtype = aten_promote3(c, "anchor", "positive", "negative");
    ir_value distance = nn_pairwise_distance(c, aten_operand(c, from, dtype), aten_operand(c, to, dtype),
                                             aten_float(c, "p"), aten_float(c, "eps"));
    return ir_squeeze(c->b, distance, nn_last_axis(distance));
}

static void lower_triplet_margin_loss(aten_call *c) {
    ir_builder *b = c->b;
    ir_value allowed = shifted(b, triplet_distance(c, "anchor", "positive"), aten_float(c, "margin"));
    ir_value negative = triplet_distance(c, "anchor", "negative");
    if (aten_bool(c, "swap")) negative = ir_map2(b, MAP_MIN, negative, triplet_distance(c, "positive", "negative"));
    return_loss(c, hinge(b, minus(b, allowed, negative)), allowed->dtype);
}

/* The scores of the multi-class margins, as [samples, classes]. */
static ir_value read_score_rows(aten_call *c) {
    ir_value x = aten_read(c, "self");
    nn_require_float(c, x);
    aten_require(c, ir_rank(x) <= 2 && ir_dim(x, -1) > 0, "the input must be a vector or a matrix, with some classes");
    return ir_reshape(c->b, widened(c->b, x), SHAPE(ir_dim(x, -2), ir_dim(x, -1)));
}

/* `terms` is [samples, ..., classes]. Each sample's loss is their sum, divided by the number of classes. */
static void return_margin_loss(aten_call *c, ir_value terms, bool is_batched) {
    ir_builder *b = c->b;
    ir_value losses = ir_map_with(b, MAP_DIV, sum_over(b, terms, nn_axes_from(terms, 1)), (double)ir_dim(terms, -1));
    if (!is_batched) losses = ir_reshape(b, losses, SCALAR_SHAPE);
    aten_return_as(c, reduce_losses(c, losses, NULL), aten_read(c, "self")->dtype);
}

static void lower_multi_margin_loss(aten_call *c) {
    ir_builder *b = c->b;
    ir_value scores = read_score_rows(c);
    ir_value target = ir_reshape(b, aten_operand(c, "target", KEEL_INT64), SHAPE(ir_dim(scores, 0), 1));
    int64_t power = aten_int(c, "p");
    aten_require(c, power == 1 || power == 2, "p must be 1 or 2");
    ir_value slack = ir_map_from(b, MAP_SUB, aten_float(c, "margin"), ir_take_along(b, scores, 1, target));
    ir_value terms = plus(b, slack, scores);
    ir_value is_other_class = ir_map2(b, MAP_NE, ir_iota(b, ir_dim(scores, 1)), target);
    ir_value counts = both(b, is_other_class, ir_map_with(b, MAP_GT, terms, 0));
    if (power == 2) terms = squared(b, terms);
    if (aten_has(c, "weight")) {
        ir_value weights = ir_reshape(b, aten_operand(c, "weight", scores->dtype), SHAPE(ir_dim(scores, 1)));
        terms = times(b, terms, ir_take(b, weights, 0, target));
    }
    return_margin_loss(c, nn_keep(b, counts, terms), ir_rank(aten_read(c, "target")) > 0);
}

enum { LOSS_ONLY, WITH_SAVED_TENSOR };

/* A sample's labels are its targets up to the first -1. */
static void lower_multilabel_margin_loss(aten_call *c) {
    ir_builder *b = c->b;
    ir_value scores = read_score_rows(c);
    ir_value target = ir_reshape(b, aten_operand(c, "target", KEEL_INT64), scores->shape);
    ir_value in_range = ir_map2(b, MAP_EQ, clamped(b, target, -1, (double)(ir_dim(scores, 1) - 1)), target);
    ir_assert(b, in_range, "every target must be a class or -1");
    ir_value is_label = ir_map_with(b, MAP_GE, ir_scan(b, target, IR_MIN, 1), 0);
    ir_value labels = nn_keep(b, is_label, target);
    ir_value is_target = ir_put_along(b, filled(b, scores->dtype, scores->shape, 0), 1, labels,
                                      ir_cast(b, is_label, scores->dtype), IR_MAX);

    ir_value slack = ir_map_from(b, MAP_SUB, 1, ir_take_along(b, scores, 1, labels));
    ir_value terms = plus(b, ir_unsqueeze(b, slack, 2), ir_unsqueeze(b, scores, 1));
    ir_value is_other_class = ir_unsqueeze(b, ir_map_with(b, MAP_EQ, is_target, 0), 1);
    ir_value counts = both(b, ir_unsqueeze(b, is_label, 2), is_other_class);
    counts = both(b, counts, ir_map_with(b, MAP_GT, terms, 0));
    return_margin_loss(c, nn_keep(b, counts, terms), ir_rank(aten_read(c, "self")) == 2);
    if (c->variant == WITH_SAVED_TENSOR) {
        aten_return_as(c, ir_reshape(b, is_target, aten_read(c, "target")->shape), aten_read(c, "self")->dtype);
    }
}

/* ---- Classes ---- */

static ir_value weigh_classes(aten_call *c, ir_value x) {
    if (!aten_has(c, "weight")) return x;
    ir_value weights = aten_operand(c, "weight", x->dtype);
    nn_require_shape(c, "the weight", weights, SHAPE(ir_dim(x, loss_class_axis(x))));
    return times(c->b, x, nn_along(c->b, weights, loss_class_axis(x), ir_rank(x)));
}

class_labels loss_read_labels(aten_call *c, ir_value x) {
    ir_builder *b = c->b;
    int64_t ignored = aten_int(c, "ignore_index");
    ir_value target = aten_read(c, "target");
    nn_require_float(c, x);
    aten_require(c, ir_rank(x) >= 1, "the input needs at least one dimension");
    aten_require(c, target->dtype == KEEL_INT64 || target->dtype == KEEL_UINT8, "the target must be int64 or uint8");
    if (ir_rank(x) == 1) target = ir_reshape(b, target, SCALAR_SHAPE);
    tensor_shape expected = x->shape;
    expected.dims[loss_class_axis(x)] = 1;
    target = ir_cast(b, target, KEEL_INT64);
    nn_require_shape(c, "the target, with a class dimension added,", ir_unsqueeze(b, target, loss_class_axis(x)),
                     expected);

    class_labels labels = {.counted = ir_map2(b, MAP_NE, target, ir_int(b, KEEL_INT64, ignored))};
    labels.classes = nn_keep(b, labels.counted, target);
    ir_value class_weights =
        weigh_classes(c, ir_broadcast(b, ir_int(b, x->dtype, 1), SHAPE(ir_dim(x, loss_class_axis(x)))));
    labels.weights = nn_keep(b, labels.counted, ir_take(b, class_weights, 0, labels.classes));
    labels.total_weight = sum_over(b, labels.weights, IR_ALL_AXES(labels.weights));
    return labels;
}

static ir_value reduce_labelled(aten_call *c, ir_value log_likelihoods, const class_labels *labels) {
    ir_value losses = nn_keep(c->b, labels->counted, ir_map1(c->b, MAP_NEG, log_likelihoods));
    return reduce_losses(c, losses, labels->total_weight);
}

static ir_value negative_log_likelihood(aten_call *c, ir_value x, const class_labels *labels) {
    ir_builder *b = c->b;
    int axis = loss_class_axis(x);
    ir_value picked = ir_squeeze(b, ir_take_along(b, x, axis, ir_unsqueeze(b, labels->classes, axis)), 1U << axis);
    return reduce_labelled(c, times(b, picked, labels->weights), labels);
}

static void lower_nll_loss(aten_call *c) {
    ir_value input = aten_read(c, "self");
    ir_value x = widened(c->b, input);
    class_labels labels = loss_read_labels(c, x);
    aten_return_as(c, negative_log_likelihood(c, x, &labels), input->dtype);
    if (c->variant != WITH_SAVED_TENSOR) return;
    bool is_unreduced = aten_int(c, "reduction") == REDUCTION_NONE && ir_rank(x) > 1;
    aten_return_as(c, is_unreduced ? ir_int(c->b, x->dtype, 0) : labels.total_weight, input->dtype);
}

static ir_value cross_entropy_with_probabilities(aten_call *c, ir_value x, double smoothing) {
    ir_builder *b = c->b;
    double classes = (double)ir_dim(x, loss_class_axis(x));
    ir_value target = aten_operand(c, "target", x->dtype);
    if (smoothing > 0) {
        target = shifted(b, scaled(b, target, 1 - smoothing), smoothing / classes);
    }
    ir_value expectation = sum_over(b, weigh_classes(c, times(b, x, target)), 1U << loss_class_axis(x));
    return reduce_losses(c, ir_map1(b, MAP_NEG, expectation), NULL);
}

static ir_value cross_entropy_with_classes(aten_call *c, ir_value x, double smoothing) {
    ir_builder *b = c->b;
    class_labels labels = loss_read_labels(c, x);
    ir_value loss = negative_log_likelihood(c, x, &labels);
    if (smoothing <= 0) return loss;
    ir_value uniform = reduce_labelled(c, sum_over(b, weigh_classes(c, x), 1U << loss_class_axis(x)), &labels);
    uniform = scaled(b, uniform, smoothing / (double)ir_dim(x, loss_class_axis(x)));
    return plus(b, scaled(b, loss, 1 - smoothing), uniform);
}

static void lower_cross_entropy(aten_call *c) {
    ir_builder *b = c->b;
    ir_value input = aten_read(c, "self");
    ir_value target = aten_read(c, "target");
    double smoothing = aten_float(c, "label_smoothing");
    nn_require_float(c, input);
    aten_require(c, smoothing <= 1, "label_smoothing must be at most 1");
    ir_value x = widened(b, aten_log_softmax(b, input, loss_class_axis(input)));
    if (shape_equal(&input->shape, &target->shape) && dtype_is_float(target->dtype)) {
        keel_dtype dtype = aten_promote_types(c, input->dtype, target->dtype);
        aten_return_as(c, cross_entropy_with_probabilities(c, ir_cast(b, x, dtype_compute(dtype)), smoothing), dtype);
    } else {
        aten_return_as(c, cross_entropy_with_classes(c, x, smoothing), input->dtype);
    }
}

/* ---- A linear layer and its cross-entropy as one operator, which PyTorch computes in chunks ---- */

/* Returns the gradients of the input, the weight and the bias. One whose flag is false is returned empty. */
static void return_linear_gradients(aten_call *c, ir_value grad_scores) {
    ir_builder *b = c->b;
    ir_value input = aten_read(c, "input");
    const aten_name flags[] = {"compute_input_grad?", "compute_linear_weight_grad?", "compute_linear_bias_grad?"};
    ir_value gradients[COUNT_OF(flags)] = {ir_matmul(b, grad_scores, aten_read(c, "linear_weight"))};
    gradients[1] = ir_matmul(b, ir_transpose(b, grad_scores, 0, 1), input);
    gradients[2] = sum_over(b, grad_scores, 1);
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        ir_value nothing = filled(b, input->dtype, (tensor_shape){ir_rank(gradients[i])}, 0);
        aten_return_as(c, aten_bool_or(c, flags[i], false) ? gradients[i] : nothing, input->dtype);
    }
}

static void lower_linear_cross_entropy(aten_call *c) {
    ir_builder *b = c->b;
    ir_value input = aten_read(c, "input"), weight = aten_read(c, "linear_weight");
    nn_require_rank(c, "the input", input, 2);
    aten_require(c, aten_float(c, "label_smoothing?") == 0, "this operator has no label smoothing");
    ir_value x = ir_softmax(b, nn_linear(c, input, weight, aten_read(c, "linear_bias")), 1, true);
    class_labels labels = loss_read_labels(c, x);
    ir_value classes = ir_unsqueeze(b, labels.classes, 1), factors = ir_unsqueeze(b, labels.weights, 1);
    ir_value losses = times(b, ir_take_along(b, x, 1, classes), ir_map1(b, MAP_NEG, factors));
    losses = nn_keep(b, labels.counted, flattened(b, losses));
    if (!aten_has(c, "reduction?")) {
        aten_return_as(c, losses, input->dtype);
        return;
    }
    bool is_mean = strcmp(aten_string(c, "reduction?"), "mean") == 0;
    aten_require(c, is_mean || strcmp(aten_string(c, "reduction?"), "sum") == 0, "the reduction must be mean or sum");
    ir_value divisor = is_mean ? labels.total_weight : ir_float(b, x->dtype, 1);
    aten_return_as(c, divide(b, sum_over(b, losses, 1), divisor), input->dtype);
    ir_value is_target = ir_cast(b, ir_map2(b, MAP_EQ, ir_iota(b, ir_dim(x, 1)), classes), x->dtype);
    ir_value errors = minus(b, ir_map1(b, MAP_EXP, x), is_target);
    return_linear_gradients(
        c, times(b, errors, nn_keep(b, ir_unsqueeze(b, labels.counted, 1), divide(b, factors, divisor))));
}

#define LINEAR "Tensor input, Tensor linear_weight, Tensor target, Tensor? linear_bias, Tensor? weight, "
#define CHUNKS "SymInt batch_chunk_size, str acc_policy, ScalarType acc_dtype"
#define PAIR "Tensor self, Tensor target, "
#define CLASSES PAIR "Tensor? weight=None, int reduction=1, SymInt ignore_index=-100"
#define COMPARISON "Tensor input1, Tensor input2, Tensor target, float margin=0.0, int reduction=1"

static const aten_row rows[] = {
    {"l1_loss", PAIR "int reduction=1", lower_l1_loss, 0, ATEN_AUTOCAST_FLOAT32 | ATEN_TAKES_COMPLEX},
    {"mse_loss", PAIR "int reduction=1", lower_mse_loss, 0, ATEN_AUTOCAST_FLOAT32},
    {"smooth_l1_loss", PAIR "int reduction=1, float beta=1.0", lower_smooth_loss, SMOOTH_L1, ATEN_AUTOCAST_FLOAT32},
    {"huber_loss", PAIR "int reduction=1, float delta=1.0", lower_smooth_loss, HUBER, ATEN_AUTOCAST_FLOAT32},
    {"soft_margin_loss", PAIR "int reduction=1", lower_soft_margin_loss, 0, ATEN_AUTOCAST_FLOAT32},
    {"binary_cross_entropy", PAIR "Tensor? weight=None, int reduction=1", lower_binary_cross_entropy, 0,
     ATEN_AUTOCAST_FLOAT32},
    {"binary_cross_entropy_with_logits", PAIR "Tensor? weight=None, Tensor? pos_weight=None, int reduction=1",
     lower_binary_cross_entropy_with_logits, 0, ATEN_AUTOCAST_FLOAT32},
    {"kl_div", PAIR "int reduction=1, *, bool log_target=False", lower_kl_div, 0, ATEN_AUTOCAST_FLOAT32},
    {"poisson_nll_loss", "Tensor input, Tensor target, bool log_input, bool full, float eps, int reduction",
     lower_poisson_nll_loss, 0, ATEN_AUTOCAST_FLOAT32},
    {"margin_ranking_loss", COMPARISON, lower_margin_ranking_loss, 0, ATEN_AUTOCAST_FLOAT32},
    {"cosine_embedding_loss", COMPARISON, lower_cosine_embedding_loss, 0, ATEN_AUTOCAST_FLOAT32},
    {"hinge_embedding_loss", PAIR "float margin=1.0, int reduction=1", lower_hinge_embedding_loss, 0,
     ATEN_AUTOCAST_FLOAT32},
    {"triplet_margin_loss",
     "Tensor anchor, Tensor positive, Tensor negative, float margin=1.0, float p=2.0, float eps=1e-06, "
     "bool swap=False, int reduction=1",
     lower_triplet_margin_loss, 0, ATEN_AUTOCAST_FLOAT32 | ATEN_TAKES_COMPLEX},
    {"multi_margin_loss", PAIR "Scalar p=1, Scalar margin=1, Tensor? weight=None, int reduction=1",
     lower_multi_margin_loss, 0, ATEN_AUTOCAST_FLOAT32},
    {"multilabel_margin_loss", PAIR "int reduction=1", lower_multilabel_margin_loss, LOSS_ONLY, ATEN_AUTOCAST_FLOAT32},
    {"multilabel_margin_loss_forward", PAIR "int reduction", lower_multilabel_margin_loss, WITH_SAVED_TENSOR,
     ATEN_AUTOCAST_FLOAT32},
    {"nll_loss nll_loss2d nll_loss_nd", CLASSES, lower_nll_loss, LOSS_ONLY, ATEN_AUTOCAST_FLOAT32},
    {"nll_loss_forward nll_loss2d_forward", PAIR "Tensor? weight, int reduction, SymInt ignore_index", lower_nll_loss,
     WITH_SAVED_TENSOR, 0},
    {"cross_entropy_loss", CLASSES ", float label_smoothing=0.0", lower_cross_entropy, 0, ATEN_AUTOCAST_FLOAT32},
    {"torch_nn._linear_cross_entropy_batch_chunked_no_reduction.default", LINEAR "SymInt ignore_index, " CHUNKS,
     lower_linear_cross_entropy, 0, 0},
    {"torch_nn._linear_cross_entropy_batch_chunked.default",
     LINEAR "str reduction, SymInt ignore_index, float label_smoothing, " CHUNKS ", bool allow_retain_graph, "
            "bool compute_input_grad, bool compute_linear_weight_grad, bool compute_linear_bias_grad",
     lower_linear_cross_entropy, 0, 0},
};

const aten_family aten_loss_family = {"loss", rows, COUNT_OF(rows)};
