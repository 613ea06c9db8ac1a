/* Sums of doubles whose error does not grow with the number of terms. A plain sum would do under a float32 result, but
 * a long one is far behind PyTorch's for float64. */
#ifndef KEEL_BACKENDS_CPU_REFERENCE_COMPENSATED_H
#define KEEL_BACKENDS_CPU_REFERENCE_COMPENSATED_H

#include <math.h>

/* Zero is the empty sum. */
typedef struct compensated {
    double sum, lost;
} compensated;

/* Knuth's two-sum finds exactly what the addition rounds away. */
static inline void compensated_add(compensated *total, double term) {
    double sum = total->sum + term, taken = sum - total->sum;
    total->lost += (total->sum - (sum - taken)) + (term - taken);
    total->sum = sum;
}

static inline double compensated_value(compensated total) {
    return isfinite(total.lost) ? total.sum + total.lost : total.sum;
}

#endif
