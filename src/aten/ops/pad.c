#include "aten/ops/families.h"

const aten_family aten_pad_family = {"pad", NULL, 0};
