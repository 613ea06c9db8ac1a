/* Lookups in a table of rows. */
#include "aten/ops/families.h"
#include "aten/ops/indexing.h"
#include "aten/ops/nn.h"

static ir_value read_indices(aten_call *c, aten_name arg) {
    ir_value indices = aten_read(c, arg);
    aten_require(c, indices->dtype == KEEL_INT64 || indices->dtype == KEEL_INT32, "%s must be int64 or int32, not %s",
                 aten_parameter_of(c, arg)->name, keel_dtype_name(indices->dtype));
    return indices;
}

/* Adds each update to its row of a tensor of zeros. */
static ir_value sum_by_index(ir_builder *b, ir_value updates, ir_value indices, tensor_shape shape) {
    return ir_scatter(b, filled(b, updates->dtype, shape, 0), 0, &indices, 1, false, updates, IR_SUM);
}

static void lower_embedding(aten_call *c) {
    ir_value table = aten_read(c, "weight");
    ir_value indices = read_indices(c, "indices");
    nn_require_rank(c, "the weight", table, 2);
    aten_return(c, indexing_select(c->b, table, 0, indices));
}

static void lower_embedding_backward(aten_call *c) {
    ir_builder *b = c->b;
    ir_value grad = aten_read(c, "grad_output");
    ir_value indices = ir_cast(b, flattened(b, read_indices(c, "indices")), KEEL_INT64);
    int64_t row_count = aten_int(c, "num_weights");
    ir_value updates = ir_reshape(b, widened(b, grad), SHAPE(ir_count(indices), ir_dim(grad, -1)));
    if (aten_bool(c, "scale_grad_by_freq")) {
        ir_value uses = sum_by_index(b, ir_int(b, updates->dtype, 1), indices, SHAPE(row_count));
        updates = divide(b, updates, ir_unsqueeze(b, ir_take(b, uses, 0, indices), 1));
    }
    ir_value sums = sum_by_index(b, updates, indices, SHAPE(row_count, ir_dim(grad, -1)));
    int64_t padding_row = aten_int(c, "padding_idx");
    if (padding_row >= 0 && padding_row < row_count) {
        sums = ir_update_axis(b, sums, filled(b, sums->dtype, SHAPE(1, ir_dim(grad, -1)), 0), 0, padding_row, 1);
    }
    aten_return_as(c, sums, grad->dtype);
}

/* Shortens the rows that are looked up, where they are longer than max_norm. */
static void lower_embedding_renorm(aten_call *c) {
    ir_builder *b = c->b;
    ir_value table = aten_read(c, "self");
    ir_value indices = flattened(b, read_indices(c, "indices"));
    nn_require_rank(c, "the weight", table, 2);
    nn_require_float(c, table);
    double limit = aten_float(c, "max_norm");
    ir_value rows = widened(b, ir_gather(b, table, 0, &indices, 1, true));
    ir_value length = nn_round_to(b, aten_vector_norm(b, rows, aten_float(c, "norm_type"), 2), table->dtype);
    ir_value scale = ir_map_from(b, MAP_DIV, limit, shifted(b, length, 1e-7));
    rows = ir_where(b, ir_map_with(b, MAP_GT, length, limit), times(b, rows, scale), rows);
    aten_return(c, ir_scatter(b, table, 0, &indices, 1, true, ir_cast(b, rows, table->dtype), IR_REPLACE));
}

/* ---- Bags ---- */

enum { BAG_PLAIN, BAG_WRAPS_PADDING, BAG_FORWARD_ONLY, BAG_FOR_TRAINING };

typedef struct bags {
    ir_value table, indices, bounds, weights;
    ir_bag_attrs attrs;
    int64_t count;
    keel_dtype index_dtype;
} bags;

static int64_t read_padding_row(aten_call *c, int64_t row_count) {
    if (!aten_has(c, "padding_idx?")) return -1;
    int64_t row = aten_int(c, "padding_idx?");
    if (c->variant != BAG_WRAPS_PADDING) return row >= 0 && row < row_count ? row : -1;
    aten_require(c, row >= -row_count && row < row_count, "padding_idx is outside the table");
    return row < 0 ? row + row_count : row;
}

static void assert_bound(ir_builder *b, ir_value offsets, int64_t position, int64_t expected, const char *message) {
    ir_value offset = ir_slice_axis(b, offsets, 0, position, 1, 1);
    ir_assert(b, ir_map2(b, MAP_EQ, offset, ir_int(b, KEEL_INT64, expected)), message);
}

