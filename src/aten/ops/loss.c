#include "aten/ops/families.h"

const aten_family aten_loss_family = {"loss", NULL, 0};
