#include "aten/ops/families.h"

const aten_family aten_rnn_family = {"rnn", NULL, 0};