/* A last offset short of the indices is refused, because PyTorch's kernels disagree on what it means. */
static ir_value read_bounds(aten_call *c, ir_value offsets, int64_t index_count, bool includes_last) {
    ir_builder *b = c->b;
    nn_require_rank(c, "offsets", offsets, 1);
    offsets = ir_cast(b, offsets, KEEL_INT64);
    int64_t count = ir_count(offsets);
    if (count > 0) assert_bound(b, offsets, 0, 0, "the first offset must be 0");
    if (!includes_last) {
        ir_value end = ir_reshape(b, ir_int(b, KEEL_INT64, index_count), SHAPE(1));
        return ir_concat(b, (ir_value[]){offsets, end}, 2, 0);
    }
    aten_require(c, count > 0, "include_last_offset needs at least one offset");
    assert_bound(b, offsets, count - 1, index_count, "the last offset must be the number of indices");
    return offsets;
}

static bags read_bags(aten_call *c) {
    ir_builder *b = c->b;
    ir_value indices = read_indices(c, "indices");
    ir_value offsets = read_indices(c, "offsets");
    bags all = {.table = aten_read(c, "weight"), .weights = aten_read(c, "per_sample_weights")};
    all.attrs = (ir_bag_attrs){aten_int(c, "mode"), read_padding_row(c, ir_dim(all.table, 0))};
    all.index_dtype = aten_promote_types(c, indices->dtype, offsets->dtype);
    nn_require_rank(c, "the weight", all.table, 2);
    nn_require_float(c, all.table);
    nn_require_same_dtype(c, all.table, all.weights);
    aten_require(c, ir_rank(indices) == 1 || ir_rank(indices) == 2, "indices must have 1 or 2 dimensions");
    aten_require(c, all.attrs.mode >= IR_BAG_SUM && all.attrs.mode <= IR_BAG_MAX, "the mode must be 0, 1 or 2");
    if (all.weights) {
        aten_require(c, all.attrs.mode == IR_BAG_SUM, "per_sample_weights needs the mode 'sum'");
        aten_require(c, ir_count(all.weights) == ir_count(indices), "per_sample_weights must match the indices");
        all.weights = flattened(b, all.weights);
    }
    all.indices = ir_cast(b, flattened(b, indices), KEEL_INT64);
    all.bounds = read_bounds(c, offsets, ir_count(indices), aten_bool(c, "include_last_offset"));
    all.count = ir_count(all.bounds) - 1;
    return all;
}

/* Whether PyTorch would take its fast path for sums, on which it leaves offset2bag empty. */
static bool has_fast_sum(aten_call *c, const bags *all) {
    bool dense_weights = !all->weights || aten_tensor_arg(c, "per_sample_weights")->layout.strides[0] == 1;
    return all->attrs.mode == IR_BAG_SUM && all->table->dtype != KEEL_FLOAT64 && all->attrs.padding_row < 0 &&
           aten_tensor_arg(c, "weight")->layout.strides[1] == 1 && dense_weights;
}

/* The bag of each index is the number of bags that start at it or before, less one. */
static ir_value bags_by_starts(ir_builder *b, ir_value starts, int64_t index_count) {
    ir_value starting = sum_by_index(b, ir_int(b, KEEL_INT64, 1), starts, SHAPE(index_count + 1));
    return ir_map_with(b, MAP_SUB, ir_scan(b, ir_slice_axis(b, starting, 0, 0, index_count, 1), IR_SUM, 0), 1);
}

static ir_value bag_of_each_index(ir_builder *b, const bags *all) {
    return bags_by_starts(b, ir_slice_axis(b, all->bounds, 0, 0, all->count, 1), ir_count(all->indices));
}

/* In the mode 'sum', PyTorch gives zeros for the sizes. It gives one for each offset, or one for each bag if a backward
 * pass is expected. */
static ir_value bag_sizes(aten_call *c, const bags *all) {
    ir_builder *b = c->b;
    if (all->attrs.mode == IR_BAG_SUM) {
        bool has_spare = c->variant != BAG_FOR_TRAINING && aten_bool(c, "include_last_offset");
        return filled(b, KEEL_INT64, SHAPE(all->count + has_spare), 0);
    }
    if (all->count == 0) return filled(b, KEEL_INT64, SHAPE(0), 0);
    ir_value counted = ir_cast(b, ir_map_with(b, MAP_NE, all->indices, (double)all->attrs.padding_row), KEEL_INT64);
    return sum_by_index(b, counted, bag_of_each_index(b, all), SHAPE(all->count));
}

