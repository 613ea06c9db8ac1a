#include "aten/ops/families.h"

const aten_family aten_split_family = {"split", NULL, 0};
