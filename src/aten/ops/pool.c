#include "aten/ops/families.h"

const aten_family aten_pool_family = {"pool", NULL, 0};
