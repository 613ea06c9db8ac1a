/* Operators that give a list of views. */
#include <string.h>

#include "aten/ops/families.h"
#include "aten/ops/view_edit.h"

/* A small file can ask for any number of pieces of an expanded or empty tensor, so their number is limited. */
#define MAX_PIECES ((int64_t)1 << 20)

static bool allow_pieces(aten_call *c, int64_t count) {
    if (count > MAX_PIECES) aten_unsupported(c, "a split into more than %lld pieces", (long long)MAX_PIECES);
    return !ir_failed(c->b);
}

static void return_piece(aten_call *c, const aten_tensor *self, int axis, int64_t start, int64_t end) {
    aten_tensor piece = *self;
    view_slice(c, &piece, axis, start, end, 1);
    aten_return_view(c, &piece);
}

/* The last piece may be short. */
static void return_pieces_of(aten_call *c, const aten_tensor *self, int axis, int64_t length, int64_t count) {
    if (!allow_pieces(c, count)) return;
    for (int64_t i = 0; i < count; i++) return_piece(c, self, axis, i * length, (i + 1) * length);
}

static void lower_split(aten_call *c) {
    const aten_tensor *self = aten_tensor_arg(c, "self");
    int64_t length = aten_int(c, "split_size");
    int axis = view_axis(c, "dim", self);
    int64_t size = view_size(self, axis);
    if (!aten_require(c, length > 0 || (length == 0 && size == 0), "split_size must be positive")) return;
    return_pieces_of(c, self, axis, length, size == 0 || length == 0 ? 1 : ceil_div(size, length));
}

static void lower_chunk(aten_call *c) {
    const aten_tensor *self = aten_tensor_arg(c, "self");
    int64_t chunks = aten_int(c, "chunks");
    int axis = view_axis(c, "dim", self);
    if (!aten_require(c, chunks > 0, "chunks must be positive, but is %lld", (long long)chunks)) return;
    int64_t size = view_size(self, axis);
    int64_t length = ceil_div(size, chunks);
    return_pieces_of(c, self, axis, length, length == 0 ? chunks : ceil_div(size, length));
}

static void lower_split_with_sizes(aten_call *c) {
    const aten_tensor *self = aten_tensor_arg(c, "self");
    aten_ints lengths = aten_int_list(c, "split_size|split_sizes");
    int axis = view_axis(c, "dim", self);
    if (ir_failed(c->b)) return;
    int64_t size = view_size(self, axis), start = 0;
    size_t done = 0;
    for (; done < lengths.count && lengths.items[done] >= 0 && lengths.items[done] <= size - start; done++) {
        return_piece(c, self, axis, start, start + lengths.items[done]);
        start += lengths.items[done];
    }
    aten_require(c, done == lengths.count && start == size,
                 "the sizes must not be negative, and must add up to %lld, the size of dimension %d", (long long)size,
                 axis);
}

static void lower_unbind(aten_call *c) {
    const aten_tensor *self = aten_tensor_arg(c, "self");
    int axis = view_axis(c, "dim", self);
    if (!allow_pieces(c, view_size(self, axis))) return;
    for (int64_t i = 0; i < view_size(self, axis); i++) {
        aten_tensor piece = *self;
        view_advance(c, &piece, axis, i);
        view_remove_axis(&piece, axis);
        aten_return_view(c, &piece);
    }
}

/* ---- NumPy's splits ---- */

/* The first pieces take one more element each, until none is left over. */
static void return_sections(aten_call *c, const aten_tensor *self, int axis, int64_t sections) {
    aten_require(c, sections > 0, "the number of sections must be positive, but is %lld", (long long)sections);
    if (!allow_pieces(c, sections)) return;
    int64_t size = view_size(self, axis), start = 0;
    for (int64_t i = 0; i < sections; i++) {
        int64_t end = start + size / sections + (i < size % sections);
        return_piece(c, self, axis, start, end);
        start = end;
    }
}

