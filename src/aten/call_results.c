/* How a lowering returns results and writes to its arguments. */
#include "aten/recorder.h"

static void add_result(aten_call *c, call_result result) {
    call_results *results = c->results;
    if (ir_failed(c->b)) return;
    call_result *items =
        region_grow(&c->b->graph->memory, results->items, results->count, &results->capacity, sizeof *items);
    if (!items) {
        c->b->status = error_no_memory(c->b->err, "an operator's results");
        return;
    }
    results->items = items;
    items[results->count++] = result;
}

static void add_tensor(aten_call *c, aten_tensor *tensor, bool is_new) {
    add_result(c, (call_result){{.kind = ATEN_TENSOR, .tensor = tensor}, is_new});
}

/* A pointwise result lies in memory as the first operand of the same shape does. */
static axis_order pointwise_order(const aten_call *c, ir_value result) {
    for (size_t i = 0; result && i < c->op->parameter_count; i++) {
        if (c->args[i].kind != ATEN_TENSOR) continue;
        const tensor_layout *layout = &c->args[i].tensor->layout;
        if (shape_equal(&layout->shape, &result->shape)) return layout_order(layout);
    }
    return order_row_major();
}

void aten_return_ordered(aten_call *c, ir_value value, axis_order order) {
    add_tensor(c, storage_make_tensor(c->b, value, order), true);
}

void aten_return(aten_call *c, ir_value value) {
    aten_return_ordered(c, value, c->op->row->flags & ATEN_POINTWISE ? pointwise_order(c, value) : order_row_major());
}

void aten_return_as(aten_call *c, ir_value value, keel_dtype dtype) { aten_return(c, ir_cast(c->b, value, dtype)); }

void aten_return_view(aten_call *c, const aten_tensor *view) { add_tensor(c, storage_make_view(c->b, view), false); }

void aten_return_copy_for_view(aten_call *c, const aten_tensor *base, ir_value value) {
    aten_tensor *copy = storage_make_tensor(c->b, value, order_row_major());
    if (copy && c->op->form != ATEN_FORM_COPY) copy->storage->is_protected = base->storage->is_protected = true;
    add_tensor(c, copy, true);
}

void aten_return_value(aten_call *c, aten_value value) { add_result(c, (call_result){.value = value}); }

void aten_return_deferred(aten_call *c, ir_value value) { aten_return_value(c, storage_defer(c->b, value)); }

void aten_write(aten_call *c, aten_name arg, ir_value value) {
    const aten_tensor *target = aten_tensor_arg(c, arg);
    value = ir_broadcast(c->b, ir_cast(c->b, value, target->dtype), target->layout.shape);
    if (!ir_failed(c->b)) storage_write(c->b, target, value);
}
