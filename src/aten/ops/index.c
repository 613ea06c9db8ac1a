#include "aten/ops/families.h"

const aten_family aten_index_family = {"index", NULL, 0};
