/* What belongs to the process: its end, its descriptors, its user, and its children. */
#include "check.h"
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>

/* Runs `part` in a child, which ends with that status. */
static void expect_status(int status, void (*part)(void)) {
    pid_t child = fork();
    if (child == 0) has_forked = has_cores, part(), exit(0);
    CHECK(status_of(child) == status);
}

static void *exit_with_seven(void *unused) {
    reach_core();
    exit(7);
}

static void exit_from_a_thread(void) { join(start(exit_with_seven, NULL)); }

static void exit_with_five(void) { _exit(5); }

static void *outlive_main(void *main) {
    join(*(pthread_t *)main);
    become_threaded();
    atexit(exit_with_five);
    return NULL;
}

static void end_main_first(void) {
    static pthread_t main;
    main = pthread_self();
    start(outlive_main, &main);
    reach_core();
    pthread_exit(NULL);
}

static void be_terminated(void) {
    become_threaded();
    kill(getpid(), SIGTERM);
    while (true) compute(1000);
}

static void crash(void) {
    become_threaded();
    abort();
}

static void write_to_a_broken_pipe(void) {
    int ends[2];
    signal(SIGPIPE, SIG_DFL);
    become_threaded();
    CHECK(pipe(ends) == 0 && close(ends[0]) == 0 && write(ends[1], "", 1) && false);
}

static void every_way_of_ending(void) {
    /* The second time, each child is forked from a process that has cores. */
    for (int round = 0; round < 2; round++) {
        expect_status(7, exit_from_a_thread);
        expect_status(5, end_main_first);
        expect_status(128 + SIGTERM, be_terminated);
        expect_status(128 + SIGABRT, crash);
        expect_status(128 + SIGPIPE, write_to_a_broken_pipe);
        become_threaded();
    }
}

static void descriptors_are_the_programs_own(void) {
    closefrom(3);
    become_threaded();
    CHECK(open("/dev/null", O_RDONLY) == 3);
    closefrom(3);
    for (int descriptor = 3; descriptor < 1100; descriptor++) CHECK(close(descriptor) == -1 && errno == EBADF);
    become_threaded();
}

static int report[2];

static void daemonise(void) {
    CHECK(daemon(1, 1) == 0 && gettid() == getpid());
    CHECK(dup2(report[1], 100) == 100);
    closefrom(101);
    join(start(visit_core, NULL));
    CHECK(write(100, "y", 1) == 1);
}

static void daemonise_with_threads(void) {
    become_threaded();
    daemonise();
}

static void daemonising(void) {
    char answers[3] = "";
    CHECK(pipe(report) == 0);
    expect_status(0, daemonise);
    expect_status(0, daemonise_with_threads);
    close(report[1]);
    CHECK(read(report[0], answers, 1) == 1 && read(report[0], answers + 1, 1) == 1 && !strcmp(answers, "yy"));
}

static sem_t turns;

static void *take_a_turn(void *unused) {
    reach_core();
    sem_wait(&turns);
    return NULL;
}

static void wake_a_new_waiter(void) {
    pthread_t thread = start(take_a_turn, NULL);
    usleep(20000);
    sem_post(&turns);
    join(thread);
}

static void a_child_has_none_of_its_parents_waiters(void) {
    sem_init(&turns, 0, 0);
    pthread_t threads[] = {start(take_a_turn, NULL), start(take_a_turn, NULL)};
    usleep(20000);
    expect_status(0, wake_a_new_waiter);
    sem_post(&turns), sem_post(&turns);
    join(threads[0]), join(threads[1]);
}

static atomic_bool has_dropped;

static void *check_user(void *unused) {
    while (!has_dropped) usleep(100);
    reach_core();
    CHECK(geteuid() == 65534 && getegid() == 65534 && open("/proc/1/environ", O_RDONLY) == -1);
    return NULL;
}

static void dropping_privileges(void) {
    if (geteuid() != 0) return (void)puts("skipped");
    pthread_t thread = start(check_user, NULL);
    reach_core();
    CHECK(setgid(65534) == 0 && setuid(65534) == 0);
    has_dropped = true;
    join(thread);
    join(start(check_user, NULL));
}

static void then_check_the_environment(void) {
    CHECK(!getenv("CONCORD_RUN") && !getenv("LD_PRELOAD"));
    CHECK(!strcmp(arguments[3], "a") && !strcmp(arguments[6], "d") && !arguments[7]);
    become_threaded();
}

#define AGAIN arguments[0], "then_check_the_environment", arguments[2], "a", "b", "c", "d", (char *)NULL
#define ARRAY(...) ((char *[]){__VA_ARGS__})

