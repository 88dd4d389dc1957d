/* Runs the same jobs on plain threads, or as requests of an embedded runtime. */
#define _GNU_SOURCE
#include <concord.h>
#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition)                                                                           \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "%s:%d: not %s (errno %d)\n", __FILE__, __LINE__, #condition, errno);  \
            _exit(1);                                                                              \
        }                                                                                          \
    } while (0)

#define COUNT(array) (sizeof(array) / sizeof *(array))

typedef struct {
    void (*run)(long);
    long number;
} job;

/* Null on plain threads. */
static concord_runtime *runtime;
static sem_t job_ended;
static int unawaited_jobs;
/* Jobs that were cancelled, or called pthread_exit. */
static _Atomic int unfinished_jobs;

static void run_request(void *app, void *local, const uint8_t *bytes, size_t len, concord_response *response) {
    job request;
    memcpy(&request, bytes, sizeof request);
    request.run(request.number);
}

static void end_request(void *user, concord_status status, const uint8_t *reply, size_t len) {
    unfinished_jobs += status != CONCORD_OK;
    sem_post(&job_ended);
}

static void end_thread(void *status) { end_request(NULL, *(concord_status *)status, NULL, 0); }

static void *run_thread(void *box) {
    job own = *(job *)box;
    free(box);
    volatile concord_status status = CONCORD_FAILED;
    pthread_cleanup_push(end_thread, (void *)&status);
    own.run(own.number);
    status = CONCORD_OK;
    pthread_cleanup_pop(1);
    return NULL;
}

/* `how` is "threads", or the runtime's flags. */
static inline void start_jobs(const char *how) {
    sem_init(&job_ended, 0, 0);
    if (strcmp(how, "threads") != 0) {
        runtime = concord_start(&(concord_app){.handle = run_request}, &(concord_config){.flags = how});
        CHECK(runtime);
    }
}

static inline void submit(void (*run)(long), long number) {
    job request = {run, number};
    pthread_t thread;
    unawaited_jobs++;
    if (runtime)
        CHECK(concord_submit(runtime, &request, sizeof request, end_request, NULL) == CONCORD_OK);
    else
        CHECK(!pthread_create(&thread, NULL, run_thread, memcpy(malloc(sizeof request), &request, sizeof request)) &&
              !pthread_detach(thread));
}

static inline void await_jobs(void) {
    while (unawaited_jobs)
        unawaited_jobs -= sem_wait(&job_ended) == 0;
}

static inline void run_jobs(void (*run)(long), long count) {
    for (long number = 0; number < count; number++)
        submit(run, number);
    await_jobs();
}

/* Passes some probes. */
static inline void compute(long steps) {
    for (volatile long left = steps; left > 0; left--) {
    }
}

typedef struct {
    const char *name;
    void (*run)(void);
} scenario;

/* The arguments are a scenario's name, and how to run its jobs. With none, lists the names. */
static inline int run_scenario(const scenario *all, size_t count, int argc, char **argv) {
    for (size_t index = 0; index < count; index++) {
        if (argc == 1) {
            puts(all[index].name);
        } else if (strcmp(all[index].name, argv[1]) == 0) {
            start_jobs(argv[2]);
            all[index].run();
            concord_stop(runtime);
            return 0;
        }
    }
    return argc != 1;
}
