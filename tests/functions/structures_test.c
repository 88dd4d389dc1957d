/* The library against plain arrays. */
#include <assert.h>
#include <concord_nf.h>
#include <stdlib.h>

enum { CAPACITY = 12, KEYS = 20, PREFIXES = 60, ROUNDS = 50000 };

CONCORD_MAP(map, CAPACITY);
CONCORD_FLOWS(flows, CAPACITY);
CONCORD_LPM(table, 3 * PREFIXES + 1);
CONCORD_LPM(tiny, 1);

static int count(const uint64_t *held) {
    int count = 0;
    for (int index = 0; index < KEYS; index++) count += held[index] != 0;
    return count;
}

static void test_map(void) {
    uint64_t held[KEYS] = {0}, value;
    for (uint64_t round = 1; round < ROUNDS; round++) {
        int index = random() % KEYS;
        concord_key key = {index % 5, index / 5};
        assert(concord_map_get(&map, key, &value) ? value == held[index] : !held[index]);
        if (random() % 3) {
            bool fits = held[index] || count(held) < CAPACITY;
            assert(concord_map_put(&map, key, round) == fits);
            if (fits) held[index] = round;
        } else {
            assert(concord_map_erase(&map, key) == (held[index] != 0));
            held[index] = 0;
        }
    }
}

static void test_flows(void) {
    uint64_t used[KEYS] = {0};
    for (uint64_t now = 100; now < ROUNDS; now++) {
        int index = random() % KEYS;
        concord_key key = {index, 7}, found;
        uint32_t number = concord_flows_find(&flows, key);
        assert(!number == !used[index]);
        if (random() % 8 == 0) {
            uint64_t before = now - random() % 40;
            unsigned expired = 0;
            for (; expired < CONCORD_MAX_EXPIRED; expired++) {
                int oldest = -1;
                for (int other = 0; other < KEYS; other++) {
                    if (used[other] && used[other] < before && (oldest < 0 || used[other] < used[oldest])) oldest = other;
                }
                if (oldest < 0) break;
                used[oldest] = 0;
            }
            assert(concord_flows_expire(&flows, before) == expired);
        } else if (random() % 4 == 0) {
            assert(concord_flows_use_number(&flows, number, now, &found) == (number != 0));
            if (number) assert(found.low == key.low), used[index] = now;
        } else {
            bool fits = number || count(used) < CAPACITY;
            uint32_t given = concord_flows_use(&flows, key, now);
            assert(number ? given == number : !given == !fits);
            if (fits) used[index] = now;
        }
    }
}

static void test_prefixes(void) {
    uint32_t prefixes[PREFIXES], lengths[PREFIXES];
    for (int index = 0; index < PREFIXES; index++) {
        prefixes[index] = random() & 0x41818181, lengths[index] = random() % 33;
        assert(concord_lpm_add(&table, prefixes[index], lengths[index], index + 1));
    }
    for (int round = 0; round < ROUNDS; round++) {
        uint32_t address = random() & 0x41818181, best = 0;
        for (int index = 0; index < PREFIXES; index++) {
            bool matches = (uint64_t)(address ^ prefixes[index]) >> (32 - lengths[index]) == 0;
            if (matches && (!best || lengths[index] >= lengths[best - 1])) best = index + 1;
        }
        assert(concord_lpm_lookup(&table, address) == best);
    }
    assert(!concord_lpm_add(&tiny, 0, 9, 1) && !concord_lpm_add(&table, 0, 33, 1));
}

int main(void) {
    test_map();
    test_flows();
    test_prefixes();
}
