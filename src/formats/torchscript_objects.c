/* Turns a TorchScript file's pickles into the interpreter's values. Nothing that they name is called. */
#include <string.h>

#include "formats/stored_weight.h"
#include "formats/torch_save.h"
#include "formats/torchscript.h"

#define CPP_CLASSES "__torch__.torch.classes."

/* A message shows at most this many bytes of a name. */
#define LONGEST_NAME 200

/* The most values in all of a trace's examples together. A small pickle can refer to one value from many places. */
#define MOST_EXAMPLE_VALUES 4096

enum { QUANTIZER = 4, REQUIRES_GRAD = 4 };

/* A pickled value, with the type and the name that its container gives it. */
typedef struct pickled_value {
    const pickle *pickle;
    const script_type *type;
    const char *name;
    int depth;
} pickled_value;

static script_value build(unpickler *u, pickled_value p);

static script_context *context_of(unpickler *u) { return &u->loader->context; }

static bool is_call(const pickle *value, const char *name) {
    return pickle_is(value, PICKLE_CALL) && strcmp(value->string, name) == 0;
}

/* A list or a dict may come inside a call that only gives its type. */
static const pickle *without_tag(const pickle *value) {
    static const char prefix[] = "torch.jit._pickle.";
    bool is_tagged = pickle_is(value, PICKLE_CALL) && strncmp(value->string, prefix, sizeof prefix - 1) == 0;
    return is_tagged ? pickle_at(value->arguments, 0) : value;
}

static pickled_value inside(pickled_value outer, const pickle *value, const script_type *type) {
    return (pickled_value){value, type, outer.name, outer.depth + 1};
}

static void remember(unpickler *u, const void *key, script_value value) {
    script_put(&u->scratch, u->seen, script_address(key), value);
}

/* ---- Tensors ---- */

static size_t load_storage(unpickler *u, const stored_tensor *tensor, const char *name) {
    script_context *c = context_of(u);
    aten_module *m = u->loader->script->module;
    const script_value *known = script_find(u->seen.box, script_address(tensor->entry));
    if (known) return (size_t)known->i;
    /* A module that skips its data still reads single numbers, since a trace works out its sizes from them. */
    bool skipped_data = m->skips_data;
    m->skips_data &= tensor->entry->size > sizeof(scalar);
    *c->status = stored_weight_add(m, name, tensor, WEIGHT_PLAIN, c->err);
    m->skips_data = skipped_data;
    if (script_failed(c)) error_context(c->err, "tensor '%s'", name);
    remember(u, tensor->entry, script_int((int64_t)m->storage_count - 1));
    return m->storage_count - 1;
}

static void note_weight(script *s, const stored_tensor *tensor) {
    const tensor_shape *shape = &tensor->layout.shape;
    s->module->tensor_count++;
    if (shape->rank < 2 || shape->rank >= (int)COUNT_OF(s->first_weights) || shape->dims[0] < 2) return;
    if (s->first_weights[shape->rank].rank == 0) s->first_weights[shape->rank] = *shape;
    if (!dtype_is_float(s->weight_dtype))
        s->weight_dtype = dtype_is_float(tensor->dtype) ? tensor->dtype : KEEL_FLOAT32;
}

static script_value build_tensor(unpickler *u, pickled_value p, const pickle *arguments, keel_dtype codes) {
    script_context *c = context_of(u);
    stored_tensor stored;
    *c->status = torch_save_describe(arguments, codes, &stored, c->err);
    if (!script_failed(c)) *c->status = torch_save_locate(u->archive, u->storage_folder, arguments, &stored, c->err);
    if (script_failed(c)) {
        error_context(c->err, "tensor '%s'", p.name);
        return SCRIPT_NONE_VALUE;
    }
    size_t storage = load_storage(u, &stored, p.name);
    script_value value = script_make(c, SCRIPT_TENSOR);
    aten_tensor *tensor = SCRIPT_NEW(c, aten_tensor, 1);
    if (!tensor) return SCRIPT_NONE_VALUE;
    *tensor = (aten_tensor){NULL, stored.dtype, stored.layout, stored.offset};
    value.box->tensor = tensor;
    value.box->storage = storage;
    value.box->requires_grad =
        pickle_is(pickle_at(arguments, REQUIRES_GRAD), PICKLE_INT) && arguments->items[REQUIRES_GRAD]->i;
    note_weight(u->loader->script, &stored);
    return value;
}

