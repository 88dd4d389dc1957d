/* Wrappers for the parts of DPDK that Rust cannot call directly: inline functions, and structs that change
 * between releases. src/lib.rs documents each function. */

#include <stdbool.h>

#include <rte_errno.h>
#include <rte_ethdev.h>
#include <rte_mbuf.h>

struct bytes {
    const uint8_t *start;
    size_t len;
};

/* A pool hands out the buffers that were freed longest ago, and so misses the processor's caches, unless its caller
 * is one of DPDK's logical cores. The calling thread can change, but only one at a time uses a queue and its pool. So for
 * the length of a call, the thread poses as the logical core that has the queue's number. */
#define AS_CORE(queue, call)                             \
    ({                                                   \
        unsigned own_core = RTE_PER_LCORE(_lcore_id);    \
        RTE_PER_LCORE(_lcore_id) = (queue);              \
        __auto_type result = (call);                     \
        RTE_PER_LCORE(_lcore_id) = own_core;             \
        result;                                          \
    })

int concord_dpdk_errno(void) { return rte_errno; }

int concord_dpdk_describe(uint16_t port, const char **driver, uint16_t *max_queues) {
    struct rte_eth_dev_info info;
    int error = rte_eth_dev_info_get(port, &info);
    if (error) return error;
    *driver = info.driver_name;
    *max_queues = RTE_MIN(info.max_rx_queues, info.max_tx_queues);
    *max_queues = RTE_MIN(*max_queues, RTE_MAX_LCORE);
    return 0;
}

int concord_dpdk_start(uint16_t port, uint16_t queues, struct rte_mempool *const *pools, uint16_t descriptors) {
    struct rte_eth_dev_info info;
    int error = rte_eth_dev_info_get(port, &info);
    if (error) return error;

    struct rte_eth_conf config = {0};
    uint64_t hashed = info.flow_type_rss_offloads & (RTE_ETH_RSS_IPV4 | RTE_ETH_RSS_NONFRAG_IPV4_UDP);
    if (queues > 1 && hashed) {
        config.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
        config.rx_adv_conf.rss_conf.rss_hf = hashed;
    }
    uint16_t inward = descriptors, outward = descriptors;
    error = rte_eth_dev_configure(port, queues, queues, &config);
    if (!error) error = rte_eth_dev_adjust_nb_rx_tx_desc(port, &inward, &outward);

    int socket = rte_eth_dev_socket_id(port);
    for (uint16_t queue = 0; !error && queue < queues; queue++) {
        error = rte_eth_rx_queue_setup(port, queue, inward, socket, NULL, pools[queue]);
        if (!error) error = rte_eth_tx_queue_setup(port, queue, outward, socket, NULL);
    }
    return error ? error : rte_eth_dev_start(port);
}

bool concord_dpdk_is_up(uint16_t port) {
    struct rte_eth_link link;
    return rte_eth_link_get_nowait(port, &link) == 0 && link.link_status == RTE_ETH_LINK_UP;
}

uint64_t concord_dpdk_missed(uint16_t port) {
    struct rte_eth_stats stats;
    return rte_eth_stats_get(port, &stats) ? 0 : stats.imissed;
}

uint16_t concord_dpdk_receive(uint16_t port, uint16_t queue, struct rte_mbuf **buffers, struct bytes *frames,
                              uint16_t room) {
    uint16_t count = AS_CORE(queue, rte_eth_rx_burst(port, queue, buffers, room));
    for (uint16_t index = 0; index < count; index++) {
        frames[index] = (struct bytes){rte_pktmbuf_mtod(buffers[index], uint8_t *), buffers[index]->data_len};
        rte_prefetch0(frames[index].start);
    }
    return count;
}

uint8_t *concord_dpdk_allocate(uint16_t queue, struct rte_mempool *pool, uint16_t len, struct rte_mbuf **buffer) {
    if (!(*buffer = AS_CORE(queue, rte_pktmbuf_alloc(pool)))) return NULL;
    uint8_t *start = (uint8_t *)rte_pktmbuf_append(*buffer, len);
    if (!start) rte_pktmbuf_free(*buffer);
    return start;
}

uint16_t concord_dpdk_send(uint16_t port, uint16_t queue, struct rte_mbuf **buffers, uint16_t count) {
    return AS_CORE(queue, rte_eth_tx_burst(port, queue, buffers, count));
}

void concord_dpdk_free(uint16_t queue, struct rte_mbuf **buffers, uint16_t count) {
    AS_CORE(queue, (rte_pktmbuf_free_bulk(buffers, count), 0));
}
