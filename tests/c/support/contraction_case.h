/* Random cases for the matmul and convolution kernels. Their values are small integers, so sums are exact. */
#ifndef KEEL_TESTS_SUPPORT_CONTRACTION_CASE_H
#define KEEL_TESTS_SUPPORT_CONTRACTION_CASE_H

#include "support/site_views.h"

#define PICK(seed, array) ((array)[site_random((seed), 0, (int64_t)COUNT_OF(array) - 1)])

/* Mostly float32, and sometimes a half type. */
keel_dtype random_operand_dtype(uint64_t *seed);

/* `order` may be NULL, for row-major. */
site_tensor small_integers(uint64_t *seed, keel_dtype dtype, tensor_shape shape, const axis_order *order);

/* Gives a case any of a bias, a scale, a shift, a residual and a program. Its channels lie along `axis` of the result.
 */
void add_random_epilogue(uint64_t *seed, site_case *c, int axis);

/* What the reference kernel gives, with the epilogue applied afterwards. */
site_result contraction_expected(const site_case *c, int axis);

/* Any dtype that has bare tiles. */
keel_dtype random_bare_dtype(uint64_t *seed);

/* Gives a case's operands and result that dtype, with values that a float32 cannot hold and whose products wrap if they
 * are integers. The layouts stay. */
void make_bare(uint64_t *seed, site_case *c, keel_dtype dtype);

/* Compares the tuned kernels with that, and frees the case. */
void check_contraction(site_case *c, int axis, double tolerance);

/* The kernel that takes a case. */
const char *contraction_kernel_name(const site_case *c);

#endif
