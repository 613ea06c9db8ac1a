/* The IR: a functional graph of a few primitives over tensors of concrete shape. A value has no layout; that is the
 * back end's choice. A node with one result stands for that value. A node with several results has the type bool [0],
 * and only IR_RESULT nodes may read it. A graph is used by one thread at a time.
 *
 * Each primitive is described as "(inputs) -> result". One that "widens" gives float32 from floating inputs that may
 * each be float16, bfloat16 or float32. Otherwise its floating inputs have the result's dtype, which is never a half
 * type. There is one exception: after pass_absorb_casts, scans, softmax, norms, pools and moments may read halves, and
 * all of these but moments may write them. They still compute in float32. */
#ifndef KEEL_IR_IR_H
#define KEEL_IR_IR_H

#include "base/region.h"
#include "base/shape.h"
#include "base/text.h"
#include "ir/constant.h"
#include "ir/map.h"

typedef enum ir_op {
    /* A dense row-major buffer given to each run. */
    IR_INPUT,
    /* All of an ir_constant, dense and row-major. */
    IR_CONSTANT,

    /* Views of (x). */
    IR_RESHAPE,   /* the same elements in the same row-major order */
    IR_PERMUTE,   /* axis i of the result is axis order.axes[i] of x */
    IR_SLICE,     /* element i of an axis is x's start + i * step, with step >= 1 */
    IR_BROADCAST, /* the same rank; axes of size 1 are repeated */
    IR_STRIDED,   /* as_strided over x's elements in row-major order: the last resort */

    /* (x) -> the bytes of x, in row-major order, as another dtype and shape. */
    IR_BITCAST,
    /* (inputs of the result's shape...) -> `program` at each element. */
    IR_MAP,
    /* () -> int64 [n], counting from 0. */
    IR_IOTA,
    /* (int64 [2] key) -> independent draws: float32 or float64 in [0, 1), or int64 with all bits random. They depend
     * only on the key, the stream and the element's row-major position. */
    IR_RANDOM,
    /* (parts...) -> joined along an axis. */
    IR_CONCAT,
    /* (x, part) -> x with a slice of part's shape replaced by part. */
    IR_UPDATE,
    /* (x, indices...) -> the k indices, int64 and of one shape, pick from k adjacent axes of x. That shape takes the
     * place of those axes. An index out of range fails the run. */
    IR_GATHER,
    /* (x, updates, indices...) -> x with each update combined into the element that IR_GATHER would read for it, in
     * row-major order. An index out of range fails the run. */
    IR_SCATTER,
    /* (x) -> x combined over some axes, which stay with size 1. An empty reduction gives the identity. After
     * pass_fuse_reductions it may have a map's `program` and inputs, and then reduces that map's result. */
    IR_REDUCE,
    /* (float32 or float64 x) -> [2, n], of that dtype or float64: the means and the biased variances over some axes,
     * for the other axes in row-major order. x is not empty. Equal elements have a variance of exactly 0. */
    IR_MOMENTS,
    /* (x) -> int64 position of the first maximum or minimum along an axis, which stays with size 1. NaN wins. */
    IR_ARG_REDUCE,
    /* (x) -> the inclusive running combination along an axis. */
    IR_SCAN,
    /* (x) -> int64 positions of the first k elements of a stable sort along an axis. NaN sorts as the largest. */
    IR_ARGSORT,
    /* (x, int64 ranks of the result's shape) -> int64 positions of the elements that have those ranks in such a sort,
     * in rising order. A rank out of range is clamped. */
    IR_ARGSELECT,
    /* (x [n]) -> int64 [n]: how many distinct values are below each element. Each NaN is above all that precede it. */
    IR_DENSE_RANK,
    /* (sorted [R, L], values [R, n]) -> int64 [R, n]: where each value would be inserted in its row. It visits the
     * elements that PyTorch's binary search does, so the two agree on NaN and on unsorted rows too. */
    IR_SEARCH,
    /* (bool x) -> int64 [n, rank of x]: the coordinates of the first n true elements, and then -1s. */
    IR_NONZERO,
    /* (x, windows, weights, the same for the next axis or NULLs) -> x with a weighted sum of some neighbours in each
     * place along those axes. See ir/sampling.h. */
    IR_RESAMPLE,
    /* (floating x [N, C, spatial...], positions [N, P] in pixels for each of 2 or 3 spatial axes) -> [N, C, P], as
     * ir/sampling.h says. Positions have dtype_compute of x's dtype. A pixel outside x is 0. In an image, but not in a
     * volume, an interpolated position that is not finite gives NaN. */
    IR_GRID_SAMPLE,

    /* (a [batch..., M, K], b [batch..., K, N], epilogue) -> [batch..., M, N]. Widens. Integers wrap; no bool. */
    IR_MATMUL,
    /* (x [N, C, spatial...], weight in PyTorch's axes, epilogue) -> [N, O, spatial...]. Widens. Integers wrap. */
    IR_CONV,
    /* (x [N, C, spatial...]) -> [N, C, spatial...] */
    IR_POOL,
    /* (x) -> softmax or log-softmax along an axis. A row of only -inf gives NaN. float32 or float64. */
    IR_SOFTMAX,
    /* (x, weight or NULL, bias or NULL, both of x's shape) -> x normalised over its trailing axes. Widens. */
    IR_NORM,
    /* (q [B, H, L, D], k [B, G, S, D], v [B, G, S, E], mask [B, H, L, S] or NULL) -> [B, H, L, E]. G divides H. The
     * mask is bool, where true attends, or is added to the scores. A row with every score -inf gives zeros. Widens. */
    IR_ATTENTION,
    /* (table [R, D], int64 indices [n], int64 bounds [bags + 1], weights [n] or NULL) -> [bags, D]. Bag i holds
     * indices[bounds[i]:bounds[i + 1]], and an empty one gives zeros. A bad index or bound fails the run. Widens.
     * pass_quantize may set a fifth input, the scales. The table then holds unrotated codes, as for IR_DEQUANTIZE. */
    IR_EMBEDDING_BAG,
    /* One recurrent layer, with the inputs that are listed below, over T >= 1 steps and in D directions ->
     * the hidden state after each step [T, B, D * P], the last ones [D, B, P] and, for an LSTM, the last cell states
     * [D, B, H]. float32 or float64; only the two weights widen. */
    IR_RECURRENT,
    /* A factorisation or a solve for each matrix of a batch: one of the routines in ir/linalg.h. */
    IR_LINALG,

    /* (codes [R, ...], bfloat16 scales [R, groups]) -> float32 [R, K], laid out as ir/quantization.h says. The codes
     * are padded to whole groups. The user asked Keel to quantise such a weight, so a product with it may also round
     * its other operand. With no scales: (nibbles [R, K / 2]) -> their values, as int8 [R, K]. */
    IR_DEQUANTIZE,
    /* (float32 or float64 boxes [n, 4], each x1, y1, x2, y2) -> int64 [n]: the positions of the boxes that are kept,
     * and then -1s. A box is dropped if its intersection over union with an earlier, kept one is above the threshold.
     */
    IR_NMS,
    /* (float32 or float64 x [N, C, H, W], rois [K, 5]) -> [K, C', h, w]: each box, cut into h by w bins, pooled over x.
     * A row of `rois` is a batch index and a box, and widens. A bad index or too many samples fail the run. */
    IR_ROI_POOL,

    /* "Pairs" are float32 or float64, with the two parts of a complex number along a last axis of size 2. */

    /* (real part, imaginary part) or (pairs) -> a complex value. It is never in a graph: see ir/complex.h. */
    IR_COMPLEX,
    /* (pairs, pairs of the exponent or NULL) -> pairs: an opcode of ir_is_complex_function at each element.
     * pass_recognize may also make one with the opcode MAP_MUL and two inputs, which has no reference kernel. */
    IR_COMPLEX_MAP,
    /* (pairs) -> pairs: IR_SCAN with IR_PRODUCT or IR_LOG_ADD_EXP. */
    IR_COMPLEX_SCAN,
    /* (real part, imaginary part or NULL) -> the discrete Fourier transform along an axis, as pairs unless it is real.
     * Its length is at most IR_FFT_MAX_LENGTH and passes ir_fft_is_smooth. ir_fft builds any other from these. */
    IR_FFT,
    /* (x [N, C, spatial...], codes [O, C / groups, spatial...], the inputs that are listed below) -> [N, O,
     * spatial...]. It is a convolution that is not transposed. With no spatial axes, it is a linear layer. Only
     * pass_quantize makes it. */
    IR_QUANTIZED_PRODUCT,
    /* (x [M, K], weights [G, K, N], int64 ends [G], scales or NULL) -> [M, N]. Row i is multiplied by the matrix of the
     * first group whose end is above i, and gives zeros if there is none. Widens. See ir/grouped_matmul.h. */
    IR_GROUPED_MATMUL,

    /* (tensors...) -> the results of a user's operator, or of a part of its call: see ir/call.h. */
    IR_CALL,

    /* (a node with several results) -> one of them. A graph has at most one such node for each. */
    IR_RESULT,
    /* (bool x) -> bool [0]. Fails the run unless every element is true. It is never dead. An int32 x holds status
     * codes, which must be 0: in the message, "{code}" then stands for the first that is not, and "{index}" for its
     * position. */
    IR_ASSERT,
    IR_OP_COUNT
} ir_op;

