/* Division of int64 one element at a time, for the values that vectors of doubles cannot hold. */
#ifndef KEEL_BACKENDS_CPU_VECTOR_STEPS_DIVIDE_H
#define KEEL_BACKENDS_CPU_VECTOR_STEPS_DIVIDE_H

#include "ir/map.h"

/* For the opcodes from MAP_DIV_TRUNC to MAP_REMAINDER. A mask is -1, or 0 where one element stands for all. The result
 * may be an operand. False if a divisor is 0. */
bool divide_int64(map_opcode opcode, int64_t *result, const int64_t *x, int64_t x_mask, const int64_t *y,
                  int64_t y_mask, int64_t count);

#endif
