/* Steps through a call with the processor's trap flag. Valgrind has none, so there the trace is empty. */
#define _GNU_SOURCE
#include "trace.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>
#include <valgrind/valgrind.h>

enum { MAX_STEPS = 1 << 20, TRAP_FLAG = 0x100 };

static struct {
    unsigned long ip, sp;
} steps[MAX_STEPS];
static volatile size_t step_count;
static volatile sig_atomic_t is_tracing;

static void on_trap(int signal, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    if (step_count == MAX_STEPS) abort();
    steps[step_count].ip = registers[REG_RIP];
    steps[step_count++].sp = registers[REG_RSP];
    registers[REG_EFL] = is_tracing ? registers[REG_EFL] | TRAP_FLAG : registers[REG_EFL] & ~TRAP_FLAG;
}

void trace_start(void) {
    step_count = 0;
    if (RUNNING_ON_VALGRIND) return;
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO}, NULL);
    is_tracing = 1;
    __asm__ volatile("int3");
}

void trace_stop(void) {
    is_tracing = 0;
    printf("\n");
    for (size_t step = 0; step < step_count; step++) printf("%lx %lx ", steps[step].ip, steps[step].sp);
    printf("\n");
}

uint32_t below(uint32_t bound) {
    return random() % bound;
}

void show_bytes(const void *bytes, size_t len) {
    printf("bytes.fromhex('");
    for (size_t at = 0; at < len; at++) printf("%02x", ((const uint8_t *)bytes)[at]);
    printf("'), ");
}

void show_list(const void *items, size_t count, size_t item_bytes, int is_signed) {
    printf("[");
    for (size_t index = 0; index < count; index++) {
        uint64_t item = 0;
        int spare = 64 - 8 * item_bytes;
        memcpy(&item, (const char *)items + index * item_bytes, item_bytes);
        printf(is_signed ? "%ld," : "%lu,", is_signed ? (int64_t)(item << spare) >> spare : item);
    }
    printf("], ");
}
