/* The elements of valid keel_tensors in the host's memory, for programs written on keel.h. Nothing here allocates, and
 * all of it is safe from any thread. */
#ifndef KEEL_ARRAYS_ELEMENTS_H
#define KEEL_ARRAYS_ELEMENTS_H

#include "keel.h"

typedef enum array_kind { ARRAY_OF_BOOLS, ARRAY_OF_INTEGERS, ARRAY_OF_FLOATS, ARRAY_OF_COMPLEX } array_kind;

array_kind array_kind_of(keel_dtype dtype);

size_t array_count(const keel_tensor *tensor);
size_t array_bytes(const keel_tensor *tensor);

/* Views a dense complex tensor as a vector of twice as many floats. Any other tensor is returned as it is. */
keel_tensor array_of_parts(const keel_tensor *dense);

/* These read one element of a dense tensor. The first converts any real dtype to a double. The second reads a bool or
 * an integer exactly, and gives a uint64 as its bits. */
double array_value_at(const keel_tensor *dense, size_t index);
int64_t array_integer_at(const keel_tensor *dense, size_t index);

/* An integer element in decimal. */
typedef struct array_integer_text {
    char text[24];
} array_integer_text;
array_integer_text array_format_integer(const keel_tensor *dense, size_t index);

/* Copies the elements, dense and row-major, into array_bytes(from) bytes. */
void array_copy(void *to, const keel_tensor *from);

/* Copies a dense tensor's elements as another dtype of the same kind. Floats are rounded. A value outside the new
 * dtype's range is KEEL_ERROR_INPUT. */
keel_status array_convert(void *to, keel_dtype dtype, const keel_tensor *dense, keel_error *err);

#endif
