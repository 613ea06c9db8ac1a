/* Tensors made from numbers: constants, ranges and matrices. Uninitialised tensors hold zeros. */
#include "aten/ops/deferred_arithmetic.h"
#include "aten/ops/formula.h"
#include "aten/ops/position.h"
#include "aten/storage.h"
#include "ir/selection.h"

static void lower_constant(aten_call *c) {
    aten_tensor_spec spec = aten_read_spec(c, c->default_dtype);
    aten_return_to_spec(c, &spec, ir_int(c->b, spec.dtype, c->variant));
}

static void lower_full(aten_call *c) {
    aten_tensor_spec spec = aten_read_spec(c, aten_dtype_of(c, "fill_value|value"));
    ir_value value = aten_fitting_operand(c, "fill_value|value", spec.dtype);
    if (!aten_require(c, ir_rank(value) == 0, "the value to fill with must have rank 0")) return;
    aten_return_to_spec(c, &spec, value);
}

static void lower_scalar_tensor(aten_call *c) {
    aten_tensor_spec spec = aten_read_spec(c, c->default_dtype);
    aten_return_to_spec(c, &spec, aten_fitting_operand(c, "s", spec.dtype));
}

static void lower_empty_strided(aten_call *c) {
    aten_tensor_spec spec = aten_read_spec(c, c->default_dtype);
    aten_ints strides = aten_int_list(c, "stride");
    if (!aten_require(c, strides.count == (size_t)spec.shape.rank, "expected a stride for each size")) return;
    tensor_layout layout = {.shape = spec.shape};
    for (size_t i = 0; i < strides.count; i++) {
        if (!aten_require(c, strides.items[i] >= 0, "strides cannot be negative")) return;
        layout.strides[i] = strides.items[i];
    }
    spec.order = layout_order(&layout);
    if (layout_is_dense(&layout, &spec.order)) {
        aten_return_to_spec(c, &spec, ir_int(c->b, spec.dtype, 0));
        return;
    }
    ir_value zeros = filled(c->b, spec.dtype, SHAPE(layout_span(&layout)), 0);
    const aten_tensor *whole = storage_make_tensor(c->b, zeros, order_row_major());
    if (whole) aten_return_view(c, &(aten_tensor){whole->storage, spec.dtype, layout, 0});
}

static void lower_empty_permuted(aten_call *c) {
    aten_tensor_spec spec = aten_read_spec(c, c->default_dtype);
    aten_ints axes = aten_int_list(c, "physical_layout");
    if (!aten_require(c, axes.count == (size_t)spec.shape.rank, "expected an axis for each size")) return;
    (void)aten_axes(c, "physical_layout", spec.shape.rank); /* refuses repeats */
    for (size_t i = 0; i < axes.count; i++) {
        spec.order.axes[i] = (uint8_t)aten_wrap_axis(c, axes.items[i], spec.shape.rank);
    }
    aten_return_to_spec(c, &spec, ir_int(c->b, spec.dtype, 0));
}

/* ---- Ranges ---- */

typedef enum range_end { END_EXCLUDED, END_INCLUDED } range_end;

static bool is_float_argument(const aten_call *c, aten_name arg) {
    return aten_has(c, arg) && dtype_is_float(aten_dtype_of(c, arg));
}

/* The length is computed in integers, because doubles would round. It is negative if there is no such range. */
static int64_t integer_range_length(int64_t start, int64_t end, int64_t step) {
    int64_t distance;
    if (step == 0 || !checked_sub(end, start, &distance) || distance == INT64_MIN) return -1;
    if (distance != 0 && (distance < 0) != (step < 0)) return -1;
    return distance / step + (distance % step != 0);
}

static int64_t real_range_length(double start, double end, double step, range_end kind) {
    double steps = (end - start) / step;
    if (!(steps >= 0 && steps < (double)SHAPE_MAX_ELEMENTS)) return -1;
    return kind == END_INCLUDED ? (int64_t)steps + 1 : (int64_t)ceil(steps);
}

static ir_value range_values(aten_call *c, int64_t length, keel_dtype dtype) {
    ir_builder *b = c->b;
    ir_value values = ir_cast(b, ir_iota(b, length), dtype);
    if (aten_float_or(c, "step?", 1) != 1) values = times(b, values, aten_operand(c, "step?", dtype));
    if (!aten_is_deferred(c, "start?") && aten_float(c, "start?") == 0) return values;
    return plus(b, values, aten_operand(c, "start?", dtype));
}

/* Demands the distance between the bounds, which stays the same as a window moves. */
static int64_t deferred_range_length(aten_call *c) {
    ir_value gap =
        deferred_apply(c->b, &(expression){.op = EXPRESSION_SUBTRACT}, aten_read(c, "end"), aten_read(c, "start?"));
    scalar distance;
    return aten_demand(c, gap, &distance) ? integer_range_length(0, distance.i, aten_int_or(c, "step?", 1)) : 0;
}

