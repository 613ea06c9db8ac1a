/* The fused optimizers. Factors that are the same for a whole parameter are computed in float64, as in PyTorch. A rate
 * is always a literal in the graph, even if it is 0 or 1, so that a schedule does not change the graph's structure. */
#include "aten/ops/nn.h"
#include "aten/storage.h"

/* The update of one parameter. The tensors are widened. */
typedef struct parameter_update {
    aten_call *c;
    uint32_t item;
    ir_value parameter, grad;
    ir_value is_skipped; /* NULL unless a gradient scaler has looked for infinities */
} parameter_update;

static ir_value read_item(const parameter_update *u, aten_name arg) {
    aten_call *c = u->c;
    const aten_value *list = aten_arg(c, arg);
    const char *name = aten_parameter_of(c, arg)->name;
    bool fits = list->count == aten_arg(c, "self")->count && list->items[u->item].kind == ATEN_TENSOR;
    if (!aten_require(c, fits, "'%s' needs a tensor for each parameter", name)) return ir_float(c->b, KEEL_FLOAT32, 0);
    return aten_read_value(c, &list->items[u->item]);
}

static ir_value read_state(const parameter_update *u, aten_name arg) {
    ir_value state = widened(u->c->b, read_item(u, arg));
    nn_require_shape(u->c, aten_parameter_of(u->c, arg)->name, state, u->parameter->shape);
    return state;
}

static void write_item(const parameter_update *u, aten_name arg, ir_value value) {
    ir_builder *b = u->c->b;
    ir_value old = read_item(u, arg);
    value = ir_cast(b, value, old->dtype);
    if (u->is_skipped) value = ir_where(b, u->is_skipped, old, value);
    if (!ir_failed(b)) storage_write(b, aten_arg(u->c, arg)->items[u->item].tensor, value);
}

static ir_value as_double(ir_builder *b, ir_value x) {
    return ir_reshape(b, ir_cast(b, x, KEEL_FLOAT64), SCALAR_SHAPE);
}

/* A number, or a tensor of one element. NULL for None. */
static ir_value read_setting(aten_call *c, aten_name arg) {
    return aten_has(c, arg) ? as_double(c->b, aten_read(c, arg)) : NULL;
}

static ir_value times_setting(ir_builder *b, ir_value x, ir_value setting) {
    return times(b, x, ir_cast(b, setting, x->dtype));
}

static parameter_update begin_update(aten_call *c, uint32_t item) {
    ir_builder *b = c->b;
    parameter_update u = {.c = c, .item = item};
    u.parameter = widened(b, read_item(&u, "self"));
    u.grad = read_state(&u, "grads");
    nn_require_float(c, u.parameter);
    ir_value found_inf = read_setting(c, "found_inf"), scale = read_setting(c, "grad_scale");
    if (found_inf) u.is_skipped = ir_map_with(b, MAP_EQ, found_inf, 1);
    if (scale) {
        u.grad = divide(b, u.grad, ir_cast(b, scale, u.grad->dtype));
        write_item(&u, "grads", u.grad);
    }
    if (aten_bool(c, "maximize")) u.grad = ir_map1(b, MAP_NEG, u.grad);
    return u;
}

static void add_weight_decay(parameter_update *u) {
    ir_builder *b = u->c->b;
    if (aten_float(u->c, "weight_decay") == 0) return;
    u->grad = plus(b, u->grad, times_setting(b, u->parameter, read_setting(u->c, "weight_decay")));
}

static void descend(const parameter_update *u, ir_value direction, ir_value rate) {
    write_item(u, "self", minus(u->c->b, u->parameter, times_setting(u->c->b, direction, rate)));
}

static void update_sgd(parameter_update *u) {
    aten_call *c = u->c;
    ir_builder *b = c->b;
    add_weight_decay(u);
    ir_value direction = u->grad;
    if (aten_float(c, "momentum") != 0) {
        ir_value momentum = read_setting(c, "momentum");
        ir_value velocity = u->grad;
        if (!aten_bool(c, "is_first_step")) {
            ir_value damped = times_setting(b, u->grad, one_minus(b, read_setting(c, "dampening")));
            velocity = plus(b, times_setting(b, read_state(u, "momentum_buffer_list"), momentum), damped);
        }
        write_item(u, "momentum_buffer_list", velocity);
        direction = aten_bool(c, "nesterov") ? plus(b, u->grad, times_setting(b, velocity, momentum)) : velocity;
    }
    descend(u, direction, read_setting(c, "lr"));
}

static ir_value with_epsilon(aten_call *c, ir_value x) {
    return plus(c->b, x, ir_cast(c->b, read_setting(c, "eps"), x->dtype));
}

static void update_adagrad(parameter_update *u) {
    aten_call *c = u->c;
    ir_builder *b = c->b;
    add_weight_decay(u);
    ir_value squares = plus(b, read_state(u, "state_sums"), squared(b, u->grad));
    write_item(u, "state_sums", squares);
    ir_value decay = times(b, shifted(b, as_double(b, read_item(u, "state_steps")), -1), read_setting(c, "lr_decay"));
    ir_value rate = divide(b, read_setting(c, "lr"), shifted(b, decay, 1));
    descend(u, divide(b, u->grad, with_epsilon(c, ir_map1(b, MAP_SQRT, squares))), rate);
}

