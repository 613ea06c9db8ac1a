#include "aten/ops/families.h"

const aten_family aten_attention_family = {"attention", NULL, 0};
