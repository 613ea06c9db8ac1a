/* IR_GATHER. The output is filled a line of picks at a time: first their offsets, then their bytes. A pick is a run of
 * elements where the innermost axis is contiguous and not indexed, and one element otherwise. */
#include <inttypes.h>
#include <string.h>

#include "backends/cpu/contraction/packed_table.h"
#include "backends/cpu/vector/kernels.h"
#include "backends/cpu/vector/loop.h"

enum { OUTPUT, SOURCE, FIRST_INDEX };

#define LINE_PICKS 512
#define LINE_BYTES 16384
#define PICKS_AHEAD 4

typedef struct indexed_axis {
    int64_t size, stride;
    tensor_layout indices;
} indexed_axis;

typedef struct gather_params {
    work work; /* of lines */
    ir_axis_attrs attrs;
    int index_count;
    const indexed_axis *indexed;
    const packed_table *packed; /* NULL for a plain source */
    int64_t element_size, pick_bytes, line_chunk;
    loop_axis line;
    loop_nest lines; /* the last axis steps along `line` */
} gather_params;

/* Out of range if it is not below the axis's size. */
static uint64_t resolve(int64_t index, int64_t size, bool wrap) {
    return (uint64_t)(index < 0 && wrap ? index + size : index);
}

/* Sets the source's byte offset for each pick of a line. False if an index is out of range. */
static bool find_offsets(const cpu_call *call, const loop_cursor *at, int64_t count, int64_t *offsets) {
    const gather_params *p = call->params;
    int64_t step = p->line.strides[SOURCE] * p->element_size;
    for (int64_t i = 0; i < count; i++) offsets[i] = i * step;
    for (int k = 0; k < p->index_count; k++) {
        const int64_t *indices = (const int64_t *)call->inputs[1 + k] + at->offsets[FIRST_INDEX + k];
        int64_t index_step = p->line.strides[FIRST_INDEX + k];
        int64_t size = p->indexed[k].size, stride = p->indexed[k].stride * p->element_size;
        bool wrap = p->attrs.wrap;
        for (int64_t i = 0; i < count; i++) {
            uint64_t index = resolve(indices[i * index_step], size, wrap);
            if (index >= (uint64_t)size) return false;
            offsets[i] += (int64_t)index * stride;
        }
    }
    return true;
}

static KEEL_INLINE void pick_each(char *to, const char *from, const int64_t *offsets, int64_t count, int64_t bytes) {
    for (int64_t i = 0; i < count; i++) memcpy(to + i * bytes, from + offsets[i], (size_t)bytes);
}

static void pick_rows(char *to, const char *from, const int64_t *offsets, int64_t count, int64_t bytes) {
    for (int64_t i = 0; i < count; i++) {
        if (i + PICKS_AHEAD < count) __builtin_prefetch(from + offsets[i + PICKS_AHEAD]);
        memcpy(to + i * bytes, from + offsets[i], (size_t)bytes);
    }
}

static void pick(char *to, const char *from, const int64_t *offsets, int64_t count, int64_t bytes) {
    switch (bytes) {
    case 1: pick_each(to, from, offsets, count, 1); break;
    case 2: pick_each(to, from, offsets, count, 2); break;
    case 4: pick_each(to, from, offsets, count, 4); break;
    case 8: pick_each(to, from, offsets, count, 8); break;
    case 12: pick_each(to, from, offsets, count, 12); break;
    case 16: pick_each(to, from, offsets, count, 16); break;
    default: pick_rows(to, from, offsets, count, bytes); break;
    }
}

/* A packed table's offsets are those of its plain form, where rows are `pick_bytes` apart. */
static void pick_packed(const gather_params *p, char *to, const void *table, const int64_t *offsets, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        packed_table_read_row(p->packed, table, offsets[i] / p->pick_bytes, to + i * p->pick_bytes);
    }
}

static bool gather_lines(const cpu_call *call, int64_t begin, int64_t end, void *scratch) {
    const gather_params *p = call->params;
    int64_t *offsets = scratch;
    size_t index_bytes = (size_t)p->index_count * sizeof(int64_t);
    int64_t known_indices[LOOP_MAX_OPERANDS], known_count = 0; /* lines often share their indices */
    loop_cursor at;
    loop_seek(&p->lines, begin, &at);
    for (int64_t line = begin; line < end; line++, loop_next(&p->lines, &at)) {
        int64_t count = loop_chunk_size(&p->lines, &at, p->line.size, p->line_chunk);
        if (count > known_count || memcmp(known_indices, at.offsets + FIRST_INDEX, index_bytes) != 0) {
            if (!find_offsets(call, &at, count, offsets)) return false;
            memcpy(known_indices, at.offsets + FIRST_INDEX, index_bytes);
            known_count = count;
        }
        char *to = (char *)call->output + at.offsets[OUTPUT] * p->element_size;
        if (p->packed) {
            pick_packed(p, to, call->inputs[0], offsets, count);
        } else {
            pick(to, (const char *)call->inputs[0] + at.offsets[SOURCE] * p->element_size, offsets, count,
                 p->pick_bytes);
        }
    }
    return true;
}

