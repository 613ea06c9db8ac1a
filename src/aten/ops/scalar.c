#include "aten/ops/families.h"

const aten_family aten_scalar_family = {"scalar", NULL, 0};