/* A quantised tensor is the tuple of its integer codes, its scale or scales, and its zero point or points. */
static script_value build_quantized(unpickler *u, pickled_value p) {
    const pickle *arguments = p.pickle->arguments, *quantizer = pickle_at(arguments, QUANTIZER);
    const pickle *storage = pickle_at(arguments, 0), *class = storage ? pickle_at(storage->arguments, 1) : NULL;
    bool is_signed = pickle_is(class, PICKLE_GLOBAL) && strcmp(class->string, "torch.QInt8Storage") == 0;
    script_value items[3] = {build_tensor(u, p, arguments, is_signed ? KEEL_INT8 : KEEL_UINT8)};
    for (size_t i = 1; i < COUNT_OF(items); i++)
        items[i] = build(u, inside(p, pickle_at(quantizer, i), &script_any_type));
    return script_sequence(context_of(u), SCRIPT_TUPLE, items, COUNT_OF(items));
}

/* ---- Containers and objects ---- */

static script_value build_container(unpickler *u, pickled_value p, script_kind kind) {
    script_context *c = context_of(u);
    const script_type *type = script_type_for(p.type, kind);
    const script_class *class = script_type_class(type);
    script_value all = script_make(c, kind), key = SCRIPT_NONE_VALUE;
    if (script_failed(c)) return all;
    all.box->class = kind == SCRIPT_TUPLE && class && class->form == CLASS_TUPLE ? class : NULL;
    all.box->item_kind = kind == SCRIPT_LIST ? script_item_kind(type) : SCRIPT_UNSET;
    for (size_t i = 0; i < p.pickle->count && !script_failed(c); i++) {
        script_value item = build(u, inside(p, p.pickle->items[i], script_item_type(type, i)));
        if (kind != SCRIPT_DICT) script_append(c, all, item);
        if (kind == SCRIPT_DICT && i % 2) script_put(c, all, key, item);
        key = item;
    }
    return all;
}

static void add_attribute(unpickler *u, pickled_value p, script_value object, script_value name, const pickle *value) {
    const script_field *field = script_find_field(object.box->class, name);
    script_value path = script_printf(&u->scratch, "%.*s%s%.*s", LONGEST_NAME, p.name, *p.name ? "." : "", LONGEST_NAME,
                                      name.box->bytes);
    if (script_failed(context_of(u))) return;
    p.name = path.box->bytes;
    script_put(context_of(u), object, name, build(u, inside(p, value, field ? field->type : &script_any_type)));
}

/* The state is a dict of the attributes, or in the oldest files a tuple of them. */
static void add_attributes(unpickler *u, pickled_value p, script_value object) {
    const pickle *state = without_tag(p.pickle->state);
    const script_class *class = object.box->class;
    bool is_dict = pickle_is(state, PICKLE_DICT);
    for (size_t i = 0; state && i < (is_dict ? state->count / 2 : min_size(state->count, class->field_count)); i++) {
        script_value name =
            is_dict ? build(u, inside(p, state->items[2 * i], &script_any_type)) : class->fields[i].name;
        if (name.kind != SCRIPT_STRING)
            script_fail(context_of(u), KEEL_ERROR_FORMAT, "an attribute of '%s' has no name", p.name);
        if (script_failed(context_of(u))) return;
        add_attribute(u, p, object, name, state->items[is_dict ? 2 * i + 1 : i]);
    }
}

static script_value build_object(unpickler *u, pickled_value p, const script_class *class) {
    script_context *c = context_of(u);
    script_value object = script_make(c, SCRIPT_OBJECT);
    if (script_failed(c)) return object;
    object.box->class = class;
    const script_function *restore = script_find_method(class, script_intern(u->loader, "__setstate__", 12));
    if (!restore || restore->parameter_count != 2) {
        add_attributes(u, p, object);
        return object;
    }
    script_value pair[] = {object, build(u, inside(p, p.pickle->state, restore->parameters[1].type))};
    script_append(c, u->loader->script->pending_restores, script_sequence(c, SCRIPT_TUPLE, pair, COUNT_OF(pair)));
    return object;
}