/* The inputs of IR_MATMUL and IR_CONV. The last four and the node's `program` are the epilogue. Only the fusion passes
 * set them, and only on float32 results. The node then computes program((result + bias) * scale + shift + residual),
 * where each step rounds as a map would. Bias, scale and shift have one element per column of a matmul or channel of a
 * convolution. Each part may be absent. */
enum {
    IR_LEFT,
    IR_RIGHT,
    IR_EPILOGUE_BIAS,
    IR_EPILOGUE_SCALE,
    IR_EPILOGUE_SHIFT,
    IR_EPILOGUE_RESIDUAL,
    IR_EPILOGUE_END
};

/* The inputs of IR_QUANTIZED_PRODUCT after the epilogue's. A value is (code - zero) * scale, and an absent zero is 0.
 *
 * The codes are as in ir/quantization.h. Unless the convolution is depthwise, they have zeros after their C / groups
 * channels, up to a whole group of scales and a whole four bytes. Only a linear layer may have nibbles, zeros on the
 * right, several groups of scales or a float32 x.
 *
 * Products of integers are summed exactly over each group, and then scaled. With no scales the result is int32, and is
 * the sum itself. Otherwise it is float32, or codes if the attributes have a `rounding`. */
enum {
    IR_LEFT_SCALE = IR_EPILOGUE_END, /* float32 [1], or [N] for a linear layer; with an int8 or uint8 x */
    IR_LEFT_ZERO,                    /* the same shape. Outside x's range it fails the run, if its scale is finite */
    IR_RIGHT_SCALES,                 /* [O, groups of scales], float32 or a half type */
    IR_RIGHT_ZEROS,                  /* bfloat16, of the scales' shape: whole numbers from -128 to 127 */
    IR_QUANTIZED_INPUTS
};

