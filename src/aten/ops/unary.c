#include "aten/ops/families.h"

const aten_family aten_unary_family = {"unary", NULL, 0};
