/* What belongs to a thread belongs to a job: its CPUs, signals, cancellation, credentials and stack. */
#include "jobs.h"
#include <dirent.h>
#include <poll.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>

static _Atomic int flag, cleanups;
static _Atomic pthread_t victim;
static _Thread_local volatile sig_atomic_t handled;
static int ends[2], cpus_of_main;

static int cpus(void) {
    cpu_set_t set;
    CHECK(!sched_getaffinity(0, sizeof set, &set));
    return CPU_COUNT(&set);
}

static void count_cpus(long number) {
    cpu_set_t set = {0};
    unsigned before, after;
    CHECK(syscall(SYS_sched_getaffinity, 0, sizeof set, &set) > 0);
    CHECK(cpus() == cpus_of_main && CPU_COUNT(&set) == cpus_of_main);
    concord_preempt_disable();
    syscall(SYS_getcpu, &before, NULL, NULL);
    unsigned cpu = sched_getcpu();
    syscall(SYS_getcpu, &after, NULL, NULL);
    concord_preempt_enable();
    CHECK(cpu == before || cpu == after);
    int status, child = fork();
    if (child == 0)
        _exit(cpus() != cpus_of_main);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void affinity(void) {
    cpus_of_main = cpus();
    run_jobs(count_cpus, 8);
}

static int blocks(int number) {
    sigset_t mask;
    pthread_sigmask(SIG_BLOCK, NULL, &mask);
    return sigismember(&mask, number);
}

static sigset_t only(int number) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, number);
    return set;
}

static void change_mask(int how, int number) {
    sigset_t set = only(number);
    CHECK(!pthread_sigmask(how, &set, NULL));
}

static void *report_mask(void *number) { return (void *)(long)blocks((long)number); }

static void keep_own_mask(long number) {
    long own = SIGRTMIN + number, other = SIGRTMIN + (number + 1) % 8;
    change_mask(SIG_BLOCK, own);
    for (int round = 0; round < 20; round++) {
        compute(100), sched_yield();
        CHECK(blocks(own) && !blocks(other));
    }
    pthread_t thread;
    void *is_blocked;
    CHECK(!pthread_create(&thread, NULL, report_mask, (void *)own) && !pthread_join(thread, &is_blocked) && is_blocked);
    change_mask(SIG_UNBLOCK, own);
}

static void masks(void) { run_jobs(keep_own_mask, 8); }

static void count_signal(int number) { handled++; }

/* Libraries keep SIGPIPE from their callers this way. Its default action would end the process. */
static void swallow_sigpipe(long number) {
    sigset_t set = only(SIGPIPE), pending;
    change_mask(SIG_BLOCK, SIGPIPE);
    CHECK(write(ends[1], "x", 1) == -1 && errno == EPIPE);
    sched_yield();
    CHECK(!sigpending(&pending) && sigismember(&pending, SIGPIPE));
    CHECK(sigtimedwait(&set, NULL, &(struct timespec){0}) == SIGPIPE);
    change_mask(SIG_UNBLOCK, SIGPIPE);

    handled = 0;
    change_mask(SIG_BLOCK, SIGUSR1);
    raise(SIGUSR1), usleep(1000);
    CHECK(handled == 0);
    change_mask(SIG_UNBLOCK, SIGUSR1);
    CHECK(handled == 1);
}

static void blocked_signals(void) {
    signal(SIGUSR1, count_signal);
    CHECK(!pipe(ends) && !close(ends[0]));
    run_jobs(swallow_sigpipe, 8);
}

static void count_for_the_process(int number) { flag++; }

static void switch_while_blocking(long number) {
    change_mask(SIG_BLOCK, SIGTERM);
    for (cleanups++; victim;)
        sched_yield();
    change_mask(SIG_UNBLOCK, SIGTERM);
}

