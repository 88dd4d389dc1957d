/* Calls a random program `f` on seeded inputs, in half of which its two arrays overlap. */
#include <stdlib.h>

#include "trace.h"

struct node {
    struct node *next;
    int32_t key;
};

int f(struct node *list, int32_t *p, int32_t *q, const uint8_t *s, uint32_t n, int (*g)(int32_t *));

int callback_g(int32_t *value) {
    return *value = *value * 5 % 7;
}

int main(void) {
    for (int call = 0; call < 60; call++) {
        struct node nodes[6], *list = NULL;
        int32_t numbers[32], keys[6], length = below(7);
        uint8_t text[16];
        for (int at = length - 1; at >= 0; at--) nodes[at] = (struct node){list, keys[at] = below(8)}, list = &nodes[at];
        for (int at = 0; at < 32; at++) numbers[at] = below(12) - 2;
        for (int at = 0; at < 16; at++) text[at] = at == 15 ? 0 : below(3) ? below(8) : below(256);
        int32_t *p = numbers + 4, *q = below(2) ? numbers + 20 : p + below(2) * (below(7) - 3L);
        uint32_t n = below(3) ? below(9) : random();
        printf("chain(key="), SHOW(keys, length), printf("), "), SHOW(p, 8), SHOW(q, 8), show_bytes(text, 16);
        TRACE(f(list, p, q, text, n, callback_g), "%u, ..., overlap=%d", n, q < p + 8);
    }
}
