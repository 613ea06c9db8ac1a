/* Sampling at coordinates that are data. The rows are in resample.c. */
#ifndef KEEL_ATEN_OPS_GRID_SAMPLE_H
#define KEEL_ATEN_OPS_GRID_SAMPLE_H

#include "aten/call.h"

void aten_lower_grid_sampler(aten_call *c);
void aten_lower_affine_grid(aten_call *c);

#endif
