/* What the scenarios share. Each must pass on plain threads and under `concord run`, where its second argument is "adopted". */
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition)                                                                          \
    do {                                                                                          \
        if (!(condition)) {                                                                       \
            fprintf(stderr, "%s:%d: not %s (errno %d)\n", __FILE__, __LINE__, #condition, errno); \
            _exit(99);                                                                            \
        }                                                                                         \
    } while (0)

#define COUNT(array) (sizeof(array) / sizeof *(array))

static bool is_adopted;
static char **arguments;
/* Set in the thread that has forked a process with cores. In the child it is an ordinary thread. */
static _Thread_local bool has_forked;
static bool has_cores;

/* The runtime cannot replace this call. */
static inline long kernel_thread(void) {
    long id;
    __asm__ volatile("syscall" : "=a"(id) : "a"(SYS_gettid) : "rcx", "r11", "memory");
    return id;
}

static inline bool is_on_core(void) { return kernel_thread() != gettid(); }

static inline void compute(long steps) {
    for (volatile long step = 0; step < steps; step = step + 1) continue;
}

/* Under `concord run`, returns once the caller is on a core. */
static inline void reach_core(void) {
    for (int tries = 0; is_adopted && !has_forked && !is_on_core(); tries++) {
        CHECK(tries < 20000);
        compute(2000);
        usleep(500);
    }
}

static inline void check_stays_at_home(void) {
    for (int turn = 0; turn < 20; turn++) {
        compute(100000);
        usleep(500);
        CHECK(!is_on_core());
    }
}

static inline pthread_t start(void *(*routine)(void *), void *argument) {
    pthread_t thread;
    has_cores = true;
    CHECK(pthread_create(&thread, NULL, routine, argument) == 0);
    return thread;
}

static inline void *join(pthread_t thread) {
    void *result;
    CHECK(pthread_join(thread, &result) == 0);
    return result;
}

static inline void *visit_core(void *argument) {
    reach_core();
    return argument;
}

/* Has the cores started, and the caller on one. */
static inline void become_threaded(void) {
    join(start(visit_core, NULL));
    reach_core();
}

static inline int status_of(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

typedef struct {
    const char *name;
    void (*run)(void);
} scenario;

#define SCENARIO(function) {#function, function}

/* Without arguments, lists the scenarios. Those whose names begin with "then" are only the later parts of others. */
static inline int run_scenario(const scenario *all, size_t count, char **words) {
    arguments = words;
    for (size_t index = 0; index < count; index++) {
        if (!words[1]) {
            if (strncmp(all[index].name, "then", 4)) puts(all[index].name);
        } else if (!strcmp(words[1], all[index].name)) {
            is_adopted = !strcmp(words[2], "adopted");
            all[index].run();
            return 0;
        }
    }
    return words[1] != NULL;
}
