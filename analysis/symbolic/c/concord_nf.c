/* Loops are kept rolled and branches few, so that the costs in contracts.c stay simple. */
#include "concord_nf.h"

#define INLINE static inline __attribute__((always_inline))
#ifdef __clang__
#define ROLLED _Pragma("clang loop unroll(disable)")
#else
#define ROLLED
#endif

typedef struct {
    uint32_t *bucket;
    uint32_t number;
    unsigned collisions;
} search;

INLINE search find(const concord_map *map, concord_key key) {
    const uint64_t golden = 0x9e3779b97f4a7c15;
    uint64_t hash = (key.low * golden ^ key.high) * golden >> 32;
    search found = {&map->buckets[hash * map->capacity >> 32], 0, 0};
    ROLLED for (found.number = *found.bucket; found.number; found.collisions++) {
        const concord_entry *entry = &map->entries[found.number];
        uint64_t difference = (entry->key.low ^ key.low) | (entry->key.high ^ key.high);
        /* Keeps the compiler from comparing the halves in turn, which would make the cost vary. */
        __asm__("" : "+r"(difference));
        if (!difference) break;
        found.number = entry->next;
    }
    return found;
}

/* The new entry's number, or 0. */
INLINE uint32_t insert(concord_map *map, search absent, concord_key key) {
    if (absent.collisions >= CONCORD_MAX_CHAIN || (!map->free && map->used == map->capacity)) return 0;
    uint32_t number = map->free ? map->free : ++map->used;
    concord_entry *entry = &map->entries[number];
    map->free = entry->next;
    entry->key = key;
    entry->next = *absent.bucket;
    entry->link = absent.bucket;
    map->entries[entry->next].link = &entry->next;
    return *absent.bucket = number;
}

INLINE void erase(concord_map *map, uint32_t number) {
    concord_entry *entry = &map->entries[number];
    *entry->link = entry->next;
    map->entries[entry->next].link = entry->link;
    entry->link = 0;
    entry->next = map->free;
    map->free = number;
}

bool concord_map_get(const concord_map *map, concord_key key, uint64_t *value) {
    uint32_t number = find(map, key).number;
    if (number) *value = map->entries[number].value;
    return number;
}

bool concord_map_put(concord_map *map, concord_key key, uint64_t value) {
    search found = find(map, key);
    uint32_t number = found.number ? found.number : insert(map, found, key);
    map->entries[number].value = value;
    return number;
}

bool concord_map_erase(concord_map *map, concord_key key) {
    uint32_t number = find(map, key).number;
    if (number) erase(map, number);
    return number;
}

unsigned concord_map_collisions(const concord_map *map, concord_key key) {
    return find(map, key).collisions;
}

/* Flows form a ring by age, whose sentinel is entry 0. An entry's value is the time of its last use. */
INLINE void leave_ring(concord_entry *entries, uint32_t number) {
    uint32_t older = entries[number].older, newer = entries[number].newer;
    entries[older].newer = newer;
    entries[newer].older = older;
}

INLINE void join_ring(concord_entry *entries, uint32_t number, uint64_t now) {
    uint32_t newest = entries[0].older;
    entries[number].value = now;
    entries[number].older = newest;
    entries[number].newer = 0;
    entries[newest].newer = entries[0].older = number;
}

uint32_t concord_flows_find(const concord_flows *flows, concord_key key) {
    return find(&flows->map, key).number;
}

uint32_t concord_flows_use(concord_flows *flows, concord_key key, uint64_t now) {
    search found = find(&flows->map, key);
    if (found.number) leave_ring(flows->map.entries, found.number);
    uint32_t number = found.number ? found.number : insert(&flows->map, found, key);
    if (number) join_ring(flows->map.entries, number, now);
    return number;
}

bool concord_flows_use_number(concord_flows *flows, uint32_t number, uint64_t now, concord_key *key) {
    concord_entry *entries = flows->map.entries;
    if (number - 1 >= flows->map.capacity || !entries[number].link) return false;
    leave_ring(entries, number);
    join_ring(entries, number, now);
    *key = entries[number].key;
    return true;
}

unsigned concord_flows_expire(concord_flows *flows, uint64_t before) {
    concord_entry *entries = flows->map.entries;
    unsigned expired = 0;
    ROLLED for (; expired < CONCORD_MAX_EXPIRED; expired++) {
        uint32_t oldest = entries[0].newer;
        if (!oldest || entries[oldest].value >= before) break;
        leave_ring(entries, oldest);
        erase(&flows->map, oldest);
    }
    return expired;
}

/* A trie with a level for each byte. A prefix fills every slot that it covers in its last level. */
bool concord_lpm_add(concord_lpm *table, uint32_t prefix, unsigned length, uint32_t value) {
    if (length > 32) return false;
    uint32_t node = 0;
    unsigned left = length;
    for (; left > 8; left -= 8, prefix <<= 8) {
        concord_lpm_slot *slot = &table->nodes[node][prefix >> 24];
        if (!slot->child && table->used == table->capacity) return false;
        if (!slot->child) slot->child = table->used++;
        node = slot->child;
    }
    unsigned span = 256 >> left, first = prefix >> 24 & ~(span - 1);
    for (unsigned index = first; index < first + span; index++) {
        concord_lpm_slot *slot = &table->nodes[node][index];
        if (slot->rank > length + 1) continue;
        slot->value = value;
        slot->rank = length + 1;
    }
    return true;
}

INLINE uint32_t descend(const concord_lpm *table, uint32_t address, unsigned *levels) {
    uint32_t node = 0, value = 0;
    ROLLED do {
        const concord_lpm_slot *slot = &table->nodes[node][address >> 24];
        uint32_t own = slot->value;
        __asm__("" : "+r"(own));
        value = slot->rank ? own : value;
        node = slot->child;
        address <<= 8;
        ++*levels;
    } while (node);
    return value;
}

uint32_t concord_lpm_lookup(const concord_lpm *table, uint32_t address) {
    unsigned levels = 0;
    return descend(table, address, &levels);
}

unsigned concord_lpm_levels(const concord_lpm *table, uint32_t address) {
    unsigned levels = 0;
    descend(table, address, &levels);
    return levels;
}
