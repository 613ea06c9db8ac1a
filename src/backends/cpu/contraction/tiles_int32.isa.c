/* Products of 32-bit integers, which are unsigned here so that they wrap. */
#include <stdint.h>

typedef uint32_t element;
#define MOST_ROWS 4
#define MOST_VECTORS 3
#include "backends/cpu/contraction/bare_tiles.inc"

const bare_tiles ISA_NAME(int32_tiles) = BARE_TILES;
