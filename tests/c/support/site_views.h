/* Random shapes and layouts for kernel sites. Each function advances `seed`. */
#ifndef KEEL_TESTS_SUPPORT_SITE_VIEWS_H
#define KEEL_TESTS_SUPPORT_SITE_VIEWS_H

#include "kernel_site.h"

/* Whether a draw with a chance of one in `n` comes up. */
bool site_chance(uint64_t *seed, int64_t n);

axis_order site_random_order(uint64_t *seed, int rank);

/* Mostly a small size, or one next to a multiple of a vector's width. At most `limit`. */
int64_t site_random_size(uint64_t *seed, int64_t limit);

/* Such sizes, with at most `limit` elements in all. */
tensor_shape site_random_shape(uint64_t *seed, int rank, int64_t limit);

/* Zeros in any order of axes, with gaps and steps now and then, and with broadcast axes if they are allowed. */
site_tensor site_random_view(uint64_t *seed, keel_dtype dtype, tensor_shape shape, bool may_broadcast);

/* Row-major zeros that are repeated along the axes whose bits are set. */
site_tensor site_broadcast(keel_dtype dtype, tensor_shape shape, uint32_t axes);

/* Sets `count` random elements of the span to NaN or an infinity. */
void site_add_non_finite(site_tensor *t, uint64_t *seed, int count);

/* The order that the first of `kernels` to accept the site wants for its output. */
axis_order site_output_order(const cpu_kernel *const *kernels, const site_case *c);

#endif