static void lower_embedding_bag(aten_call *c) {
    ir_builder *b = c->b;
    bags all = read_bags(c);
    if (ir_failed(b)) return;
    aten_return_as(c, ir_embedding_bag(b, all.table, all.indices, all.bounds, all.weights, all.attrs),
                   all.table->dtype);
    ir_value offset_to_bag = has_fast_sum(c, &all) ? filled(b, KEEL_INT64, SHAPE(0), 0) : bag_of_each_index(b, &all);
    aten_return_as(c, offset_to_bag, all.index_dtype);
    ir_value sizes = bag_sizes(c, &all);
    aten_return_as(c, sizes, all.index_dtype);

    /* In any mode but 'max', PyTorch returns the sizes again in place of the maxima's indices. */
    ir_value max_indices = sizes;
    if (all.attrs.mode == IR_BAG_MAX) {
        all.attrs.mode = IR_BAG_ARGMAX;
        max_indices = ir_embedding_bag(b, all.table, all.indices, all.bounds, NULL, all.attrs);
    }
    aten_return_as(c, max_indices, all.index_dtype);
}

/* ---- Bags of rows that FBGEMM quantised. A row is its codes, lowest bits first, then a scale and an offset. ---- */

static ir_value unpacked_codes(ir_builder *b, ir_value bytes, int bits) {
    if (bits == 8) return ir_cast(b, bytes, KEEL_FLOAT32);
    ir_value places =
        ir_map1(b, MAP_EXP2, ir_cast(b, ir_map_with(b, MAP_MUL, ir_iota(b, 8 / bits), -bits), KEEL_FLOAT32));
    ir_value from_here = ir_map1(b, MAP_FLOOR, times(b, ir_unsqueeze(b, ir_cast(b, bytes, KEEL_FLOAT32), 2), places));
    ir_value above = scaled(b, ir_map1(b, MAP_FLOOR, scaled(b, from_here, 1.0 / (1 << bits))), 1 << bits);
    return ir_flatten(b, minus(b, from_here, above), 1, 2);
}

static ir_value rowwise_values(aten_call *c, ir_value rows, int bits) {
    ir_builder *b = c->b;
    keel_dtype dtype = bits == 8 ? KEEL_FLOAT32 : KEEL_FLOAT16;
    int64_t tail = 2 * (int64_t)keel_dtype_size(dtype), width = ir_dim(rows, 1) - tail;
    if (!aten_require(c, rows->dtype == KEEL_UINT8 && width >= 0, "the weight is not a packed table")) return rows;
    ir_value map =
        widened(b, ir_bitcast(b, ir_slice_axis(b, rows, 1, width, tail, 1), dtype, SHAPE(ir_dim(rows, 0), 2)));
    ir_value codes = unpacked_codes(b, ir_slice_axis(b, rows, 1, 0, width, 1), bits);
    return plus(b, times(b, codes, ir_slice_axis(b, map, 1, 0, 1, 1)), ir_slice_axis(b, map, 1, 1, 1, 1));
}

static void lower_rowwise_unpack(aten_call *c) {
    ir_value table = aten_read(c, "weight");
    if (nn_require_rank(c, "the weight", table, 2)) aten_return(c, rowwise_values(c, table, c->variant));
}

/* PyTorch sums, whatever the mode. A mapping of one element stands for a table that was not pruned. */
static void lower_rowwise_bag(aten_call *c) {
    ir_builder *b = c->b;
    ir_value table = aten_read(c, "weight");
    ir_value indices = read_indices(c, "indices");
    nn_require_rank(c, "the weight", table, 2);
    if (!aten_require(c, ir_rank(indices) == (aten_has(c, "offsets") ? 1 : 2),
                      "indices must have 1 dimension with offsets, or 2 without"))
        return;
    int64_t count = ir_count(indices);
    ir_value offsets = aten_has(c, "offsets")
                           ? read_indices(c, "offsets")
                           : times(b, ir_iota(b, ir_dim(indices, 0)), ir_int(b, KEEL_INT64, ir_dim(indices, 1)));
    ir_value bounds = read_bounds(c, offsets, count, aten_bool(c, "include_last_offset"));
    indices = flattened(b, indices);

    ir_value mapping = aten_bool(c, "pruned_weights") ? aten_read(c, "compressed_indices_mapping") : NULL,
             is_kept = NULL;
    if (mapping && ir_count(mapping) != 1) {
        indices = ir_take(b, flattened(b, mapping), 0, indices);
        is_kept = ir_map_with(b, MAP_NE, indices, -1);
        indices = nn_keep(b, is_kept, indices);
    }
    ir_value rows = rowwise_values(c, ir_take(b, table, 0, indices), c->variant);
    if (is_kept) rows = nn_keep(b, ir_unsqueeze(b, is_kept, 1), rows);
    ir_value weights =
        aten_has(c, "per_sample_weights") ? flattened(b, aten_operand(c, "per_sample_weights", KEEL_FLOAT32)) : NULL;
    aten_return(c, ir_embedding_bag(b, rows, ir_iota(b, count), bounds, weights, (ir_bag_attrs){IR_BAG_SUM, -1}));
}

