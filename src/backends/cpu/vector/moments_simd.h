/* Means and variances of floats, summed in doubles, for `*.isa.c` files.
 *
 * Each element is measured from an origin among them or near their mean. Equal elements then have no variance, and one
 * pass loses too little to show in a float. */
#ifndef KEEL_BACKENDS_CPU_VECTOR_MOMENTS_SIMD_H
#define KEEL_BACKENDS_CPU_VECTOR_MOMENTS_SIMD_H

#include "backends/cpu/simd/simd.h"

/* Of some elements less an origin. */
typedef struct power_sums {
    double sum, squares;
} power_sums;

typedef struct moments {
    double mean, variance;
} moments;

/* An infinite origin would make NaN of a mean that is infinite. */
static KEEL_INLINE float origin_near(float element) { return isfinite(element) ? element : 0.0f; }

/* `share` is one over the number of elements. */
static KEEL_INLINE moments moments_of(power_sums sums, double origin, double share) {
    double excess = sums.sum * share, variance = sums.squares * share - excess * excess;
    return (moments){origin + excess, variance < 0 ? 0 : variance};
}

/* Whether the origin was an outlier, from which the variance is a small difference of large sums. */
static KEEL_INLINE bool is_far_from(moments m, double origin) {
    return (m.mean - origin) * (m.mean - origin) > 256 * m.variance;
}

/* Adds each lane of x, less its origin, to that lane's sums. The compiler makes vectors of doubles of this. */
static KEEL_INLINE void add_powers(double *restrict sums, double *restrict squares, vf32 x, vf32 origins) {
    float elements[VF32_LANES], from[VF32_LANES];
    vf32_store(elements, x);
    vf32_store(from, origins);
    for (int i = 0; i < VF32_LANES; i++) {
        double deviation = (double)elements[i] - from[i];
        sums[i] += deviation;
        squares[i] += deviation * deviation;
    }
}

static KEEL_INLINE power_sums run_power_sums(const float *x, int64_t count, float origin) {
    power_sums total = {0, 0};
    int64_t i = 0;
    if (count >= 2 * VF32_LANES) {
        double sums[VF32_LANES] = {0}, squares[VF32_LANES] = {0};
        for (; i + VF32_LANES <= count; i += VF32_LANES)
            add_powers(sums, squares, vf32_load(x + i), vf32_splat(origin));
        for (int lane = 0; lane < VF32_LANES; lane++) {
            total.sum += sums[lane];
            total.squares += squares[lane];
        }
    }
    for (; i < count; i++) {
        double deviation = (double)x[i] - origin;
        total.sum += deviation;
        total.squares += deviation * deviation;
    }
    return total;
}

#endif
