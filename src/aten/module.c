#include "aten/module.h"

#include <string.h>

aten_module module_make(heap *memory) { return (aten_module){.memory = region_make(memory)}; }

void module_free(aten_module *m) {
    heap *memory = m->memory.heap;
    for (size_t i = 0; i < m->program_count; i++) region_free(&m->programs[i].memory);
    for (size_t i = 0; i < m->storage_count; i++) constant_free_data(memory, &m->storages[i].constant);
    slab_supply_free(&m->slabs);
    hash_table_free(memory, &m->state_by_name);
    region_free(&m->memory);
    *m = module_make(memory);
}

bool module_add_programs(aten_module *m, size_t count) {
    m->programs = REGION_NEW(&m->memory, program, count);
    if (!m->programs) return false;
    for (; m->program_count < count; m->program_count++) {
        m->programs[m->program_count] = (program){.memory = region_make(m->memory.heap), .module = m};
    }
    return true;
}

static hash128 name_key(const char *name) { return hash_bytes((hash128){0}, name, strlen(name)); }

module_storage *module_add_storage(aten_module *m, const char *name, keel_dtype dtype, size_t size) {
    module_storage *storages =
        region_grow(&m->memory, m->storages, m->storage_count, &m->storage_capacity, sizeof *storages);
    if (!storages) return NULL;
    m->storages = storages;

    size_t bytes = align_up(size, keel_dtype_size(dtype));
    const char *kept = region_string(&m->memory, name, strlen(name));
    if (!kept || bytes < size) return NULL;
    char *data = m->is_hollow ? NULL : slab_alloc(m->memory.heap, &m->slabs, bytes);
    if (m->is_hollow ? !heap_charge(m->memory.heap, bytes) : !data) return NULL;
    if (data) memset(data + size, 0, bytes - size);
    hash128 key = hash_word(name_key(name), m->storage_count);
    ir_constant constant = {.data = data, .bytes = bytes, .key = key, .is_weight = true, .is_mapped = m->is_hollow};
    storages[m->storage_count] = (module_storage){constant, kept, dtype, false};
    return &storages[m->storage_count++];
}

void module_map_storage(aten_module *m, size_t index, const ir_constant *mapped) {
    ir_constant *constant = &m->storages[index].constant;
    constant_free_data(m->memory.heap, constant);
    slab_supply_free(&m->slabs);
    heap_charge(m->memory.heap, mapped->bytes); /* no more than was just given up */
    *constant = *mapped;
    constant->is_weight = true;
}

size_t module_weight_bytes(const aten_module *m) {
    size_t bytes = 0;
    for (size_t i = 0; i < m->storage_count; i++) bytes += m->storages[i].constant.bytes;
    return bytes;
}

/* ---- State ---- */

const program_weight *module_state_used_by(const program *p) {
    for (size_t i = 0; i < p->weight_count; i++) {
        if (p->module->storages[p->weights[i].storage].is_state) return &p->weights[i];
    }
    return NULL;
}

const module_state_tensor *module_find_state(const aten_module *m, const char *name) {
    const module_state_tensor *found = hash_table_find(&m->state_by_name, name_key(name));
    return found && strcmp(found->port.name, name) == 0 ? found : NULL;
}

/* Separate programs often have a buffer of the same name, so the program's own name then comes first. */
static bool add_state(aten_module *m, const program *p, const program_weight *view) {
    bool is_qualified = m->program_count > 1 && !m->shares_state;
    const char *name = is_qualified ? region_printf(&m->memory, "%s.%s", p->name, view->name) : view->name;
    while (name && hash_table_find(&m->state_by_name, name_key(name))) {
        name = region_printf(&m->memory, "%s_%zu", name, m->state_count);
    }
    if (!name) return false;

    module_state_tensor *added = &m->state[m->state_count++];
    const tensor_shape *shape = &view->layout.shape;
    *added = (module_state_tensor){{.name = name, .dtype = view->dtype, .rank = shape->rank}, view};
    for (int axis = 0; axis < shape->rank; axis++) {
        added->port.min_shape[axis] = added->port.max_shape[axis] = shape->dims[axis];
    }
    return hash_table_put(m->memory.heap, &m->state_by_name, name_key(name), added);
}

static hash128 view_key(const program_weight *view) {
    size_t bytes = (size_t)view->layout.shape.rank * sizeof(int64_t);
    hash128 key = hash_word(hash_word(hash_word((hash128){0}, view->storage), view->dtype), (uint64_t)view->offset);
    return hash_bytes(hash_bytes(key, view->layout.shape.dims, bytes), view->layout.strides, bytes);
}

static bool list_tensors(aten_module *m, const program *p, hash_table *seen) {
    for (size_t i = 0; i < p->weight_count; i++) {
        program_weight *view = &p->weights[i];
        hash128 key = view_key(view);
        if (hash_table_find(seen, key)) continue;
        if (!hash_table_put(m->memory.heap, seen, key, view)) return false;
        m->tensor_count++;
        if (m->storages[view->storage].is_state && !add_state(m, p, view)) return false;
    }
    return true;
}

keel_status module_finish(aten_module *m, keel_error *err) {
    slab_supply_free(&m->slabs);
    size_t most = 0;
    for (const program *p = m->programs; p < m->programs + m->program_count; p++) {
        for (size_t i = 0; i < p->weight_count; i++) most += m->storages[p->weights[i].storage].is_state;
    }
    m->state = REGION_NEW(&m->memory, module_state_tensor, most);
    hash_table seen = {0};
    bool has_room = m->state != NULL;
    for (size_t i = 0; has_room && i < m->program_count; i++) has_room = list_tensors(m, &m->programs[i], &seen);
    hash_table_free(m->memory.heap, &seen);
    return has_room ? KEEL_OK : error_no_memory(err, "the list of state");
}
