/* Scaled dot-product attention. */
#include <math.h>

#include "aten/ops/families.h"
#include "aten/ops/nn.h"

/* The operands, shaped as IR_ATTENTION takes them. */
typedef struct attention_operands {
    ir_value q, k, v, mask;
    ir_attention_attrs attrs;
    keel_dtype dtype;
    tensor_shape shape; /* of the result that the caller expects */
} attention_operands;

typedef struct attention_options {
    ir_value mask;
    bool causal, grouped;
} attention_options;

/* The axes before the heads. */
static tensor_shape batch_shape(ir_value x) {
    tensor_shape shape = x->shape;
    shape.rank = shape.rank > 3 ? shape.rank - 3 : 0;
    return shape;
}

/* Broadcasts x to [batch..., heads, rows, columns], and merges the batch axes. */
static ir_value merge_batch(ir_builder *b, ir_value x, tensor_shape batch, int64_t heads, int64_t rows,
                            int64_t columns) {
    int rank = batch.rank;
    batch.dims[batch.rank++] = heads;
    batch.dims[batch.rank++] = rows;
    batch.dims[batch.rank++] = columns;
    x = ir_broadcast(b, x, batch);
    return rank == 0 ? ir_unsqueeze(b, x, 0) : ir_flatten(b, x, 0, rank - 1);
}

/* Repeats each head of x [B, G, S, D] in place, to give `heads` of them. */
static ir_value repeat_heads(ir_builder *b, ir_value x, int64_t heads) {
    if (ir_dim(x, 1) == heads || ir_failed(b)) return x;
    tensor_shape repeated = SHAPE(ir_dim(x, 0), ir_dim(x, 1), heads / ir_dim(x, 1), ir_dim(x, 2), ir_dim(x, 3));
    return ir_flatten(b, ir_broadcast(b, ir_unsqueeze(b, x, 2), repeated), 1, 2);
}

static ir_value read_keys_or_values(aten_call *c, ir_value x, tensor_shape batch, int64_t heads, bool grouped) {
    int64_t own = ir_dim(x, -3);
    aten_require(c, own == heads || own == 1 || (grouped && own > 0 && heads % own == 0),
                 "%lld heads of keys or values do not fit %lld heads of queries", (long long)own, (long long)heads);
    return merge_batch(c->b, x, batch, own, ir_dim(x, -2), ir_dim(x, -1));
}

static attention_operands read_attention(aten_call *c, attention_options options) {
    ir_builder *b = c->b;
    ir_value q = aten_read(c, "query");
    ir_value k = aten_read(c, "key");
    ir_value v = aten_read(c, "value");
    nn_require_float(c, q);
    aten_require(c, ir_dim(q, -1) == ir_dim(k, -1), "queries and keys differ in width");
    aten_require(c, ir_dim(k, -2) == ir_dim(v, -2), "keys and values differ in length");

    tensor_shape batch = SCALAR_SHAPE;
    int rank = 0;
    int64_t heads = 1;
    const ir_value operands[] = {q, k, v};
    for (size_t i = 0; i < COUNT_OF(operands); i++) {
        tensor_shape own = batch_shape(operands[i]);
        nn_require_same_dtype(c, q, operands[i]);
        aten_require(c, ir_rank(operands[i]) >= 2, "query, key and value need at least 2 dimensions");
        aten_require(c, shape_broadcast(&batch, &own, &batch), "the batch dimensions do not broadcast");
        if (ir_rank(operands[i]) > rank) rank = ir_rank(operands[i]);
        if (heads == 1) heads = ir_dim(operands[i], -3);
    }

    attention_operands a = {.dtype = q->dtype, .shape = batch, .attrs.causal = options.causal};
    if (rank > 2) a.shape.dims[a.shape.rank++] = heads;
    a.shape.dims[a.shape.rank++] = ir_dim(q, -2);
    a.shape.dims[a.shape.rank++] = ir_dim(v, -1);
    a.attrs.scale = aten_float_or(c, "scale", 1 / sqrt((double)max_i64(ir_dim(q, -1), 1)));

    a.q = merge_batch(b, widened(b, q), batch, heads, ir_dim(q, -2), ir_dim(q, -1));
    a.k = read_keys_or_values(c, k, batch, heads, options.grouped);
    a.v = read_keys_or_values(c, v, batch, heads, options.grouped);
    if (ir_dim(a.k, 1) != ir_dim(a.v, 1)) {
        a.k = repeat_heads(b, a.k, heads);
        a.v = repeat_heads(b, a.v, heads);
    }
    if (options.mask) {
        aten_require(c, !dtype_is_integer(options.mask->dtype), "the mask must be bool or floating");
        a.mask = options.mask->dtype == KEEL_BOOL ? options.mask : nn_weight(b, options.mask, a.q->dtype);
        a.mask = merge_batch(b, a.mask, batch, heads, ir_dim(q, -2), ir_dim(k, -2));
    }
    return a;
}

