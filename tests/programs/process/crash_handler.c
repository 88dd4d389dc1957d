/* A request meets SIGSEGV under the disposition that the argument names. */
#include "job.h"
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

static void report(int signal) {
    static int calls;
    sigset_t blocked;
    sigprocmask(SIG_BLOCK, NULL, &blocked);
    if (++calls > 1)
        _exit(3);
    dprintf(1, "SIGUSR1 %d, SIGSEGV %d", sigismember(&blocked, SIGUSR1), sigismember(&blocked, signal));
}

static void fault(void) { *(volatile int *)16 = 0; }
static void send_to_self(void) { raise(SIGSEGV); }

int main(int argc, char **argv) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    int is_ignored = strcmp(argv[1], "ignored") == 0;
    struct sigaction action = {.sa_handler = is_ignored ? SIG_IGN : report};
    action.sa_flags = is_ignored ? 0 : SA_RESETHAND | SA_NODEFER;
    sigaddset(&action.sa_mask, SIGUSR1);
    sigaction(SIGSEGV, &action, NULL);
    concord_stop(start_job(is_ignored ? send_to_self : fault, "--workers 0"));
}
