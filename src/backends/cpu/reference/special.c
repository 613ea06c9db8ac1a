#include "backends/cpu/reference/special.h"

#include <float.h>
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

/* What Stirling's formula leaves out of lgamma. */
static double stirling_remainder(double x) {
    double series = 0;
    for (int k = (int)COUNT_OF(bernoulli); k > 0; k--) {
        series = series / (x * x) + bernoulli[k - 1] / (2 * k * (2 * k - 1));
    }
    return series / x;
}

static double lgamma_positive(double x) {
    if (x < SERIES_START) return log(tgamma(x));
    return (x - 0.5) * (log(x) - 1) + (log(2 * pi) - 1) / 2 + stirling_remainder(x);
}

/* C's lgamma writes the global signgam, and lgamma_r is not everywhere. */
double special_lgamma(double x) {
    if (isnan(x)) return x;
    if (isinf(x) || (x <= 0 && x == floor(x))) return INFINITY;
    if (fabs(x) < 1e-17) return -log(fabs(x));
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

/* ---- The incomplete gamma functions ---- */

/* Near x = a, the series and the fraction take some 8 sqrt(a) terms. Beyond this a, Temme's expansion takes over. */
#define ASYMPTOTIC_START 1e5
#define MAX_GAMMA_TERMS 5000

/* r - 1 - log(r) for r = x / a, without its cancellation near 1. */
static double log_gap(double a, double x) {
    double excess = (x - a) / a, sum = 0;
    if (fabs(excess) > 0.25) return excess - log(x / a);
    for (int k = 28; k >= 2; k--) sum = 1.0 / k - excess * sum;
    return sum * excess * excess;
}

/* x^a e^-x / gamma(a + 1) */
static double poisson_term(double a, double x) {
    if (a < SERIES_START) return exp(a * log(x) - x) / tgamma(a + 1);
    return exp(-a * log_gap(a, x) - stirling_remainder(a)) / sqrt(2 * pi * a);
}

static double lower_by_series(double a, double x) {
    double term = 1, sum = 1;
    for (int k = 1; k < MAX_GAMMA_TERMS && term > DBL_EPSILON / 64 * sum; k++) {
        term *= x / (a + k);
        sum += term;
    }
    return sum * poisson_term(a, x);
}

/* Legendre's continued fraction, by Lentz's method, for x >= a + 1. */
static double upper_by_fraction(double a, double x) {
    double factor = a * poisson_term(a, x), denominator = x + 1 - a;
    double forward = INFINITY, backward = 1 / denominator, fraction = backward;
    for (int k = 1; factor > 0 && k < MAX_GAMMA_TERMS; k++) {
        denominator += 2;
        backward = 1 / (denominator + k * (a - k) * backward);
        forward = denominator + k * (a - k) / forward;
        fraction *= forward * backward;
        if (fabs(forward * backward - 1) <= DBL_EPSILON) break;
    }
    return fraction * factor;
}

/* For a < 1 and x < 2, where P can be too near 1 to be subtracted from it. */
static double upper_for_small_a(double a, double x) {
    const double euler = 0.57721566490153286, zeta2 = pi * pi / 6, zeta3 = 1.2020569031595943,
                 zeta4 = 0.4 * zeta2 * zeta2;
    double log_factorial =
        a > 1e-3 ? log(tgamma(a + 1)) : a * (a * (zeta2 / 2 + a * (a * zeta4 / 4 - zeta3 / 3)) - euler);
    double exponent = a * log(x) - log_factorial, power = 1, sum = 0;
    for (int k = 1; k <= 25; k++) {
        power *= -x / k;
        sum += power / (a + k);
    }
    return -expm1(exponent) - a * exp(exponent) * sum;
}

/* `sign` is 1 for Q and -1 for P. The correction matters only where eta is small enough for its Taylor series. */
static double by_expansion(double a, double x, double sign) {
    double gap = log_gap(a, x), eta = copysign(sqrt(2 * gap), x - a), weight = exp(-a * gap) / sqrt(2 * pi * a);
    double leading = erfc(sign * eta * sqrt(a / 2)) / 2;
    if (weight == 0) return leading;
    double first =
        -1.0 / 3 + eta * (1.0 / 12 + eta * (-2.0 / 135 + eta * (1.0 / 864 + eta * (1.0 / 2835 - eta * 139 / 777600))));
    double second = -1.0 / 540 + eta * (-1.0 / 288 + eta / 378);
    return leading + sign * weight * (first + second / a);
}

static double incomplete_gamma(double a, double x, bool is_upper) {
    if (a < 0 || x < 0 || (a == 0 && !(x > 0)) || (isinf(a) && isinf(x))) return NAN;
    if (a == 0 || isinf(x)) return !is_upper;
    if (x == 0 || isinf(a)) return is_upper;
    if (isnan(a) || isnan(x)) return NAN; /* PyTorch also tests for NaN only after the cases above */
    if (a > ASYMPTOTIC_START) return by_expansion(a, x, is_upper ? 1 : -1);
    if (x >= a + 1) return is_upper ? upper_by_fraction(a, x) : 1 - upper_by_fraction(a, x);
    if (!is_upper) return fmin(lower_by_series(a, x), 1);
    return a < 1 ? upper_for_small_a(a, x) : 1 - lower_by_series(a, x);
}

double special_igamma(double a, double x) { return incomplete_gamma(a, x, false); }
double special_igammac(double a, double x) { return incomplete_gamma(a, x, true); }