/* The scaled and masked scores [B, H, L, S], for the results that IR_ATTENTION does not give. */
static ir_value attention_scores(ir_builder *b, const attention_operands *a) {
    ir_value keys = ir_transpose(b, repeat_heads(b, a->k, ir_dim(a->q, 1)), 2, 3);
    ir_value scores = scaled(b, ir_matmul(b, a->q, keys), a->attrs.scale);
    ir_value hidden = ir_float(b, scores->dtype, -INFINITY);
    if (a->mask && a->mask->dtype == KEEL_BOOL) {
        scores = ir_where(b, a->mask, scores, hidden);
    } else if (a->mask) {
        scores = plus(b, scores, widened(b, a->mask));
    }
    if (!a->attrs.causal) return scores;
    ir_value query_position = ir_unsqueeze(b, ir_iota(b, ir_dim(scores, 2)), 1);
    return ir_where(b, ir_map2(b, MAP_LE, ir_iota(b, ir_dim(scores, 3)), query_position), scores, hidden);
}

enum { KEY_AXIS = 3 };

static ir_value top_score(ir_builder *b, ir_value scores) { return ir_reduce(b, scores, IR_MAX, 1U << KEY_AXIS); }

/* A query that sees no key gets zeros. */
static ir_value zero_if_fully_masked(ir_builder *b, ir_value top, ir_value x) {
    return nn_keep(b, ir_map_with(b, MAP_NE, top, -INFINITY), x);
}

static ir_value attention_weights(ir_builder *b, const attention_operands *a) {
    ir_value scores = attention_scores(b, a);
    return zero_if_fully_masked(b, top_score(b, scores), ir_softmax(b, scores, KEY_AXIS, false));
}

/* [B, H, L, 1] */
static ir_value log_sum_exp_of(ir_builder *b, const attention_operands *a) {
    ir_value scores = attention_scores(b, a);
    ir_value top = top_score(b, scores);
    ir_value total = ir_reduce(b, ir_map1(b, MAP_EXP, minus(b, scores, top)), IR_SUM, 1U << KEY_AXIS);
    return zero_if_fully_masked(b, top, plus(b, top, ir_map1(b, MAP_LOG, total)));
}

static ir_value attend(aten_call *c, const attention_operands *a, double dropout) {
    ir_builder *b = c->b;
    if (dropout == 0) return ir_attention(b, a->q, a->k, a->v, a->mask, a->attrs);
    return ir_matmul(b, nn_dropout(c, attention_weights(b, a), dropout), repeat_heads(b, a->v, ir_dim(a->q, 1)));
}

/* PyTorch's fused kernel lays its result out as the query is, and exported views rely on that. */
static void return_attention(aten_call *c, const attention_operands *a, double dropout) {
    ir_value result = ir_cast(c->b, ir_reshape(c->b, attend(c, a, dropout), a->shape), a->dtype);
    const tensor_layout *query = &aten_tensor_arg(c, "query")->layout;
    if (dropout == 0 && a->shape.rank == 4 && shape_equal(&query->shape, &a->shape) && query->strides[3] == 1) {
        aten_return_ordered(c, result, layout_order(query));
    } else {
        aten_return(c, result);
    }
}

