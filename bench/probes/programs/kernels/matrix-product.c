#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

uint64_t matrix_product(const uint8_t *bytes, size_t len) {
    size_t n = len / 1400;
    float *a = calloc(3 * n * n, sizeof *a), *b = a + n * n, *c = b + n * n;
    for (size_t i = 0; i < 2 * n * n; i++)
        a[i] = bytes[i] / 7.0f;
    for (size_t i = 0; i < n; i++)
        for (size_t k = 0; k < n; k++)
            for (size_t j = 0; j < n; j++)
                c[i * n + j] += a[i * n + k] * b[k * n + j];
    double trace = 0;
    for (size_t i = 0; i < n; i++)
        trace += c[i * n + i];
    free(a);
    return trace * 1024;
}
