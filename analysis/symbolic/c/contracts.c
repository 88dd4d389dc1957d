/* The costs of concord_nf.c, as clang 22 compiles it at -O2. Tests hold them to within 6 instructions and 3
 * accesses of the real thing. A search misses the cache at the bucket and at each entry. */
#include "concord_model.h"

enum { TOLERANCE = 6 };

static uint64_t collisions_in(const void *owner) {
    concord_uncertain(TOLERANCE);
    return concord_unknown(owner, "collisions", 0, CONCORD_MAX_CHAIN);
}

static bool is_found_in(const void *owner) {
    return concord_unknown(owner, "found", 0, 1);
}

static bool is_full(const void *owner) {
    return concord_unknown(owner, "full", 0, 1);
}

static uint32_t number_in(const void *owner) {
    return concord_unknown(owner, "number", 1, UINT32_MAX);
}

bool concord_model_concord_map_get(const concord_map *map, concord_key key, uint64_t *value) {
    uint64_t collisions = collisions_in(map);
    concord_charge(16 + 14 * collisions, 5 + 3 * collisions, 1 + collisions);
    if (!is_found_in(map)) return false;
    concord_charge(14, 4, 1);
    *value = concord_unknown(map, "value", 0, UINT64_MAX);
    return true;
}

bool concord_model_concord_map_put(concord_map *map) {
    uint64_t collisions = collisions_in(map);
    concord_charge(39 + 15 * collisions, 17 + 3 * collisions, 1 + collisions);
    if (is_found_in(map)) return concord_charge(2, 0, 1), true;
    if (is_full(map)) return false;
    concord_charge(15, 10, 1);
    return true;
}

bool concord_model_concord_map_erase(concord_map *map) {
    uint64_t collisions = collisions_in(map);
    concord_charge(16 + 14 * collisions, 5 + 3 * collisions, 1 + collisions);
    if (!is_found_in(map)) return false;
    concord_charge(23, 10, 1);
    return true;
}

uint32_t concord_model_concord_flows_find(const concord_flows *flows) {
    uint64_t collisions = collisions_in(flows);
    concord_charge(16 + 13 * collisions, 5 + 3 * collisions, 1 + collisions);
    if (!is_found_in(flows)) return 0;
    concord_charge(10, 2, 1);
    return number_in(flows);
}

uint32_t concord_model_concord_flows_use(concord_flows *flows) {
    uint64_t collisions = collisions_in(flows);
    concord_charge(35 + 15 * collisions, 16 + 3 * collisions, 1 + collisions);
    if (is_found_in(flows)) return concord_charge(20, 11, 3), number_in(flows);
    if (is_full(flows)) return 0;
    concord_charge(26, 17, 1);
    return number_in(flows);
}

bool concord_model_concord_flows_use_number(concord_flows *flows, uint32_t number, uint64_t now, concord_key *key) {
    concord_uncertain(TOLERANCE);
    concord_charge(8, 3, 1);
    if (!concord_unknown(flows, "live", 0, 1)) return false;
    concord_charge(21, 13, 2);
    key->low = concord_unknown(flows, "key_low", 0, UINT64_MAX);
    key->high = concord_unknown(flows, "key_high", 0, UINT64_MAX);
    return true;
}

unsigned concord_model_concord_flows_expire(concord_flows *flows) {
    uint64_t expired = concord_unknown(flows, "expired", 0, CONCORD_MAX_EXPIRED);
    concord_uncertain(TOLERANCE);
    concord_charge(10 + 29 * expired, 4 + 14 * expired, 2 * expired);
    return expired;
}

uint32_t concord_model_concord_lpm_lookup(const concord_lpm *table) {
    uint64_t levels = concord_unknown(table, "levels", 1, 4);
    concord_charge(5 + 14 * levels, 2 + 3 * levels, levels);
    return concord_unknown(table, "value", 0, UINT32_MAX);
}