static void return_between(aten_call *c, const aten_tensor *self, int axis, aten_ints cuts) {
    if (ir_failed(c->b)) return;
    for (size_t i = 0; i <= cuts.count; i++) {
        return_piece(c, self, axis, i == 0 ? 0 : cuts.items[i - 1], i == cuts.count ? INT64_MAX : cuts.items[i]);
    }
}

static aten_ints demand_cuts(aten_call *c, ir_value cuts) {
    aten_ints none = {NULL, 0};
    aten_require(c, cuts->dtype == KEEL_INT64 && ir_rank(cuts) == 1, "the indices must be a vector of int64");
    if (ir_failed(c->b) || !allow_pieces(c, ir_dim(cuts, 0))) return none;
    int64_t count = ir_dim(cuts, 0);
    int64_t *items = ir_alloc(c->b, (size_t)count, sizeof *items);
    for (int64_t i = 0; items && i < count; i++) {
        scalar cut;
        if (!aten_demand(c, ir_select(c->b, cuts, 0, i), &cut)) return none;
        items[i] = cut.i;
    }
    return items ? (aten_ints){items, (size_t)count} : none;
}

static void lower_tensor_split(aten_call *c) {
    aten_name cuts = "sections|indices|tensor_indices_or_sections";
    const aten_tensor *self = aten_tensor_arg(c, "self");
    int axis = view_axis(c, "dim", self);
    if (aten_arg(c, cuts)->kind == ATEN_LIST) {
        return_between(c, self, axis, aten_int_list(c, cuts));
    } else if (aten_is_tensor(c, cuts) && view_rank(aten_tensor_arg(c, cuts)) > 0) {
        return_between(c, self, axis, demand_cuts(c, aten_read(c, cuts)));
    } else {
        return_sections(c, self, axis, aten_int(c, cuts));
    }
}

enum { SPLIT_VERTICALLY, SPLIT_HORIZONTALLY, SPLIT_BY_DEPTH }; /* each is the axis that it splits */

static void lower_directed_split(aten_call *c) {
    static const int lowest_rank[] = {2, 1, 3};
    aten_name cuts = "sections|indices";
    const aten_tensor *self = aten_tensor_arg(c, "self");
    int needed = lowest_rank[c->variant];
    if (!aten_require(c, view_rank(self) >= needed, "the tensor must have at least %d dimensions", needed)) return;
    int axis = view_rank(self) == 1 ? 0 : c->variant;
    if (aten_arg(c, cuts)->kind == ATEN_LIST) {
        return_between(c, self, axis, aten_int_list(c, cuts));
        return;
    }
    long long sections = aten_int(c, cuts), size = view_size(self, axis);
    aten_require(c, sections > 0 && size % sections == 0, "dimension %d, of size %lld, has no %lld equal sections",
                 axis, size, sections);
    return_sections(c, self, axis, sections);
}

/* ---- Several tensors expanded to one shape ---- */

static void lower_broadcast_tensors(aten_call *c) {
    size_t count = aten_arg(c, "tensors")->count;
    tensor_shape shape = SCALAR_SHAPE;
    for (size_t i = 0; i < count; i++) {
        const aten_tensor *item = view_list_item(c, "tensors", i);
        if (!item) return;
        aten_require(c, shape_broadcast(&shape, &item->layout.shape, &shape), "the shapes do not broadcast");
    }
    for (size_t i = 0; i < count; i++) {
        aten_tensor view = *aten_arg(c, "tensors")->items[i].tensor;
        view_expand(c, &view, &shape);
        aten_return_view(c, &view);
    }
}

