/* Means and variances of widened floats. The functions are pure. */
#ifndef KEEL_BACKENDS_CPU_REFERENCE_MOMENTS_H
#define KEEL_BACKENDS_CPU_REFERENCE_MOMENTS_H

#include "base/dtype.h"

/* Subtracts the mean from the values, and returns it. If the values are all equal, they become exact zeros. */
double subtract_mean(scalar *values, int64_t count);

double mean_square(const scalar *values, int64_t count);

#endif
