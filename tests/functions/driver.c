/* Calls ENTRY on CALLS seeded random packets, and prints the arguments of each as Python.
 * With -DOBSERVE and the linker's --wrap, it also prints the variables of the contracts. */
#define _GNU_SOURCE
#include <concord_nf.h>
#include <dlfcn.h>
#include <linux/bpf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { PACKET_BYTES = 128 };

/* Python has a slice's length in the bytes themselves. */
#if defined(SLICE) || defined(XDP)
#define SHOWN_BYTES(len) (len)
#else
#define SHOWN_BYTES(len) PACKET_BYTES
#endif

int ENTRY(void *packet, size_t len, uint16_t port, uint64_t now);
__attribute__((weak)) void add_routes(void);

static char given[16][64];
static int given_count;

static void give(const void *owner, const char *name, uint64_t value) {
    Dl_info symbol;
    dladdr(owner, &symbol);
    char *own = given[given_count++];
    snprintf(own, sizeof given[0], "%s_%s", symbol.dli_sname, name);
    int uses = 0;
    for (int index = 0; index < given_count; index++) uses += !strcmp(given[index], own);
    printf(uses > 1 ? ", %2$s_%3$d=%1$lu" : ", %2$s=%1$lu", value, own, uses);
}

void *bpf_map_lookup_elem(void *map, const uint32_t *key) {
    static uint64_t counter;
    give(map, "found", *key % 3 == 0);
    return *key % 3 == 0 ? &counter : NULL;
}

#ifdef OBSERVE
#define REAL(function) __typeof__(function) __real_##function

REAL(concord_map_get);
static void give_search(const concord_map *map, concord_key key) {
    uint64_t value;
    give(map, "collisions", concord_map_collisions(map, key));
    give(map, "found", __real_concord_map_get(map, key, &value));
}

bool __wrap_concord_map_get(const concord_map *map, concord_key key, uint64_t *value) {
    give_search(map, key);
    return __real_concord_map_get(map, key, value);
}

REAL(concord_map_put);
bool __wrap_concord_map_put(concord_map *map, concord_key key, uint64_t value) {
    give_search(map, key);
    bool is_stored = __real_concord_map_put(map, key, value);
    give(map, "full", !is_stored);
    return is_stored;
}

REAL(concord_map_erase);
bool __wrap_concord_map_erase(concord_map *map, concord_key key) {
    give_search(map, key);
    return __real_concord_map_erase(map, key);
}

REAL(concord_flows_find);
uint32_t __wrap_concord_flows_find(const concord_flows *flows, concord_key key) {
    give_search(&flows->map, key);
    return __real_concord_flows_find(flows, key);
}

REAL(concord_flows_use);
uint32_t __wrap_concord_flows_use(concord_flows *flows, concord_key key, uint64_t now) {
    give_search(&flows->map, key);
    uint32_t number = __real_concord_flows_use(flows, key, now);
    give(flows, "full", !number);
    return number;
}

REAL(concord_flows_use_number);
bool __wrap_concord_flows_use_number(concord_flows *flows, uint32_t number, uint64_t now, concord_key *key) {
    bool is_live = __real_concord_flows_use_number(flows, number, now, key);
    give(flows, "live", is_live);
    if (is_live) give(flows, "key_low", key->low);
    return is_live;
}

REAL(concord_flows_expire);
unsigned __wrap_concord_flows_expire(concord_flows *flows, uint64_t before) {
    unsigned expired = __real_concord_flows_expire(flows, before);
    give(flows, "expired", expired);
    return expired;
}

REAL(concord_lpm_lookup);
uint32_t __wrap_concord_lpm_lookup(const concord_lpm *table, uint32_t address) {
    uint32_t value = __real_concord_lpm_lookup(table, address);
    give(table, "levels", concord_lpm_levels(table, address));
    printf(", next_hop=%u", value);
    return value;
}
#endif

static int below(int bound) {
    return random() % bound;
}

#define ONE_OF(...) ((int[]){__VA_ARGS__})[below(sizeof (int[]){__VA_ARGS__} / sizeof(int))]

/* Mostly well-formed, and between few hosts, so that every path is taken. */
static size_t fill(uint8_t *packet) {
    for (int index = 0; index < PACKET_BYTES; index++) packet[index] = below(40) ? random() : ' ';
    if (!below(8)) return below(PACKET_BYTES);
    memset(packet, 0, 12);
    packet[0] = !below(8), packet[5] = below(200), packet[6] = !below(16), packet[11] = below(200), packet[10] = packet[4] = below(2);
    int type = ONE_OF(0x0800, 0x0800, 0x0800, 0x0800, 0x86dd, 0x0806), words = below(4) ? 5 : below(16);
    packet[12] = type >> 8, packet[13] = type, packet[14] = 0x40 | words;
    packet[22] = ONE_OF(1, 64, 64, 64, 64, 64), packet[20] = packet[23] = ONE_OF(6, 6, 17, 17, 1);
    memcpy(packet + 26, (uint8_t[]){10, 1, 1, below(3), ONE_OF(10, 10, 10, 11), ONE_OF(1, 1, 2), ONE_OF(1, 1, 2), below(3)}, 8);
    memcpy(packet + (type == 0x86dd ? 54 : 14 + 4 * words), (uint8_t[]){0, below(4), ONE_OF(0, 4, 4, 4), below(30)}, 4);
    return below(8) ? 100 : below(100);
}

int main(void) {
    uint8_t *packet = mmap(NULL, PACKET_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_32BIT, -1, 0);
    uint64_t now = 0;
    if (add_routes) add_routes();
    for (int call = 0; call < CALLS; call++) {
        size_t len = fill(packet);
        uint16_t port = below(3) ? 0 : below(2) ? 1 : random();
        now += below(300) ? below(1 << 27) : 400000000000;
        printf("bytes.fromhex('");
        for (size_t index = 0; index < SHOWN_BYTES(len); index++) printf("%02x", packet[index]);
        printf("'), len=%zu, port=%u, now=%lu", len, port, now);
        given_count = 0;
#ifdef XDP
        ENTRY(&(struct xdp_md){.data = (uintptr_t)packet, .data_end = (uintptr_t)packet + len}, 0, 0, 0);
#else
        ENTRY(packet, len, port, now);
#endif
        printf("\n");
    }
}