static void lower_attention(aten_call *c) {
    attention_options options = {aten_read(c, "attn_mask"), .causal = aten_bool(c, "is_causal"),
                                 .grouped = aten_bool(c, "enable_gqa")};
    attention_operands a = read_attention(c, options);
    return_attention(c, &a, aten_float(c, "dropout_p"));
}

static void lower_flash_attention(aten_call *c) {
    ir_builder *b = c->b;
    attention_options options = {aten_read(c, "attn_mask"), .causal = aten_bool(c, "is_causal"), .grouped = true};
    attention_operands a = read_attention(c, options);
    aten_require(c, a.shape.rank == 4, "query, key and value must have 4 dimensions");
    return_attention(c, &a, aten_float(c, "dropout_p"));
    aten_return(c, ir_squeeze(b, log_sum_exp_of(b, &a), 1U << KEY_AXIS));
}

/* Whether the fused kernel and its gradient can take a call of scaled_dot_product_attention. */
static bool can_fuse(aten_call *c) {
    const tensor_shape *q = &aten_tensor_arg(c, "query")->layout.shape, *k = &aten_tensor_arg(c, "key")->layout.shape;
    if (q->rank != 4 || k->rank != 4 || shape_count(q) == 0 || shape_count(k) == 0) return false;
    bool heads_fit = aten_bool(c, "enable_gqa") ? q->dims[1] % k->dims[1] == 0 : q->dims[1] == k->dims[1];
    bool has_two_masks = aten_has(c, "attn_mask") && aten_bool(c, "is_causal");
    return heads_fit && q->dims[0] == k->dims[0] && shape_equal(k, &aten_tensor_arg(c, "value")->layout.shape) &&
           !has_two_masks && aten_float(c, "dropout_p") == 0;
}

static void lower_choice(aten_call *c) {
    enum { SDP_BACKEND_MATH, SDP_BACKEND_FLASH }; /* PyTorch's numbers */
    aten_return_value(c, (aten_value){.kind = ATEN_INT, .i = can_fuse(c) ? SDP_BACKEND_FLASH : SDP_BACKEND_MATH});
}

/* ---- The kernels that a decomposed export from a GPU names ---- */

typedef enum gpu_kernel { GPU_FLASH, GPU_EFFICIENT, GPU_CUDNN, GPU_OVERRIDEABLE } gpu_kernel;

static ir_value gpu_log_sum_exp(aten_call *c, const attention_operands *a) {
    enum { EFFICIENT_ALIGNMENT = 32 };
    ir_builder *b = c->b;
    ir_value sums = ir_cast(b, log_sum_exp_of(b, a), KEEL_FLOAT32);
    if (c->variant == GPU_CUDNN) return sums;
    sums = ir_squeeze(b, sums, 1U << KEY_AXIS);
    if (c->variant != GPU_EFFICIENT) return sums;
    int64_t length = aten_bool_or(c, "compute_log_sumexp?", true) ? round_up(ir_dim(sums, 2), EFFICIENT_ALIGNMENT) : 0;
    const int64_t before[KEEL_MAX_RANK] = {0}, after[KEEL_MAX_RANK] = {0, 0, length - ir_dim(sums, 2)};
    return ir_pad(b, sums, before, after, ir_float(b, KEEL_FLOAT32, INFINITY));
}

/* The results after logsumexp serve only the GPU's own backward pass, so its random state is given as zeros. */
static void return_gpu_auxiliaries(aten_call *c, const attention_operands *a) {
    ir_builder *b = c->b;
    const aten_value none = {.kind = ATEN_NONE};
    if (c->variant != GPU_EFFICIENT) {
        aten_return_value(c, none);
        aten_return_value(c, none);
        aten_return_value(c, (aten_value){.kind = ATEN_INT, .i = ir_dim(a->q, 2)});
        aten_return_value(c, (aten_value){.kind = ATEN_INT, .i = ir_dim(a->k, 2)});
    }
    bool is_flash = c->variant == GPU_FLASH;
    aten_return(c, is_flash ? filled(b, KEEL_UINT64, SHAPE(2), 0) : ir_int(b, KEEL_INT64, 0));
    aten_return(c, ir_int(b, is_flash ? KEEL_UINT64 : KEEL_INT64, 0));
    if (is_flash) {
        aten_return(c, filled(b, a->dtype, SHAPE(0), 0));
    } else if (c->variant != GPU_EFFICIENT) {
        aten_return_value(c, none);
    }
}

