/* Functions that a probe in the wrong place would break. Prints "1 42 7 3 50000000". */
#include <alloca.h>
#include <setjmp.h>
#include <stdio.h>

static volatile int one = 1;

static int chosen(void) { return 1; }

/* In a static executable this runs before there is a thread pointer. */
static void *resolve(void) {
    for (int i = 0; i < one; i++)
        ;
    return chosen;
}
int resolved(void) __attribute__((ifunc("resolve")));

__attribute__((naked)) static int naked(void) { __asm__("mov $42, %eax\n ret"); }

static jmp_buf start;
static void (*volatile jump)(jmp_buf, int) = longjmp;

static int jumps(void) {
    volatile int count = 0;
    setjmp(start);
    if (++count < 7)
        jump(start, 1);
    return count;
}

static int allocates(int count) {
    int *cells = alloca(count * sizeof *cells);
    for (int i = 0; i < count; i++)
        cells[i] = i * one;
    return cells[count - 1];
}

/* Far deeper than any stack, unless the calls stay jumps. */
static long down(long left, long done);
static long (*volatile again)(long, long) = down;
static long down(long left, long done) {
    if (!left)
        return done;
#ifndef __OPTIMIZE__
    __attribute__((musttail))
#endif
    return again(left - 1, done + 1);
}

int main(void) { printf("%d %d %d %d %ld\n", resolved(), naked(), jumps(), allocates(4 * one), down(50000000, 0)); }
