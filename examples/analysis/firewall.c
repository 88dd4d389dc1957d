/* An XDP firewall that drops blocked sources, and TCP and UDP to closed ports.
 *
 *     concord analyze interface firewall.c --entry filter --resolution 5
 */
#include <arpa/inet.h>
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/udp.h>

#ifdef __bpf__
static void *(*const bpf_map_lookup_elem)(void *map, const void *key) = (void *)BPF_FUNC_map_lookup_elem;
#else
void *bpf_map_lookup_elem(void *map, const void *key);
#endif

/* Two maps, declared in libbpf's style. Each entry counts the packets that it matched. */
struct {
    int (*type)[BPF_MAP_TYPE_PERCPU_HASH], (*max_entries)[4096];
    __u32 *key;
    __u64 *value;
} blocked __attribute__((section(".maps"))), open_ports __attribute__((section(".maps")));

__attribute__((section("xdp"))) int filter(struct xdp_md *packet) {
    void *end = (void *)(long)packet->data_end;
    struct ethhdr *ethernet = (void *)(long)packet->data;
    if ((void *)(ethernet + 1) > end) return XDP_DROP;

    /* TCP has its ports at the same offsets as UDP, so one struct reads both. */
    struct udphdr *ports;
    __u8 protocol;
    if (ethernet->h_proto == htons(ETH_P_IP)) {
        struct iphdr *ip = (void *)(ethernet + 1);
        if ((void *)(ip + 1) > end || ip->ihl < 5) return XDP_DROP;
        __u64 *dropped = bpf_map_lookup_elem(&blocked, &ip->saddr);
        if (dropped) {
            ++*dropped;
            return XDP_DROP;
        }
        ports = (void *)ip + 4 * ip->ihl;
        protocol = ip->protocol;
    } else if (ethernet->h_proto == htons(ETH_P_IPV6)) {
        struct ipv6hdr *ip = (void *)(ethernet + 1);
        if ((void *)(ip + 1) > end) return XDP_DROP;
        ports = (void *)(ip + 1);
        protocol = ip->nexthdr;
    } else {
        return XDP_PASS;
    }
    if (protocol != IPPROTO_TCP && protocol != IPPROTO_UDP) return XDP_PASS;
    if ((void *)(ports + 1) > end || ports->dest == htons(23)) return XDP_DROP;
    __u32 port = ntohs(ports->dest);
    __u64 *passed = bpf_map_lookup_elem(&open_ports, &port);
    if (!passed) return XDP_DROP;
    ++*passed;
    return XDP_PASS;
}
