#include "backends/cpu/vector/folds.h"

static fold_kind kind_of_extreme(keel_dtype dtype) {
    if (dtype_is_float(dtype)) return dtype == KEEL_FLOAT64 ? FOLD_MAX_FLOAT64 : FOLD_MAX_FLOAT32;
    switch (keel_dtype_size(dtype)) {
    case 1: return FOLD_MAX_UINT8;
    case 2: return FOLD_MAX_INT16;
    case 4: return FOLD_MAX_INT32;
    default: return FOLD_MAX_INT64;
    }
}

static uint64_t flip_of_extreme(ir_combiner combiner, keel_dtype dtype) {
    size_t bits = 8 * keel_dtype_size(dtype);
    uint64_t signs = UINT64_MAX / (UINT64_MAX >> (64 - bits)) << (bits - 1);
    if (dtype_is_float(dtype)) return combiner == IR_MIN ? signs : 0;
    bool has_other_sign = bits == 8 ? dtype == KEEL_INT8 : dtype_is_unsigned(dtype);
    return (has_other_sign ? signs : 0) ^ (combiner == IR_MIN ? UINT64_MAX : 0);
}

/* A product of floats is taken in doubles, so that the order of its factors does not decide whether it overflows. */
fold fold_for(ir_combiner combiner, keel_dtype dtype, isa_level isa) {
    fold f = {.dtype = dtype_compute(dtype)};
    fold_kind kind;
    if (combiner == IR_MAX || combiner == IR_MIN) {
        kind = kind_of_extreme(f.dtype);
        f.flip = flip_of_extreme(combiner, f.dtype);
    } else if (!dtype_is_float(dtype)) {
        kind = combiner == IR_SUM ? FOLD_SUM_INT64 : FOLD_PRODUCT_INT64;
        f.dtype = KEEL_INT64;
    } else if (combiner == IR_SUM) {
        kind = dtype == KEEL_FLOAT64 ? FOLD_SUM_FLOAT64 : FOLD_SUM_FLOAT32;
    } else {
        kind = FOLD_PRODUCT_FLOAT64;
        f.dtype = KEEL_FLOAT64;
    }
    f.loops = &ISA_SELECT(fold_table, isa)->kinds[kind];
    f.element_size = (int64_t)keel_dtype_size(f.dtype);
    return f;
}
