#include "aten/ops/families.h"

const aten_family aten_random_family = {"random", NULL, 0};
