/* What the lowerings of neural network layers share. Errors are sticky, as in call.h. Functions that compute return
 * the compute dtype, so that a caller rounds to a half type once, at its end. */
#ifndef KEEL_ATEN_OPS_NN_H
#define KEEL_ATEN_OPS_NN_H

#include "aten/ops/reduction.h"

/* ---- Checks. Each returns whether the call is still free of errors. ---- */

bool nn_require_rank(aten_call *c, const char *name, ir_value x, int rank);
bool nn_require_float(aten_call *c, ir_value x);

/* `y` may be NULL. */
bool nn_require_same_dtype(aten_call *c, ir_value x, ir_value y);
bool nn_require_shape(aten_call *c, const char *name, ir_value x, tensor_shape shape);

/* ---- Dtypes ---- */

/* Casts a weight for a primitive that computes in `compute`. A half type is left as it is under float32, because the
 * kernel widens it. NULL stays NULL. */
ir_value nn_weight(ir_builder *b, ir_value weight, keel_dtype compute);

/* x as the enclosing autocast region would give it to a matrix product, for the operators that PyTorch composes. */
ir_value nn_autocast(aten_call *c, ir_value x);

/* x rounded to `dtype` and widened again, for the steps at which PyTorch stores an intermediate result. */
ir_value nn_round_to(ir_builder *b, ir_value x, keel_dtype dtype);

/* ---- Shapes and results ---- */

/* The bits of the axes from `first` on. */
uint32_t nn_axes_from(ir_value x, int first);

/* A vector, shaped to broadcast along `axis` of a tensor of `rank`. */
ir_value nn_along(ir_builder *b, ir_value vector, int axis, int rank);

/* The bit of the last axis; none for rank 0. */
uint32_t nn_last_axis(ir_value x);

typedef struct nn_gradient {
    ir_value value;
    keel_dtype dtype; /* to return it in */
    bool channels_last;
} nn_gradient;

/* Returns the gradients, with None for each that the argument `output_mask` leaves out. */
void nn_return_gradients(aten_call *c, const nn_gradient *gradients, size_t count);

/* ---- Formulas ---- */

/* x where `keep` is true, and zero elsewhere, even if x is NaN there. */
ir_value nn_keep(ir_builder *b, ir_value keep, ir_value x);

/* The p-norm of x - y + epsilon over the last axis, which stays. It has the floating dtype that PyTorch gives. */
ir_value nn_pairwise_distance(aten_call *c, ir_value x, ir_value y, double p, double epsilon);

/* 1 / sqrt(variance + epsilon). */
ir_value nn_inverse_deviation(ir_builder *b, ir_value variance, double epsilon);

/* torch.matmul. */
ir_value nn_matmul(aten_call *c, ir_value x, ir_value y);

/* torch.nn.functional.linear. `bias` may be NULL. */
ir_value nn_linear(aten_call *c, ir_value x, ir_value weight, ir_value bias);

/* Dropout as in training. */
ir_value nn_dropout(aten_call *c, ir_value x, double probability);

#endif
