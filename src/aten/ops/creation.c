#include "aten/ops/families.h"

const aten_family aten_creation_family = {"creation", NULL, 0};