static script_value build_enum(unpickler *u, pickled_value p, const script_class *class) {
    script_value wanted = build(u, inside(p, p.pickle->arguments, &script_any_type));
    const script_box *members = class->members.box;
    for (size_t i = 1; i < members->count && script_spend(context_of(u), 1); i += 2) {
        if (members->items[i].kind == SCRIPT_ENUM && script_same(members->items[i].box->items[1], wanted))
            return members->items[i];
    }
    return script_fail(context_of(u), KEEL_ERROR_FORMAT, "'%s' is no member of %s", p.name, class->name);
}

/* An object of a C++ class has no code, and stands as a tuple of its state. The prelude knows those of dynamic
 * quantisation, and any other is refused where it is used. */
static script_value build_cpp_object(unpickler *u, pickled_value p) {
    script_context *c = context_of(u);
    script_value state = build(u, inside(p, p.pickle->state, &script_any_type));
    script_value object =
        state.kind == SCRIPT_TUPLE ? script_copy(c, state.box) : script_sequence(c, SCRIPT_TUPLE, &state, 1);
    script_value name = script_intern(u->loader, p.pickle->string, strlen(p.pickle->string));
    script_value nothing = script_make(c, SCRIPT_DICT);
    script_class *class = SCRIPT_NEW(c, script_class, 1);
    if (!class) return SCRIPT_NONE_VALUE;
    *class = (script_class){name.box->bytes, .field_places = nothing, .members = nothing};
    object.box->class = class;
    return object;
}

static script_value build_complex(unpickler *u, pickled_value p) {
    const pickle *real = pickle_at(p.pickle->arguments, 0), *imaginary = pickle_at(p.pickle->arguments, 1);
    if (!pickle_is(real, PICKLE_FLOAT) || !pickle_is(imaginary, PICKLE_FLOAT))
        return script_fail(context_of(u), KEEL_ERROR_FORMAT, "'%s' is a damaged number", p.name);
    return script_sequence(context_of(u), SCRIPT_COMPLEX,
                           (script_value[]){script_float(real->f), script_float(imaginary->f)}, 2);
}

static script_value build_call(unpickler *u, pickled_value p) {
    const pickle *call = p.pickle;
    if (torch_save_tensor_arguments(call)) return build_tensor(u, p, torch_save_tensor_arguments(call), KEEL_NO_DTYPE);
    if (without_tag(call) != call) return build(u, (pickled_value){without_tag(call), p.type, p.name, p.depth + 1});
    if (is_call(call, "torch._utils._rebuild_qtensor")) return build_quantized(u, p);
    if (is_call(call, "collections.OrderedDict")) return build_container(u, p, SCRIPT_DICT);
    if (is_call(call, "torch.device")) return (script_value){SCRIPT_DEVICE};
    if (is_call(call, "builtins.complex")) return build_complex(u, p);
    if (strncmp(call->string, CPP_CLASSES, strlen(CPP_CLASSES)) == 0) return build_cpp_object(u, p);
    const script_value *found = script_find_text(u->loader->script->globals.box, call->string);
    const script_global *global = found ? script_pointer(*found) : NULL;
    if (!global || global->value.kind != SCRIPT_CLASS) {
        return script_fail(context_of(u), KEEL_ERROR_UNSUPPORTED,
                           "'%s' is made by %s, which neither the file nor Keel defines", p.name, call->string);
    }
    return (global->value.class->form == CLASS_ENUM ? build_enum : build_object)(u, p, global->value.class);
}

static script_value build_new(unpickler *u, pickled_value p) {
    switch (p.pickle->kind) {
    case PICKLE_STRING: return script_intern(u->loader, p.pickle->string, p.pickle->length);
    case PICKLE_GLOBAL: return script_intern(u->loader, p.pickle->string, strlen(p.pickle->string));
    case PICKLE_SEQUENCE: return build_container(u, p, p.pickle->is_tuple ? SCRIPT_TUPLE : SCRIPT_LIST);
    case PICKLE_DICT: return build_container(u, p, SCRIPT_DICT);
    case PICKLE_CALL: return build_call(u, p);
    default: return script_fail(context_of(u), KEEL_ERROR_FORMAT, "'%s' is a bare storage", p.name);
    }
}

