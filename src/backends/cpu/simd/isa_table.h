/* How plain code reaches the kernels of a `*.isa.c` file, which is compiled once for each instruction set.
 *
 *     in a header:    ISA_DECLARE(norm_kernels, norm_table);
 *     in the .isa.c:  const norm_kernels ISA_NAME(norm_table) = {...};
 *     in plain code:  const norm_kernels *kernels = ISA_SELECT(norm_table, site->isa);
 *
 * The symbols are norm_table_portable, norm_table_avx2 and so on. ISA_NAME comes from simd.h. */
#ifndef KEEL_BACKENDS_CPU_SIMD_ISA_TABLE_H
#define KEEL_BACKENDS_CPU_SIMD_ISA_TABLE_H

#include "base/system.h"

#if defined(__x86_64__)
#define ISA_DECLARE(type, name) extern const type name##_portable, name##_avx2, name##_avx512
#define ISA_SELECT(name, isa) \
    ((isa) == ISA_AVX512 ? &name##_avx512 : (isa) == ISA_AVX2 ? &name##_avx2 : &name##_portable)
#elif defined(__aarch64__)
#define ISA_DECLARE(type, name) extern const type name##_portable, name##_neon
#define ISA_SELECT(name, isa) ((isa) == ISA_NEON ? &name##_neon : &name##_portable)
#else
#define ISA_DECLARE(type, name) extern const type name##_portable
#define ISA_SELECT(name, isa) ((void)(isa), &name##_portable)
#endif

#endif
