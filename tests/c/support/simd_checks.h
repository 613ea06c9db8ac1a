/* Checks of the SIMD vocabulary against scalar C, compiled for each instruction set. Any fault fails the test. */
#ifndef KEEL_TESTS_SUPPORT_SIMD_CHECKS_H
#define KEEL_TESTS_SUPPORT_SIMD_CHECKS_H

#include "backends/cpu/simd/isa_table.h"

enum { SIMD_ARITHMETIC, SIMD_INTEGERS, SIMD_HALVES, SIMD_PARTIAL_ACCESS, SIMD_ACROSS_LANES, SIMD_CHECK_COUNT };

typedef struct simd_checks {
    void (*run[SIMD_CHECK_COUNT])(void);
} simd_checks;

ISA_DECLARE(simd_checks, simd_check_table);

#endif
