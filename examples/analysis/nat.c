/* A NAT for TCP and UDP. A flow's number gives its public port.
 *
 *     concord analyze interface nat.c --entry translate --resolution 50
 */
#include <concord_nf.h>

#include "ipv4.h"

enum { INSIDE, OUTSIDE, FIRST_PORT = 1024, PUBLIC_ADDRESS = 0x010200c0 };
static const uint64_t TIMEOUT_NS = 30000000000;

CONCORD_FLOWS(flows, 256);

/* Returns the port to send the packet to. */
int translate(uint8_t *packet, uint32_t len, uint16_t port, uint64_t now) {
    concord_flows_expire(&flows, now < TIMEOUT_NS ? 0 : now - TIMEOUT_NS);
    struct iphdr *ip = ipv4_header(packet, len);
    if (!ip || (ip->protocol != IPPROTO_TCP && ip->protocol != IPPROTO_UDP)) return DROP;
    if (len < ETH_HLEN + 4u * ip->ihl + 20) return DROP;
    uint16_t *ports = (uint16_t *)ip + 2 * ip->ihl;
    uint16_t *checksum = ports + (ip->protocol == IPPROTO_TCP ? 8 : 3);

    concord_key key;
    if (port == INSIDE) {
        key = (concord_key){(uint64_t)ip->daddr << 32 | ip->saddr, (uint64_t)ip->protocol << 32 | (uint32_t)ports[1] << 16 | ports[0]};
        uint32_t number = concord_flows_use(&flows, key, now);
        if (!number) return DROP;
        uint16_t public_port = htons(FIRST_PORT + number);
        *checksum = mended(mended(*checksum, ip->saddr, PUBLIC_ADDRESS), ports[0], public_port);
        ip->check = mended(ip->check, ip->saddr, PUBLIC_ADDRESS);
        ip->saddr = PUBLIC_ADDRESS;
        ports[0] = public_port;
        return OUTSIDE;
    }
    if (!concord_flows_use_number(&flows, ntohs(ports[1]) - FIRST_PORT, now, &key)) return DROP;
    if (key.low >> 32 != ip->saddr) return DROP;
    *checksum = mended(mended(*checksum, ip->daddr, key.low), ports[1], (uint16_t)key.high);
    ip->check = mended(ip->check, ip->daddr, key.low);
    ip->daddr = key.low;
    ports[1] = key.high;
    return INSIDE;
}