static void lower_gpu_attention(aten_call *c) {
    ir_builder *b = c->b;

    attention_options options = {aten_read(c, "attn_bias?"), .causal = aten_bool(c, "is_causal"), .grouped = true};
    if (aten_bool(c, "return_debug_mask?")) aten_unsupported(c, "the debug mask belongs to a GPU's kernel");

    /* FlashAttention aligns its causal mask with the last key, and not the first. */
    int64_t queries = ir_dim(aten_read(c, "query"), -2), keys = ir_dim(aten_read(c, "key"), -2);
    if (c->variant == GPU_FLASH && options.causal && queries != keys) {
        ir_value last_seen = shifted(b, ir_unsqueeze(b, ir_iota(b, queries), 1), (double)(keys - queries));
        options.mask = ir_map2(b, MAP_LE, ir_iota(b, keys), last_seen);
        options.causal = false;
    }
    attention_operands a = read_attention(c, options);
    return_attention(c, &a, aten_float(c, "dropout_p"));
    aten_return(c, gpu_log_sum_exp(c, &a));
    return_gpu_auxiliaries(c, &a);
}

/* PyTorch's reference implementation, which also returns the attention weights. It adds the mask to the scores,
 * whatever its dtype. */
static void lower_attention_math(aten_call *c) {
    ir_builder *b = c->b;
    ir_value mask =
        aten_has(c, "attn_mask") ? aten_operand(c, "attn_mask", dtype_compute(aten_dtype_of(c, "query"))) : NULL;
    attention_operands a =
        read_attention(c, (attention_options){mask, aten_bool(c, "is_causal"), aten_bool(c, "enable_gqa")});
    if (aten_has(c, "dropout_mask")) aten_unsupported(c, "a given dropout mask is for PyTorch's own tests");
    double dropout = aten_float(c, "dropout_p");
    ir_value weights = attention_weights(b, &a);
    if (dropout != 0) weights = nn_dropout(c, weights, dropout);
    ir_value result = dropout == 0 ? attend(c, &a, 0) : ir_matmul(b, weights, repeat_heads(b, a.v, ir_dim(a.q, 1)));
    aten_return_as(c, ir_reshape(b, result, a.shape), a.dtype);
    a.shape.dims[a.shape.rank - 1] = ir_dim(a.k, 2);
    aten_return_as(c, ir_reshape(b, weights, a.shape), a.dtype);
}

/* ---- Gradients ---- */

/* The gradient of the keys or the values, as weights^T x, summed over the heads that share them. It is computed
 * transposed, so that the operand to be copied is x and not the larger `weights`. */
static ir_value key_or_value_gradient(ir_builder *b, ir_value weights, ir_value x, int64_t groups) {
    int64_t queries = ir_dim(x, 1) / max_i64(groups, 1) * ir_dim(x, 2);
    x = ir_reshape(b, x, SHAPE(ir_dim(x, 0), groups, queries, ir_dim(x, 3)));
    weights = ir_reshape(b, weights, SHAPE(ir_dim(x, 0), groups, queries, ir_dim(weights, 3)));
    return ir_transpose(b, ir_matmul(b, ir_transpose(b, x, 2, 3), weights), 2, 3);
}

