/* The CRC-32 of zip files. Safe from any thread. */
#ifndef KEEL_FORMATS_CRC32_H
#define KEEL_FORMATS_CRC32_H

#include "base/macros.h"

/* The CRC of what `crc` covers, followed by `size` more bytes. 0 is the CRC of nothing. */
uint32_t crc32_extend(uint32_t crc, const void *bytes, size_t size);

#endif