/* The inputs of one direction of IR_RECURRENT, for a cell of G gates and width H. Those of a second direction follow,
 * and it runs from the last step to the first. They are all absent, or have the shapes of the first one's. */
enum {
    IR_FROM_INPUT,    /* [T, B, G * H]: the input's share of the gates, in PyTorch's order */
    IR_HIDDEN,        /* [B, P]: the state before the first step. P is H unless there is a projection */
    IR_HIDDEN_WEIGHT, /* [P, G * H] */
    IR_HIDDEN_BIAS,   /* [G * H], or absent */
    IR_CELL_STATE,    /* [B, H], for an LSTM alone */
    IR_PROJECTION,    /* [H, P], or absent; for an LSTM alone */
    IR_DIRECTION_INPUTS
};

typedef enum ir_cell { IR_CELL_TANH, IR_CELL_RELU, IR_CELL_GRU, IR_CELL_LSTM } ir_cell;

static inline int ir_gate_count(ir_cell cell) { return cell == IR_CELL_LSTM ? 4 : cell == IR_CELL_GRU ? 3 : 1; }

/* MAX and MIN propagate NaN. REPLACE is for IR_SCATTER alone, and LOG_ADD_EXP for IR_SCAN on floats. */
typedef enum ir_combiner { IR_SUM, IR_PRODUCT, IR_MAX, IR_MIN, IR_REPLACE, IR_LOG_ADD_EXP } ir_combiner;

/* Attributes are hashed as bytes, so they have no padding, and what is unused is zero. */

