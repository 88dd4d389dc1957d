/* Single-steps awkward control flow, and prints the most machine instructions that each piece ran
 * between two probes. It checks the machine code, and shares nothing with the pass's verifier. */
#define _GNU_SOURCE
#include <concord.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <ucontext.h>

static volatile long steps, since_probe, longest, sink, size = 2500;

CONCORD_NO_PROBES static void on_step(int signal, siginfo_t *info, void *context) {
    const unsigned char *next = (void *)((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
    /* A byte access through FS to the absolute address 0x60 or 0x61. */
    for (int i = 1; next[0] == 0x64 && i < 6; i++)
        if (next[i] == 0x25 && (next[i + 1] | 1) == 0x61 && next[i + 2] == 0)
            since_probe = 0;
    steps++;
    if (++since_probe > longest)
        longest = since_probe;
}

CONCORD_NO_PROBES static void trace(const char *name, long (*piece)(long)) {
    steps = since_probe = longest = 0;
    __builtin_ia32_writeeflags_u64(__builtin_ia32_readeflags_u64() | 0x100);
    sink = piece(size);
    __builtin_ia32_writeeflags_u64(__builtin_ia32_readeflags_u64() & ~0x100);
    printf("%s %ld %ld\n", name, steps, longest);
}

static int numbers[20000];

static long counted(long n) {
    long sum = 0;
    for (long i = 0; i < 8 * n; i++)
        sum += numbers[i] ^= i;
    return sum;
}

static long search(long n) {
    long i = 0;
    while (i < n && numbers[i] != -1)
        i++;
    return i;
}

static long uncounted(long n) {
    unsigned state = 1;
    while (n-- > 0 || state % 7)
        state = state * state + 12345 + (sink & state);
    return state;
}

static long nested(long n) {
    for (long i = 0; i < n / 8; i++)
        for (int j = 0; j < 12; j++)
            sink += j;
    return sink;
}

/* The work is on the way back up. */
static long recursive(long n) { return n ? sink += recursive(n - 1) : 0; }

static long indirect(long n);
static long (*volatile call_indirect)(long) = indirect;
static long indirect(long n) { return n ? sink += call_indirect(n - 1) : 0; }

static long tail(long n);
static long (*volatile call_tail)(long) = tail;
static long tail(long n) {
    if (!n)
        return 0;
    __attribute__((musttail)) return call_tail(n - 1);
}

/* A call in tail position that cannot become a jump, as it needs more stack than its caller has. */
static long narrow(long n);
static long (*volatile call_narrow)(long) = narrow;
static long wide(long n, long b, long c, long d, long e, long f, long g, long h) { return call_narrow(n); }
static long (*volatile call_wide)(long, long, long, long, long, long, long, long) = wide;
static long narrow(long n) { return n ? call_wide(n - 1, 1, 2, 3, 4, 5, 6, 7) : 0; }

static long irreducible(long n) {
    if (sink & 1)
        goto second;
first:
    sink += 3;
second:
    sink ^= n;
    if (n--)
        goto first;
    return sink;
}

static long computed(long n) {
    static void *const targets[] = {&&add, &&flip, &&add, &&done};
add:
    sink += 1;
    goto *targets[n-- > 0 ? sink & 1 : 3];
flip:
    sink ^= 6;
    goto *targets[n-- > 0 ? 2 - (sink & 1) : 3];
done:
    return sink;
}

static long jumping(long n) {
    static jmp_buf start;
    static volatile long left;
    left = n / 10;
    _setjmp(start);
    if (left--)
        _longjmp(start, 1);
    return 0;
}

#define TEN(code) code code code code code code code code code code
static long straight(long n) { TEN(TEN(TEN(sink += n; sink ^= 5;))) return sink; }

CONCORD_NO_PROBES static long opted_out(long n) {
    while (n--)
        sink++;
    return sink;
}

int main(void) {
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_step, .sa_flags = SA_SIGINFO}, NULL);
#define TRACE(piece) sink = piece(10), trace(#piece, piece);
    TRACE(counted) TRACE(search) TRACE(uncounted) TRACE(nested) TRACE(recursive) TRACE(indirect)
    TRACE(narrow) TRACE(tail) TRACE(irreducible) TRACE(computed) TRACE(jumping) TRACE(straight) TRACE(opted_out)
}
