/* The CRC-32 of zip files. Safe from any thread. */
#ifndef KEEL_FORMATS_CRC32_H
#define KEEL_FORMATS_CRC32_H

#include <libdeflate.h>

/* The CRC of what `crc` covers, followed by `size` more bytes. 0 is the CRC of nothing. libdeflate takes NULL bytes as
 * a request to start again. */
static inline uint32_t crc32_extend(uint32_t crc, const void *bytes, size_t size) {
    return size ? libdeflate_crc32(crc, bytes, size) : crc;
}

#endif