static void by_execv(void) { execv(arguments[0], ARRAY(AGAIN)), abort(); }
static void by_execl(void) { execl("/proc/self/exe", AGAIN), abort(); }
static void by_execle(void) { execle(arguments[0], AGAIN, ARRAY("ONLY=this", NULL)), abort(); }
static void by_execlp(void) { setenv("PATH", "/nowhere:.", 1), execlp(basename(arguments[0]), AGAIN), abort(); }
static void by_fexecve(void) { fexecve(open(arguments[0], O_RDONLY), ARRAY(AGAIN), environ), abort(); }

static void the_same_program_is_adopted_again(void) {
    void (*ways[])(void) = {by_execv, by_execl, by_execle, by_execlp, by_fexecve};
    for (size_t way = 0; way < COUNT(ways); way++) expect_status(0, ways[way]);
    become_threaded();
    pid_t child;
    CHECK(posix_spawn(&child, arguments[0], NULL, NULL, ARRAY(AGAIN), environ) == 0 && status_of(child) == 0);
    reach_core();
    CHECK(execl("/nowhere", AGAIN) == -1 && errno == ENOENT);
    reach_core();
    by_execv();
}

#define IS_UNTOUCHED "! grep -aq 'concord-run\\|CONCORD_RUN' /proc/$$/maps /proc/$$/environ && grep -q 'SigBlk:.0*$' /proc/self/status"

static void by_the_shell(void) { become_threaded(), execlp("sh", "sh", "-c", IS_UNTOUCHED, (char *)NULL), abort(); }

static void other_programs_are_left_alone(void) {
    expect_status(0, by_the_shell);
    become_threaded();
    CHECK(system(IS_UNTOUCHED) == 0);
}

static int wait_and_compute(void *unused) {
    for (int turn = 0; turn < 5; turn++) compute(100000), usleep(100);
    _exit(3);
}

static void forking_without_the_handlers(void) {
    static char stack[256 << 10] __attribute__((aligned(16)));
    for (int way = 0; way < 3; way++) {
        become_threaded();
        pid_t child = way == 0 ? syscall(SYS_fork) : way == 1 ? _Fork() : clone(wait_and_compute, stack + sizeof stack, SIGCHLD, NULL);
        if (child == 0) wait_and_compute(NULL);
        CHECK(status_of(child) == 3);
    }
    become_threaded();
}

static void *end_by_a_system_call(void *unused) {
    reach_core();
    return (void *)syscall(SYS_exit, 0);
}

static void end_after_such_a_thread(void) {
    join(start(end_by_a_system_call, NULL));
    join(start(visit_core, NULL));
    pthread_exit(NULL);
}

static void *fork_and_end(void *unused) {
    expect_status(0, end_after_such_a_thread);
    return NULL;
}

static void the_process_ends_with_its_last_thread_of_any_kind(void) {
    static char stack[64 << 10] __attribute__((aligned(4096)));
    pthread_attr_t attributes;
    pthread_t ordinary;
    become_threaded();
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, stack, sizeof stack);
    CHECK(pthread_create(&ordinary, &attributes, fork_and_end, NULL) == 0);
    join(ordinary);
}

static void *idle(void *unused) { return (void *)(long)pause(); }

/* With `--contexts 2`, the runtime has a warning to give. */
static void then_give_standard_error_to_a_data_file(void) {
    close(2);
    CHECK(open("data", O_RDWR | O_CREAT | O_TRUNC, 0600) == 2);
    for (int thread = 0; thread < 4; thread++) start(idle, NULL);
    CHECK(lseek(2, 0, SEEK_END) == 0);
}

static long address_space_in_mebibytes(void) {
    long pages;
    FILE *file = fopen("/proc/self/statm", "r");
    CHECK(fscanf(file, "%ld", &pages) == 1 && fclose(file) == 0);
    return pages >> 8;
}

/* Each thread that allocates may cost an arena of 64 MiB. */
static void the_runtime_leaves_room_under_a_limit_on_address_space(void) {
    long before = address_space_in_mebibytes();
    become_threaded();
    CHECK(address_space_in_mebibytes() - before < 450);
}

int main(int count, char **words) {
    static const scenario all[] = {
        SCENARIO(every_way_of_ending),
        SCENARIO(descriptors_are_the_programs_own),
        SCENARIO(daemonising),
        SCENARIO(a_child_has_none_of_its_parents_waiters),
        SCENARIO(dropping_privileges),
        SCENARIO(the_same_program_is_adopted_again),
        SCENARIO(then_check_the_environment),
        SCENARIO(other_programs_are_left_alone),
        SCENARIO(forking_without_the_handlers),
        SCENARIO(the_process_ends_with_its_last_thread_of_any_kind),
        SCENARIO(then_give_standard_error_to_a_data_file),
        SCENARIO(the_runtime_leaves_room_under_a_limit_on_address_space),
    };
    return run_scenario(all, COUNT(all), words);
}
