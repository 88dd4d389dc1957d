/* What every analysed program is linked with. It is compiled with -fno-builtin. */
#include <stddef.h>

#include "concord_model.h"

/* A native run makes its system calls here, and the analysed function returns here. It must come first in this file. */
__attribute__((naked)) void concord_start(void) {
    __asm__("syscall\nint3");
}

/* Every thread-local variable that no file defines is this one. */
_Thread_local char concord_thread_local;

/* Charges the named cost of one call of `function`, on `size` bytes. */
void concord_charge_named(const char *function, size_t size);
/* The address of a new object, and that of any object. */
void *concord_allocate(void);
void *concord_any_address(void);
/* Ends the call under analysis, as if it had returned. */
void concord_finish(void);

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

/* The allocator, which is taken to have enough memory. */
STAND_IN void *concord_model_malloc(void) {
    concord_charge_named("malloc", 0);
    return concord_allocate();
}

STAND_IN void *concord_model_calloc(void) {
    concord_charge_named("calloc", 0);
    return concord_allocate();
}

STAND_IN void *concord_model_realloc(void) {
    concord_charge_named("realloc", 0);
    return concord_any_address();
}

STAND_IN void concord_model_free(void) {
    concord_charge_named("free", 0);
}

/* For a function that only returns. */
STAND_IN void concord_model_nothing(void) {
    concord_charge(1, 1, 0);
}
