/* Making complex tensors, and the views of their parts and conjugates. */
#include "aten/ops/formula.h"
#include "aten/ops/position.h"
#include "aten/ops/view_edit.h"

enum { REAL_PART, IMAGINARY_PART };

/* The view of the real or the imaginary part of each element. The conjugate and negative bits of z decide its sign. */
static aten_tensor part_view(aten_call *c, const aten_tensor *z, int part) {
    aten_tensor view = *z;
    view.dtype = dtype_real(z->dtype);
    view.is_conjugate = false;
    view.is_negative ^= z->is_conjugate && part == IMAGINARY_PART;
    bool fits = checked_mul(z->offset, 2, &view.offset) && checked_mul(z->shift_unit, 2, &view.shift_unit);
    for (int axis = 0; axis < view_rank(z); axis++) {
        fits &= checked_mul(z->layout.strides[axis], 2, &view.layout.strides[axis]);
    }
    aten_require(c, fits, "a stride overflows");
    view.offset |= part;
    return view;
}

static bool require_complex(aten_call *c, const aten_tensor *z) {
    return aten_require(c, dtype_is_complex(z->dtype), "expected a complex tensor, but got %s",
                        keel_dtype_name(z->dtype));
}

static void lower_part(aten_call *c) {
    const aten_tensor *self = aten_tensor_arg(c, "self");
    if (c->variant == IMAGINARY_PART && !require_complex(c, self)) return;
    aten_tensor view = dtype_is_complex(self->dtype) ? part_view(c, self, c->variant) : *self;
    aten_return_view(c, &view);
}

static void lower_view_as_real(aten_call *c) {
    const aten_tensor *self = aten_tensor_arg(c, "self");
    if (!require_complex(c, self)) return;
    /* PyTorch refuses a view whose conjugate bit is set. But Keel's inputs arrive without that bit. So where PyTorch
     * clears it by conjugating such an input, Keel sets it, and a valid program can reach this case. */
    if (self->is_conjugate) {
        aten_return_copy_for_view(c, self, ir_pairs(c->b, aten_read(c, "self")));
        return;
    }
    aten_tensor view = part_view(c, self, REAL_PART);
    view_insert_axis(c, &view, view_rank(&view), 2, 1);
    aten_return_view(c, &view);
}

static void lower_view_as_complex(aten_call *c) {
    const aten_tensor *self = aten_tensor_arg(c, "self");
    int last = view_rank(self) - 1;
    if (dtype_is_half(self->dtype)) aten_unsupported(c, "the result would be complex32");
    aten_require(c, dtype_is_float(self->dtype), "expected floats, but got %s", keel_dtype_name(self->dtype));
    if (!aten_require(c, last >= 0 && view_size(self, last) == 2, "the last dimension must have size 2")) return;

    aten_tensor view = *self;
    if (view.shift_unit % 2 != 0) position_demand_shift(c, &view);
    bool can_alias = view.layout.strides[last] == 1 && view.offset % 2 == 0;
    view_remove_axis(&view, last);
    for (int axis = 0; axis < last; axis++) {
        can_alias &= view.layout.strides[axis] % 2 == 0 || view_size(&view, axis) == 1;
        view.layout.strides[axis] /= 2;
    }
    view.dtype = dtype_complex(self->dtype);
    view.offset /= 2;
    view.shift_unit /= 2;
    if (can_alias) {
        aten_return_view(c, &view);
    } else {
        aten_return_copy_for_view(c, self, ir_from_pairs(c->b, aten_read(c, "self")));
    }
}

enum { CONJUGATE_BIT, NEGATIVE_BIT };

static void lower_flip_bit(aten_call *c) {
    aten_tensor view = *aten_tensor_arg(c, "self");
    if (c->variant == CONJUGATE_BIT) view_conjugate(&view);
    view.is_negative ^= c->variant == NEGATIVE_BIT;
    aten_return_view(c, &view);
}

/* A copy where `must_copy` says so, and otherwise the argument itself. */
static void return_resolved(aten_call *c, bool must_copy, ir_value (*change)(ir_builder *, ir_value)) {
    const aten_tensor *self = aten_tensor_arg(c, "self");
    if (must_copy) {
        ir_value contents = aten_read(c, "self");
        aten_return_ordered(c, change ? change(c->b, contents) : contents, layout_order(&self->layout));
    } else {
        aten_return_view(c, self);
    }
}

static void lower_resolve(aten_call *c) {
    const aten_tensor *self = aten_tensor_arg(c, "self");
    return_resolved(c, c->variant == CONJUGATE_BIT ? self->is_conjugate : self->is_negative, NULL);
}

/* The variant says whether a real tensor is copied too. */
static void lower_conj_physical(aten_call *c) {
    return_resolved(c, c->variant || dtype_is_complex(aten_tensor_arg(c, "self")->dtype), ir_conjugate);
}

static void lower_conj_in_place(aten_call *c) {
    aten_write(c, "self", ir_conjugate(c->b, aten_read(c, "self")));
    aten_return_view(c, aten_tensor_arg(c, "self"));
}

static void lower_complex(aten_call *c) {
    ir_value real = aten_read(c, "real");
    if (real->dtype == KEEL_FLOAT16) aten_unsupported(c, "the result would be complex32");
    aten_return(c, ir_complex(c->b, real, aten_read(c, "imag")));
}

static void lower_polar(aten_call *c) {
    ir_builder *b = c->b;
    ir_value angle = aten_read(c, "angle"), cosine = ir_map1(b, MAP_COS, angle);
    ir_value direction = ir_complex(b, cosine, ir_map1(b, MAP_SIN, angle));
    aten_return(c, ir_scale_parts(b, direction, aten_read(c, "abs")));
}

#define UNARY "Tensor self"

static const aten_row rows[] = {
    {"complex", "Tensor real, Tensor imag", lower_complex, 0, ATEN_POINTWISE},
    {"polar", "Tensor abs, Tensor angle", lower_polar, 0, ATEN_POINTWISE | ATEN_AUTOCAST_FLOAT32},
    {"real", UNARY, lower_part, REAL_PART, ATEN_VIEW},
    {"imag", UNARY, lower_part, IMAGINARY_PART, ATEN_VIEW},
    {"view_as_real", UNARY, lower_view_as_real, 0, ATEN_VIEW},
    {"view_as_complex", UNARY, lower_view_as_complex, 0, ATEN_VIEW | ATEN_AUTOCAST_FLOAT32},
    {"conj _conj", UNARY, lower_flip_bit, CONJUGATE_BIT, ATEN_VIEW},
    {"_neg_view", UNARY, lower_flip_bit, NEGATIVE_BIT, ATEN_VIEW},
    {"resolve_conj", UNARY, lower_resolve, CONJUGATE_BIT, ATEN_VIEW},
    {"resolve_neg", UNARY, lower_resolve, NEGATIVE_BIT, ATEN_VIEW},
    {"conj_physical", UNARY, lower_conj_physical, false, ATEN_VIEW},
    {"_conj_physical", UNARY, lower_conj_physical, true, 0},
    {"conj_physical_", "Tensor(a!) self", lower_conj_in_place, 0, 0},
};

const aten_family aten_complex_family = {"complex", rows, COUNT_OF(rows), .takes_complex = true};
