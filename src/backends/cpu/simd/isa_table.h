/* How plain code reaches the kernels of a `*.isa.c` file, which is compiled once for each instruction set.
 *
 *     in a header:    ISA_DECLARE(norm_kernels, norm_table);
 *     in the .isa.c:  const norm_kernels ISA_NAME(norm_table) = {...};
 *     in plain code:  const norm_kernels *kernels = ISA_SELECT(norm_table, site->isa);
 *
 * The symbols are norm_table_portable, norm_table_avx2 and so on. ISA_NAME comes from simd.h. A `*.dot.c` file is also
 * compiled for the sets that add a dot product of bytes, and uses DOT_DECLARE, DOT_SELECT, and DOT_NAME from dot.h.
 *
 * Tables are constant. Their functions allocate nothing and keep no state, so any number of threads may call them. */
#ifndef KEEL_BACKENDS_CPU_SIMD_ISA_TABLE_H
#define KEEL_BACKENDS_CPU_SIMD_ISA_TABLE_H

#include "base/system.h"

#if defined(__x86_64__)
#define ISA_DECLARE(type, name) extern const type name##_portable, name##_avx2, name##_avx512
#define ISA_SELECT(name, isa) \
    (isa_has(isa, CPU_AVX512) ? &name##_avx512 : isa_has(isa, CPU_AVX2) ? &name##_avx2 : &name##_portable)
#define DOT_DECLARE(type, name) ISA_DECLARE(type, name), name##_avx2_vnni, name##_avx512_vnni
#define DOT_SELECT(name, isa)                            \
    (isa_has(isa, CPU_AVX512_VNNI) ? &name##_avx512_vnni \
     : isa_has(isa, CPU_AVX_VNNI)  ? &name##_avx2_vnni   \
                                   : ISA_SELECT(name, isa))
#elif defined(__aarch64__)
#define ISA_DECLARE(type, name) extern const type name##_portable, name##_neon
#define ISA_SELECT(name, isa) (isa_has(isa, CPU_NEON) ? &name##_neon : &name##_portable)
#define DOT_DECLARE(type, name) ISA_DECLARE(type, name), name##_neon_dot
#define DOT_SELECT(name, isa) (isa_has(isa, CPU_NEON_DOT) ? &name##_neon_dot : ISA_SELECT(name, isa))
#else
#define ISA_DECLARE(type, name) extern const type name##_portable
#define ISA_SELECT(name, isa) ((void)(isa), &name##_portable)
#define DOT_DECLARE ISA_DECLARE
#define DOT_SELECT ISA_SELECT
#endif

#endif
