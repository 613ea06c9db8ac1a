#include "aten/ops/families.h"

const aten_family aten_activation_family = {"activation", NULL, 0};
