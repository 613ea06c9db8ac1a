/* IR_COMPLEX_MAP and IR_COMPLEX_SCAN. C's functions have the branch cuts and special values that PyTorch's have. */
#include <complex.h>
#include <math.h>
#include <string.h>

#include "backends/cpu/reference/rows.h"

#define LOG_2 0.69314718055994530942
#define LOG_10 2.30258509299404568402

/* One complex function costs about as much as this many elements of a simple reference kernel. */
#define ELEMENTS_PER_FUNCTION 40

/* Arithmetic on I would lose infinities and the sign of a zero, and not every compiler has CMPLX. */
static double complex from_parts(double re, double im) {
    double complex z;
    memcpy(&z, (double[]){re, im}, sizeof z);
    return z;
}

static double complex scaled(double complex z, double factor) {
    return from_parts(creal(z) * factor, cimag(z) * factor);
}

static double complex log_of_one_plus(double complex z) {
    double x = creal(z), y = cimag(z);
    if (!(fabs(x) < 0.5 && fabs(y) < 0.5)) return clog(from_parts(1 + x, y));
    return from_parts(log1p(x * (2 + x) + y * y) / 2, atan2(y, 1 + x));
}

static double complex exp_minus_one(double complex z) {
    double x = creal(z), y = cimag(z), half_sine = sin(y / 2);
    if (!(fabs(x) < 1)) return cexp(z) - 1;
    return from_parts(expm1(x) * cos(y) - 2 * half_sine * half_sine, exp(x) * sin(y));
}

static double complex sigmoid(double complex z) {
    if (creal(z) >= 0) return 1 / (1 + cexp(-z));
    double complex small = cexp(z);
    return small / (1 + small);
}

static double complex apply(map_opcode opcode, double complex z, double complex exponent) {
    switch (opcode) {
    case MAP_SQRT: return csqrt(z);
    case MAP_EXP2: return cexp(scaled(z, LOG_2));
    case MAP_EXPM1: return exp_minus_one(z);
    case MAP_LOG: return clog(z);
    case MAP_LOG2: return scaled(clog(z), 1 / LOG_2);
    case MAP_LOG10: return scaled(clog(z), 1 / LOG_10);
    case MAP_LOG1P: return log_of_one_plus(z);
    case MAP_SIN: return csin(z);
    case MAP_COS: return ccos(z);
    case MAP_TAN: return ctan(z);
    case MAP_ASIN: return casin(z);
    case MAP_ACOS: return cacos(z);
    case MAP_ATAN: return catan(z);
    case MAP_SINH: return csinh(z);
    case MAP_COSH: return ccosh(z);
    case MAP_TANH: return ctanh(z);
    case MAP_ASINH: return casinh(z);
    case MAP_ACOSH: return cacosh(z);
    case MAP_ATANH: return catanh(z);
    case MAP_SIGMOID: return sigmoid(z);
    default: return exponent == 0 ? 1 : cpow(z, exponent);
    }
}

static double complex log_add_exp(double complex x, double complex y) {
    if (isnan(creal(x)) || isnan(cimag(x)) || isnan(creal(y)) || isnan(cimag(y))) return from_parts(NAN, NAN);
    double complex larger = creal(x) < creal(y) ? y : x, smaller = creal(x) < creal(y) ? x : y;
    /* Equal infinities have no difference. */
    if (creal(larger) == -INFINITY) return smaller;
    if (creal(smaller) == INFINITY) return clog(cexp(smaller) + cexp(larger));
    return larger + log_of_one_plus(cexp(smaller - larger));
}

/* Each row of these has the two parts of an element, or of each element of a scan's axis. */
typedef struct complex_params {
    work work;
    map_opcode opcode;
    ir_combiner combiner;
    rows input, exponent, output;
} complex_params;

static bool map_rows(const cpu_call *call, int64_t begin, int64_t end, void *scratch) {
    (void)scratch;
    const complex_params *p = call->params;
    scalar x[2] = {{0}}, y[2] = {{0}};
    for (int64_t row = begin; row < end; row++) {
        rows_load(&p->input, call->inputs[0], row, x);
        if (p->opcode == MAP_POW) rows_load(&p->exponent, call->inputs[1], row, y);
        double complex z = apply(p->opcode, from_parts(x[0].f, x[1].f), from_parts(y[0].f, y[1].f));
        rows_store(&p->output, call->output, row, (scalar[]){{.f = creal(z)}, {.f = cimag(z)}});
    }
    return true;
}

static bool prepare_map(const cpu_site *site, region *memory, cpu_prepared *out) {
    uint32_t parts = one_axis(site->output.layout.shape.rank - 1);
    complex_params p = {.opcode = (map_opcode)*site->attrs.index,
                        .input = rows_along(&site->inputs[0], parts),
                        .output = rows_along(&site->output, parts)};
    if (p.opcode == MAP_POW) p.exponent = rows_along(&site->inputs[1], parts);
    p.work = reference_work(site, map_rows, rows_to_fill(&p.output), ELEMENTS_PER_FUNCTION, 0);
    return reference_keep_work(memory, &p, sizeof p, out);
}

static bool scan_rows(const cpu_call *call, int64_t begin, int64_t end, void *scratch) {
    const complex_params *p = call->params;
    scalar *line = scratch;
    for (int64_t row = begin; row < end; row++) {
        rows_load(&p->input, call->inputs[0], row, line);
        double complex total = from_parts(line[0].f, line[1].f);
        for (int64_t i = 2; i < p->input.row.count; i += 2) {
            double complex z = from_parts(line[i].f, line[i + 1].f);
            total = p->combiner == IR_PRODUCT ? total * z : log_add_exp(total, z);
            line[i].f = creal(total);
            line[i + 1].f = cimag(total);
        }
        rows_store(&p->output, call->output, row, line);
    }
    return true;
}

static bool prepare_scan(const cpu_site *site, region *memory, cpu_prepared *out) {
    uint32_t axes = one_axis(site->attrs.along->axis) | one_axis(site->output.layout.shape.rank - 1);
    complex_params p = {.combiner = site->attrs.along->combiner,
                        .input = rows_along(&site->inputs[0], axes),
                        .output = rows_along(&site->output, axes)};
    p.work = reference_work(site, scan_rows, rows_to_fill(&p.output), (double)p.input.row.count, p.input.row.count);
    return reference_keep_work(memory, &p, sizeof p, out);
}

static bool choose_map(const cpu_site *site, cpu_layout_request *request) {
    (void)request;
    return ir_is_complex_function((map_opcode)*site->attrs.index);
}

const cpu_kernel reference_complex_map_kernel = {
    "reference complex map", IR_COMPLEX_MAP, choose_map, prepare_map, work_run, NULL};
const cpu_kernel reference_complex_scan_kernel = {
    "reference complex scan", IR_COMPLEX_SCAN, reference_accept, prepare_scan, work_run, NULL};
