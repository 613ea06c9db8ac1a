#include "aten/ops/families.h"

const aten_family aten_matmul_family = {"matmul", NULL, 0};
