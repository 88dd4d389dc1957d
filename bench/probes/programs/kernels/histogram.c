#include <stddef.h>
#include <stdint.h>

uint64_t histogram(const uint8_t *bytes, size_t len) {
    uint32_t counts[256] = {0};
    for (int pass = 0; pass < 8; pass++)
        for (size_t i = 0; i < len; i++)
            counts[bytes[i]]++;
    uint64_t digest = 0;
    for (int value = 0; value < 256; value++)
        digest = digest * 31 + counts[value];
    return digest;
}
