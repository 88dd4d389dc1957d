/* Records every instruction of a call, for compare.py. */
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#ifdef __cplusplus
extern "C" {
#endif

void trace_start(void);
void trace_stop(void);
/* A seeded random number below `bound`. */
uint32_t below(uint32_t bound);
/* Each prints one argument of the next call in Python. */
void show_bytes(const void *bytes, size_t len);
void show_list(const void *items, size_t count, size_t item_bytes, int is_signed);

#ifdef __cplusplus
}
#endif

#define SHOW(items, count) show_list(items, count, sizeof *(items), (__typeof__(*(items) + 0))-1 < 0 && sizeof *(items) >= 4)

/* Prints the last of the call's arguments in Python, as printf would, and then its trace. */
#define TRACE(call, ...)                    \
    do {                                    \
        printf(__VA_ARGS__);                \
        trace_start();                      \
        call;                               \
        __asm__ volatile("" ::: "memory");  \
        trace_stop();                       \
    } while (0)
