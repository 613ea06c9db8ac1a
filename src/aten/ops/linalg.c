#include "aten/ops/families.h"

const aten_family aten_linalg_family = {"linalg", NULL, 0};
