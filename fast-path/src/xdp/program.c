/* Runs the fast path's rules on native requests over UDP and IPv4. It only answers and drops. Whatever
 * else it meets goes on to the dispatcher, which has the same rules. layout.rs has the same structs. */

#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/udp.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#define MAX_ENDPOINTS 32
#define MAX_RULES 32
#define MAX_MAPS 32
#define MAX_ENTRIES (1 << 20)
#define PATTERN_WORDS 4
#define MAX_KEY 62
/* What fits in a packet of 1,500 bytes. */
#define MAX_REQUEST 1456
#define MAX_ANSWER 1440
/* The most that bpf_csum_diff takes before Linux 6.13. */
#define SUM_AT_ONCE 512

/* The first four bytes of a native message: magic, version, status and flags. */
#define REQUEST_START 0x000001c0
#define ANSWER_START 0x000101c0

#define IP_FRAGMENT 0x3fff
#define IP_DONT_FRAGMENT 0x4000

struct endpoint {
    __u32 interface; /* zero ends the list */
    __be32 address;
    __be16 port;
    __u16 max_answer;
};

enum key_kind { NO_KEY, KEY_REST, KEY_FIXED, KEY_UNTIL };

struct rule {
    __u64 pattern[PATTERN_WORDS], mask[PATTERN_WORDS];
    __u32 pattern_end;
    __u16 offset;
    __be16 port;
    __u8 has_port, slot, map, key_kind;
    __u16 key_offset, key_len_or_delimiter;
};

struct shared {
    __u64 generation; /* odd while anything changes */
    __u32 max_request, rule_count;
    struct endpoint endpoints[MAX_ENDPOINTS];
    struct rule rules[MAX_RULES];
};

/* A rule's default verdict is stored under an empty key, with `map` set to MAX_MAPS + slot. */
struct key {
    __u8 map, len, bytes[MAX_KEY];
};

enum verdict { PASS, ANSWER, DROP };

struct entry {
    __u64 hits;
    __u16 verdict, len;
    __u32 sum; /* of the answer's 16-bit words */
    __u64 answer[MAX_ANSWER / 8];
};

struct counts {
    __u64 answered, dropped;
};

struct headers {
    struct ethhdr ethernet;
    struct iphdr ip;
    struct udphdr udp;
    __u32 start, len;
    __u64 id;
} __attribute__((packed));

struct scratch {
    __u8 request[2048]; /* with room to read a pattern or a key at any offset within MAX_REQUEST */
    __u64 times[2];     /* zero, as when no handler has run; the answer follows them in the reply */
    __u64 answer[MAX_ANSWER / 8];
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, struct shared);
} shared SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __uint(max_entries, MAX_ENTRIES + MAX_RULES);
    __type(key, struct key);
    __type(value, struct entry);
} entries SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, MAX_RULES);
    __type(key, __u32);
    __type(value, struct counts);
} counts SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, struct scratch);
} scratches SEC(".maps");

static __always_inline void *element(void *map, __u32 index) {
    return bpf_map_lookup_elem(map, &index);
}

/* Hides a value from the optimiser, which would otherwise remove bounds checks that the verifier needs. */
static __always_inline __u64 opaque(__u64 value) {
    asm volatile("" : "+r"(value));
    return value;
}

static __always_inline __u64 generation(const struct shared *config) {
    asm volatile("" ::: "memory");
    __u64 value = *(const volatile __u64 *)&config->generation;
    asm volatile("" ::: "memory");
    return value;
}

/* Checksums */

static __always_inline __u16 fold(__u64 sum) {
    for (int round = 0; round < 4; round++) sum = (sum & 0xffff) + (sum >> 16);
    return sum;
}

static __always_inline __u64 sum_of(const void *words, int bytes) {
    __u64 sum = 0;
    for (int index = 0; index < bytes / 2; index++) sum += ((const __u16 *)words)[index];
    return sum;
}

static __always_inline __u64 pseudo_header_sum(const struct headers *headers) {
    return (__u64)headers->ip.saddr + headers->ip.daddr + bpf_htons(IPPROTO_UDP) + headers->udp.len;
}

/* The sum of the UDP header and the native header. */
static __always_inline __u64 inner_headers_sum(const struct headers *headers) {
    const int offset = __builtin_offsetof(struct headers, udp);
    return sum_of((const __u8 *)headers + offset, sizeof *headers - offset);
}

