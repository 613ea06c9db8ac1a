/* A device that only writes down what it is asked to compile. */
#include "backends/offload/plan.h"
#include "backends/stablehlo/emit.h"
#include "base/system.h"

typedef struct printer {
    device_context head;
    device_program program;
    text listing; /* parts are compiled from the last to the first */
} printer;

static bool supports(const device_context *context, const ir_node *node) {
    (void)context;
    return stablehlo_supports(node);
}

static keel_status compile(device_context *context, const device_graph *part, device_program **out, keel_error *err) {
    printer *p = (printer *)context;
    text later = p->listing;
    p->listing = text_make(later.heap);
    keel_status status = stablehlo_emit(part, (stablehlo_target){0}, &p->listing, err);
    if (later.length > 0) text_printf(&p->listing, "// -----\n%s", text_string(&later));
    p->listing.failed |= later.failed;
    text_free(&later);
    *out = &p->program;
    return status;
}

static void release_program(device_context *context, device_program *program) { (void)context, (void)program; }

static keel_status begin(device_context *context, cancellation cancel, device_lease **out, keel_error *err) {
    (void)cancel, (void)err;
    *out = (device_lease *)context;
    return KEEL_OK;
}

static void end(device_lease *lease) { (void)lease; }

static keel_status drop_upload(device_lease *lease, device_buffer *to, const void *from, keel_error *err) {
    (void)lease, (void)to, (void)from, (void)err;
    return KEEL_OK;
}

static const accelerator printing_accelerator = {.name = "StableHLO",
                                                 .supports = supports,
                                                 .rewrite = stablehlo_shape_weights,
                                                 .compile = compile,
                                                 .release_program = release_program,
                                                 .begin = begin,
                                                 .end = end,
                                                 .upload = drop_upload};

keel_status stablehlo_print(const device *cpu, ir_graph *graph, const compile_options *options, text *out,
                            keel_error *err) {
    printer p = {.listing = text_make(out->heap)};
    shared_device shared = {&printing_accelerator, &p.head, printing_accelerator.name, system_process_epoch()};
    device printing = {.backend = &offload_backend, .variant = cpu->variant, .shared = &shared};
    executable *plan;
    keel_status status = offload_backend.compile(&printing, graph, options, &plan, err);
    if (status == KEEL_OK) offload_backend.release(plan);
    text_append(out, text_string(&p.listing), p.listing.length);
    out->failed |= p.listing.failed;
    text_free(&p.listing);
    return status;
}