typedef struct ir_slice_attrs {
    int64_t starts[KEEL_MAX_RANK], steps[KEEL_MAX_RANK];
} ir_slice_attrs;

typedef struct ir_strided_attrs {
    int64_t offset, strides[KEEL_MAX_RANK];
} ir_strided_attrs;

/* The attributes of the primitives that work along an axis. A field's comment lists the primitives that read it. */
typedef struct ir_axis_attrs {
    int32_t axis;         /* IR_GATHER, IR_SCATTER, IR_RESAMPLE: the first that is indexed */
    uint32_t axes;        /* IR_REDUCE, IR_MOMENTS: a bit for each */
    uint32_t iotas;       /* IR_GATHER, IR_SCATTER: bit i promises that index i counts from 0 along its own axis i */
    ir_combiner combiner; /* IR_SCATTER, IR_REDUCE, IR_ARG_REDUCE, IR_SCAN */
    int32_t wrap;         /* IR_GATHER, IR_SCATTER: a negative index counts from the end, instead of failing */
    int32_t descending;   /* IR_ARGSORT */
    int32_t is_topk;      /* IR_ARGSORT: ties may go in any order, and on the CPU go as torch.topk has them */
    int32_t log;          /* IR_SOFTMAX */
} ir_axis_attrs;

#define IR_MAX_SPATIAL 3

/* Window i of an axis starts at i * stride - padding. The result's shape says how many windows there are. */
typedef struct ir_window {
    int64_t stride[IR_MAX_SPATIAL], dilation[IR_MAX_SPATIAL], padding[IR_MAX_SPATIAL];
} ir_window;

/* Elements outside x are zeros. When transposed, x's elements are the windows, and they lie over the result. */
typedef struct ir_conv_attrs {
    ir_window window;
    int64_t groups, transposed;
} ir_conv_attrs;

typedef enum ir_pool_kind {
    IR_POOL_MAX,    /* propagates NaN */
    IR_POOL_ARGMAX, /* int64 row-major position within the spatial axes, chosen as max_pool2d_with_indices does */
    IR_POOL_SUM,
    IR_POOL_MEAN,       /* over the elements inside x */
    IR_POOL_MEAN_PADDED /* counts the padding too, but not what lies beyond it */
} ir_pool_kind;

typedef struct ir_pool_attrs {
    ir_window window;
    int64_t size[IR_MAX_SPATIAL];
    ir_pool_kind kind;
    int32_t adaptive; /* window i is [floor(i * in / out), ceil((i + 1) * in / out)); `window` and `size` are zero */
} ir_pool_attrs;

typedef struct ir_norm_attrs {
    double epsilon;
    int32_t first_axis;
    int32_t centered; /* subtracts the mean, as layer norm does and RMS norm does not */
} ir_norm_attrs;

typedef struct ir_attention_attrs {
    double scale;
    int64_t causal; /* query i sees only keys 0 to i */

    /* pass_recognize sets these for softmax(scores) @ v as a model wrote it out. As in those steps, a row of only -inf
     * gives NaN, a value is read even if its weight is 0, and a bool mask replaces a score by `hidden_score`. */
    int64_t is_literal;
    double hidden_score;
} ir_attention_attrs;

typedef enum ir_bag_mode {
    IR_BAG_SUM,
    IR_BAG_MEAN,
    IR_BAG_MAX,
    IR_BAG_ARGMAX /* int64: the table row that gave each maximum */
} ir_bag_mode;

typedef struct ir_bag_attrs {
    int64_t mode;        /* ir_bag_mode */
    int64_t padding_row; /* left out of its bag; -1 is none */
} ir_bag_attrs;

typedef struct ir_dequantize_attrs {
    int64_t is_rotated;
} ir_dequantize_attrs;

typedef enum ir_fft_kind {
    IR_FFT_FORWARD,
    IR_FFT_INVERSE,
    IR_FFT_FROM_REAL, /* forward, with no imaginary part, and gives all n terms or the first n / 2 + 1 */
    IR_FFT_TO_REAL    /* inverse, from the first n / 2 + 1 terms of a real signal's transform */
} ir_fft_kind;

typedef struct ir_fft_attrs {
    double scale;
    int32_t axis;
    ir_fft_kind kind;
} ir_fft_attrs;