static void lower_arange(aten_call *c) {
    bool is_real = c->variant == END_INCLUDED || is_float_argument(c, "start?") || is_float_argument(c, "end") ||
                   is_float_argument(c, "step?");
    keel_dtype dtype = aten_read_spec(c, is_real ? c->default_dtype : KEEL_INT64).dtype;
    int64_t length;
    if (!is_real && position_has_deferred_bound(c)) {
        length = deferred_range_length(c);
    } else if (dtype == KEEL_INT64 && c->variant == END_EXCLUDED) {
        length = integer_range_length(aten_int(c, "start?"), aten_int(c, "end"), aten_int_or(c, "step?", 1));
    } else {
        length = real_range_length(aten_float(c, "start?"), aten_float(c, "end"), aten_float_or(c, "step?", 1),
                                   (range_end)c->variant);
    }
    if (!aten_require(c, length >= 0, "the step does not lead from the start to the end")) return;
    aten_return_as(c, range_values(c, length, dtype_is_inexact(dtype) ? KEEL_FLOAT64 : KEEL_INT64), dtype);
}

/* PyTorch rounds both ends to the result's dtype, even an integer one, before it divides the interval. */
static ir_value spaced_values(aten_call *c, keel_dtype dtype, keel_dtype compute) {
    ir_builder *b = c->b;
    ir_value start = ir_reshape(b, ir_cast(b, aten_operand(c, "start", dtype), compute), SCALAR_SHAPE);
    ir_value end = ir_reshape(b, ir_cast(b, aten_operand(c, "end", dtype), compute), SCALAR_SHAPE);
    return aten_linspace(b, start, end, aten_int(c, "steps"));
}

static keel_dtype spaced_dtype(aten_call *c) {
    bool is_complex = dtype_is_complex(aten_promote(c, "start", "end"));
    keel_dtype dtype = aten_read_spec(c, is_complex ? dtype_complex(c->default_dtype) : c->default_dtype).dtype;
    aten_require(c, !is_complex || dtype_is_complex(dtype), "complex ends need a complex dtype");
    return dtype;
}

static void lower_linspace(aten_call *c) {
    keel_dtype dtype = spaced_dtype(c);
    aten_return_as(c, spaced_values(c, dtype, dtype_is_inexact(dtype) ? dtype : KEEL_FLOAT64), dtype);
}

static void lower_logspace(aten_call *c) {
    keel_dtype dtype = spaced_dtype(c), wide = dtype_is_complex(dtype) ? KEEL_COMPLEX128 : KEEL_FLOAT64;
    ir_value exponents = spaced_values(c, aten_int(c, "steps") == 1 ? wide : dtype, wide);
    aten_return_as(c, ir_map_from(c->b, MAP_POW, aten_float(c, "base"), exponents), dtype);
}

typedef enum spectrum { TWO_SIDED, ONE_SIDED } spectrum;

static void lower_fftfreq(aten_call *c) {
    ir_builder *b = c->b;
    int64_t n = aten_int(c, "n");
    if (!aten_require(c, n >= 0, "n cannot be negative")) return;
    ir_value bins = ir_cast(b, ir_iota(b, c->variant == ONE_SIDED ? n / 2 + 1 : n), KEEL_FLOAT64);
    if (c->variant == TWO_SIDED) {
        bins = ir_where(b, ir_map_with(b, MAP_LT, bins, (double)n / 2), bins, shifted(b, bins, -(double)n));
    }
    ir_value frequencies = ir_map_with(b, MAP_DIV, bins, (double)n * aten_float(c, "d"));
    aten_return_as(c, frequencies, aten_read_spec(c, c->default_dtype).dtype);
}

/* ---- Matrices ---- */

/* Each element's diagonal: 0 on the main one, and positive above it. */
static ir_value diagonals(ir_builder *b, int64_t rows, int64_t columns) {
    tensor_shape shape = SHAPE(rows, columns);
    return minus(b, ir_iota_along(b, shape, 1), ir_iota_along(b, shape, 0));
}

static void lower_eye(aten_call *c) {
    int64_t rows = aten_int(c, "n");
    ir_value on_diagonal = ir_map_with(c->b, MAP_EQ, diagonals(c->b, rows, aten_int_or(c, "m?", rows)), 0);
    aten_return_as(c, on_diagonal, aten_read_spec(c, c->default_dtype).dtype);
}

/* Counts the elements on or below a diagonal. The rows that it crosses form a trapezoid, and those after them are full.
 */
static int64_t lower_triangle_size(int64_t rows, int64_t columns, int64_t diagonal) {
    int64_t first = min_i64(max_i64(-diagonal, 0), rows);
    int64_t first_full = min_i64(max_i64(columns - diagonal - 1, first), rows);
    int64_t crossed = first_full - first;
    return crossed * (first + diagonal + 1) + crossed * (crossed - 1) / 2 + (rows - first_full) * columns;
}

