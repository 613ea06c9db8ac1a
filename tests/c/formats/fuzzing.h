/* The bodies of the fuzz targets in tests/fuzz/, which test_fuzz_corpus.c also runs. Each takes any bytes, returns
 * whether Keel accepted them, and aborts if memory leaks or a promise of the reader is broken. */
#ifndef KEEL_TESTS_FORMATS_FUZZING_H
#define KEEL_TESTS_FORMATS_FUZZING_H

#include "base/macros.h"

bool fuzz_zip(const uint8_t *bytes, size_t size);
bool fuzz_json(const uint8_t *bytes, size_t size);
bool fuzz_pickle(const uint8_t *bytes, size_t size);
bool fuzz_npy(const uint8_t *bytes, size_t size);
bool fuzz_expression(const uint8_t *bytes, size_t size);

/* Loads a whole .pt2 file, and runs it. */
bool fuzz_pt2(const uint8_t *bytes, size_t size);

/* The same for a file made from one JSON text, which serves both as the graph and as the index of its weights.
 * Their storages are weight_0 to weight_2, of 4,096 bytes each. */
bool fuzz_graph(const uint8_t *bytes, size_t size);

#endif
