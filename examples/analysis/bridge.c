/* A learning bridge.
 *
 *     concord analyze interface bridge.c --entry forward --resolution 50
 */
#include <concord_nf.h>
#include <linux/if_ether.h>
#include <string.h>

enum { DROP = -1, FLOOD = -2, STATIONS = 256 };
static const uint64_t AGEING_NS = 300000000000;

CONCORD_FLOWS(stations, STATIONS);
/* Each station's port, by its number. Numbers start at 1, so the highest wraps around to index 0. */
static uint16_t ports[STATIONS];

static concord_key key_of(const uint8_t *address) {
    concord_key key = {0, 0};
    memcpy(&key.low, address, ETH_ALEN);
    return key;
}

/* Returns the port to send the packet to. */
int forward(uint8_t *packet, uint32_t len, uint16_t port, uint64_t now) {
    concord_flows_expire(&stations, now < AGEING_NS ? 0 : now - AGEING_NS);
    const struct ethhdr *ethernet = (struct ethhdr *)packet;
    if (len < ETH_HLEN || ethernet->h_source[0] & 1) return DROP;
    uint32_t source = concord_flows_use(&stations, key_of(ethernet->h_source), now);
    if (source) ports[source % STATIONS] = port;
    if (ethernet->h_dest[0] & 1) return FLOOD;
    uint32_t destination = concord_flows_find(&stations, key_of(ethernet->h_dest));
    if (!destination) return FLOOD;
    return ports[destination % STATIONS] == port ? DROP : ports[destination % STATIONS];
}
