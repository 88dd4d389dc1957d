#include <stddef.h>
#include <stdint.h>

/* Finds every occurrence of a few bytes, from rare to common, one byte at a time. */
uint64_t byte_scan(const uint8_t *bytes, size_t len) {
    uint64_t digest = 0;
    for (const char *wanted = "#@^~|\n.,"; *wanted; wanted++)
        for (size_t i = 0; i < len; i++) {
            while (i < len && bytes[i] != *wanted)
                i++;
            digest = digest * 31 + i;
        }
    return digest;
}
