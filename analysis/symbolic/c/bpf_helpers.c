/* Models of eBPF's helpers, which are compiled as the end of support.c. They choose among their results without a
 * branch, so that one that is not used adds no path. */
#define CHARGE_HELPER() concord_charge_named(__func__ + sizeof "concord_model_" - 1, 0)

enum { ENOENT = 2, E2BIG = 7, EAGAIN = 11, EACCES = 13, EFAULT = 14, EEXIST = 17, EINVAL = 22, MAX_ERRNO = 4095 };
enum { BPF_NOEXIST = 1, BPF_EXIST = 2, BPF_F_BROADCAST = 8, BPF_F_EXCLUDE_INGRESS = 16 };
enum { XDP_ABORTED = 0, XDP_ACTIONS = 3, XDP_REDIRECT = 4, ETH_HLEN = 14, MAX_META_BYTES = 32 };
enum { BPF_FIB_LKUP_RET_FRAG_NEEDED = 8 };

struct xdp_md {
    uint32_t data, data_end, data_meta;
};

INLINE long choose(uint64_t condition, long then, long otherwise) {
    __asm__("test %1, %1\ncmovnz %2, %0" : "+r"(otherwise) : "r"(condition), "r"(then) : "cc");
    return otherwise;
}

/* Any other failure, such as a lack of memory, or 0. */
INLINE long other_error(void *map) {
    return -concord_unknown(map, "error", 0, MAX_ERRNO);
}

STAND_IN void *concord_model_bpf_map_lookup_elem(void *map) {
    CHARGE_HELPER();
    return concord_unknown(map, "found", 0, 1) ? concord_unknown_memory(map, "value") : NULL;
}

STAND_IN long concord_model_bpf_map_update_elem(void *map, const void *key, const void *value, uint64_t flags) {
    CHARGE_HELPER();
    /* This write tells the analysis that a value which was looked up before may have changed. */
    *(volatile byte *)concord_unknown_memory(map, "stored") = 0;
    long result = choose(concord_unknown(map, "full", 0, 1), -E2BIG, other_error(map));
    if (!(flags & (BPF_NOEXIST | BPF_EXIST))) return result;
    uint64_t exists = concord_unknown(map, "exists", 0, 1);
    return flags & BPF_NOEXIST ? choose(exists, -EEXIST, result) : choose(exists, result, -ENOENT);
}

STAND_IN long concord_model_bpf_map_delete_elem(void *map) {
    CHARGE_HELPER();
    long error = other_error(map);
    return choose(error, error, choose(concord_unknown(map, "found", 0, 1), 0, -ENOENT));
}

STAND_IN long concord_model_bpf_map_push_elem(void *map) {
    CHARGE_HELPER();
    long error = other_error(map);
    return choose(concord_unknown(map, "full", 0, 1), -E2BIG, error);
}

/* The value's size is the map's, which is not known. */
#define TAKING(helper)                                                 \
    STAND_IN long concord_model_##helper(void *map, void *value) {     \
        CHARGE_HELPER();                                               \
        concord_overwrite(value, SIZE_MAX);                            \
        return choose(concord_unknown(map, "found", 0, 1), 0, -ENOENT); \
    }
TAKING(bpf_map_pop_elem)
TAKING(bpf_map_peek_elem)

#define READING(helper, keyword, most)                  \
    STAND_IN uint64_t concord_model_##helper(void) {    \
        CHARGE_HELPER();                                \
        return concord_unknown(NULL, keyword, 0, most); \
    }
READING(bpf_ktime_get_ns, "ktime_ns", UINT64_MAX)
READING(bpf_ktime_get_boot_ns, "ktime_boot_ns", UINT64_MAX)
READING(bpf_ktime_get_coarse_ns, "ktime_coarse_ns", UINT64_MAX)
READING(bpf_jiffies64, "jiffies", UINT64_MAX)
READING(bpf_get_prandom_u32, "prandom", UINT32_MAX)
READING(bpf_get_smp_processor_id, "processor", 8191)
READING(bpf_get_current_pid_tgid, "pid_tgid", UINT64_MAX)
READING(bpf_get_current_uid_gid, "uid_gid", UINT64_MAX)

#define SILENT(helper)                           \
    STAND_IN long concord_model_##helper(void) { \
        CHARGE_HELPER();                         \
        return 0;                                \
    }
SILENT(bpf_spin_lock)
SILENT(bpf_spin_unlock)
SILENT(bpf_ringbuf_submit)
SILENT(bpf_ringbuf_discard)

#define COPYING(helper, keyword, error)                                \
    STAND_IN long concord_model_##helper(void *to, uint32_t size) {    \
        CHARGE_HELPER();                                               \
        concord_overwrite(to, size);                                   \
        return choose(concord_unknown(NULL, keyword, 0, 1), -error, 0); \
    }
COPYING(bpf_probe_read, "read_fails", EFAULT)
COPYING(bpf_probe_read_user, "read_fails", EFAULT)
COPYING(bpf_probe_read_kernel, "read_fails", EFAULT)
COPYING(bpf_get_current_comm, "comm_fails", EINVAL)

