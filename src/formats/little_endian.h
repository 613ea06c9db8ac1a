/* Unsigned integers stored with their lowest byte first, at any alignment. */
#ifndef KEEL_FORMATS_LITTLE_ENDIAN_H
#define KEEL_FORMATS_LITTLE_ENDIAN_H

#include "base/macros.h"

/* `size` is at most 8. */
static inline uint64_t load_little_endian(const unsigned char *bytes, size_t size) {
    uint64_t value = 0;
    for (size_t i = 0; i < size; i++) value |= (uint64_t)bytes[i] << (8 * i);
    return value;
}

static inline uint16_t load_le16(const unsigned char *bytes) { return (uint16_t)load_little_endian(bytes, 2); }
static inline uint32_t load_le32(const unsigned char *bytes) { return (uint32_t)load_little_endian(bytes, 4); }
static inline uint64_t load_le64(const unsigned char *bytes) { return load_little_endian(bytes, 8); }

#endif
