/* Contractions over labelled axes, as sums and matrix products. The rows are in matmul.c. */
#ifndef KEEL_ATEN_OPS_EINSUM_H
#define KEEL_ATEN_OPS_EINSUM_H

#include "aten/call.h"

void aten_lower_einsum(aten_call *c);
void aten_lower_tensordot(aten_call *c);
void aten_lower_trilinear(aten_call *c);

#endif
