#include "aten/ops/families.h"

const aten_family aten_statistics_family = {"statistics", NULL, 0};
