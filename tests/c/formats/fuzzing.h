/* The bodies of the fuzz targets in tests/fuzz/, which test_fuzz_corpus.c also runs. Each takes any bytes, returns
 * whether Keel accepted them, and aborts if memory leaks or a promise of the reader is broken. */
#ifndef KEEL_TESTS_FORMATS_FUZZING_H
#define KEEL_TESTS_FORMATS_FUZZING_H

#include "base/macros.h"

bool fuzz_zip(const uint8_t *bytes, size_t size);
bool fuzz_json(const uint8_t *bytes, size_t size);
bool fuzz_pickle(const uint8_t *bytes, size_t size);
bool fuzz_expression(const uint8_t *bytes, size_t size);

/* Loads a whole .pt2 file, and runs it. */
bool fuzz_pt2(const uint8_t *bytes, size_t size);

/* The same for a file without weights, of which the bytes are models/model.json. */
bool fuzz_graph(const uint8_t *bytes, size_t size);

/* Changes one number, name or literal of a JSON text, so that it stays JSON. Returns the new size. */
size_t fuzz_mutate_json(uint8_t *bytes, size_t size, size_t capacity, uint64_t seed);

#endif
