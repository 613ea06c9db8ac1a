/* Floats to and from text, the same in every locale. Safe from any thread. */
#ifndef KEEL_BASE_NUMBER_H
#define KEEL_BASE_NUMBER_H

#include "base/macros.h"

/* Short text that reads back as the same double: "0.2", "1e-05", "3.0", "nan", "-inf".
 * number_format(x).text lasts until the end of the full expression. */
typedef struct number_text {
    char text[32];
} number_text;
number_text number_format(double value);

/* Reads a decimal number from the start of `length` bytes, correctly rounded. Returns the bytes used; 0 if none. */
size_t number_parse(const char *text, size_t length, double *out);

#endif
