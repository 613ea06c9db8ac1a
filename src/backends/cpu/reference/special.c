#include "backends/cpu/reference/special.h"

#include <math.h>

#include "base/macros.h"

static const double pi = 3.14159265358979323846;

/* The Bernoulli numbers B2, B4, ..., B14. With them, Stirling's series is exact to a double from SERIES_START on. */
static const double bernoulli[] = {1.0 / 6, -1.0 / 30, 1.0 / 42, -1.0 / 30, 5.0 / 66, -691.0 / 2730, 7.0 / 6};
#define SERIES_START 12.0

double special_erfinv(double y) {
    double size = fabs(y);
    if (size == 1) return copysign(INFINITY, y);
    if (!(size < 1)) return NAN;
    if (size < 1e-9) return y * sqrt(pi) / 2;

    /* Winitzki's estimate is within 0.2%, and each of Halley's steps triples the digits. */
    const double fit = 0.147;
    double logarithm = log1p(-size * size);
    double middle = 2 / (pi * fit) + logarithm / 2;
    double x = sqrt(-logarithm / fit / (sqrt(middle * middle - logarithm / fit) + middle));
    for (int step = 0; step < 3; step++) {
        double excess = size < 0.5 ? erf(x) - size : (1 - size) - erfc(x);
        double newton = excess * sqrt(pi) / 2 * exp(x * x);
        x -= newton / (1 + x * newton);
    }
    return copysign(x, y);
}

static double lgamma_positive(double x) {
    if (x < 1e-17) return -log(x);
    if (x < SERIES_START) return log(tgamma(x));
    double series = 0;
    for (int k = (int)COUNT_OF(bernoulli); k > 0; k--) {
        series = series / (x * x) + bernoulli[k - 1] / (2 * k * (2 * k - 1));
    }
    return (x - 0.5) * (log(x) - 1) + (log(2 * pi) - 1) / 2 + series / x;
}

/* C's lgamma writes the global signgam, and lgamma_r is not everywhere. */
double special_lgamma(double x) {
    if (isnan(x)) return x;
    if (isinf(x) || (x <= 0 && x == floor(x))) return INFINITY;
    if (x > 0) return lgamma_positive(x);
    return log(pi) - log(fabs(sin(pi * (x - round(x))))) - lgamma_positive(1 - x);
}

static double digamma_positive(double x) {
    double shift = 0;
    while (x < SERIES_START) {
        shift += 1 / x;
        x += 1;
    }
    double series = 0;
    for (int k = (int)COUNT_OF(bernoulli); k > 0; k--) series = (series + bernoulli[k - 1] / (2 * k)) / (x * x);
    return log(x) - 0.5 / x - series - shift;
}

double special_digamma(double x) {
    if (x == 0) return copysign(INFINITY, -x);
    if (x > 0) return digamma_positive(x);
    if (isnan(x) || x == floor(x)) return NAN;
    return digamma_positive(1 - x) - pi / tan(pi * (x - round(x)));
}
