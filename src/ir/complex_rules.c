/* The shape rules of complex values, and of the primitives that take them as real pairs. */
#include <inttypes.h>

#include "ir/rules.h"

static keel_status expect_pairs(ir_value x, keel_error *err) {
    REQUIRE(ir_dim(x, -1) == 2, "the last dimension of shape %s must have size 2", SHAPE_OF(x));
    return expect_float(x, err);
}

keel_status check_complex(const ir_node *node, keel_error *err) {
    ir_value first = node->inputs[0];
    REQUIRE(first->dtype == KEEL_FLOAT32 || first->dtype == KEEL_FLOAT64,
            "the parts of a complex number must be float32 or float64, but are %s", keel_dtype_name(first->dtype));
    return node->input_count == 1 ? expect_pairs(first, err) : expect_dtype(node->inputs[1], first->dtype, err);
}

bool ir_is_complex_function(map_opcode opcode) {
    return opcode == MAP_POW || (opcode >= MAP_SQRT && opcode <= MAP_SIGMOID && opcode != MAP_EXP);
}

keel_status check_complex_map(const ir_node *node, keel_error *err) {
    map_opcode opcode = (map_opcode)*node->attrs.index;
    bool is_binary = opcode == MAP_POW || opcode == MAP_MUL;
    REQUIRE((is_binary || ir_is_complex_function(opcode)) && is_binary == (node->inputs[1] != NULL),
            "there is no such complex function");
    KEEL_TRY(expect(node->inputs[0], node->dtype, &node->shape, err));
    if (node->inputs[1]) KEEL_TRY(expect(node->inputs[1], node->dtype, &node->shape, err));
    return expect_pairs(node, err);
}

keel_status check_complex_scan(const ir_node *node, keel_error *err) {
    const ir_axis_attrs *along = node->attrs.along;
    REQUIRE(along->axis >= 0 && along->axis < ir_rank(node) - 1, "cannot scan along dimension %d", along->axis);
    REQUIRE(along->combiner == IR_PRODUCT || along->combiner == IR_LOG_ADD_EXP, "this cannot combine complex numbers");
    KEEL_TRY(expect(node->inputs[0], node->dtype, &node->shape, err));
    return expect_pairs(node, err);
}

bool ir_fft_is_smooth(int64_t length) {
    for (int64_t factor = 2; factor <= IR_FFT_MAX_PRIME && length > 1; factor++) {
        while (length % factor == 0) length /= factor;
    }
    return length == 1;
}

keel_status check_fft(const ir_node *node, keel_error *err) {
    const ir_fft_attrs *fft = node->attrs.fft;
    ir_value real = node->inputs[0], imaginary = node->inputs[1];
    KEEL_TRY(expect_float(real, err));
    KEEL_TRY(expect_axis(real, fft->axis, err));
    REQUIRE((fft->kind == IR_FFT_FROM_REAL) == !imaginary, "only a real signal has no imaginary part");
    if (imaginary) KEEL_TRY(expect(imaginary, real->dtype, &real->shape, err));

    bool gives_pairs = fft->kind != IR_FFT_TO_REAL;
    int64_t given = ir_dim(real, fft->axis), made = ir_dim(node, fft->axis), length = gives_pairs ? given : made;
    REQUIRE(length <= IR_FFT_MAX_LENGTH && ir_fft_is_smooth(length), "one transform cannot have length %" PRId64,
            length);
    bool is_one_sided = (gives_pairs ? made : given) == length / 2 + 1;
    REQUIRE(fft->kind == IR_FFT_TO_REAL ? is_one_sided
                                        : made == given || (fft->kind == IR_FFT_FROM_REAL && is_one_sided),
            "a transform cannot turn %" PRId64 " terms into %" PRId64, given, made);
    REQUIRE(ir_rank(real) + gives_pairs <= KEEL_MAX_RANK, "shape %s has too many dimensions", SHAPE_OF(real));
    tensor_shape shape = real->shape;
    shape.dims[fft->axis] = made;
    if (gives_pairs) shape.dims[shape.rank++] = 2;
    return expect(node, real->dtype, &shape, err);
}