STAND_IN long concord_model_bpf_skb_load_bytes(void *buffer, uint32_t offset, void *to, uint32_t size) {
    CHARGE_HELPER();
    concord_overwrite(to, size);
    /* A `struct __sk_buff` starts with its length. */
    return choose((uint64_t)offset + size > *(uint32_t *)buffer, -EFAULT, 0);
}

STAND_IN long concord_model_bpf_trace_printk(void) {
    CHARGE_HELPER();
    long error = -concord_unknown(NULL, "printk_error", 0, MAX_ERRNO);
    return choose(error, error, concord_unknown(NULL, "printed", 0, INT32_MAX));
}

STAND_IN long concord_model_bpf_perf_event_output(void *context, void *map) {
    CHARGE_HELPER();
    return other_error(map);
}

STAND_IN long concord_model_bpf_ringbuf_output(void *map) {
    CHARGE_HELPER();
    return choose(concord_unknown(map, "full", 0, 1), -EAGAIN, 0);
}

STAND_IN void *concord_model_bpf_ringbuf_reserve(void *map) {
    CHARGE_HELPER();
    return concord_unknown(map, "full", 0, 1) ? NULL : concord_allocate();
}

/* The cost of the program that takes over is a part of this helper's. */
STAND_IN long concord_model_bpf_tail_call(void *context, void *map) {
    CHARGE_HELPER();
    if (concord_unknown(map, "found", 0, 1)) concord_finish();
    return -ENOENT;
}

STAND_IN long concord_model_bpf_csum_diff(void *from, uint32_t from_size, void *to, uint32_t to_size) {
    CHARGE_HELPER();
    return choose((from_size | to_size) % 4, -EINVAL, concord_unknown(NULL, "checksum", 0, UINT32_MAX));
}

STAND_IN long concord_model_bpf_fib_lookup(void *context, void *parameters, uint32_t size) {
    CHARGE_HELPER();
    concord_overwrite(parameters, size);
    long error = -concord_unknown(NULL, "fib_error", 0, MAX_ERRNO);
    return choose(error, error, concord_unknown(NULL, "fib_result", 0, BPF_FIB_LKUP_RET_FRAG_NEEDED));
}

STAND_IN long concord_model_bpf_redirect(uint32_t interface, uint64_t flags) {
    CHARGE_HELPER();
    return choose(flags, XDP_ABORTED, XDP_REDIRECT);
}

STAND_IN long concord_model_bpf_redirect_map(void *map, uint64_t key, uint64_t flags) {
    CHARGE_HELPER();
    long action = choose(concord_unknown(map, "found", 0, 1) | (flags & BPF_F_BROADCAST), XDP_REDIRECT, flags & XDP_ACTIONS);
    return choose(flags & ~(uint64_t)(XDP_ACTIONS | BPF_F_BROADCAST | BPF_F_EXCLUDE_INGRESS), XDP_ABORTED, action);
}

STAND_IN long concord_model_bpf_xdp_adjust_head(struct xdp_md *context, int delta) {
    CHARGE_HELPER();
    if (delta < 0 && concord_unknown(NULL, "no_headroom", 0, 1)) return -EINVAL;
    if ((long)(context->data_end - context->data) - delta < ETH_HLEN) return -EINVAL;
    context->data += delta;
    context->data_meta += delta;
    return 0;
}

STAND_IN long concord_model_bpf_xdp_adjust_tail(struct xdp_md *context, int delta) {
    CHARGE_HELPER();
    if (delta > 0 && concord_unknown(NULL, "no_tailroom", 0, 1)) return -EINVAL;
    if ((long)(context->data_end - context->data) + delta < ETH_HLEN) return -EINVAL;
    if (delta > 0) concord_overwrite((void *)(uintptr_t)context->data_end, delta);
    context->data_end += delta;
    return 0;
}

STAND_IN long concord_model_bpf_xdp_adjust_meta(struct xdp_md *context, int delta) {
    CHARGE_HELPER();
    long bytes = (long)(context->data - context->data_meta) - delta;
    if (bytes < 0 || (delta < 0 && concord_unknown(NULL, "no_headroom", 0, 1))) return -EINVAL;
    if (bytes % 4 || bytes > MAX_META_BYTES) return -EACCES;
    context->data_meta += delta;
    return 0;
}

STAND_IN uint64_t concord_model_bpf_xdp_get_buff_len(struct xdp_md *context) {
    CHARGE_HELPER();
    return context->data_end - context->data;
}

STAND_IN long concord_model_bpf_xdp_load_bytes(struct xdp_md *context, uint32_t offset, void *to, uint32_t size) {
    CHARGE_HELPER();
    if ((uint64_t)offset + size > context->data_end - context->data) return -EINVAL;
    copy_upwards(to, (byte *)(uintptr_t)context->data + offset, size);
    return 0;
}