/* A value that the pickle shares stays shared. A value that contains itself fails at the nesting limit. */
static script_value build(unpickler *u, pickled_value p) {
    script_context *c = context_of(u);
    if (!p.pickle) return script_fail(c, KEEL_ERROR_FORMAT, "a part of '%s' is missing from its pickle", p.name);
    if (p.depth >= SCRIPT_MAX_NESTING)
        return script_fail(c, KEEL_ERROR_UNSUPPORTED, "the objects nest more than %d deep", SCRIPT_MAX_NESTING);
    if (!script_spend(c, 1) || p.pickle->kind == PICKLE_NONE) return SCRIPT_NONE_VALUE;
    if (p.pickle->kind == PICKLE_INT) return p.pickle->is_bool ? script_bool(p.pickle->i) : script_int(p.pickle->i);
    if (p.pickle->kind == PICKLE_FLOAT) return script_float(p.pickle->f);
    const script_value *known = script_find(u->seen.box, script_address(p.pickle));
    if (known) return *known;
    script_value value = build_new(u, p);
    remember(u, p.pickle, value);
    return script_failed(c) ? SCRIPT_NONE_VALUE : value;
}

script_value torchscript_unpickle(unpickler *u, const pickle *value, const char *name) {
    return build(u, (pickled_value){value, &script_any_type, name});
}

/* ---- Examples ---- */

static bool example_tensor(unpickler *u, const pickle *arguments, keel_value *out) {
    static const int64_t zeros[KEEL_MAX_RANK];
    stored_tensor stored;
    keel_error ignored;
    keel_tensor *tensor = SCRIPT_NEW(context_of(u), keel_tensor, 1);
    if (!tensor || torch_save_describe(arguments, KEEL_NO_DTYPE, &stored, &ignored) != KEEL_OK ||
        !shape_is_valid(&stored.layout.shape))
        return false;
    *tensor = (keel_tensor){(void *)zeros, stored.dtype, stored.layout.shape.rank, .strides = zeros,
                            .flags = KEEL_TENSOR_READ_ONLY};
    memcpy(tensor->shape, stored.layout.shape.dims, sizeof tensor->shape);
    *out = (keel_value){KEEL_VALUE_TENSOR, .tensor = tensor};
    return true;
}

static bool example(unpickler *u, const pickle *value, keel_value *out, int depth, size_t *room) {
    value = without_tag(value);
    if (torch_save_tensor_arguments(value)) return example_tensor(u, torch_save_tensor_arguments(value), out);
    bool is_dict = pickle_is(value, PICKLE_DICT);
    if (!(is_dict || pickle_is(value, PICKLE_SEQUENCE)) || depth == SCRIPT_MAX_NESTING || value->count > *room)
        return false;
    *room -= value->count;
    size_t count = is_dict ? value->count / 2 : value->count;
    keel_value *items = SCRIPT_NEW(context_of(u), keel_value, value->count),
               *keys = items && is_dict ? items + count : NULL;
    *out = (keel_value){is_dict           ? KEEL_VALUE_DICT
                        : value->is_tuple ? KEEL_VALUE_TUPLE
                                          : KEEL_VALUE_LIST,
                        count, .items = items, .keys = keys};
    for (size_t i = 0; items && i < count; i++) {
        if (!example(u, value->items[is_dict ? 2 * i + 1 : i], &items[i], depth + 1, room)) return false;
        if (!is_dict) continue;
        const pickle *key = value->items[2 * i];
        script_value name =
            key->kind == PICKLE_STRING ? script_intern(u->loader, key->string, key->length) : SCRIPT_NONE_VALUE;
        if (name.kind != SCRIPT_STRING) return false;
        keys[i] = (keel_value){KEEL_VALUE_STRING, name.box->count, .string = name.box->bytes};
    }
    return items != NULL;
}

bool torchscript_unpickle_example(unpickler *u, const pickle *value, keel_value *out) {
    return example(u, value, out, 0, &(size_t){MOST_EXAMPLE_VALUES});
}
