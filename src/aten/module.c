#include "aten/module.h"

#include <string.h>

aten_module module_make(heap *memory) { return (aten_module){.memory = region_make(memory)}; }

static void free_contents(aten_module *m, module_storage *storage) {
    if (storage->is_borrowed) return;
    constant_free_data(m->memory.heap, &storage->constant);
    constant_free_data(m->memory.heap, &storage->scales);
}

void module_free(aten_module *m) {
    heap *memory = m->memory.heap;
    for (size_t i = 0; i < m->program_count; i++) region_free(&m->programs[i].memory);
    for (size_t i = 0; i < m->storage_count; i++) free_contents(m, &m->storages[i]);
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

static size_t plain_bytes(keel_dtype dtype, size_t size) { return align_up(size, keel_dtype_size(dtype)); }

module_storage *module_declare_storage(aten_module *m, const char *name, keel_dtype dtype, size_t size) {
    module_storage *storages =
        region_grow(&m->memory, m->storages, m->storage_count, &m->storage_capacity, sizeof *storages);
    if (!storages) return NULL;
    m->storages = storages;

    const char *kept = region_string(&m->memory, name, strlen(name));
    if (!kept || plain_bytes(dtype, size) < size) return NULL;
    hash128 key = hash_word(name_key(name), m->storage_count);
    storages[m->storage_count] = (module_storage){
        .constant = {.bytes = plain_bytes(dtype, size), .key = key, .is_weight = true},
        .name = kept,
        .dtype = dtype,
        .file_bytes = size,
        .scales = {.key = hash_word(key, 0), .is_weight = true},
    };
    return &storages[m->storage_count++];
}

bool module_allocate_storage(aten_module *m, module_storage *storage, storage_coding coding, size_t code_bytes,
                             size_t scale_bytes) {
    free_contents(m, storage);
    storage->coding = coding;
    storage->constant.bytes = code_bytes;
    storage->scales.bytes = scale_bytes;
    storage->constant.data = slab_alloc(m->memory.heap, &m->slabs, code_bytes);
    if (scale_bytes > 0) storage->scales.data = slab_alloc(m->memory.heap, &m->slabs, scale_bytes);
    return storage->constant.data && (scale_bytes == 0 || storage->scales.data);
}

bool module_allocate_plain(aten_module *m, module_storage *storage) {
    size_t size = storage->file_bytes, bytes = plain_bytes(storage->dtype, size);
    if (!module_allocate_storage(m, storage, (storage_coding){0}, bytes, 0)) return false;
    memset((char *)storage->constant.data + size, 0, bytes - size);
    return true;
}

module_storage *module_add_storage(aten_module *m, const char *name, keel_dtype dtype, size_t size) {
    module_storage *added = module_declare_storage(m, name, dtype, size);
    return added && (m->skips_data || module_allocate_plain(m, added)) ? added : NULL;
}

module_storage *module_borrow_storage(aten_module *m, const char *name, const module_storage *lender) {
    module_storage *added = module_declare_storage(m, name, lender->dtype, lender->file_bytes);
    if (!added) return NULL;
    added->is_borrowed = true;
    added->constant.data = lender->constant.data;
    added->constant.packing = lender->constant.packing;
    added->constant.layout_fixed = true;
    return added;
}

hash128 module_coding_key(const module_storage *storage) {
    return hash_word(hash_word(name_key(storage->name), storage->file_bytes), storage->dtype);
}

static ir_value constant_rows(ir_builder *b, ir_constant *constant, keel_dtype dtype, int64_t rows) {
    return ir_constant_value(b, constant, dtype,
                             SHAPE(rows, (int64_t)(constant->bytes / keel_dtype_size(dtype)) / rows));
}

ir_value module_storage_value(ir_builder *b, module_storage *storage, axis_order *order) {
    const storage_coding *coding = &storage->coding;
    *order = order_row_major();
    if (!coding->bits) {
        tensor_shape shape = SHAPE((int64_t)(storage->constant.bytes / keel_dtype_size(storage->dtype)));
        return ir_constant_value(b, &storage->constant, storage->dtype, shape);
    }
    ir_value codes = constant_rows(b, &storage->constant, coding->bits == 8 ? KEEL_INT8 : KEEL_UINT8, coding->rows);
    if (storage->scales.bytes == 0) return ir_widen_nibbles(b, codes);
    ir_value scales = constant_rows(b, &storage->scales, KEEL_BFLOAT16, coding->rows);
    ir_value rows = ir_cast(b, ir_dequantize(b, codes, scales, coding->depth, coding->is_rotated), storage->dtype);
    if (coding->columns == 0) return rows;
    if (coding->columns != coding->rows) {
        rows = ir_reshape(b, rows, SHAPE(coding->rows / coding->columns, coding->columns, coding->depth));
    }
    int last = coding->columns == coding->rows ? 1 : 2;
    order->axes[last - 1] = (uint8_t)last;
    order->axes[last] = (uint8_t)(last - 1);
    return rows;
}

void module_map_storage(aten_module *m, size_t index, storage_coding coding, const ir_constant *mapped,
                        const ir_constant *mapped_scales) {
    module_storage *storage = &m->storages[index];
    free_contents(m, storage);
    slab_supply_free(&m->slabs);
    heap_charge(m->memory.heap, mapped->bytes + mapped_scales->bytes);
    storage->coding = coding;
    storage->constant = *mapped;
    storage->scales = *mapped_scales;
    storage->constant.is_weight = storage->scales.is_weight = true;
}

size_t module_weight_bytes(const aten_module *m) {
    size_t bytes = 0;
    for (size_t i = 0; i < m->storage_count; i++) bytes += m->storages[i].constant.bytes + m->storages[i].scales.bytes;
    return bytes;
}

/* ---- State ---- */

static bool is_all_zeros(const char *bytes, size_t size) {
    return size > 0 && bytes[0] == 0 && memcmp(bytes, bytes + 1, size - 1) == 0;
}

void module_drop_zeroed_state(aten_module *m) {
    for (size_t i = 0; i < m->storage_count; i++) {
        module_storage *s = &m->storages[i];
        if (!s->is_state || !s->constant.data || !is_all_zeros(s->constant.data, s->constant.bytes)) continue;
        constant_free_data(m->memory.heap, &s->constant);
        s->constant.is_mapped = false;
        s->starts_as_zeros = true;
    }
}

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

/* Separate programs often have buffers of the same name, so each such name is prefixed with its program's. */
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
