#include "aten/ops/families.h"

const aten_family aten_scatter_family = {"scatter", NULL, 0};
