/* lookups KEYS CALLS: looks up keys at random among the first KEYS. */
#include <stdint.h>
#include <stdlib.h>

int64_t ENTRY(uint32_t key, uint64_t now);
void insert(uint32_t key, uint64_t value);

int main(int count, char **words) {
    uint64_t keys = atoi(words[1]), calls = atoi(words[2]), state = 1;
    for (uint32_t key = 0; key < keys; key++) insert(key, key);
    for (uint64_t call = 0; call < calls; call++) {
        state = state * 6364136223846793005 + 1442695040888963407;
        if (ENTRY((state >> 32) * keys >> 32, 0) < 0) return 1;
    }
}
