/* Finds out whether calls of a method may be joined into a batch. Safe from any thread. */
#ifndef KEEL_EXEC_BATCHING_H
#define KEEL_EXEC_BATCHING_H

#include "exec/method.h"

/* As keel_method_check_rows. */
KEEL_MUST_CHECK keel_status method_check_rows(const model_method *m, const keel_tensor *inputs, size_t input_count,
                                              keel_error *err);

#endif
