#include "aten/ops/families.h"

const aten_family aten_sort_family = {"sort", NULL, 0};
