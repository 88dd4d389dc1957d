/* Libraries that bring a runtime of their own, with threads, signals and stacks to scan. */
#include "jobs.h"
#define GC_THREADS
#define GC_NO_THREAD_REDIRECTS
#include <gc.h>
#include <sched.h>

typedef struct node {
    struct node *next;
    long value;
} node;

/* The thread stays registered after the job, as a pool's does. */
static void build_list(long number) {
    struct GC_stack_base base;
    CHECK(GC_get_stack_base(&base) == GC_SUCCESS);
    GC_register_my_thread(&base);
    node *list = NULL;
    for (long value = 0; value < 3000; value++) {
        node *new = GC_MALLOC(sizeof *new);
        *new = (node){list, value};
        list = new;
        if (value % 1000 == 500)
            number % 2 ? GC_gcollect() : (void)usleep(500);
    }
    for (long value = 2999; value >= 0; value--, list = list->next)
        CHECK(list->value == value);
    if (!runtime)
        GC_unregister_my_thread();
}

static void collector(void) {
    GC_INIT();
    GC_allow_register_threads();
    for (int round = 0; round < 3; round++)
        run_jobs(build_list, 6);
    GC_gcollect();
    CHECK(GC_get_gc_no() > 9);
}

long SumInGo(long count);

enum { GO_CALLERS = 40 };
static pthread_barrier_t all_returned;

static void call_go(long number) {
    for (int round = 0; round < 3; round++) {
        compute(500);
        CHECK(SumInGo(5000) == 5000 * 4999 / 2);
    }
    /* Go 1.26 can hang in a collection while threads that have called it exit, even without Concord. */
    if (!runtime)
        pthread_barrier_wait(&all_returned);
}

static void go(void) {
    pthread_barrier_init(&all_returned, NULL, GO_CALLERS);
    run_jobs(call_go, GO_CALLERS);
}

static int cpus_of_main;

static void sum_in_parallel(long number) {
    int members = 0;
#pragma omp parallel reduction(+ : members)
    members++;
    CHECK(members == cpus_of_main);
}

static void openmp(void) {
    cpu_set_t set;
    CHECK(!sched_getaffinity(0, sizeof set, &set));
    cpus_of_main = CPU_COUNT(&set);
    run_jobs(sum_in_parallel, 4);
}

int main(int argc, char **argv) {
    static const scenario all[] = {{"collector", collector}, {"go", go}, {"openmp", openmp}};
    return run_scenario(all, COUNT(all), argc, argv);
}
