#include "aten/ops/families.h"

const aten_family aten_embedding_family = {"embedding", NULL, 0};
