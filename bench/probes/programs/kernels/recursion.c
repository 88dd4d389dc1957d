#include <stddef.h>
#include <stdint.h>

static uint64_t fibonacci(unsigned n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

uint64_t recursion(const uint8_t *bytes, size_t len) { return fibonacci(28 + (bytes[len - 1] >> 7)); }
