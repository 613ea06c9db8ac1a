#include "aten/ops/families.h"

const aten_family aten_reduction_family = {"reduction", NULL, 0};
