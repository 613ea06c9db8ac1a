/* Structure-aware changes to the JSON of an exported graph, for fuzzing. */
#ifndef KEEL_TESTS_FORMATS_GRAPH_MUTATION_H
#define KEEL_TESTS_FORMATS_GRAPH_MUTATION_H

#include "base/macros.h"

/* Changes a number, exchanges or drops a part, or adds a call to any operator that Keel has. The text stays JSON.
 * Returns its new size, or 0, with the bytes unchanged, if it was not JSON or would pass `capacity`. */
size_t graph_mutate(uint8_t *bytes, size_t size, size_t capacity, uint64_t seed);

#endif
