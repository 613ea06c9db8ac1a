#include "aten/ops/families.h"

const aten_family aten_view_family = {"view", NULL, 0};