#define IR_FFT_MAX_LENGTH 4096
#define IR_FFT_MAX_PRIME 61

/* Whether a length is positive, and has no prime factor above IR_FFT_MAX_PRIME. */
bool ir_fft_is_smooth(int64_t length);

bool ir_is_complex_function(map_opcode opcode);
/* From a float to its code: clamp(round(x * reciprocal) + zero, low, high), where NaN gives 0. */
typedef struct ir_rounding {
    float reciprocal, zero, low, high;
} ir_rounding;

typedef struct ir_quantized_attrs {
    ir_conv_attrs conv;
    int32_t rounds_left;                 /* each group of a float32 x first becomes codes from -127 to 127 */
    int32_t is_rotated;                  /* the weight is rotated, so x is rotated too before it is rounded */
    float residual_scale, residual_zero; /* for a residual of int8 or uint8 */
    ir_rounding rounding;                /* for a result of int8 or uint8; it comes after the program */
} ir_quantized_attrs;

typedef union ir_attrs {
    const void *bytes;
    const int64_t *index;                  /* IR_INPUT: its number. IR_RANDOM: the stream. IR_RESULT: which.
  IR_COMPLEX_MAP: the opcode. IR_SEARCH: 1 to go after equal elements */
    ir_constant *const *constant;          /* IR_CONSTANT */
    const axis_order *order;               /* IR_PERMUTE */
    const ir_slice_attrs *slice;           /* IR_SLICE, IR_UPDATE */
    const ir_strided_attrs *strided;       /* IR_STRIDED */
    const ir_axis_attrs *along;            /* IR_CONCAT, IR_GATHER to IR_ARGSELECT, IR_RESAMPLE, IR_SOFTMAX,
            IR_COMPLEX_SCAN */
    const ir_conv_attrs *conv;             /* IR_CONV */
    const ir_pool_attrs *pool;             /* IR_POOL */
    const ir_norm_attrs *norm;             /* IR_NORM */
    const ir_attention_attrs *attention;   /* IR_ATTENTION */
    const ir_bag_attrs *bag;               /* IR_EMBEDDING_BAG */
    const ir_cell *cell;                   /* IR_RECURRENT */
    const ir_dequantize_attrs *dequantize; /* IR_DEQUANTIZE, IR_GROUPED_MATMUL */
    const double *threshold;               /* IR_NMS */
    const struct ir_roi_attrs *roi;        /* IR_ROI_POOL: see ir/detection.h */
    const struct ir_grid_attrs *grid;      /* IR_GRID_SAMPLE: see ir/sampling.h */
    const ir_fft_attrs *fft;               /* IR_FFT */
    const ir_quantized_attrs *quantized;   /* IR_QUANTIZED_PRODUCT, for which `conv` is valid too */
    const struct ir_linalg_attrs *linalg;  /* IR_LINALG */
    const struct ir_call_attrs *call;      /* IR_CALL */
    const char *message;                   /* IR_ASSERT */
} ir_attrs;

/* Where a node came from, for errors and profiles. No text is NULL. It outlives every graph and plan that cites it. */
typedef struct ir_origin {
    const char *operator_name; /* "aten.linear.default" */
    const char *node_name;     /* "linear_3", or "" */
    const char *module_path;   /* "encoder.layer.0.output.dense", or "" */
} ir_origin;

typedef const struct ir_node *ir_value;

typedef struct ir_node {
    ir_op op;
    keel_dtype dtype;
    tensor_shape shape;
    const ir_value *inputs; /* an optional input that is absent is NULL */
    int input_count;
    int id; /* its position in the graph */
    ir_attrs attrs;
    size_t attrs_size;
    map_program program;
    const ir_origin *origin; /* may be NULL */
} ir_node;

typedef struct ir_type {
    keel_dtype dtype;
    tensor_shape shape;
} ir_type;

/* What a pass or a back end may know of a primitive without knowing which it is. */
typedef enum ir_trait {
    IR_IS_VIEW = 1 << 0,         /* it only picks elements of its one input */
    IR_UPDATES = 1 << 1,         /* it is its first input with some elements changed, so it can work in place */
    IR_CAN_FAIL = 1 << 2,        /* some data makes it fail a run */
    IR_HAS_EFFECT = 1 << 3,      /* it is never dead, and never folded */
    IR_RUNS_WHEN_EMPTY = 1 << 4, /* it has work to do even if it has no elements */
} ir_trait;

