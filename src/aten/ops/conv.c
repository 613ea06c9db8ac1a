#include "aten/ops/families.h"

const aten_family aten_conv_family = {"conv", NULL, 0};
