#include "serve/request_fuzzing.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    fuzz_request(bytes, size);
    return 0;
}
