/* What every analysed program is linked with. It is compiled with -fno-builtin. */
#include <stddef.h>

#include "concord_model.h"

/* A replay makes its system calls here, and its function returns here. It comes first in this file. */
__attribute__((naked)) void concord_start(void) {
    __asm__("syscall\nint3");
}

/* Stand-ins for the C library, whose own code depends on the processor. They move 32 bytes in a turn, as it
 * would, but compare one at a time. */
#define STAND_IN __attribute__((weak, section(".concord_stand_ins")))
#define ROLLED _Pragma("clang loop unroll(disable) vectorize(disable)")

typedef unsigned char byte;
typedef byte block __attribute__((vector_size(32), aligned(1), may_alias));

STAND_IN void *memset(void *to, int value, size_t len) {
    ROLLED for (size_t at = 0; at < len / 32; at++)((block *)to)[at] = (block){0} + (byte)value;
    ROLLED for (size_t at = 0; at < len % 32; at++)((byte *)to)[len / 32 * 32 + at] = value;
    return to;
}

STAND_IN void *memcpy(void *to, const void *from, size_t len) {
    ROLLED for (size_t at = 0; at < len / 32; at++)((block *)to)[at] = ((const block *)from)[at];
    ROLLED for (size_t at = 0; at < len % 32; at++)((byte *)to)[len / 32 * 32 + at] = ((const byte *)from)[len / 32 * 32 + at];
    return to;
}

STAND_IN void *memmove(void *to, const void *from, size_t len) {
    if ((uintptr_t)to - (uintptr_t)from >= len) return memcpy(to, from, len);
    ROLLED while (len--)((byte *)to)[len] = ((const byte *)from)[len];
    return to;
}

STAND_IN int memcmp(const void *one, const void *other, size_t len) {
    ROLLED for (size_t at = 0; at < len; at++) {
        int difference = ((const byte *)one)[at] - ((const byte *)other)[at];
        if (difference) return difference;
    }
    return 0;
}

STAND_IN int bcmp(const void *one, const void *other, size_t len) {
    return memcmp(one, other, len);
}

STAND_IN void *memchr(const void *bytes, int wanted, size_t len) {
    ROLLED for (size_t at = 0; at < len; at++) {
        if (((const byte *)bytes)[at] == (byte)wanted) return (byte *)bytes + at;
    }
    return NULL;
}

STAND_IN size_t strlen(const char *text) {
    size_t len = 0;
    ROLLED while (text[len]) len++;
    return len;
}

STAND_IN int strncmp(const char *one, const char *other, size_t most) {
    ROLLED for (size_t at = 0; at < most; at++) {
        if (one[at] != other[at] || !one[at]) return (byte)one[at] - (byte)other[at];
    }
    return 0;
}

STAND_IN int strcmp(const char *one, const char *other) {
    size_t at = 0;
    ROLLED while (one[at] == other[at] && one[at]) at++;
    return (byte)one[at] - (byte)other[at];
}

/* eBPF's helpers. What they cost in the kernel is not charged. */
#define HELPER __attribute__((weak))

HELPER void *concord_model_bpf_map_lookup_elem(void *map) {
    return concord_unknown(map, "found", 0, 1) ? concord_unknown_memory(map, "value") : NULL;
}

HELPER long concord_model_bpf_map_update_elem(void *map) {
    return concord_unknown(map, "full", 0, 1) ? -7 /* E2BIG */ : 0;
}

HELPER long concord_model_bpf_map_delete_elem(void *map) {
    return concord_unknown(map, "found", 0, 1) ? 0 : -2 /* ENOENT */;
}

HELPER uint64_t concord_model_bpf_ktime_get_ns(void) {
    return concord_unknown(NULL, "ktime_ns", 0, UINT64_MAX);
}

HELPER uint32_t concord_model_bpf_get_prandom_u32(void) {
    return concord_unknown(NULL, "prandom", 0, UINT32_MAX);
}

HELPER uint32_t concord_model_bpf_get_smp_processor_id(void) {
    return concord_unknown(NULL, "processor", 0, 8191);
}

HELPER long concord_model_bpf_redirect(void) {
    return 4; /* XDP_REDIRECT */
}

HELPER long concord_model_bpf_redirect_map(void *map, uint64_t key, uint64_t flags) {
    (void)key;
    return concord_unknown(map, "found", 0, 1) ? 4 : (long)(flags & 3);
}
