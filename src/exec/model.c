#include "exec/model.h"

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
    model->device = resolved.device;
    model->threads = resolved.threads;
    model->flags = resolved.flags;
    atomic_init(&model->users, 1);
    stage_cache_init(&model->stages, &model->heap, &model->device, model->threads, model->flags,
                     resolved.plan_cache_limit);
    mutex_init(&model->spares_lock);
    pool_retain();
    *out = model;
    return KEEL_OK;
}

keel_status model_start(keel_model *model, keel_error *err) {
    aten_module *module = &model->module;
    model->methods = REGION_NEW(&module->memory, model_method, module->program_count);
    bool has_room = model->methods != NULL;
    for (size_t i = 0; has_room && i < module->program_count; i++) {
        model->methods[i] = (model_method){.model = model, .program = &module->programs[i], .index = i};
        has_room = method_describe(&model->methods[i], &module->memory);
    }
    return has_room ? KEEL_OK : error_no_memory(err, "the methods");
}

void model_retain(keel_model *model) { atomic_fetch_add(&model->users, 1); }

void model_release(keel_model *model) {
    if (atomic_fetch_sub(&model->users, 1) > 1) return;
    while (model->spares) {
        keel_runner *spare = model->spares;
        model->spares = spare->next_spare;
        runner_free(spare);
    }
    mutex_destroy(&model->spares_lock);
    stage_cache_destroy(&model->stages);
    device_close(&model->device);
    module_free(&model->module);
    heap_free(&model->heap, model);
    pool_release();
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

keel_status method_prepare(const model_method *m, const keel_tensor *inputs, size_t input_count, keel_tensor *outputs,
                           size_t output_count, plan_summary *summary, keel_error *err) {
    keel_model *model = m->model;
    KEEL_TRY(method_check_support(m, err));
    KEEL_TRY(tensors_check_inputs(m->program, &model->device, inputs, input_count, false, err));
    if (outputs) KEEL_TRY(tensors_check_output_count(m->program, outputs, output_count, err));
    replay_entry entry = {.inputs = inputs};
    stage *first;
    KEEL_TRY(stage_cache_get(&model->stages, m->program, stage_key(m->program, &entry), &entry, &first, err));
    if (summary) *summary = (plan_summary){*first->plan, !first->replay.next};
    keel_status status = outputs ? describe_outputs(&first->replay, outputs, err) : KEEL_OK;
    stage_release(&model->stages, first);
    return status;
}

keel_status method_print_ir(const model_method *m, const keel_tensor *inputs, size_t input_count, listing wanted,
                            keel_error *err) {
    KEEL_TRY(method_check_support(m, err));
    KEEL_TRY(tensors_check_inputs(m->program, &m->model->device, inputs, input_count, false, err));
    return stage_cache_print(&m->model->stages, m->program, &(replay_entry){.inputs = inputs}, wanted, err);
}

/* ---- Running on a spare ---- */

static keel_status refuse_state(const program *p, keel_error *err) {
    error_set(err, KEEL_ERROR_USAGE,
              "this model has state (it writes to '%s'), so each caller needs a runner of its own: "
              "model.runner() in Python, keel_runner_create in C",
              module_state_used_by(p)->name);
    if (!p->in_training_mode) return KEEL_ERROR_USAGE;
    return error_append(err, ". It was exported in training mode: call .eval() before exporting, unless that is meant");
}

keel_status model_run(const run_request *request, keel_error *err) {
    keel_model *model = request->method->model;
    if (request->method->description.flags & KEEL_METHOD_USES_STATE) return refuse_state(request->method->program, err);
    mutex_lock(&model->spares_lock);
    keel_runner *runner = model->spares;
    if (runner) model->spares = runner->next_spare;
    mutex_unlock(&model->spares_lock);
    if (!runner) KEEL_TRY(runner_create_spare(model, &runner, err));

    keel_status status = runner_run(runner, request, err);

    mutex_lock(&model->spares_lock);
    runner->next_spare = model->spares;
    model->spares = runner;
    mutex_unlock(&model->spares_lock);
    return status;
}
