#include "backends/cpu/reference/moments.h"

#include "backends/cpu/reference/compensated.h"

/* Each term is divided first, since the sum could overflow. */
static double subtract_rounded_mean(scalar *values, int64_t count) {
    compensated sum = {0};
    double share = 1 / (double)count;
    bool are_equal = true;
    for (int64_t i = 0; i < count; i++) {
        compensated_add(&sum, values[i].f * share);
        are_equal &= values[i].f == values[0].f;
    }
    double mean = count == 0 ? NAN : are_equal ? values[0].f : compensated_value(sum);
    for (int64_t i = 0; i < count; i++) values[i].f -= mean;
    return mean;
}

/* The mean's own rounding would count as spread, so what it leaves is taken off too. */
double subtract_mean(scalar *values, int64_t count) {
    double mean = subtract_rounded_mean(values, count);
    return isfinite(mean) ? mean + subtract_rounded_mean(values, count) : mean;
}

double mean_square(const scalar *values, int64_t count) {
    compensated sum = {0};
    for (int64_t i = 0; i < count; i++) compensated_add(&sum, values[i].f * values[i].f);
    return compensated_value(sum) / (double)count;
}