/* The grid's shape, with one axis for each tensor in turn. */
static bool measure_grid(aten_call *c, tensor_shape *shape) {
    size_t count = aten_arg(c, "tensors")->count;
    if (count > KEEL_MAX_RANK) aten_unsupported(c, "a grid of more than %d dimensions", KEEL_MAX_RANK);
    if (!aten_require(c, count > 0, "the list of tensors is empty")) return false;
    *shape = SCALAR_SHAPE;
    for (size_t i = 0; i < count; i++) {
        const aten_tensor *item = view_list_item(c, "tensors", i);
        if (!item) return false;
        aten_require(c, view_rank(item) <= 1, "each tensor must have at most one dimension");
        aten_require(c, item->dtype == aten_arg(c, "tensors")->items[0].tensor->dtype,
                     "the tensors must have one dtype");
        shape->dims[shape->rank++] = shape_count(&item->layout.shape);
    }
    return aten_require(c, shape_is_valid(shape), "the grid is too large");
}

static void lower_meshgrid(aten_call *c) {
    const char *indexing = aten_has(c, "indexing?") ? aten_string(c, "indexing?") : "ij";
    bool is_xy = strcmp(indexing, "xy") == 0;
    aten_require(c, is_xy || strcmp(indexing, "ij") == 0, "indexing must be 'ij' or 'xy', but is '%s'", indexing);
    tensor_shape shape;
    if (!measure_grid(c, &shape)) return;
    for (int axis = 0; axis < shape.rank; axis++) {
        aten_tensor view = *aten_arg(c, "tensors")->items[axis].tensor;
        int64_t stride = view_rank(&view) ? view.layout.strides[0] : 1;
        view.layout = (tensor_layout){.shape = shape};
        view.layout.strides[axis] = stride;
        if (is_xy && shape.rank >= 2) view_swap_axes(&view, 0, 1);
        aten_return_view(c, &view);
    }
}

static const aten_row rows[] = {
    {"split.Tensor unsafe_split.Tensor", "Tensor self, SymInt split_size, int dim=0", lower_split, 0, ATEN_VIEW},
    {"split.sizes", "Tensor self, SymInt[] split_size, int dim=0", lower_split_with_sizes, 0, ATEN_VIEW},
    {"split_with_sizes unsafe_split_with_sizes", "Tensor self, SymInt[] split_sizes, int dim=0", lower_split_with_sizes,
     0, ATEN_VIEW},
    {"chunk unsafe_chunk", "Tensor self, int chunks, int dim=0", lower_chunk, 0, ATEN_VIEW},
    {"unbind.int", "Tensor self, int dim=0", lower_unbind, 0, ATEN_VIEW},

    {"tensor_split.sections", "Tensor self, SymInt sections, int dim=0", lower_tensor_split, 0, ATEN_VIEW},
    {"tensor_split.indices", "Tensor self, SymInt[] indices, int dim=0", lower_tensor_split, 0, ATEN_VIEW},
    {"tensor_split.tensor_indices_or_sections", "Tensor self, Tensor tensor_indices_or_sections, int dim=0",
     lower_tensor_split, 0, ATEN_VIEW},
    {"vsplit.int", "Tensor self, int sections", lower_directed_split, SPLIT_VERTICALLY, ATEN_VIEW},
    {"hsplit.int", "Tensor self, int sections", lower_directed_split, SPLIT_HORIZONTALLY, ATEN_VIEW},
    {"dsplit.int", "Tensor self, int sections", lower_directed_split, SPLIT_BY_DEPTH, ATEN_VIEW},
    {"vsplit.array", "Tensor self, int[] indices", lower_directed_split, SPLIT_VERTICALLY, ATEN_VIEW},
    {"hsplit.array", "Tensor self, int[] indices", lower_directed_split, SPLIT_HORIZONTALLY, ATEN_VIEW},
    {"dsplit.array", "Tensor self, int[] indices", lower_directed_split, SPLIT_BY_DEPTH, ATEN_VIEW},

    {"broadcast_tensors", "Tensor[] tensors", lower_broadcast_tensors, 0, ATEN_VIEW},
    {"meshgrid", "Tensor[] tensors", lower_meshgrid, 0, ATEN_VIEW},
    {"meshgrid.indexing", "Tensor[] tensors, *, str indexing", lower_meshgrid, 0, ATEN_VIEW},
};

const aten_family aten_split_family = {"split", rows, COUNT_OF(rows), .takes_complex = true};
