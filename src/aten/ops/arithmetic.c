#include "aten/ops/families.h"

const aten_family aten_arithmetic_family = {"arithmetic", NULL, 0};
