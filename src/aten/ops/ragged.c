/* Sequences of unequal lengths in one tensor: packed sequences, and reductions over segments. */
#include <string.h>

#include "aten/ops/nn.h"
#include "aten/ops/packing.h"
#include "ir/selection.h"

/* ---- Packed sequences ---- */

static ir_value is_falling(ir_builder *b, ir_value x) {
    int64_t pairs = max_i64(ir_count(x) - 1, 0);
    return ir_map2(b, MAP_GE, ir_slice_axis(b, x, 0, 0, pairs, 1), ir_slice_axis(b, x, 0, 1, pairs, 1));
}

/* For each number below `count`, this counts the elements of `falling` that are above it. That turns lengths into batch
 * sizes, and batch sizes into lengths. */
static ir_value count_above(ir_builder *b, ir_value falling, int64_t count) {
    return ir_search(b, ir_map1(b, MAP_NEG, falling), ir_map1(b, MAP_NEG, ir_iota(b, count)), false);
}

static bool require_counts(aten_call *c, const char *name, ir_value x) {
    return aten_require(c, x->dtype == KEEL_INT64 && ir_rank(x) == 1 && ir_count(x) > 0,
                        "%s must be an int64 vector that is not empty", name);
}

sequence_packing aten_read_packing(aten_call *c, ir_value batch_sizes, int64_t rows, int64_t batch) {
    ir_builder *b = c->b;
    require_counts(c, "batch_sizes", batch_sizes);
    sequence_packing p = {batch_sizes, count_above(b, batch_sizes, batch), .rows = rows};
    p.ends = ir_scan(b, batch_sizes, IR_SUM, 0);
    ir_value has_batch = ir_map_with(b, MAP_EQ, ir_select(b, batch_sizes, 0, 0), (double)batch);
    ir_value has_rows = ir_map_with(b, MAP_EQ, ir_select(b, p.ends, 0, ir_count(p.ends) - 1), (double)rows);
    ir_assert(b, is_falling(b, batch_sizes), "batch_sizes must not rise");
    ir_assert(b, both(b, both(b, has_batch, has_rows), ir_map_with(b, MAP_GE, batch_sizes, 0)),
              "batch_sizes does not fit the packed data and its batch");
    return p;
}

ir_value aten_pack(ir_builder *b, const sequence_packing *p, ir_value padded) {
    ir_value row = ir_iota(b, p->rows), step = ir_search(b, p->ends, row, true);
    ir_value sequence = minus(b, row, ir_take(b, minus(b, p->ends, p->batch_sizes), 0, step));
    return ir_gather(b, padded, 0, (ir_value[]){step, sequence}, 2, false);
}

ir_value aten_unpack(ir_builder *b, const sequence_packing *p, ir_value packed, ir_value padding) {
    ir_value starts = ir_unsqueeze(b, minus(b, p->ends, p->batch_sizes), 1),
             sequence = ir_iota(b, ir_count(p->lengths));
    ir_value is_data = ir_map2(b, MAP_LT, sequence, ir_unsqueeze(b, p->batch_sizes, 1));
    ir_value rows = ir_take(b, packed, 0, nn_keep(b, is_data, plus(b, starts, sequence)));
    while (ir_rank(is_data) < ir_rank(rows) && !ir_failed(b)) is_data = ir_unsqueeze(b, is_data, -1);
    return ir_where(b, is_data, rows, padding);
}

static void lower_pack_padded_sequence(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = aten_read(c, "input"), lengths = aten_read(c, "lengths");
    require_counts(c, "lengths", lengths);
    aten_require(c, ir_rank(x) >= 2 && ir_count(x) > 0, "the input needs two dimensions, and must not be empty");
    if (aten_bool(c, "batch_first")) x = ir_transpose(b, x, 0, 1);
    aten_require(c, ir_count(lengths) == ir_dim(x, 1), "there must be a length for each sequence");
    ir_value longest = ir_select(b, lengths, 0, 0);
    ir_assert(b, ir_map_with(b, MAP_GT, lengths, 0), "the length of each sequence must be greater than 0");
    ir_assert(b, is_falling(b, lengths), "`lengths` must be sorted in decreasing order when `enforce_sorted` is True");
    ir_assert(b, ir_map_with(b, MAP_LE, longest, (double)ir_dim(x, 0)), "a length is greater than the padded input's");
    scalar steps, rows;
    if (!aten_demand(c, longest, &steps) || !aten_demand(c, ir_reduce(b, lengths, IR_SUM, 1), &rows)) return;
    sequence_packing p = aten_read_packing(c, count_above(b, lengths, steps.i), rows.i, ir_count(lengths));
    aten_return(c, aten_pack(b, &p, x));
    aten_return(c, p.batch_sizes);
}

static void lower_pad_packed_sequence(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = aten_read(c, "data"), sizes = aten_read(c, "batch_sizes");
    int64_t total = aten_int(c, "total_length"), steps = ir_count(sizes);
    aten_require(c, total <= 0 || total >= steps, "total_length is less than the longest sequence");
    scalar batch;
    if (!require_counts(c, "batch_sizes", sizes) || !aten_demand(c, ir_select(b, sizes, 0, 0), &batch)) return;
    if (total > steps) sizes = ir_update_axis(b, filled(b, KEEL_INT64, SHAPE(total), 0), sizes, 0, 0, 1);
    sequence_packing p = aten_read_packing(c, sizes, ir_dim(x, 0), batch.i);
    ir_value padded = aten_unpack(b, &p, x, aten_fitting_operand(c, "padding_value", x->dtype));
    aten_return(c, aten_bool(c, "batch_first") ? ir_transpose(b, padded, 0, 1) : padded);
    aten_return(c, p.lengths);
}