/* The variant is the opcode that compares an element's diagonal with the offset. */
static void lower_triangle_indices(aten_call *c) {
    ir_builder *b = c->b;
    int64_t rows = aten_int(c, "row"), columns = aten_int(c, "col");
    ir_value diagonal = diagonals(b, rows, columns);
    if (ir_failed(b)) return;
    int64_t offset = min_i64(max_i64(aten_int(c, "offset"), -rows), columns);
    int64_t count = c->variant == MAP_LE ? lower_triangle_size(rows, columns, offset)
                                         : rows * columns - lower_triangle_size(rows, columns, offset - 1);
    ir_value inside = ir_map_with(b, (map_opcode)c->variant, diagonal, (double)offset);
    aten_return_as(c, ir_transpose(b, ir_nonzero(b, inside, count), 0, 1), aten_read_spec(c, KEEL_INT64).dtype);
}

#define LIKE "*, " TENSOR_OPTIONS ", " MEMORY_FORMAT
#define OPTIONS "*, " TENSOR_OPTIONS

static const aten_row rows[] = {
    {"zeros _efficientzerotensor", "SymInt[] size, " OPTIONS, lower_constant, 0, 0},
    {"ones", "SymInt[] size, " OPTIONS, lower_constant, 1, 0},
    {"empty.memory_format", "SymInt[] size, " LIKE, lower_constant, 0, 0},
    {"zeros_like empty_like", "Tensor self, " LIKE, lower_constant, 0, 0},
    {"ones_like", "Tensor self, " LIKE, lower_constant, 1, 0},
    {"new_zeros new_empty", "Tensor self, SymInt[] size, " OPTIONS, lower_constant, 0, 0},
    {"new_ones", "Tensor self, SymInt[] size, " OPTIONS, lower_constant, 1, 0},
    {"zero", "Tensor self", lower_constant, 0, 0},
    {"full", "SymInt[] size, Scalar fill_value, " OPTIONS, lower_full, 0, ATEN_NUMBERS_ARE_DATA},
    {"full_like", "Tensor self, Scalar fill_value, " LIKE, lower_full, 0, ATEN_NUMBERS_ARE_DATA},
    {"new_full", "Tensor self, SymInt[] size, Scalar fill_value, " OPTIONS, lower_full, 0, ATEN_NUMBERS_ARE_DATA},
    {"fill.Scalar fill.Tensor", "Tensor self, Scalar value", lower_full, 0, ATEN_NUMBERS_ARE_DATA},
    {"scalar_tensor", "Scalar s, " OPTIONS, lower_scalar_tensor, 0, ATEN_NUMBERS_ARE_DATA},
    {"empty_strided", "SymInt[] size, SymInt[] stride, " OPTIONS, lower_empty_strided, 0, 0},
    {"new_empty_strided", "Tensor self, SymInt[] size, SymInt[] stride, " OPTIONS, lower_empty_strided, 0, 0},
    {"empty_permuted", "SymInt[] size, int[] physical_layout, " OPTIONS, lower_empty_permuted, 0, 0},

    {"arange", "Scalar end, " OPTIONS, lower_arange, END_EXCLUDED, 0},
    {"arange.start", "Scalar start, Scalar end, " OPTIONS, lower_arange, END_EXCLUDED, ATEN_POSITIONS_ARE_DATA},
    {"arange.start_step", "Scalar start, Scalar end, Scalar step=1, " OPTIONS, lower_arange, END_EXCLUDED,
     ATEN_POSITIONS_ARE_DATA},
    {"range", "Scalar start, Scalar end, " OPTIONS, lower_arange, END_INCLUDED, 0},
    {"range.step", "Scalar start, Scalar end, Scalar step=1, " OPTIONS, lower_arange, END_INCLUDED, 0},
    {"linspace linspace.Tensor_Tensor linspace.Tensor_Scalar linspace.Scalar_Tensor",
     "Scalar start, Scalar end, int steps, " OPTIONS, lower_linspace, 0, 0},
    {"logspace logspace.Tensor_Tensor logspace.Tensor_Scalar logspace.Scalar_Tensor",
     "Scalar start, Scalar end, int steps, float base=10.0, " OPTIONS, lower_logspace, 0, 0},
    {"fft_fftfreq", "int n, float d=1.0, " OPTIONS, lower_fftfreq, TWO_SIDED, 0},
    {"fft_rfftfreq", "int n, float d=1.0, " OPTIONS, lower_fftfreq, ONE_SIDED, 0},

    {"eye", "SymInt n, " OPTIONS, lower_eye, 0, 0},
    {"eye.m", "SymInt n, SymInt m, " OPTIONS, lower_eye, 0, 0},
    {"tril_indices", "int row, int col, int offset=0, " OPTIONS, lower_triangle_indices, MAP_LE, 0},
    {"triu_indices", "int row, int col, int offset=0, " OPTIONS, lower_triangle_indices, MAP_GE, 0},
};

const aten_family aten_creation_family = {"creation", rows, COUNT_OF(rows), .takes_complex = true};
