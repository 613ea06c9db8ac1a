#include "aten/ops/families.h"

const aten_family aten_join_family = {"join", NULL, 0};