static void signal_to_the_process(void) {
    signal(SIGTERM, count_for_the_process);
    CHECK(!pipe(ends));
    victim = pthread_self();
    submit(switch_while_blocking, 0), submit(switch_while_blocking, 1);
    while (cleanups < 2)
        usleep(100);
    pid_t parent = getpid();
    int sender = fork();
    if (sender == 0) {
        for (char byte; read(ends[0], &byte, 1) == 1 && byte;)
            kill(parent, SIGTERM);
        _exit(0);
    }
    for (int sent = 1; sent <= 200; sent++) {
        CHECK(write(ends[1], "1", 1) == 1);
        while (flag < sent)
            usleep(50);
    }
    CHECK(write(ends[1], "", 1) == 1);
    victim = 0;
    await_jobs();
}

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

static pthread_t await_victim(void) {
    while (!victim)
        usleep(100);
    return victim;
}

static void note_signal(int number) { flag += pthread_equal(pthread_self(), victim) != 0; }

static void await_signal(long way) {
    struct timespec left = {0};
    sem_t never;
    sem_init(&never, 0, 0);
    victim = pthread_self();
    if (way == 0)
        while (!flag)
            compute(10);
    if (way == 1)
        CHECK(nanosleep(&(struct timespec){1000}, &left) == -1 && errno == EINTR && left.tv_sec > 900);
    if (way == 2)
        CHECK(sem_wait(&never) == -1 && errno == EINTR);
    if (way == 3)
        CHECK(pause() == -1);
    if (way == 4)
        CHECK(!pthread_mutex_lock(&mutex) && !pthread_mutex_unlock(&mutex));
    CHECK(flag);
    flag = 1000;
    while (victim)
        usleep(100);
}

static void directed_signals(void) {
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = note_signal}, NULL);
    for (int way = 0; way < 5; way++) {
        flag = 0;
        pthread_mutex_lock(&mutex);
        submit(await_signal, way);
        await_victim();
        while (way == 4 ? !flag : flag < 1000)
            pthread_kill(victim, SIGUSR1), usleep(2000);
        pthread_mutex_unlock(&mutex);
        while (flag < 1000)
            usleep(100);
        victim = 0;
        await_jobs();
    }
}

static void name_victim(long number) { victim = pthread_self(); }

static void hold_thread(int number) {
    flag = pthread_equal(pthread_self(), victim) != 0;
    while (flag == 1)
        usleep(100);
    handled = 0;
}

static void start_holding(int number) { handled = 1, hold_thread(number); }
static void expect_no_handler(long number) { CHECK(!handled); }

/* A collector stops every thread that it knows this way, with or without a request. */
static void signal_between_requests(void) {
    if (!runtime)
        return;
    signal(SIGUSR1, start_holding);
    run_jobs(name_victim, 1);
    pthread_kill(victim, SIGUSR1);
    while (flag != 1)
        usleep(100);
    for (int number = 0; number < 50; number++)
        submit(expect_no_handler, number);
    usleep(20000);
    flag = 2;
    await_jobs();
}

static _Thread_local sigjmp_buf before_read;

static void jump_out(int number, siginfo_t *info, void *frame) { siglongjmp(before_read, info->si_value.sival_int); }

static void read_with_alarm(long number) {
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGALRM, .sigev_value = {77}};
    event._sigev_un._tid = gettid();
    timer_t timer;
    int own[2];
    char byte;
    CHECK(!pipe(own) && !timer_create(CLOCK_MONOTONIC, &event, &timer));
    switch (sigsetjmp(before_read, 1)) {
    case 0:
        timer_settime(timer, 0, &(struct itimerspec){.it_value = {0, 5000000}}, NULL);
        CHECK(read(own[0], &byte, 1) == -2);
    case 77: break;
    default: CHECK(!"another value");
    }
    CHECK(!blocks(SIGALRM) && !close(own[0]) && poll(&(struct pollfd){own[1]}, 1, -1) == 1);
}

static void timers(void) {
    sigaction(SIGALRM, &(struct sigaction){.sa_sigaction = jump_out, .sa_flags = SA_SIGINFO}, NULL);
    run_jobs(read_with_alarm, 8);
}

static void clean_up(void *holds_mutex) {
    cleanups++;
    if (holds_mutex)
        CHECK(pthread_mutex_trylock(&mutex) == EBUSY && !pthread_mutex_unlock(&mutex));
}