static void descend_by_moments(const parameter_update *u) {
    aten_call *c = u->c;
    ir_builder *b = c->b;
    keel_dtype compute = u->parameter->dtype;
    ir_value beta1 = read_setting(c, "beta1"), beta2 = read_setting(c, "beta2");
    ir_value weight = ir_float(b, compute, 1 - aten_float(c, "beta1"));
    ir_value mean = aten_lerp(b, read_state(u, "exp_avgs"), u->grad, weight);
    ir_value increment = times(b, times_setting(b, u->grad, one_minus(b, beta2)), u->grad);
    ir_value square = plus(b, times_setting(b, read_state(u, "exp_avg_sqs"), beta2), increment);
    write_item(u, "exp_avgs", mean);
    write_item(u, "exp_avg_sqs", square);
    if (aten_bool(c, "amsgrad")) {
        square = ir_map2(b, MAP_MAX, read_state(u, "max_exp_avg_sqs"), square);
        write_item(u, "max_exp_avg_sqs", square);
    }
    ir_value step = as_double(b, read_item(u, "state_steps"));
    ir_value root_bias = ir_map1(b, MAP_SQRT, one_minus(b, ir_map2(b, MAP_POW, beta2, step)));
    /* The second moment's bias correction is folded into epsilon and the rate, which saves a division for each element.
     */
    ir_value epsilon = ir_cast(b, times(b, read_setting(c, "eps"), root_bias), compute);
    ir_value rate =
        divide(b, times(b, read_setting(c, "lr"), root_bias), one_minus(b, ir_map2(b, MAP_POW, beta1, step)));
    descend(u, divide(b, mean, plus(b, ir_map1(b, MAP_SQRT, square), epsilon)), rate);
}

static void update_adam(parameter_update *u) {
    add_weight_decay(u);
    descend_by_moments(u);
}

static void update_adamw(parameter_update *u) {
    ir_builder *b = u->c->b;
    ir_value decay = times(b, read_setting(u->c, "lr"), read_setting(u->c, "weight_decay"));
    u->parameter = times_setting(b, u->parameter, one_minus(b, decay));
    descend_by_moments(u);
}

static void update_each(aten_call *c, void (*rule)(parameter_update *)) {
    /* These choose the graph's structure. A tensor among them would make a demand, which must not follow a write. */
    const aten_name choices[] = {"weight_decay",   "momentum?", "maximize", "nesterov?",
                                 "is_first_step?", "amsgrad?",  "beta1?"};
    for (size_t i = 0; i < COUNT_OF(choices); i++) {
        if (aten_is_tensor(c, choices[i]))
            aten_unsupported(c, "'%s' must be a number", aten_parameter_of(c, choices[i])->name);
    }
    for (uint32_t item = 0; item < aten_arg(c, "self")->count && !ir_failed(c->b); item++) {
        parameter_update u = begin_update(c, item);
        rule(&u);
    }
}

static void lower_sgd(aten_call *c) { update_each(c, update_sgd); }
static void lower_adagrad(aten_call *c) { update_each(c, update_adagrad); }
static void lower_adam(aten_call *c) { update_each(c, update_adam); }
static void lower_adamw(aten_call *c) { update_each(c, update_adamw); }

#define LISTS "Tensor(a!)[] self, Tensor(b!)[] grads, "
#define SCALER ", Tensor? grad_scale=None, Tensor? found_inf=None"
#define SGD_BEFORE_RATE LISTS "Tensor(c!)[] momentum_buffer_list, *, float weight_decay, float momentum, "
#define SGD_AFTER_RATE ", float dampening, bool nesterov, bool maximize, bool is_first_step" SCALER
#define ADAGRAD_AFTER_RATE ", float lr_decay, float weight_decay, float eps, bool maximize" SCALER
#define ADAM_BEFORE_RATE \
    LISTS "Tensor(c!)[] exp_avgs, Tensor(d!)[] exp_avg_sqs, Tensor(e!)[] max_exp_avg_sqs, Tensor[] state_steps, *, "
#define ADAM_AFTER_RATE ", float beta1, float beta2, float weight_decay, float eps, bool amsgrad, bool maximize" SCALER

static const aten_row rows[] = {
    {"_fused_sgd_", SGD_BEFORE_RATE "float lr" SGD_AFTER_RATE, lower_sgd, 0, 0},
    {"_fused_sgd_.tensor_lr", SGD_BEFORE_RATE "Tensor lr" SGD_AFTER_RATE, lower_sgd, 0, 0},
    {"_fused_adagrad_", LISTS "Tensor(c!)[] state_sums, Tensor(d!)[] state_steps, *, float lr" ADAGRAD_AFTER_RATE,
     lower_adagrad, 0, 0},
    {"_fused_adagrad_.tensor_lr",
     LISTS "Tensor(c!)[] state_sums, Tensor[] state_steps, *, Tensor lr" ADAGRAD_AFTER_RATE, lower_adagrad, 0, 0},
    {"_fused_adam_", ADAM_BEFORE_RATE "float lr" ADAM_AFTER_RATE, lower_adam, 0, 0},
    {"_fused_adam_.tensor_lr", ADAM_BEFORE_RATE "Tensor lr" ADAM_AFTER_RATE, lower_adam, 0, 0},
    {"_fused_adamw_", ADAM_BEFORE_RATE "float lr" ADAM_AFTER_RATE, lower_adamw, 0, 0},
    {"_fused_adamw_.tensor_lr", ADAM_BEFORE_RATE "Tensor lr" ADAM_AFTER_RATE, lower_adamw, 0, 0},
};

const aten_family aten_optimizer_family = {"optimizer", rows, COUNT_OF(rows)};
