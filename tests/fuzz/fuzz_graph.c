#include "formats/fuzzing.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    fuzz_graph(bytes, size);
    return 0;
}

size_t LLVMFuzzerMutate(uint8_t *bytes, size_t size, size_t capacity);

/* Random bytes seldom get past the JSON parser, so most changes keep the structure. */
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t capacity, unsigned seed) {
    return seed % 8 == 0 ? LLVMFuzzerMutate(bytes, size, capacity) : fuzz_mutate_json(bytes, size, capacity, seed);
}
