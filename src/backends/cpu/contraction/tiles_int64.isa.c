/* Products of 64-bit integers. Multiplying them is slow enough that small tiles keep up. */
#include <stdint.h>

typedef uint64_t element;
#define MOST_ROWS 2
#define MOST_VECTORS 3
#include "backends/cpu/contraction/bare_tiles.inc"

const bare_tiles ISA_NAME(int64_tiles) = BARE_TILES;
