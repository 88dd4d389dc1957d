/* What the network functions here share. */
#include <arpa/inet.h>
#include <linux/if_ether.h>
#include <linux/ip.h>
#include <stdint.h>
#include <string.h>

enum { DROP = -1 };

/* The IPv4 header of an Ethernet frame, or NULL if it has no complete one. */
static inline struct iphdr *ipv4_header(uint8_t *packet, uint32_t len) {
    struct iphdr *ip = (struct iphdr *)(packet + ETH_HLEN);
    if (len < ETH_HLEN + sizeof *ip || ((struct ethhdr *)packet)->h_proto != htons(ETH_P_IP)) return NULL;
    return ip->ihl >= 5 && len >= ETH_HLEN + 4u * ip->ihl ? ip : NULL;
}

static inline uint16_t fold(uint64_t sum) {
    sum = (sum & 0xffffffff) + (sum >> 32);
    sum = (sum & 0xffff) + (sum >> 16);
    sum = (sum & 0xffff) + (sum >> 16);
    return sum + (sum >> 16);
}

/* Updates a checksum for a field that changes, as in RFC 1624. */
static inline uint16_t mended(uint16_t checksum, uint32_t before, uint32_t after) {
    return ~fold((uint64_t)(uint16_t)~checksum + (uint32_t)~before + after);
}
