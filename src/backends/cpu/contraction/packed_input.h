/* An input that tiles read as panels. If the back end has not packed it, it is packed into scratch memory at the start
 * of each run. The rules of kernel.h apply. */
#ifndef KEEL_BACKENDS_CPU_CONTRACTION_PACKED_INPUT_H
#define KEEL_BACKENDS_CPU_CONTRACTION_PACKED_INPUT_H

#include "backends/cpu/contraction/panels.h"
#include "backends/cpu/work.h"

typedef struct packed_input {
    int input;
    bool packs; /* on each run */
    panel_format format;
    work work;     /* split over the panels */
    size_t offset; /* in the scratch memory */
} packed_input;

/* Reserves scratch memory if the input needs packing. If `format` is NULL, the input is read as it is. */
packed_input packed_input_prepare(const cpu_site *site, int input, const panel_format *format, cpu_prepared *prepared);

/* Returns the input's panels, which it first packs on the call's team if need be. */
const void *packed_input_read(const packed_input *p, const cpu_call *call);

#endif
