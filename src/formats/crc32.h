/* The CRC-32 of zip files. Safe from any thread. */
#ifndef KEEL_FORMATS_CRC32_H
#define KEEL_FORMATS_CRC32_H

#include <libdeflate.h>

/* Extends `crc` by `size` more bytes. The CRC of no bytes is 0. An empty piece is skipped, because libdeflate resets
 * the CRC when `bytes` is NULL. */
static inline uint32_t crc32_extend(uint32_t crc, const void *bytes, size_t size) {
    return size ? libdeflate_crc32(crc, bytes, size) : crc;
}

#endif