/* ---- The gradients of bags ---- */

static ir_value read_int64_indices(aten_call *c, aten_name arg) {
    return ir_cast(c->b, read_indices(c, arg), KEEL_INT64);
}

/* The bag of each index. If the forward pass left offset2bag empty, it is computed from the offsets. */
static ir_value read_bag_numbers(aten_call *c, ir_value indices) {
    ir_value given = read_int64_indices(c, "offset2bag");
    if (ir_count(given) == 0 && aten_has(c, "offsets?")) {
        given = bags_by_starts(c->b, read_int64_indices(c, "offsets?"), ir_count(indices));
    }
    nn_require_shape(c, "offset2bag", given, indices->shape);
    return given;
}

static ir_value without_padding(aten_call *c, ir_value indices, ir_value rows) {
    ir_builder *b = c->b;
    int64_t padding_row = aten_int_or(c, "padding_idx", -1);
    if (padding_row < 0) return rows;
    return nn_keep(b, ir_unsqueeze(b, ir_map2(b, MAP_NE, indices, ir_int(b, KEEL_INT64, padding_row)), 1), rows);
}

static ir_value gradient_of_sums(aten_call *c, ir_value grad, tensor_shape table, bool averages) {
    ir_builder *b = c->b;
    ir_value indices = flattened(b, read_int64_indices(c, "indices"));
    if (averages) {
        ir_value sizes = ir_slice_axis(b, read_int64_indices(c, "bag_size"), 0, 0, ir_dim(grad, 0), 1);
        grad = divide(b, grad, ir_unsqueeze(b, ir_cast(b, ir_map_with(b, MAP_MAX, sizes, 1), grad->dtype), 1));
    }
    ir_value updates = ir_take(b, grad, 0, read_bag_numbers(c, indices));
    if (aten_has(c, "per_sample_weights")) {
        updates = times(b, updates,
                        ir_reshape(b, aten_operand(c, "per_sample_weights", grad->dtype), SHAPE(ir_count(indices), 1)));
    }
    return sum_by_index(b, without_padding(c, indices, updates), indices, table);
}

static ir_value gradient_of_maxima(aten_call *c, ir_value grad, tensor_shape table) {
    ir_builder *b = c->b;
    ir_value sizes = ir_slice_axis(b, read_int64_indices(c, "bag_size"), 0, 0, ir_dim(grad, 0), 1);
    ir_value is_filled = ir_unsqueeze(b, ir_map_with(b, MAP_GT, sizes, 0), 1);
    ir_value rows = nn_keep(b, is_filled, read_int64_indices(c, "maximum_indices"));
    return ir_put_along(b, filled(b, grad->dtype, table, 0), 0, rows, nn_keep(b, is_filled, grad), IR_SUM);
}

static void lower_embedding_bag_backward(aten_call *c) {
    ir_value grad = aten_read_floating(c, "grad");
    int64_t mode = aten_int(c, "mode");
    nn_require_rank(c, "the gradient", grad, 2);
    aten_require(c, mode >= IR_BAG_SUM && mode <= IR_BAG_MAX, "the mode must be 0, 1 or 2");
    if (aten_bool(c, "sparse?")) aten_unsupported(c, "Keel has no sparse gradients");
    if (aten_bool(c, "scale_grad_by_freq")) aten_unsupported(c, "bags cannot scale by frequency");
    tensor_shape table = SHAPE(aten_int(c, "num_weights"), ir_dim(grad, 1));
    aten_return_real(c, mode == IR_BAG_MAX ? gradient_of_maxima(c, grad, table)
                                           : gradient_of_sums(c, grad, table, mode == IR_BAG_MEAN));
}

