#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

struct link {
    struct link *next;
    uint64_t value;
};

uint64_t pointer_chase(const uint8_t *bytes, size_t len) {
    enum { LINKS = 1 << 14 };
    struct link *links = malloc(LINKS * sizeof *links);
    /* A full-period generator, so that the list visits every link in a scattered order. */
    for (size_t i = 0; i < LINKS; i++) {
        size_t next = (i * 2053 + 13849) % LINKS;
        links[i] = (struct link){next ? links + next : NULL, bytes[i % len]};
    }
    uint64_t sum = 0;
    for (int pass = 0; pass < 24; pass++)
        for (struct link *link = links; link; link = link->next)
            sum += link->value ^ pass;
    free(links);
    return sum;
}
