/* One operation of the library for each call, on structures small enough to collide and fill up. */
#include <concord_nf.h>

CONCORD_MAP(map, 16);
CONCORD_FLOWS(flows, 16);
CONCORD_LPM(routes, 4);

void add_routes(void) {
    concord_lpm_add(&routes, 0x0a010100, 31, 1);
}

int operate(const uint8_t *bytes, uint64_t len, uint16_t port, uint64_t now) {
    concord_key key = {bytes[100] % 8, bytes[101] % 4};
    uint64_t value;
    switch (bytes[102] % 12) {
    case 0: return concord_map_get(&map, key, &value);
    case 1: return concord_map_erase(&map, key);
    case 2: return concord_flows_find(&flows, key);
    case 3: return concord_flows_use_number(&flows, bytes[100] % 20, now, &key);
    case 4: return concord_flows_expire(&flows, now - ((uint64_t)bytes[103] << 26));
    case 5: return concord_lpm_lookup(&routes, __builtin_bswap32(*(const uint32_t *)(bytes + 30)));
    case 6 ... 8: return concord_map_put(&map, key, now);
    default: return concord_flows_use(&flows, key, now);
    }
}
