/* What every analysed program is linked with. It is compiled with -fno-builtin. */
#include <stddef.h>

#include "concord_model.h"

/* A native run makes its system calls here, and the analysed function returns here. It must come first in this file. */
__attribute__((naked)) void concord_start(void) {
    __asm__("syscall\nint3");
}

/* Charges the named cost of one call of `function`, on `size` bytes. */
void concord_charge_named(const char *function, size_t size);

/* Stand-ins for the C library, whose own code depends on the processor. They give its results and touch its data,
 * and their own instructions are not counted. */
#define STAND_IN __attribute__((weak, section(".concord_stand_ins")))
#define INLINE static inline __attribute__((always_inline))
#define ROLLED _Pragma("clang loop unroll(disable) vectorize(disable)")

typedef unsigned char byte;
typedef byte block __attribute__((vector_size(32), aligned(1), may_alias));

STAND_IN void *memset(void *to, int value, size_t len) {
    concord_charge_named("memset", len);
    ROLLED for (size_t at = 0; at < len / 32; at++)((block *)to)[at] = (block){0} + (byte)value;
    ROLLED for (size_t at = 0; at < len % 32; at++)((byte *)to)[len / 32 * 32 + at] = value;
    return to;
}

INLINE void *copy_upwards(void *to, const void *from, size_t len) {
    ROLLED for (size_t at = 0; at < len / 32; at++)((block *)to)[at] = ((const block *)from)[at];
    ROLLED for (size_t at = 0; at < len % 32; at++)((byte *)to)[len / 32 * 32 + at] = ((const byte *)from)[len / 32 * 32 + at];
    return to;
}

STAND_IN void *memcpy(void *to, const void *from, size_t len) {
    concord_charge_named("memcpy", len);
    return copy_upwards(to, from, len);
}

STAND_IN void *memmove(void *to, const void *from, size_t len) {
    concord_charge_named("memmove", len);
    /* The nominal addresses of two objects are further apart than this. */
    if ((uintptr_t)to - (uintptr_t)from > INT32_MAX) return copy_upwards(to, from, len);
    ROLLED while (len--)((byte *)to)[len] = ((const byte *)from)[len];
    return to;
}

STAND_IN int memcmp(const void *one, const void *other, size_t len) {
    ROLLED for (size_t at = 0; at < len; at++) {
        int difference = ((const byte *)one)[at] - ((const byte *)other)[at];
        if (difference) return concord_charge_named("memcmp", at), difference;
    }
    return concord_charge_named("memcmp", len), 0;
}

STAND_IN int bcmp(const void *one, const void *other, size_t len) {
    return memcmp(one, other, len);
}

STAND_IN void *memchr(const void *bytes, int wanted, size_t len) {
    ROLLED for (size_t at = 0; at < len; at++) {
        if (((const byte *)bytes)[at] == (byte)wanted) return concord_charge_named("memchr", at), (byte *)bytes + at;
    }
    return concord_charge_named("memchr", len), NULL;
}

STAND_IN size_t strlen(const char *text) {
    size_t len = 0;
    ROLLED while (text[len]) len++;
    return concord_charge_named("strlen", len), len;
}

STAND_IN int strncmp(const char *one, const char *other, size_t most) {
    ROLLED for (size_t at = 0; at < most; at++) {
        if (one[at] != other[at] || !one[at]) return concord_charge_named("strncmp", at), (byte)one[at] - (byte)other[at];
    }
    return concord_charge_named("strncmp", most), 0;
}

STAND_IN int strcmp(const char *one, const char *other) {
    size_t at = 0;
    ROLLED while (one[at] == other[at] && one[at]) at++;
    return concord_charge_named("strcmp", at), (byte)one[at] - (byte)other[at];
}

/* eBPF's helpers. They choose among their results without a branch, so that one that is not used adds no path. */
#define CHARGE_HELPER() concord_charge_named(__func__ + sizeof "concord_model_" - 1, 0)

enum { ENOENT = 2, E2BIG = 7, EEXIST = 17, EINVAL = 22, MAX_ERRNO = 4095 };
enum { BPF_NOEXIST = 1, BPF_EXIST = 2, BPF_F_BROADCAST = 8, BPF_F_EXCLUDE_INGRESS = 16 };
enum { XDP_ABORTED = 0, XDP_ACTIONS = 3, XDP_REDIRECT = 4, ETH_HLEN = 14 };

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

STAND_IN uint64_t concord_model_bpf_ktime_get_ns(void) {
    CHARGE_HELPER();
    return concord_unknown(NULL, "ktime_ns", 0, UINT64_MAX);
}

STAND_IN uint32_t concord_model_bpf_get_prandom_u32(void) {
    CHARGE_HELPER();
    return concord_unknown(NULL, "prandom", 0, UINT32_MAX);
}

STAND_IN uint32_t concord_model_bpf_get_smp_processor_id(void) {
    CHARGE_HELPER();
    return concord_unknown(NULL, "processor", 0, 8191);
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
