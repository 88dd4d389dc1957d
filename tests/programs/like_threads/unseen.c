/* Jobs that block where the runtime cannot see it, so that only the watchdog keeps the rest going. */
#include "jobs.h"
#include <dlfcn.h>
#include <signal.h>

enum { MANY = 100 };

static int ends[2];
static _Atomic int flag;
static _Atomic pthread_t victim;

/* fscanf reads through glibc's inner calls. */
static void read_or_feed(long number) {
    char bytes[MANY] = {0};
    if (number == MANY) {
        CHECK(write(ends[1], bytes, MANY) == MANY);
        return;
    }
    FILE *stream = fdopen(dup(ends[0]), "r");
    setvbuf(stream, NULL, _IONBF, 0);
    CHECK(fscanf(stream, "%c", bytes) == 1 && !fclose(stream));
}

static void inner_reads(void) {
    CHECK(!pipe(ends));
    run_jobs(read_or_feed, MANY + 1);
}

/* The plug-in's constructor calls this, with the loader's lock held. */
void while_loading(void) {
    flag = 1;
    while (flag == 1)
        usleep(1000);
}

static void load_or_look_up(long number) {
    if (number == 0) {
        CHECK(dlopen("./plugin.so", RTLD_NOW));
        return;
    }
    while (!flag)
        usleep(1000);
    if (number == MANY)
        flag = 2;
    CHECK(dlsym(RTLD_DEFAULT, "puts"));
}

static void slow_constructor(void) { run_jobs(load_or_look_up, MANY + 1); }

static void note_signal(int number) { flag += !flag && pthread_equal(pthread_self(), victim); }

CONCORD_NO_PROBES static void spin_until_signalled(void) {
    while (!flag) {
    }
}

static void be_stuck(long in_kernel) {
    FILE *stream = fdopen(ends[0], "r");
    victim = pthread_self();
    if (in_kernel)
        CHECK(fscanf(stream, "%*c") == EOF && errno == EINTR);
    else
        spin_until_signalled();
    CHECK(flag == 1);
    flag = 2;
    while (victim)
        usleep(100);
}

static void signal_to_a_stuck_job(void) {
    CHECK(!pipe(ends));
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = note_signal}, NULL);
    for (int in_kernel = 0; in_kernel < 2; in_kernel++) {
        flag = 0;
        submit(be_stuck, in_kernel);
        while (!victim)
            usleep(100);
        for (int sent = 0; flag != 2; usleep(10000))
            if (in_kernel || !sent++)
                pthread_kill(victim, SIGUSR1);
        victim = 0;
        await_jobs();
    }
}

int main(int argc, char **argv) {
    static const scenario all[] = {
        {"inner-reads", inner_reads},
        {"slow-constructor", slow_constructor},
        {"signal-to-a-stuck-job", signal_to_a_stuck_job},
    };
    return run_scenario(all, COUNT(all), argc, argv);
}
