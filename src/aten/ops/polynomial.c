/* Orthogonal polynomials, by their three-term recurrences. The highest degree in the data decides the graph's length.
 */
#include "aten/ops/formula.h"

#define MAX_DEGREE 128

typedef enum polynomial_kind {
    CHEBYSHEV_T,
    CHEBYSHEV_U,
    CHEBYSHEV_V,
    CHEBYSHEV_W,
    HERMITE_H,
    HERMITE_HE,
    LAGUERRE,
    LEGENDRE,
    SHIFTED = 8 /* added to another: the polynomial is taken at 2x - 1 */
} polynomial_kind;

/* P[k + 1] = ((slope * x + offset) * P[k] - memory * P[k - 1]) / divisor, from P[0] = 1. */
typedef struct recurrence {
    double slope, offset, memory, divisor;
} recurrence;

static recurrence recurrence_at(polynomial_kind kind, int k) {
    switch (kind) {
    case CHEBYSHEV_T: return (recurrence){k == 0 ? 1 : 2, 0, 1, 1};
    case CHEBYSHEV_U: return (recurrence){2, 0, 1, 1};
    case CHEBYSHEV_V: return (recurrence){2, k == 0 ? -1 : 0, 1, 1};
    case CHEBYSHEV_W: return (recurrence){2, k == 0 ? 1 : 0, 1, 1};
    case HERMITE_H: return (recurrence){2, 0, 2 * k, 1};
    case HERMITE_HE: return (recurrence){1, 0, k, 1};
    case LAGUERRE: return (recurrence){-1, 2 * k + 1, k, k + 1};
    default: return (recurrence){2 * k + 1, 0, k, k + 1};
    }
}

/* A negative degree gives 0. */
static void lower_polynomial(aten_call *c) {
    ir_builder *b = c->b;
    keel_dtype dtype = aten_floating(c, aten_promote(c, "x", "n"));
    ir_value x = aten_widened(c, "x", dtype);
    ir_value degree = ir_cast(b, aten_operand(c, "n", dtype), KEEL_INT64);
    scalar highest;
    if (!aten_demand(c, ir_reduce(b, degree, IR_MAX, IR_ALL_AXES(degree)), &highest)) return;
    if (highest.i > MAX_DEGREE) aten_unsupported(c, "a degree is over %d", MAX_DEGREE);
    if (c->variant & SHIFTED) x = shifted(b, scaled(b, x, 2), -1);

    ir_value previous = NULL, current = filled(b, x->dtype, x->shape, 1);
    ir_value result = times(b, current, ir_cast(b, ir_map_with(b, MAP_EQ, degree, 0), x->dtype));
    for (int k = 0; k < highest.i && !ir_failed(b); k++) {
        recurrence r = recurrence_at((polynomial_kind)(c->variant & ~SHIFTED), k);
        ir_value next = times(b, shifted(b, scaled(b, x, r.slope), r.offset), current);
        if (previous) next = minus(b, next, scaled(b, previous, r.memory));
        previous = current;
        current = r.divisor == 1 ? next : ir_map_with(b, MAP_DIV, next, r.divisor);
        result = ir_where(b, ir_map_with(b, MAP_EQ, degree, k + 1), current, result);
    }
    aten_return_as(c, result, dtype);
}

#define OVERLOADS(name) name " " name ".x_scalar " name ".n_scalar"
#define SCHEMA "Tensor x, Tensor n"

static const aten_row rows[] = {
    {OVERLOADS("special_chebyshev_polynomial_t"), SCHEMA, lower_polynomial, CHEBYSHEV_T, ATEN_POINTWISE},
    {OVERLOADS("special_chebyshev_polynomial_u"), SCHEMA, lower_polynomial, CHEBYSHEV_U, ATEN_POINTWISE},
    {OVERLOADS("special_chebyshev_polynomial_v"), SCHEMA, lower_polynomial, CHEBYSHEV_V, ATEN_POINTWISE},
    {OVERLOADS("special_chebyshev_polynomial_w"), SCHEMA, lower_polynomial, CHEBYSHEV_W, ATEN_POINTWISE},
    {OVERLOADS("special_shifted_chebyshev_polynomial_t"), SCHEMA, lower_polynomial, SHIFTED + CHEBYSHEV_T,
     ATEN_POINTWISE},
    {OVERLOADS("special_shifted_chebyshev_polynomial_u"), SCHEMA, lower_polynomial, SHIFTED + CHEBYSHEV_U,
     ATEN_POINTWISE},
    {OVERLOADS("special_shifted_chebyshev_polynomial_v"), SCHEMA, lower_polynomial, SHIFTED + CHEBYSHEV_V,
     ATEN_POINTWISE},
    {OVERLOADS("special_shifted_chebyshev_polynomial_w"), SCHEMA, lower_polynomial, SHIFTED + CHEBYSHEV_W,
     ATEN_POINTWISE},
    {OVERLOADS("special_hermite_polynomial_h"), SCHEMA, lower_polynomial, HERMITE_H, ATEN_POINTWISE},
    {OVERLOADS("special_hermite_polynomial_he"), SCHEMA, lower_polynomial, HERMITE_HE, ATEN_POINTWISE},
    {OVERLOADS("special_laguerre_polynomial_l"), SCHEMA, lower_polynomial, LAGUERRE, ATEN_POINTWISE},
    {OVERLOADS("special_legendre_polynomial_p"), SCHEMA, lower_polynomial, LEGENDRE, ATEN_POINTWISE},
};

const aten_family aten_polynomial_family = {"polynomial", rows, COUNT_OF(rows)};
