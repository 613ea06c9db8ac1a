/* IR_CONV, as one matrix product for each sample and group: weights [output channels, taps * input channels] times
 * patches [taps * input channels, output positions]. Patches are gathered a tile at a time. */
#include "backends/cpu/reference/product.h"
#include "backends/cpu/reference/spatial.h"

#define OUTSIDE (-1)

typedef struct reference_conv_params {
    reference_product product;
    spatial_axis axes[IR_MAX_SPATIAL];
    int64_t groups, channels; /* of the input, in each group */
    bool transposed;
    sequence samples, input_channels; /* of the input */
    sequence filter;                  /* the weights of one output channel, with the input channels innermost */
    int64_t group_stride, filter_stride;
    sequence planes, plane; /* of the output */
} reference_conv_params;

static void load_weights(const cpu_call *call, const reference_tile *t, scalar *out) {
    const reference_conv_params *p = call->params;
    for (int64_t i = 0; i < t->rows.count; i++) {
        int64_t offset = t->batch % p->groups * p->group_stride + (t->rows.first + i) * p->filter_stride;
        const char *filter = (const char *)call->inputs[IR_RIGHT] + offset * p->filter.element_size;
        sequence_load(&p->filter, filter, t->depth.first, t->depth.count, out + i * TILE_SIZE);
    }
}

/* The input position that one tap brings to an output position, along one axis. */
static int64_t source_position(const spatial_axis *axis, bool transposed, int64_t position, int64_t tap) {
    int64_t shift = tap * axis->dilation - axis->padding;
    if (transposed && (position - shift) % axis->stride != 0) return OUTSIDE;
    int64_t source = transposed ? (position - shift) / axis->stride : position * axis->stride + shift;
    return source >= 0 && source < axis->input_size ? source : OUTSIDE;
}

/* For each output position, the offset within an input channel of the element under one tap. */
static void find_sources(const reference_conv_params *p, index_range positions, int64_t tap, int64_t *offsets) {
    int64_t taps[IR_MAX_SPATIAL];
    int64_t position[IR_MAX_SPATIAL];
    for (int a = IR_MAX_SPATIAL - 1; a >= 0; a--) {
        taps[a] = tap % p->axes[a].taps;
        tap /= p->axes[a].taps;
        position[a] = positions.first % p->axes[a].output_size;
        positions.first /= p->axes[a].output_size;
    }
    for (int64_t i = 0; i < positions.count; i++) {
        offsets[i] = 0;
        for (int a = 0; a < IR_MAX_SPATIAL && offsets[i] != OUTSIDE; a++) {
            int64_t source = source_position(&p->axes[a], p->transposed, position[a], taps[a]);
            offsets[i] = source == OUTSIDE ? OUTSIDE : offsets[i] + source * p->axes[a].input_stride;
        }
        for (int a = IR_MAX_SPATIAL - 1; a >= 0 && ++position[a] == p->axes[a].output_size; a--) position[a] = 0;
    }
}

/* Loads some input channels at one offset into a column of a tile. */
static void load_column(const cpu_call *call, int64_t batch, index_range channels, int64_t offset, scalar *column) {
    const reference_conv_params *p = call->params;
    if (offset == OUTSIDE) {
        for (int64_t i = 0; i < channels.count; i++) column[i * TILE_SIZE] = (scalar){0};
        return;
    }
    const char *sample = sequence_source(&p->samples, call->inputs[IR_LEFT], batch / p->groups);
    scalar values[TILE_SIZE];
    sequence_load(&p->input_channels, sample + offset * p->samples.element_size,
                  batch % p->groups * p->channels + channels.first, channels.count, values);
    for (int64_t i = 0; i < channels.count; i++) column[i * TILE_SIZE] = values[i];
}

static void load_patches(const cpu_call *call, const reference_tile *t, scalar *out) {
    const reference_conv_params *p = call->params;
    int64_t offsets[TILE_SIZE];
    for (int64_t k = 0; k < t->depth.count;) {
        index_range channels = {.first = (t->depth.first + k) % p->channels};
        channels.count = min_i64(p->channels - channels.first, t->depth.count - k);
        find_sources(p, t->columns, (t->depth.first + k) / p->channels, offsets);
        for (int64_t j = 0; j < t->columns.count; j++) {
            load_column(call, t->batch, channels, offsets[j], out + k * TILE_SIZE + j);
        }
        k += channels.count;
    }
}

static void store(const cpu_call *call, const reference_tile *t, const scalar *results) {
    const reference_conv_params *p = call->params;
    for (int64_t i = 0; i < t->rows.count; i++) {
        void *plane = sequence_target(&p->planes, call->output, t->batch * p->product.rows + t->rows.first + i);
        sequence_store(&p->plane, plane, t->columns.first, t->columns.count, results + i * TILE_SIZE);
    }
}

/* Weights are [output channels, input channels / groups, taps...], and the other way round when transposed. */
static void plan_weights(const cpu_operand *weight, reference_conv_params *p) {
    int input_axis = p->transposed ? 0 : 1;
    int rank = weight->layout.shape.rank;
    axis_order taps_first = {{(uint8_t)(1 - input_axis)}};
    for (int i = 2; i < rank; i++) taps_first.axes[i - 1] = (uint8_t)i;
    taps_first.axes[rank - 1] = (uint8_t)input_axis;

    cpu_operand group = *weight;
    group.layout.shape.dims[0] /= p->groups;
    p->filter = sequence_ordered(&group, ~one_axis(1 - input_axis), &taps_first);
    p->group_stride = group.layout.shape.dims[0] * group.layout.strides[0];
    p->filter_stride = group.layout.strides[1 - input_axis];
}

static bool prepare_conv(const cpu_site *site, region *memory, cpu_prepared *out) {
    const ir_conv_attrs *attrs = site->attrs.conv;
    const cpu_operand *x = &site->inputs[IR_LEFT];
    reference_conv_params p = {.groups = attrs->groups,
                               .channels = x->layout.shape.dims[1] / attrs->groups,
                               .transposed = attrs->transposed,
                               .samples = sequence_of(x, one_axis(0)),
                               .input_channels = sequence_of(x, one_axis(1)),
                               .planes = sequence_of(&site->output, axes_before(2)),
                               .plane = sequence_of(&site->output, axes_from(2))};
    spatial_axes(site, &attrs->window, site->inputs[IR_RIGHT].layout.shape.dims + 2, p.axes);
    plan_weights(&site->inputs[IR_RIGHT], &p);
    p.product = (reference_product){.batches = p.planes.count > 0 ? p.samples.count * p.groups : 0,
                                    .rows = site->output.layout.shape.dims[1] / p.groups,
                                    .columns = p.plane.count,
                                    .depth = p.filter.count,
                                    .is_float = dtype_is_float(site->output.dtype),
                                    .load_left = load_weights,
                                    .load_right = load_patches,
                                    .store = store};
    product_plan(site, &p.product);
    return reference_keep_work(memory, &p, sizeof p, out);
}

const cpu_kernel reference_conv_kernel = {"reference conv", IR_CONV, product_choose, prepare_conv, work_run, NULL};
