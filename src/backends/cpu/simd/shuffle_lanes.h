/* What plain code needs to fill in a table for bytes_shuffle, of simd/bytes.h. */
#ifndef KEEL_BACKENDS_CPU_SIMD_SHUFFLE_LANES_H
#define KEEL_BACKENDS_CPU_SIMD_SHUFFLE_LANES_H

#define SHUFFLE_BYTES 16

/* A lane that takes no byte, and gives 0. */
#define BYTE_NONE 0x80

#endif
