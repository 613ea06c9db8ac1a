#include "aten/ops/families.h"

const aten_family aten_compare_family = {"compare", NULL, 0};
