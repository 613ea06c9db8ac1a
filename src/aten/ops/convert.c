#include "aten/ops/families.h"

const aten_family aten_convert_family = {"convert", NULL, 0};
