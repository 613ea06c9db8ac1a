#include "exec/values.h"

#include <string.h>

#include "exec/runner_state.h"
#include "exec/tensors.h"

/* ---- Arguments ---- */

typedef struct argument_lister {
    keel_runner *runner;
    const char *name; /* of the current argument */
    size_t count;
    keel_error *err;
} argument_lister;

static keel_status refuse_argument(const argument_lister *l, const char *problem) {
    return error_set(l->err, KEEL_ERROR_USAGE, "argument '%s' %s", l->name, problem);
}

static keel_status list_tensor(argument_lister *l, const keel_tensor *tensor) {
    keel_runner *runner = l->runner;
    heap *memory = &runner->model->heap;
    if (!heap_buffer_reserve(memory, &runner->argument_tensors, (l->count + 1) * sizeof *tensor,
                             l->count * sizeof *tensor) ||
        !heap_buffer_reserve(memory, &runner->argument_ports, (l->count + 1) * sizeof(program_input),
                             l->count * sizeof(program_input))) {
        return error_no_memory(l->err, "the arguments");
    }
    ((keel_tensor *)runner->argument_tensors.data)[l->count] = *tensor;
    ((program_input *)runner->argument_ports.data)[l->count++].port =
        (keel_port){l->name, .flags = KEEL_PORT_ANY_SHAPE};
    return KEEL_OK;
}

static keel_status list_value(argument_lister *l, const keel_value *value, int depth) {
    bool is_dict = value->kind == KEEL_VALUE_DICT;
    switch (value->kind) {
    case KEEL_VALUE_NONE:
    case KEEL_VALUE_BOOL:
    case KEEL_VALUE_INT:
    case KEEL_VALUE_FLOAT:
    case KEEL_VALUE_COMPLEX: return KEEL_OK;
    case KEEL_VALUE_DTYPE:
        return value->integer > 0 && value->integer < DTYPE_COUNT ? KEEL_OK : refuse_argument(l, "has no valid dtype");
    case KEEL_VALUE_DEFAULT:
        return depth == 0 ? KEEL_OK : refuse_argument(l, "has a default where only a value can be");
    case KEEL_VALUE_STRING:
        return value->string || value->count == 0 ? KEEL_OK : refuse_argument(l, "has a NULL string");
    case KEEL_VALUE_TENSOR:
        return value->tensor ? list_tensor(l, value->tensor) : refuse_argument(l, "has a NULL tensor");
    case KEEL_VALUE_LIST:
    case KEEL_VALUE_TUPLE:
    case KEEL_VALUE_DICT: break;
    default: return refuse_argument(l, "has a kind that this version of Keel does not know");
    }
    if (depth >= SCRIPT_MAX_NESTING) return refuse_argument(l, "nests too deep, or holds itself");
    if (value->count > 0 && (!value->items || (is_dict && !value->keys)))
        return refuse_argument(l, "has NULL items or keys");
    for (size_t i = 0; i < value->count; i++) {
        if (is_dict) KEEL_TRY(list_value(l, &value->keys[i], depth + 1));
        KEEL_TRY(list_value(l, &value->items[i], depth + 1));
    }
    return KEEL_OK;
}

static const char *argument_name(const run_request *request, size_t index) {
    const keel_method *method = &request->method->description;
    if (request->action == SCRIPT_SET) return request->arguments[index - index % 2].string;
    return index < method->parameter_count ? method->parameters[index]->name : "";
}

keel_status values_list_inputs(keel_runner *runner, run_request *request, program *ports, keel_error *err) {
    argument_lister l = {runner, .err = err};
    for (size_t i = 0; i < request->argument_count; i++) {
        l.name = argument_name(request, i);
        KEEL_TRY(list_value(&l, &request->arguments[i], request->action == SCRIPT_RUN_VALUES ? 0 : 1));
    }
    if (!runner_reserve_inputs(runner, l.count)) return error_no_memory(err, "the arguments");
    request->inputs = runner->argument_tensors.data;
    ports->weights = request->method->program->weights;
    ports->inputs = runner->argument_ports.data;
    request->input_count = ports->input_count = l.count;
    return tensors_check_inputs(ports, model_device(runner->model), request->inputs, l.count, true, err);
}

/* ---- Results ---- */

/* One block holds a whole result, except for the tensors' data. The other values and the strings follow the tensors. */
typedef struct result_block {
    keel_value root; /* first, because callers hand back its address */
    size_t tensor_count;
    keel_tensor tensors[];
} result_block;

static void *append(char **cursor, const void *source, size_t bytes) {
    void *copy = memcpy(*cursor, source, bytes);
    *cursor += align_up(bytes, _Alignof(keel_value));
    return copy;
}

static const keel_value *copy_values(result_block *block, char **cursor, const keel_value *values, size_t count);

/* Gives a value that has been copied its own copy of all that it points to. */
static void copy_contents(result_block *block, char **cursor, keel_value *value) {
    if (value->string) {
        value->string = append(cursor, value->string,
                               (value->kind == KEEL_VALUE_STRING ? value->count : strlen(value->string)) + 1);
    }
    if (value->keys) value->keys = copy_values(block, cursor, value->keys, value->count);
    if (value->items) value->items = copy_values(block, cursor, value->items, value->count);
    if (value->kind == KEEL_VALUE_TENSOR)
        *value = (keel_value){KEEL_VALUE_TENSOR, .tensor = &block->tensors[value->integer]};
}

static const keel_value *copy_values(result_block *block, char **cursor, const keel_value *values, size_t count) {
    keel_value *copies = append(cursor, values, count * sizeof *values);
    for (size_t i = 0; i < count; i++) copy_contents(block, cursor, &copies[i]);
    return copies;
}

keel_status values_bind_result(keel_model *model, const replay_stage *last, void **outputs, keel_value **result,
                               keel_error *err) {
    result_block *block =
        heap_alloc(&model->heap, sizeof *block + last->output_count * sizeof(keel_tensor) + last->result_bytes);
    if (!block) return error_no_memory(err, "the result");
    *block = (result_block){*last->result};
    *result = &block->root;
    char *cursor = (char *)&block->tensors[last->output_count];
    copy_contents(block, &cursor, &block->root);
    for (size_t i = 0; i < last->output_count; i++) {
        size_t bytes = replay_output_bytes(&last->outputs[i]);
        outputs[i] = outputs_allocate_owned(model, bytes);
        if (!outputs[i]) return error_set(err, KEEL_ERROR_MEMORY, "out of memory for the %zu bytes of a result", bytes);
        block->tensors[block->tensor_count++] =
            (keel_tensor){outputs[i], .capacity = bytes, .flags = KEEL_TENSOR_OWNED};
        tensor_describe(&block->tensors[i], last->outputs[i].dtype, &last->outputs[i].shape);
    }
    return KEEL_OK;
}

keel_value *values_publish_result(heap *memory, keel_value *result) {
    result_block *block = (result_block *)result;
    for (size_t i = 0; i < block->tensor_count; i++) heap_detach(memory, block->tensors[i].data);
    heap_detach(memory, block);
    return result;
}

void values_discard_result(heap *memory, keel_value *result) {
    if (result) values_free(values_publish_result(memory, result));
}

void values_free(keel_value *result) {
    result_block *block = (result_block *)result;
    if (!block) return;
    for (size_t i = 0; i < block->tensor_count; i++) keel_tensor_free(&block->tensors[i]);
    heap_free_detached(block);
}