static void lower_flash_attention_backward(aten_call *c) {
    ir_builder *b = c->b;
    attention_options options = {aten_read(c, "attn_mask"), .causal = aten_bool(c, "is_causal"), .grouped = true};
    attention_operands a = read_attention(c, options);
    ir_value grad = aten_operand(c, "grad_out", a.q->dtype);
    ir_value result = aten_operand(c, "out", a.q->dtype);
    ir_value log_sum_exp = aten_operand(c, "logsumexp", a.q->dtype);
    if (aten_float(c, "dropout_p") != 0) aten_unsupported(c, "this kernel has no dropout");
    nn_require_shape(c, "the query", aten_read(c, "query"), a.q->shape);
    nn_require_shape(c, "the key", aten_read(c, "key"), a.k->shape);
    nn_require_shape(c, "the value", aten_read(c, "value"), a.v->shape);
    nn_require_shape(c, "the gradient", grad, a.shape);
    nn_require_shape(c, "the saved result", result, a.shape);
    if (!nn_require_shape(c, "logsumexp", log_sum_exp, SHAPE(ir_dim(a.q, 0), ir_dim(a.q, 1), ir_dim(a.q, 2)))) return;

    int64_t heads = ir_dim(a.q, 1), groups = ir_dim(a.k, 1);
    ir_value weights = ir_map1(b, MAP_EXP, minus(b, attention_scores(b, &a), ir_unsqueeze(b, log_sum_exp, KEY_AXIS)));
    ir_value grad_weights = ir_matmul(b, grad, ir_transpose(b, repeat_heads(b, a.v, heads), 2, 3));
    ir_value expected = ir_reduce(b, times(b, grad, result), IR_SUM, 1U << KEY_AXIS);
    ir_value grad_products = scaled(b, times(b, weights, minus(b, grad_weights, expected)), a.attrs.scale);
    ir_value gradients[] = {
        ir_matmul(b, grad_products, repeat_heads(b, a.k, heads)),
        key_or_value_gradient(b, grad_products, a.q, groups),
        key_or_value_gradient(b, weights, grad, groups),
    };
    for (size_t i = 0; i < COUNT_OF(gradients); i++) {
        aten_return_ordered(c, ir_cast(b, gradients[i], a.dtype), (axis_order){{0, 2, 1, 3}});
    }
}

#define OPERANDS "Tensor query, Tensor key, Tensor value, "
#define PUBLIC                                                                                           \
    OPERANDS "Tensor? attn_mask=None, float dropout_p=0.0, bool is_causal=False, *, float? scale=None, " \
             "bool enable_gqa=False"
#define BIASED OPERANDS "Tensor? attn_bias, bool compute_log_sumexp, "
#define GPU_OPTIONS "float dropout_p=0.0, bool is_causal=False, bool return_debug_mask=False, *, float? scale=None"

static const aten_row rows[] = {
    {"scaled_dot_product_attention", PUBLIC, lower_attention, 0, ATEN_AUTOCAST_LOWER},
    {"_fused_sdp_choice", PUBLIC, lower_choice, 0, 0},
    {"_scaled_dot_product_flash_attention_for_cpu",
     "Tensor query, Tensor key, Tensor value, float dropout_p=0.0, bool is_causal=False, *, Tensor? attn_mask=None, "
     "float? scale=None",
     lower_flash_attention, 0, 0},
    {"_scaled_dot_product_flash_attention", OPERANDS GPU_OPTIONS, lower_gpu_attention, GPU_FLASH, 0},
    {"_scaled_dot_product_efficient_attention",
     BIASED "float dropout_p=0.0, bool is_causal=False, *, float? scale=None", lower_gpu_attention, GPU_EFFICIENT, 0},
    {"_scaled_dot_product_cudnn_attention", BIASED GPU_OPTIONS, lower_gpu_attention, GPU_CUDNN, 0},
    {"_scaled_dot_product_fused_attention_overrideable", OPERANDS "Tensor? attn_bias=None, " GPU_OPTIONS,
     lower_gpu_attention, GPU_OVERRIDEABLE, 0},
    {"_scaled_dot_product_attention_math _scaled_dot_product_attention_math_for_mps",
     OPERANDS "Tensor? attn_mask=None, float dropout_p=0.0, bool is_causal=False, Tensor? dropout_mask=None, *, "
              "float? scale=None, bool enable_gqa=False",
     lower_attention_math, 0, 0},
    {"_scaled_dot_product_flash_attention_for_cpu_backward",
     "Tensor grad_out, Tensor query, Tensor key, Tensor value, Tensor out, Tensor logsumexp, float dropout_p, "
     "bool is_causal, *, Tensor? attn_mask=None, float? scale=None",
     lower_flash_attention_backward, 0, 0},
};

const aten_family aten_attention_family = {"attention", rows, COUNT_OF(rows)};
