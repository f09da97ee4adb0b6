#include <stdint.h>
#include <zlib.h>

uint32_t sum(const uint8_t *bytes, uint32_t count);

uint64_t digest(const uint8_t *bytes, uint32_t count) {
    return (uint64_t)sum(bytes, count) << 32 | crc32(0, bytes, count);
}