static __always_inline int is_intact(const struct headers *headers, struct scratch *scratch, __u64 len) {
    __u64 sum = pseudo_header_sum(headers);
    /* A sender on this machine sums only the pseudo-header. It leaves the rest to the network card, which a
     * local packet never reaches. So that partial checksum is accepted too. */
    if (headers->udp.check == 0 || headers->udp.check == fold(sum)) return 1;
    __builtin_memset(scratch->request + len, 0, 4);
    for (__u64 start = 0; start < MAX_REQUEST && start < len; start += SUM_AT_ONCE) {
        __u64 part = opaque((len - start + 3) & ~3);
        if (part > SUM_AT_ONCE) part = SUM_AT_ONCE;
        sum += (__u32)bpf_csum_diff(0, 0, (__be32 *)(scratch->request + start), part, 0);
    }
    return fold(sum + inner_headers_sum(headers)) == 0xffff;
}

/* Deciding. Functions that are not inlined are verified once, and not for each way to reach them. */

static __always_inline int is_request(const struct headers *headers, __u64 len) {
    __u8 source = bpf_ntohl(headers->ip.saddr) >> 24, target = bpf_ntohl(headers->ip.daddr) >> 24;
    int has_sender = source != 0 && source < 224 && (source != 127 || target == 127) && headers->udp.source != 0;
    __u64 udp_len = sizeof *headers - __builtin_offsetof(struct headers, udp) + headers->len;
    return headers->ethernet.h_proto == bpf_htons(ETH_P_IP) && !(headers->ethernet.h_dest[0] & 1) &&
           headers->ip.version == 4 && headers->ip.ihl == 5 && headers->ip.protocol == IPPROTO_UDP &&
           !(headers->ip.frag_off & bpf_htons(IP_FRAGMENT)) && has_sender &&
           headers->start == REQUEST_START && headers->len <= len && bpf_ntohs(headers->udp.len) == udp_len &&
           bpf_ntohs(headers->ip.tot_len) == sizeof headers->ip + udp_len &&
           fold(sum_of((const __u8 *)headers + ETH_HLEN, sizeof headers->ip)) == 0xffff;
}

/* The length of the longest answer that can be sent from this address, or -1 if the server is not there. */
__noinline int find_endpoint(__u32 interface, __be32 address, __be16 port) {
    const struct shared *config = element(&shared, 0);
    for (int index = 0; config && index < MAX_ENDPOINTS && config->endpoints[index].interface; index++) {
        const struct endpoint *endpoint = &config->endpoints[index];
        if (endpoint->interface == interface && endpoint->address == address && endpoint->port == port)
            return endpoint->max_answer;
    }
    return -1;
}

/* The index of the first rule that applies to the request in the scratch buffer, or -1. */
__noinline int find_rule(__be16 port, __u32 len) {
    const struct shared *config = element(&shared, 0);
    const struct scratch *scratch = element(&scratches, 0);
    for (int index = 0; config && scratch && index < MAX_RULES && index < config->rule_count; index++) {
        const struct rule *rule = &config->rules[index];
        __u64 offset = opaque(rule->offset), difference = 0;
        if ((rule->has_port && rule->port != port) || rule->pattern_end > len || offset > MAX_REQUEST) continue;
        const __u64 *words = (const __u64 *)(scratch->request + offset);
        for (int word = 0; word < PATTERN_WORDS; word++)
            difference |= (words[word] & rule->mask[word]) ^ rule->pattern[word];
        if (!difference) return index;
    }
    return -1;
}

/* The length of the rule's key, or -1 if the request has none. A result above MAX_KEY need not be exact. */
static __always_inline long key_len(const struct rule *rule, const __u8 *key, long rest) {
    long wanted = rule->key_len_or_delimiter;
    switch (rule->key_kind) {
    case KEY_REST:
        return rest;
    case KEY_FIXED:
        return wanted <= rest ? wanted : -1;
    case KEY_UNTIL:
        for (long len = 0; len <= MAX_KEY; len++) {
            if (len == rest) return -1;
            if (key[len] == wanted) return len;
        }
        return rest;
    default:
        return -1;
    }
}

/* The entry with the rule's verdict for this request, or null if only the dispatcher can decide. */
static __always_inline struct entry *find_entry(struct xdp_md *packet, const struct rule *rule,
                                                const struct scratch *scratch, __u64 request_len) {
    __u64 offset = opaque(rule->key_offset);
    long len = -1;
    if (offset <= request_len && offset <= MAX_REQUEST)
        len = opaque(key_len(rule, scratch->request + offset, request_len - offset));
    if (len > MAX_KEY) return 0;
    if (len >= 0) {
        struct key key = {rule->map, len};
        if (len > 0 && bpf_xdp_load_bytes(packet, sizeof(struct headers) + offset, key.bytes, len)) return 0;
        struct entry *entry = bpf_map_lookup_elem(&entries, &key);
        if (entry) return entry;
    }
    return bpf_map_lookup_elem(&entries, &(struct key){MAX_MAPS + rule->slot});
}

/* Answering */