#define IR_ANY_INPUTS INT32_MAX

typedef struct ir_primitive {
    const char *name;
    int required_inputs; /* these come first, and are never NULL */
    int inputs;          /* with the optional ones; or IR_ANY_INPUTS, and then none is optional */

    /* The rule for shapes and dtypes. It sees a node whose own dtype, shape and number of inputs are valid. */
    keel_status (*check)(const ir_node *node, keel_error *err);
    unsigned traits;

    /* For a primitive with several results: gives the type of one of them, or returns false past the last. */
    bool (*result_type)(const ir_node *node, int64_t index, ir_type *out);
} ir_primitive;

extern const ir_primitive ir_primitives[IR_OP_COUNT];

#define IR_NO_INPUT (-1)

/* A value that a run delivers, dense and row-major: into the next output buffer, or over one of its inputs. */
typedef struct ir_result {
    ir_value value;
    int overwrites;  /* the number of an input with the same dtype and shape, or IR_NO_INPUT */
    bool is_scratch; /* that input is dropped if the run fails, so its old contents need not be saved */
} ir_result;

typedef struct ir_graph {
    region memory;   /* owns the nodes, and all that they point to but constants and origins */
    ir_value *nodes; /* each after its inputs */
    size_t node_count, node_capacity;
    ir_result *results;
    size_t result_count, result_capacity;
    int input_count; /* a run's inputs; some may have no node */
} ir_graph;

/* Allocates nothing. A graph may be moved by assignment. */
ir_graph ir_graph_make(heap *memory);
void ir_graph_free(ir_graph *graph);

static inline const char *ir_op_name(ir_op op) { return ir_primitives[op].name; }
static inline bool ir_has_trait(ir_op op, ir_trait trait) { return ir_primitives[op].traits & trait; }
static inline bool ir_is_view(ir_op op) { return ir_has_trait(op, IR_IS_VIEW); }
static inline bool ir_is_contraction(ir_op op) {
    return op == IR_MATMUL || op == IR_CONV || op == IR_QUANTIZED_PRODUCT;
}
static inline bool ir_has_several_results(ir_op op) { return ir_primitives[op].result_type != NULL; }

static inline int ir_rank(ir_value x) { return x->shape.rank; }
static inline int64_t ir_count(ir_value x) { return shape_count(&x->shape); }
static inline size_t ir_bytes(ir_value x) { return (size_t)ir_count(x) * keel_dtype_size(x->dtype); }

/* The size of an axis, where a negative one counts from the end. An axis that x lacks has size 1. */
static inline int64_t ir_dim(ir_value x, int axis) {
    if (axis < 0) axis += x->shape.rank;
    return axis >= 0 && axis < x->shape.rank ? x->shape.dims[axis] : 1;
}

static inline int ir_direction_count(ir_value recurrent) { return recurrent->inputs[IR_DIRECTION_INPUTS] ? 2 : 1; }

/* The value behind any chain of views. */
static inline ir_value ir_view_base(ir_value x) {
    while (ir_is_view(x->op)) x = x->inputs[0];
    return x;
}

/* The result of combining no elements. */
scalar ir_identity(ir_combiner combiner, keel_dtype dtype);

/* Whether some data can make this node fail a run. */
bool ir_can_fail(const ir_node *node);

/* Hashes a node's value. `earlier` has the hashes of the graph's earlier nodes, by id. */
hash128 ir_hash(const ir_node *node, const hash128 *earlier);

/* Checks one node against its primitive's rules. A kernel can trust a node that passes. Fails with KEEL_ERROR_INPUT. */
KEEL_MUST_CHECK keel_status ir_check_node(const ir_node *node, keel_error *err);

/* Checks every node, their order and the results. Fails with KEEL_ERROR_INTERNAL. */
KEEL_MUST_CHECK keel_status ir_verify(const ir_graph *graph, keel_error *err);

/* Appends the graph as text, one node to a line. */
void ir_print(const ir_graph *graph, text *out);

/* Puts "<operator> (node <name>, in <module>): " before the message, and returns its status. `origin` may be NULL. */
keel_status ir_blame(const ir_origin *origin, keel_error *err);

#endif