static void lower_sample_weights_backward(aten_call *c) {
    ir_builder *b = c->b;
    ir_value grad = aten_read_floating(c, "grad");
    ir_value indices = flattened(b, read_int64_indices(c, "indices"));
    nn_require_rank(c, "the gradient", grad, 2);
    aten_require(c, aten_int(c, "mode") == IR_BAG_SUM, "per_sample_weights needs the mode 'sum'");
    ir_value rows = ir_cast(b, ir_take(b, aten_read(c, "weight"), 0, indices), grad->dtype);
    nn_require_shape(c, "the rows", rows, SHAPE(ir_count(indices), ir_dim(grad, 1)));
    ir_value products = times(b, rows, ir_take(b, grad, 0, read_bag_numbers(c, indices)));
    aten_return_real(c, flattened(b, ir_reduce(b, without_padding(c, indices, products), IR_SUM, 2)));
}

#define SAVED_BAGS                                                                                                  \
    "Tensor offset2bag, Tensor bag_size, Tensor maximum_indices, SymInt num_weights, bool scale_grad_by_freq, int " \
    "mode, "
#define BAG                                                                                                         \
    "Tensor weight, Tensor indices, Tensor offsets, bool scale_grad_by_freq=False, int mode=0, bool sparse=False, " \
    "Tensor? per_sample_weights=None, bool include_last_offset=False"
#define ROWWISE_BAG                                                                                         \
    "Tensor weight, Tensor indices, Tensor? offsets=None, bool scale_grad_by_freq=False, int mode=0, "      \
    "bool pruned_weights=False, Tensor? per_sample_weights=None, Tensor? compressed_indices_mapping=None, " \
    "bool include_last_offset=False"

static const aten_row rows[] = {
    {"embedding",
     "Tensor weight, Tensor indices, SymInt padding_idx=-1, bool scale_grad_by_freq=False, bool sparse=False",
     lower_embedding, 0, ATEN_TAKES_COMPLEX},
    {"embedding_dense_backward",
     "Tensor grad_output, Tensor indices, SymInt num_weights, SymInt padding_idx, bool scale_grad_by_freq",
     lower_embedding_backward, 0, 0},
    {"embedding_renorm", "Tensor self, Tensor indices, float max_norm, float norm_type", lower_embedding_renorm, 0, 0},
    {"embedding_bag", BAG, lower_embedding_bag, BAG_PLAIN, 0},
    {"embedding_bag.padding_idx",
     "Tensor weight, Tensor indices, Tensor offsets, bool scale_grad_by_freq, int mode, bool sparse, "
     "Tensor? per_sample_weights, bool include_last_offset, int? padding_idx",
     lower_embedding_bag, BAG_WRAPS_PADDING, 0},
    {"_embedding_bag", BAG ", int padding_idx=-1", lower_embedding_bag, BAG_FOR_TRAINING, 0},
    {"_embedding_bag_forward_only", BAG ", int padding_idx=-1", lower_embedding_bag, BAG_FORWARD_ONLY, 0},
    {"quantized.embedding_bag_byte_rowwise_offsets.default", ROWWISE_BAG, lower_rowwise_bag, 8, 0},
    {"quantized.embedding_bag_byte_unpack.default", "Tensor weight", lower_rowwise_unpack, 8, 0},
    {"quantized.embedding_bag_4bit_rowwise_offsets.default", ROWWISE_BAG, lower_rowwise_bag, 4, 0},
    {"quantized.embedding_bag_4bit_unpack.default", "Tensor weight", lower_rowwise_unpack, 4, 0},
    {"quantized.embedding_bag_2bit_rowwise_offsets.default", ROWWISE_BAG, lower_rowwise_bag, 2, 0},
    {"quantized.embedding_bag_2bit_unpack.default", "Tensor weight", lower_rowwise_unpack, 2, 0},
    {"_embedding_bag_backward",
     "Tensor grad, Tensor indices, Tensor offsets, " SAVED_BAGS
     "bool sparse, Tensor? per_sample_weights, int padding_idx=-1",
     lower_embedding_bag_backward, 0, 0},
    {"_embedding_bag_dense_backward",
     "Tensor grad, Tensor indices, " SAVED_BAGS "Tensor? per_sample_weights, int padding_idx=-1",
     lower_embedding_bag_backward, 0, 0},
    {"_embedding_bag_per_sample_weights_backward",
     "Tensor grad, Tensor weight, Tensor indices, Tensor offsets, Tensor offset2bag, int mode, int padding_idx=-1",
     lower_sample_weights_backward, 0, 0},
};

const aten_family aten_embedding_family = {"embedding", rows, COUNT_OF(rows)};