#define SWAP(a, b) ({ __auto_type swapped = (a); (a) = (b); (b) = swapped; })

static __always_inline void turn_round(struct headers *headers, __u32 answer_len, __u32 answer_sum) {
    for (int byte = 0; byte < ETH_ALEN; byte++) SWAP(headers->ethernet.h_source[byte], headers->ethernet.h_dest[byte]);
    SWAP(headers->ip.saddr, headers->ip.daddr);
    SWAP(headers->udp.source, headers->udp.dest);
    headers->start = ANSWER_START;
    headers->len = answer_len;

    __u32 ip_len = sizeof *headers - ETH_HLEN + sizeof((struct scratch *)0)->times + answer_len;
    headers->ip.tot_len = bpf_htons(ip_len);
    headers->ip.frag_off = bpf_htons(IP_DONT_FRAGMENT);
    headers->ip.ttl = IPDEFTTL;
    headers->ip.tos = headers->ip.id = headers->ip.check = 0;
    headers->ip.check = ~fold(sum_of((__u8 *)headers + ETH_HLEN, sizeof headers->ip));

    headers->udp.len = bpf_htons(ip_len - sizeof headers->ip);
    headers->udp.check = 0;
    __u16 check = ~fold(pseudo_header_sum(headers) + inner_headers_sum(headers) + answer_sum);
    headers->udp.check = check ? check : 0xffff;
}

/* Leaves the packet as it is, unless it returns XDP_TX or XDP_ABORTED. */
static __always_inline int answer(struct xdp_md *packet, const struct scratch *scratch, __u64 len, __u32 sum) {
    __u64 tail = opaque(sizeof scratch->times + len);
    if (tail < sizeof scratch->times || tail > sizeof scratch->times + MAX_ANSWER) return XDP_PASS;
    if (bpf_xdp_adjust_tail(packet, sizeof(struct headers) + tail - bpf_xdp_get_buff_len(packet))) return XDP_PASS;
    struct headers *headers = (void *)(long)packet->data;
    if ((void *)(headers + 1) > (void *)(long)packet->data_end) return XDP_ABORTED;
    turn_round(headers, len, sum);
    return bpf_xdp_store_bytes(packet, sizeof *headers, (void *)scratch->times, tail) ? XDP_ABORTED : XDP_TX;
}

/* Copies the entry's answer, since the entry may be reused at any time. Returns zero. */
__noinline int copy_answer(const struct entry *entry) {
    struct scratch *scratch = element(&scratches, 0);
    if (!entry || !scratch) return 0;
    __u32 len = entry->len;
    for (__u32 word = 0; word < MAX_ANSWER / 8 && word * 8 < len; word++) scratch->answer[word] = entry->answer[word];
    return 0;
}

SEC("xdp")
int apply_rules(struct xdp_md *packet) {
    const struct headers *headers = (void *)(long)packet->data;
    const struct shared *config = element(&shared, 0);
    struct scratch *scratch = element(&scratches, 0);
    if (!config || !scratch || (void *)(headers + 1) > (void *)(long)packet->data_end) return XDP_PASS;
    if (!is_request(headers, bpf_xdp_get_buff_len(packet) - sizeof *headers)) return XDP_PASS;

    __u64 began = generation(config), len = opaque(headers->len);
    int max_answer = find_endpoint(packet->ingress_ifindex, headers->ip.daddr, headers->udp.dest);
    if (began % 2 || max_answer < 0 || len > MAX_REQUEST || len > config->max_request) return XDP_PASS;
    if (len > 0 && bpf_xdp_load_bytes(packet, sizeof *headers, scratch->request, len)) return XDP_PASS;
    __u64 index = opaque(find_rule(headers->udp.dest, len));
    if (index >= MAX_RULES) return XDP_PASS;
    const struct rule *rule = &config->rules[index];
    struct entry *entry = find_entry(packet, rule, scratch, len);
    struct counts *count = element(&counts, rule->slot);
    if (!entry || !count) return XDP_PASS;

    __u32 verdict = entry->verdict, answer_len = entry->len, sum = entry->sum;
    if (verdict == PASS || answer_len > max_answer || !is_intact(headers, scratch, len)) return XDP_PASS;
    copy_answer(entry);
    if (generation(config) != began) return XDP_PASS;

    int action = verdict == DROP ? XDP_DROP : answer(packet, scratch, answer_len, sum);
    if (action == XDP_PASS) return XDP_PASS;
    __sync_fetch_and_add(&entry->hits, 1);
    count->answered += action == XDP_TX;
    count->dropped += action != XDP_TX;
    return action;
}

/* The kernel asks only whether this is compatible with the GPL, which the MIT licence is. */
char LICENSE[] SEC("license") = "Dual MIT/GPL";