/* Names the first bad index in row-major order, whichever one a thread met. */
static keel_status explain_failure(const cpu_call *call) {
    const gather_params *p = call->params;
    axis_order order = order_row_major();
    for (int k = 0; k < p->index_count; k++) {
        const indexed_axis *axis = &p->indexed[k];
        const tensor_layout *layout = &axis->indices;
        loop_nest nest = loop_make(&layout, 1, &order, LOOP_ALL_AXES);
        loop_cursor at;
        loop_seek(&nest, 0, &at);
        for (int64_t left = loop_count(&nest); left > 0; left--, loop_next(&nest, &at)) {
            int64_t index = ((const int64_t *)call->inputs[1 + k])[at.offsets[0]];
            if (resolve(index, axis->size, p->attrs.wrap) < (uint64_t)axis->size) continue;
            return error_set(call->err, KEEL_ERROR_VALUE,
                             "index %" PRId64 " is out of range for dimension %d, which has size %" PRId64, index,
                             p->attrs.axis + k, axis->size);
        }
    }
    return error_set(call->err, KEEL_ERROR_VALUE, "an index changed while it was being read");
}

static keel_status run(const cpu_call *call) { return work_run(call) == KEEL_OK ? KEEL_OK : explain_failure(call); }

/* ---- Planning ---- */

/* The source's order, with the indices' axes in the place of the first indexed one. A table's rows stay rows. */
static bool choose(const cpu_site *site, cpu_wishes *wishes) {
    const tensor_layout *x = &site->inputs[0].layout;
    int axis = site->attrs.along->axis, index_count = site->input_count - 1;
    int index_rank = site->inputs[1].layout.shape.rank;
    if (FIRST_INDEX + index_count > LOOP_MAX_OPERANDS) return false;
    if (site->inputs[0].packable || index_count == x->shape.rank) return true;

    axis_order order = layout_order(x);
    int position = 0;
    for (int i = 0; i < x->shape.rank; i++) {
        int a = order.axes[i];
        if (a < axis) wishes->output_order.axes[position++] = (uint8_t)a;
        for (int j = 0; a == axis && j < index_rank; j++) wishes->output_order.axes[position++] = (uint8_t)(axis + j);
        if (a >= axis + index_count) wishes->output_order.axes[position++] = (uint8_t)(a - index_count + index_rank);
    }
    return true;
}

/* The loops over the output. The source does not move along the indices' axes, nor they along the others. */
static loop_nest output_loops(const cpu_site *site) {
    const tensor_layout *output = &site->output.layout, *x = &site->inputs[0].layout;
    int axis = site->attrs.along->axis, index_count = site->input_count - 1;
    int index_rank = site->inputs[1].layout.shape.rank;
    axis_order order = layout_order(output);
    loop_nest nest = {.operands = FIRST_INDEX + index_count};
    for (int i = 0; i < output->shape.rank; i++) {
        int a = order.axes[i];
        loop_axis loop = {output->shape.dims[a], {output->strides[a]}};
        if (a < axis || a >= axis + index_rank) {
            loop.strides[SOURCE] = x->strides[a < axis ? a : a - index_rank + index_count];
        } else {
            for (int k = 0; k < index_count; k++) {
                loop.strides[FIRST_INDEX + k] = site->inputs[1 + k].layout.strides[a - axis];
            }
        }
        loop_push(&nest, &loop);
    }
    return nest;
}

static bool is_plain_run(const loop_axis *axis, int index_count) {
    for (int k = 0; k < index_count; k++) {
        if (axis->strides[FIRST_INDEX + k] != 0) return false;
    }
    return axis->strides[SOURCE] == 1;
}

static bool finds_table(const cpu_site *site, const ir_packing *packing, packed_table *out) {
    const cpu_operand *x = &site->inputs[0];
    return site->input_count == 2 && site->attrs.along->axis == 0 && layout_is_dense(&x->layout, NULL) &&
           packed_table_of(packing, x->dtype, &x->layout, out);
}

static bool reads_packing(const cpu_site *site, int input, const ir_packing *packing) {
    packed_table table;
    return input == 0 && finds_table(site, packing, &table);
}

static bool prepare(const cpu_site *site, region *memory, cpu_prepared *out) {
    gather_params *p = REGION_NEW(memory, gather_params, 1);
    indexed_axis *indexed = REGION_NEW(memory, indexed_axis, (size_t)site->input_count - 1);
    if (!p || !indexed) return false;
    const tensor_layout *x = &site->inputs[0].layout;
    p->attrs = *site->attrs.along;
    p->index_count = site->input_count - 1;
    p->indexed = indexed;
    for (int k = 0; k < p->index_count; k++) {
        int axis = p->attrs.axis + k;
        indexed[k] = (indexed_axis){x->shape.dims[axis], x->strides[axis], site->inputs[1 + k].layout};
    }

    packed_table table;
    if (site->inputs[0].packing.packer && finds_table(site, &site->inputs[0].packing, &table)) {
        p->packed = region_copy(memory, &table, sizeof table);
        if (!p->packed) return false;
    }

    p->lines = output_loops(site);
    p->pick_bytes = p->element_size = (int64_t)keel_dtype_size(site->output.dtype);
    loop_axis innermost = loop_innermost(&p->lines);
    if (is_plain_run(&innermost, p->index_count)) p->pick_bytes *= loop_pop(&p->lines).size;
    double cost = (double)loop_count(&p->lines) * (8 + (double)p->pick_bytes / 2);
    p->line = loop_pop(&p->lines);
    p->line_chunk = min_i64(min_i64(p->line.size, LINE_PICKS), max_i64(LINE_BYTES / p->pick_bytes, 4 * PICKS_AHEAD));
    loop_push_chunks(&p->lines, &p->line, p->line_chunk);
    size_t scratch_bytes = (size_t)p->line_chunk * sizeof(int64_t);
    p->work = work_make(gather_lines, loop_count(&p->lines), CYCLES_PER_ADDITION * cost, scratch_bytes, site->threads);
    return work_publish(&p->work, out);
}

const cpu_kernel vector_gather_kernel = {"gather", IR_GATHER, choose, prepare, run, reads_packing};
