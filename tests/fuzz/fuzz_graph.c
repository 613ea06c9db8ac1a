#include "formats/fuzzing.h"
#include "formats/graph_mutation.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    fuzz_graph(bytes, size);
    return 0;
}

size_t LLVMFuzzerMutate(uint8_t *bytes, size_t size, size_t capacity);

/* Random bytes seldom get past the JSON parser, so most changes keep the structure. */
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t capacity, unsigned seed) {
    size_t changed = seed % 16 == 0 ? 0 : graph_mutate(bytes, size, capacity, seed);
    return changed ? changed : LLVMFuzzerMutate(bytes, size, capacity);
}