/* ---- Segments ---- */

/* The offsets [outer, segments + 1] along an axis of x, from whichever argument describes them. */
static ir_value read_offsets(aten_call *c, ir_value x, int axis) {
    ir_builder *b = c->b;
    bool has_offsets = aten_has(c, "offsets");
    if (!aten_require(c, (has_offsets || aten_has(c, "lengths")) && !aten_has(c, "indices"),
                      "expected lengths or offsets, and no indices")) {
        return x;
    }
    ir_value given = aten_read(c, has_offsets ? "offsets" : "lengths");
    bool fits =
        ir_rank(given) == axis + 1 && memcmp(given->shape.dims, x->shape.dims, (size_t)axis * sizeof(int64_t)) == 0;
    aten_require(c, fits, "the lengths or offsets must have the data's dimensions before the axis, and one more");
    aten_require(c, given->dtype == KEEL_INT32 || given->dtype == KEEL_INT64,
                 "the lengths or offsets must be int32 or int64");
    ir_value offsets =
        ir_reshape(b, ir_cast(b, given, KEEL_INT64), SHAPE(shape_count_range(&x->shape, 0, axis), ir_dim(given, -1)));
    if (has_offsets) return offsets;
    if (!aten_bool(c, "unsafe")) {
        ir_assert(b, ir_map_with(b, MAP_EQ, ir_reduce(b, offsets, IR_SUM, 2), (double)ir_dim(x, axis)),
                  "the lengths must sum to the size of the data's axis");
    }
    const int64_t before[KEEL_MAX_RANK] = {0, 1}, after[KEEL_MAX_RANK] = {0};
    return ir_pad(b, ir_scan(b, offsets, IR_SUM, 1), before, after, ir_int(b, KEEL_INT64, 0));
}

static ir_combiner read_combiner(aten_call *c) {
    static const struct {
        const char *name;
        ir_combiner combiner;
    } combiners[] = {{"sum", IR_SUM},  {"mean", IR_SUM}, {"prod", IR_PRODUCT}, {"max", IR_MAX},
                     {"amax", IR_MAX}, {"min", IR_MIN},  {"amin", IR_MIN}};
    for (size_t i = 0; i < COUNT_OF(combiners); i++) {
        if (strcmp(aten_string(c, "reduce"), combiners[i].name) == 0) return combiners[i].combiner;
    }
    aten_invalid(c, "reduce must be sum, prod, mean, amax or amin");
    return IR_SUM;
}

/* Elements before the first segment or after the last go to a spare segment at each end, which is then cut off. */
static void lower_segment_reduce(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = aten_read_floating(c, "data");
    int axis = aten_axis(c, "axis", ir_rank(x));
    if (!aten_require(c, ir_rank(x) > 0, "the data needs at least one dimension")) return;
    ir_combiner combiner = read_combiner(c);
    ir_value offsets = read_offsets(c, x, axis);
    int64_t outer = ir_dim(offsets, 0), segments = ir_dim(offsets, 1) - 1, size = ir_dim(x, axis);
    int64_t inner = shape_count_range(&x->shape, axis + 1, ir_rank(x));
    ir_value lengths =
        minus(b, ir_slice_axis(b, offsets, 1, 1, segments, 1), ir_slice_axis(b, offsets, 1, 0, segments, 1));
    ir_assert(b, ir_map_with(b, MAP_GE, lengths, 0), "a segment has a negative length");
    ir_assert(b, ir_map2(b, MAP_EQ, clamped(b, offsets, 0, (double)size), offsets), "a segment lies outside the data");

    ir_value start = aten_has(c, "initial") ? aten_widened(c, "initial", aten_dtype_of(c, "data"))
                                            : ir_float(b, x->dtype, ir_identity(combiner, x->dtype).f);
    const ir_value place[] = {ir_unsqueeze(b, ir_iota(b, outer), 1),
                              ir_search(b, offsets, ir_iota_along(b, SHAPE(outer, size), 1), true)};
    ir_value totals = ir_broadcast(b, start, SHAPE(outer, segments + 2, inner));
    totals = ir_scatter(b, totals, 0, place, 2, false, ir_reshape(b, x, SHAPE(outer, size, inner)), combiner);
    totals = ir_slice_axis(b, totals, 1, 1, segments, 1);
    if (strcmp(aten_string(c, "reduce"), "mean") == 0) {
        ir_value counts = aten_has(c, "initial") ? ir_map_with(b, MAP_MAX, lengths, 1) : lengths;
        totals = divide(b, totals, ir_unsqueeze(b, ir_cast(b, counts, x->dtype), 2));
    }
    tensor_shape shape = x->shape;
    shape.dims[axis] = segments;
    aten_return_real(c, ir_reshape(b, totals, shape));
}

static const aten_row rows[] = {
    {"_pack_padded_sequence", "Tensor input, Tensor lengths, bool batch_first", lower_pack_padded_sequence, 0, 0},
    {"_pad_packed_sequence",
     "Tensor data, Tensor batch_sizes, bool batch_first, Scalar padding_value, int total_length",
     lower_pad_packed_sequence, 0, 0},
    {"segment_reduce",
     "Tensor data, str reduce, *, Tensor? lengths=None, Tensor? indices=None, Tensor? offsets=None, int axis=0, "
     "bool unsafe=False, Scalar? initial=None",
     lower_segment_reduce, 0, 0},
};

const aten_family aten_ragged_family = {"ragged", rows, COUNT_OF(rows)};
