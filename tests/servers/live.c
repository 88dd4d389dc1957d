/* Traffic for `concord analyze interface --live`. A `work` request computes for as long as a number that no field gives, and a `nap`
 * sleeps for 2 ms. It is a server; or with `embedded`, it submits its own requests; or with -DPLAIN, it has ordinary threads:
 * a pool, or with `fresh` a new one for each `work`, and beside it one that the kernel schedules. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

static volatile uint64_t sink;
static atomic_uint served;

__attribute__((noinline)) static void churn(unsigned turns) {
#pragma clang loop unroll(disable)
    for (unsigned turn = 0; turn < turns; turn++) sink = sink * 3 + turn;
}

static void serve(uint8_t op) {
    if (op == 'n') usleep(2000);
    else churn(8000 << served++ * 7 % 5);
}

#ifdef PLAIN
static void *serve_pipe(void *descriptor) {
    for (uint8_t op; read((intptr_t)descriptor, &op, 1) == 1;) serve(op);
    return NULL;
}

static void *work_once(void *unused) {
    pthread_setname_np(pthread_self(), "work");
    serve('w');
    return NULL;
}

/* After its first wait it stays at home, where its later waits cannot be seen. */
static void *serve_at_home(void *descriptor) {
    static int threads;
    pthread_mutexattr_t inheriting;
    pthread_mutex_t mutex;
    uint8_t op;
    churn(8000);
    if (read((intptr_t)descriptor, &op, 1) != 1) _exit(1);
    pthread_mutexattr_init(&inheriting);
    pthread_mutexattr_setprotocol(&inheriting, PTHREAD_PRIO_INHERIT);
    pthread_mutex_init(&mutex, &inheriting);
    /* Either call keeps it there. */
    if (threads++ % 2) pthread_mutex_lock(&mutex);
    else getrusage(RUSAGE_THREAD, &(struct rusage){0});
    pthread_setname_np(pthread_self(), "home");
    for (int request = 0; request < 3; request++)
        if (read((intptr_t)descriptor, &op, 1) == 1) churn(8000);
    return NULL;
}

static void run(void *(*body)(void *), int requests) {
    int ends[2];
    pthread_t thread;
    if (pipe(ends) || pthread_create(&thread, NULL, body, (void *)(intptr_t)ends[0])) _exit(1);
    while (requests--) usleep(500), (void)!write(ends[1], "w", 1);
    pthread_join(thread, NULL), close(ends[0]), close(ends[1]);
}

static int start(const char *name) {
    int ends[2];
    pthread_t thread;
    if (pipe(ends) || pthread_create(&thread, NULL, serve_pipe, (void *)(intptr_t)ends[0])) _exit(1);
    pthread_setname_np(thread, name);
    return ends[1];
}

int main(int argc, char **argv) {
    int worker = start("work-1"), napper = start("nap-1");
    while (argc > 1 && write(napper, "n", 1) == 1) run(work_once, 0), run(serve_at_home, 4), usleep(2000);
    while (write(worker, "w", 1) == 1 && write(napper, "n", 1) == 1) usleep(5000);
}
#else
#include <concord.h>

static _Thread_local int has_classified;
static int is_embedded;

static int classify(void *app, const uint8_t *request, size_t len) {
    has_classified = 1;
    return request[0] == 'n';
}

static void handle(void *app, void *local, const uint8_t *request, size_t len, concord_response *response) {
    /* Only the submitter may classify, even during a sample. A server's dispatcher shares thread-locals between requests. */
    if (is_embedded && has_classified) _exit(1);
    serve(request[0]);
}

static void describe(void *app, const uint8_t *request, size_t len, concord_fields *fields) {
    concord_field_kind(fields, "op", request[0] == 'n' ? "nap" : "work");
}

int main(int argc, char **argv) {
    static const concord_class classes[] = {{.name = "work"}, {.name = "nap"}};
    concord_app app = {.handle = handle, .describe = describe, .classes = classes, .class_count = 2, .classify = classify};
    is_embedded = !strcmp(argv[1], "embedded");
    if (!is_embedded) return concord_main(&app, argc, argv);
    concord_runtime *runtime = concord_start(&app, &(concord_config){.threads = 1, .flags = "--metrics 0"});
    for (;; usleep(3000)) {
        concord_submit(runtime, "work secret", 11, NULL, NULL);
        concord_submit(runtime, "nap secret", 10, NULL, NULL);
    }
}
#endif
