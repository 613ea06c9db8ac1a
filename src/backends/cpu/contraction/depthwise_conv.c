/* IR_CONV with one input channel in each group, or with so few that several groups fit in a vector. Vectors run along
 * the channels, and so across groups. */
#include "backends/cpu/contraction/depthwise.h"
#include "backends/cpu/contraction/direct_conv.h"
#include "backends/cpu/contraction/kernels.h"
#include "backends/cpu/contraction/widen.h"

/* With more outputs than this for each input, a group fills enough of a vector for the direct kernel. */
#define MAX_MULTIPLIER 8

typedef struct depthwise_params {
    const depthwise_kernels *kernels;
    window window;
    int32_t group_size; /* in input channels */
    epilogue epilogue;
    widening input, weights;
    size_t repeated_offset; /* of the input with each channel repeated, if a group has several outputs */
    size_t offset_bytes;    /* a thread's scratch memory has a line's offsets, and then its sources */
    work work;              /* split over the output pixels */
} depthwise_params;

typedef struct depthwise_job {
    const depthwise_params *params;
    const float *input, *weights;
    epilogue_target target;
} depthwise_job;

static bool has_narrow_groups(const window *w, int lanes) {
    int64_t inputs = w->input_channels / w->groups, outputs = w->output_channels / w->groups;
    if (w->groups == 1) return false;
    if (inputs == 1) return outputs <= MAX_MULTIPLIER;
    return !w->transposed && window_taps(w) > 1 && inputs == outputs && inputs < lanes && lanes % inputs == 0;
}

static bool choose(const cpu_site *site, cpu_layout_request *request) {
    window w = window_of_site(site);
    if (site->output.dtype != KEEL_FLOAT32 || !has_narrow_groups(&w, ISA_SELECT(depthwise_table, site->isa)->lanes))
        return false;
    conv_request_channels_last(site, false, request);

    /* [taps..., inputs of a group, output channels] */
    int rank = site->output.layout.shape.rank;
    axis_order taps_first = order_row_major();
    for (int i = 0; i < rank - 2; i++) taps_first.axes[i] = (uint8_t)(i + 2);
    taps_first.axes[rank - 2] = w.transposed ? 0 : 1;
    taps_first.axes[rank - 1] = w.transposed ? 1 : 0;
    request->inputs[IR_RIGHT] = (cpu_input_request){.relayout = true, .order = taps_first};
    return true;
}

/* Lists the lines of taps that fall inside the input, and returns how many there are. */
static int64_t list_sources(const depthwise_job *job, const window_position *position, depthwise_source *sources) {
    const window *w = &job->params->window;
    const window_axis *depth = &w->axes[AXIS_DEPTH], *height = &w->axes[AXIS_HEIGHT], *width = &w->axes[AXIS_WIDTH];
    int32_t group_size = job->params->group_size;
    int64_t count = 0;
    for (int64_t i = 0; i < depth->taps; i++) {
        int64_t z = window_source(depth, w->transposed, position->at[AXIS_DEPTH], i);
        for (int64_t j = 0; z >= 0 && j < height->taps; j++) {
            int64_t y = window_source(height, w->transposed, position->at[AXIS_HEIGHT], j);
            if (y < 0) continue;
            int64_t line = (position->image * depth->input + z) * height->input + y;
            const float *input = job->input + line * width->input * w->output_channels;
            const float *weights =
                job->weights + (i * height->taps + j) * width->taps * group_size * w->output_channels;
            for (int32_t member = 0; member < group_size; member++) {
                sources[count++] = (depthwise_source){input, weights + member * w->output_channels, member};
            }
        }
    }
    return count;
}

static bool convolve_pixels(const cpu_call *call, int64_t begin, int64_t end, void *scratch) {
    const depthwise_job *job = call->params;
    const depthwise_params *params = job->params;
    const window *w = &params->window;
    depthwise_source *sources = (depthwise_source *)((char *)scratch + params->offset_bytes);
    depthwise_line line = {.sources = sources,
                           .width = w->axes[AXIS_WIDTH],
                           .transposed = w->transposed,
                           .channels = w->output_channels,
                           .group_size = params->group_size,
                           .offsets = scratch};
    for (int64_t pixel = begin; pixel < end; pixel += line.end - line.begin) {
        window_position position = window_position_of(w, pixel);
        line.source_count = list_sources(job, &position, sources);
        line.begin = position.at[AXIS_WIDTH];
        line.end = min_i64(line.width.output, line.begin + end - pixel);
        line.target = target_at(&job->target, pixel - line.begin, 0);
        params->kernels->convolve_line(&line);
    }
    return true;
}

static bool prepare(const cpu_site *site, region *memory, cpu_prepared *out) {
    depthwise_params *params = REGION_NEW(memory, depthwise_params, 1);
    if (!params || !epilogue_prepare(site, memory, &params->epilogue)) return false;
    params->kernels = ISA_SELECT(depthwise_table, site->isa);
    params->window = window_of_site(site);
    const window *w = &params->window;
    params->group_size = (int32_t)(w->input_channels / w->groups);

    int64_t pixels = window_output_pixels(w), lines = pixels / w->axes[AXIS_WIDTH].output;
    double vectors = (double)(pixels * ceil_div(w->output_channels, params->kernels->lanes));
    int64_t tasks = worthwhile_tasks(vectors * (double)(window_taps(w) * params->group_size + 2), site->threads);
    if (lines >= site->threads) tasks = min_i64(tasks, lines);

    size_t sources = (size_t)(w->axes[AXIS_DEPTH].taps * w->axes[AXIS_HEIGHT].taps * params->group_size);
    params->offset_bytes = (size_t)w->axes[AXIS_WIDTH].taps * DEPTHWISE_PIXELS * sizeof(int64_t);
    size_t task_bytes = params->offset_bytes + sources * sizeof(depthwise_source);
    params->work = work_in_tasks(convolve_pixels, pixels, tasks, task_bytes, site->threads);
    reserve_scratch(out, params->work.scratch_bytes);
    params->input = widening_prepare(site, IR_LEFT, out);
    params->weights = widening_prepare(site, IR_RIGHT, out);
    if (w->output_channels != w->input_channels) {
        size_t floats = (size_t)(window_input_pixels(w) * w->output_channels);
        params->repeated_offset = reserve_scratch(out, floats * sizeof(float));
    }
    out->params = params;
    if (params->group_size > 1) out->name = "conv_narrow_groups";
    return true;
}

static const float *repeat_channels(const depthwise_params *params, const float *input, char *scratch) {
    const window *w = &params->window;
    int64_t multiplier = w->output_channels / w->input_channels;
    if (multiplier == 1) return input;
    float *repeated = (float *)(scratch + params->repeated_offset);
    int64_t count = window_input_pixels(w) * w->input_channels;
    for (int64_t i = 0; i < count; i++) {
        for (int64_t j = 0; j < multiplier; j++) repeated[i * multiplier + j] = input[i];
    }
    return repeated;
}

static keel_status run(const cpu_call *call) {
    const depthwise_params *params = call->params;
    depthwise_job job = {.params = params,
                         .target = target_of_call(call, &params->epilogue, params->window.output_channels)};
    job.input = repeat_channels(params, widened_input(&params->input, call), call->scratch);
    job.weights = widened_input(&params->weights, call);
    work_share(&params->work, call, &job);
    return KEEL_OK;
}

const cpu_kernel depthwise_conv_kernel = {"conv_depthwise", IR_CONV, choose, prepare, run, NULL};
