/* cmocka, after the headers that it needs first. */
#ifndef KEEL_TESTS_SUPPORT_TEST_H
#define KEEL_TESTS_SUPPORT_TEST_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/macros.h"

#endif
