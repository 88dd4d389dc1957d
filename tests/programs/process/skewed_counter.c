/* A request sleeps on a worker whose time-stamp counter is an hour ahead of the dispatcher's. The kernel is
 * told to fault on `rdtsc`, and the handler makes up the result. */
#define _GNU_SOURCE
#include "job.h"
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* The vDSO would read the counter too. */
int clock_gettime(clockid_t clock, struct timespec *time) {
    return syscall(SYS_clock_gettime, clock, time);
}

static void emulate_rdtsc(int signal, siginfo_t *info, void *frame) {
    struct timespec now;
    unsigned cpu;
    clock_gettime(CLOCK_MONOTONIC, &now);
    syscall(SYS_getcpu, &cpu, NULL);
    uint64_t ticks = (now.tv_sec + 3600ull * cpu) * 1000000000 + now.tv_nsec;
    greg_t *registers = ((ucontext_t *)frame)->uc_mcontext.gregs;
    registers[REG_RAX] = (uint32_t)ticks;
    registers[REG_RDX] = ticks >> 32;
    registers[REG_RIP] += 2;
}

static void nap(void) { usleep(1000); }

int main(void) {
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = emulate_rdtsc, .sa_flags = SA_SIGINFO}, NULL);
    if (prctl(PR_SET_TSC, PR_TSC_SIGSEGV) != 0)
        return perror("prctl"), 1;
    concord_stop(start_job(nap, "--workers 1 --no-dispatcher-work"));
}
