/* An IPv4 router.
 *
 *     concord analyze interface router.c --entry route --resolution 10
 */
#include <concord_model.h>
#include <concord_nf.h>

#include "ipv4.h"

enum { PORTS = 8, TO_HOST = PORTS };

CONCORD_LPM(routes, 1024);
uint8_t neighbours[PORTS][ETH_ALEN];

void add_routes(void) {
    concord_lpm_add(&routes, 0x0a000000, 8, 1);
    concord_lpm_add(&routes, 0x0a010000, 16, 2);
    concord_lpm_add(&routes, 0x0a010100, 24, 3);
    concord_lpm_add(&routes, 0x0a010180, 25, 4);
}

/* Returns the port to send the packet to. */
int route(uint8_t *packet, uint32_t len) {
    struct iphdr *ip = ipv4_header(packet, len);
    if (!ip) return DROP;
    if (ip->ttl <= 1) return TO_HOST;
    uint32_t port = CONCORD_NAME(next_hop, concord_lpm_lookup(&routes, ntohl(ip->daddr)));
    if (!port) return DROP;

    /* Routers may change IP options, so a header that has any gets its checksum computed anew. */
    ip->ttl--;
    if (ip->ihl > 5) {
        uint64_t sum = ip->check = 0;
#pragma clang loop unroll(disable) vectorize(disable)
        for (unsigned index = 0; index < 2u * ip->ihl; index++) sum += ((uint16_t *)ip)[index];
        ip->check = ~fold(sum);
    } else {
        ip->check = mended(ip->check, htons(0x100), 0);
    }
    memcpy(packet, neighbours[port % PORTS], ETH_ALEN);
    return port % PORTS;
}
