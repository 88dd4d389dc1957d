/* Prints how many slow paths an interpreter takes for 12,800 instructions: with no signal, on a core that times itself, and
 * after a signal. Then how many it takes for 100 short calls on a core that times itself. */
#include <concord.h>
#include <stdio.h>
#include <stdlib.h>

static volatile long slow_paths;

CONCORD_NO_PROBES __attribute__((preserve_most)) static void slow_path(void) { slow_paths++; }

static unsigned long twice(unsigned long value) { return 2 * value; }
static unsigned long (*volatile helper)(unsigned long) = twice;

#define CASE(op) case op: cells[op] = cells[op] * (2 * op + 3) + (cells[15 - op] >> op) + left; break;
#define FOUR(first) CASE(first) CASE((first + 1)) CASE((first + 2)) CASE((first + 3))
#define INTERPRET                                                         \
    unsigned long cells[17] = {0}, sum = 0;                               \
    for (; left; left--)                                                  \
        switch (left * 7 % 17) {                                          \
            FOUR(0) FOUR(4) FOUR(8) FOUR(12)                              \
        default: cells[0] = helper(cells[0]);                             \
        }                                                                 \
    for (int cell = 0; cell < 16; cell++) sum = sum * 31 + cells[cell];   \
    return sum;

__attribute__((noinline)) static unsigned long probed(unsigned long left) { INTERPRET }
CONCORD_NO_PROBES static unsigned long plain(unsigned long left) { INTERPRET }

/* The countdown is never set again, so each time that a probe paces, it takes the slow path. */
CONCORD_NO_PROBES static void run(unsigned char pacing, int calls, unsigned long instructions) {
    slow_paths = 0;
    __asm__ volatile("mov %0, %%fs:0x68\n mov %1, %%fs:0x60" : : "r"(slow_path), "r"(pacing) : "memory");
    while (calls--)
        if (probed(instructions) != plain(instructions)) exit(1);
    __asm__ volatile("movb $0, %%fs:0x60\n movl $0, %%fs:0x64" : : : "memory");
    printf("%ld\n", slow_paths);
}

int main(void) {
    run(0, 1, 12800);
    run(1, 1, 12800);
    run(255, 1, 12800);
    run(1, 100, 3);
}
