#include "exec/model.h"

#include "exec/attributes.h"
#include "exec/options.h"
#include "exec/runner_state.h"
#include "exec/tensors.h"

keel_status model_create(const keel_load_options *options, keel_model **out, keel_error *err) {
    *out = NULL;
    engine_options resolved;
    KEEL_TRY(engine_options_resolve(options, &resolved, err));
    keel_model *model = heap_create_holder(options->allocator, options->memory_limit, sizeof *model);
    if (!model) {
        device_close(&resolved.device);
        return error_no_memory(err, "a model");
    }
    model->module = module_make(&model->heap);
    executor_init(&model->executor, &model->heap, &resolved);
    model->module.assumed_default_dtype = options->default_dtype;
    model->module.narrows_codes = !resolved.device.shared;
    model->module.threads = resolved.threads;
    model->operators.memory = region_make(&model->heap);
    model->module.operators = &model->operators;
    atomic_init(&model->users, 1);
    mutex_init(&model->spares_lock);
    *out = model;
    return KEEL_OK;
}

static bool list_quantized_weights(keel_model *model) {
    aten_module *m = &model->module;
    size_t count = 0;
    for (size_t i = 0; i < m->storage_count; i++) count += m->storages[i].coding.bits != 0;
    model->quantized_weights = REGION_NEW(&m->memory, keel_quantized_weight, count);
    for (size_t i = 0; model->quantized_weights && i < m->storage_count; i++) {
        const module_storage *s = &m->storages[i];
        if (!s->coding.bits) continue;
        model->quantized_weights[model->quantized_weight_count++] =
            (keel_quantized_weight){s->name, s->coding.bits, s->constant.bytes + s->scales.bytes, s->file_bytes};
    }
    return model->quantized_weights != NULL;
}

static keel_status start_script(keel_model *model, keel_error *err) {
    aten_module *module = &model->module;
    model->service = (model_method){.model = model, .program = module->script->service, .index = module->program_count};
    keel_status status = attributes_restore(model, err);
    bool is_only_a_gap = status == KEEL_ERROR_UNSUPPORTED && model->executor.options.flags & KEEL_LOAD_INSPECT;
    return status == KEEL_OK || is_only_a_gap ? script_analyze_effects(module->script, err) : status;
}

keel_status model_start(keel_model *model, keel_error *err) {
    aten_module *module = &model->module;
    if (module->script) KEEL_TRY(start_script(model, err));
    model->methods = REGION_NEW(&module->memory, model_method, module->program_count);
    bool has_room = model->methods && list_quantized_weights(model);
    for (size_t i = 0; has_room && i < module->program_count; i++) {
        model->methods[i] = (model_method){.model = model, .program = &module->programs[i], .index = i};
        has_room = method_describe(&model->methods[i], &module->memory);
    }
    return has_room ? KEEL_OK : error_no_memory(err, "the methods");
}

void model_retain(keel_model *model) { atomic_fetch_add(&model->users, 1); }

void model_release(keel_model *model) {
    if (atomic_fetch_sub(&model->users, 1) > 1) return;
    spares_free(model);
    mutex_destroy(&model->spares_lock);
    executor_destroy(&model->executor);
    module_free(&model->module);
    region_free(&model->operators.memory);
    sealed_unmap(&model->cache);
    heap_free(&model->heap, model);
}

bool model_reclaim(keel_model *model, keel_status status, reclaim_state *reclaimed) {
    if (status == KEEL_ERROR_MEMORY) spares_free(model);
    return budget_reclaim(&model->executor, status, reclaimed);
}

/* ---- Planning ahead ---- */

static keel_status describe_outputs(const replay_stage *replayed, keel_tensor *outputs, keel_error *err) {
    if (replayed->next) {
        return error_set(
            err, KEEL_ERROR_UNSUPPORTED,
            "this model's shapes or branches depend on its data, so only a run can tell its outputs' shapes");
    }
    for (size_t i = 0; i < replayed->output_count; i++) {
        tensor_describe(&outputs[i], replayed->outputs[i].dtype, &replayed->outputs[i].shape);
        outputs[i].capacity = replay_output_bytes(&replayed->outputs[i]);
    }
    return KEEL_OK;
}

static keel_status describe_plan(executor *e, const stage *first, keel_plan **out, keel_error *err) {
    const executable *code = first->head.code;
    keel_plan *plan = budget_alloc(e, sizeof *plan + code->fallback_count * sizeof(keel_tally));
    if (!plan) return error_no_memory(err, "a plan's description");
    heap_detach(e->heap, plan);
    keel_tally *fallbacks = (keel_tally *)(plan + 1);
    for (size_t i = 0; i < code->fallback_count; i++) {
        fallbacks[i] = (keel_tally){code->fallbacks[i].operator_name, code->fallbacks[i].count};
    }
    *plan = (keel_plan){
        .step_count = code->step_count,
        .arena_bytes = code->arena_bytes,
        .peak_live_bytes = code->peak_live_bytes,
        .device_program_count = code->device_programs,
        .fallbacks = fallbacks,
        .fallback_count = code->fallback_count,
        .is_whole = !first->replay.next,
    };
    *out = plan;
    return KEEL_OK;
}

stage_request first_stage_of(const model_method *m, const keel_tensor *inputs) {
    static const script_call from_the_file = {SCRIPT_RUN_PORTS};
    return (stage_request){m->program,
                           {.inputs = inputs, .call = &from_the_file},
                           executor_compile_options(&m->model->executor, (cancellation){0})};
}

keel_status method_prepare(const model_method *m, const keel_tensor *inputs, size_t input_count, keel_tensor *outputs,
                           size_t output_count, keel_plan **summary, keel_error *err) {
    keel_model *model = m->model;
    KEEL_TRY(method_check_ports(m, err));
    KEEL_TRY(tensors_check_inputs(m->program, model_device(model), inputs, input_count, false, err));
    if (outputs) KEEL_TRY(tensors_check_output_count(m->program, outputs, output_count, err));
    stage *first;
    reclaim_state reclaimed = {0};
    keel_status status;
    do {
        stage_request request = first_stage_of(m, inputs);
        status = stage_get(&model->executor, &request, stage_key(&request), &first, err);
    } while (model_reclaim(model, status, &reclaimed));
    KEEL_TRY(status);
    if (outputs) status = describe_outputs(&first->replay, outputs, err);
    if (summary && status == KEEL_OK) status = describe_plan(&model->executor, first, summary, err);
    stage_release(&model->executor, first);
    return status;
}

keel_status method_print_ir(const model_method *m, const keel_tensor *inputs, size_t input_count, listing wanted,
                            keel_error *err) {
    KEEL_TRY(method_check_ports(m, err));
    KEEL_TRY(tensors_check_inputs(m->program, model_device(m->model), inputs, input_count, false, err));
    stage_request request = first_stage_of(m, inputs);
    return stage_print(&m->model->executor, &request, wanted, err);
}