static void await_cancellation(long way) {
    char byte;
    sem_t never;
    sem_init(&never, 0, 0);
    if (way == 0)
        pthread_mutex_lock(&mutex);
    pthread_cleanup_push(clean_up, way == 0 ? &mutex : NULL);
    victim = pthread_self();
    for (;;) {
        switch (way) {
        case 0: pthread_cond_wait(&changed, &mutex); break;
        case 1: CHECK(read(ends[0], &byte, 1) == -2);
        case 2: sleep(1000); break;
        case 3: sem_wait(&never); break;
        case 4: poll(NULL, 0, -1); break;
        case 5: pause(); break;
        case 6: pthread_testcancel(); break;
        case 7: pthread_exit(NULL);
        case 8: pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, NULL), compute(1L << 60);
        }
    }
    pthread_cleanup_pop(0);
}

static void pass_cancellation_points(long number) { usleep(10), pthread_testcancel(), flag++; }

static void cancellation(void) {
    CHECK(!pipe(ends));
    for (int round = 0; round < 27; round++) {
        victim = 0;
        submit(await_cancellation, round % 9);
        await_victim();
        usleep(2000);
        if (round % 9 != 7)
            CHECK(!pthread_cancel(victim));
        await_jobs();
        run_jobs(pass_cancellation_points, 4);
        CHECK(cleanups == round + 1 && unfinished_jobs == round + 1 && flag == 4 * (round + 1));
    }
}

static void cancellation_between_requests(void) {
    if (!runtime)
        return;
    run_jobs(name_victim, 1);
    /* The runtime may still be leaving the request. */
    usleep(50000);
    CHECK(!pthread_cancel(victim));
    run_jobs(pass_cancellation_points, 50);
    CHECK(flag == 50);
}

static int has_group_or_is_gone(const char *thread, gid_t group) {
    char text[300];
    sprintf(text, "/proc/self/task/%s/status", thread);
    FILE *status = fopen(text, "r");
    gid_t effective = group;
    while (status && fgets(text, sizeof text, status))
        sscanf(text, "Gid: %*u %u", &effective);
    CHECK(!status || !fclose(status));
    return effective == group;
}

static void expect_every_thread_to_have(gid_t group) {
    DIR *threads = opendir("/proc/self/task");
    for (struct dirent *thread; (thread = readdir(threads));) {
        /* glibc leaves out a thread that is ending. */
        for (int tries = 0; *thread->d_name != '.' && !has_group_or_is_gone(thread->d_name, group); tries++)
            CHECK(tries < 5000 && !usleep(1000));
    }
    closedir(threads);
}

static void change_group(long number) {
    /* Without privileges, only the present group can be set. */
    gid_t group = geteuid() == 0 ? getegid() + 1 : getegid();
    if (number == 6) {
        CHECK(!setegid(group));
        expect_every_thread_to_have(group);
        flag = 1;
    }
    while (!flag)
        number % 2 ? compute(100) : (void)usleep(100);
}

static void credentials(void) {
    run_jobs(change_group, 7);
    change_group(6);
}

static void fill_stack(long bytes) {
    volatile char large[bytes];
    for (long index = 0; index < bytes; index += 1000)
        large[index] = 1;
    flag += large[0];
}

static void large_stack(void) {
    struct rlimit limit;
    getrlimit(RLIMIT_STACK, &limit);
    submit(fill_stack, (limit.rlim_cur == RLIM_INFINITY ? 2 << 20 : limit.rlim_cur) - (64 << 10));
    await_jobs();
    CHECK(flag == 1);
}

int main(int argc, char **argv) {
    static const scenario all[] = {
        {"affinity", affinity},
        {"masks", masks},
        {"blocked-signals", blocked_signals},
        {"signal-to-the-process", signal_to_the_process},
        {"directed-signals", directed_signals},
        {"signal-between-requests", signal_between_requests},
        {"timers", timers},
        {"cancellation", cancellation},
        {"cancellation-between-requests", cancellation_between_requests},
        {"credentials", credentials},
        {"large-stack", large_stack},
    };
    return run_scenario(all, COUNT(all), argc, argv);
}
