#include "aten/ops/families.h"

const aten_family aten_resample_family = {"resample", NULL, 0};
