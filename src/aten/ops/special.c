#include "aten/ops/families.h"

const aten_family aten_special_family = {"special", NULL, 0};
