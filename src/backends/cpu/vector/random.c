#include "backends/cpu/vector/random.h"

#include "backends/cpu/reference/kernels.h"
#include "backends/cpu/vector/kernels.h"

static bool prepare(const cpu_site *site, region *memory, cpu_prepared *out) {
    random_params p = {.dtype = site->output.dtype,
                       .count = shape_count(&site->output.layout.shape),
                       .stream = *site->attrs.index,
                       .key_stride = site->inputs[0].layout.strides[0]};
    double cycles = (double)p.count * (p.dtype == KEEL_FLOAT32 ? 2 : 6);
    p.work = work_make(*ISA_SELECT(random_task, site->isa), ceil_div(p.count, RANDOM_UNIT), cycles, 0, site->threads);
    return reference_keep_work(memory, &p, sizeof p, out);
}

const cpu_kernel vector_random_kernel = {"random", IR_RANDOM, reference_accept, prepare, work_run, NULL};
