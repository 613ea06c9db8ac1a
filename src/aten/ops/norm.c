#include "aten/ops/families.h"

const aten_family aten_norm_family = {"norm", NULL, 0};
