/* Products of doubles, in the shapes of the float tile. */
typedef double element;
#define MOST_ROWS TILE_MAX_ROWS
#define MOST_VECTORS MAX_VECTORS
#include "backends/cpu/contraction/bare_tiles.inc"

const bare_tiles ISA_NAME(float64_tiles) = BARE_TILES;
