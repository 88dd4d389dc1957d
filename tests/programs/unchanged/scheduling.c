/* Who gets a core, on a server that has just one. */
#include "check.h"
#include <netdb.h>
#include <netinet/in.h>

static atomic_bool is_done;

/* These two are compiled without probes. */
void spin_without_probes(volatile atomic_bool *until);
void *wait_without_probes(void *unused);

static void *never_wait(void *unused) {
    reach_core();
    while (!is_done) compute(1000);
    return NULL;
}

static void a_thread_that_computes_is_preempted(void) {
    pthread_t threads[] = {start(never_wait, NULL), start(never_wait, NULL)};
    for (int turn = 0; turn < 50; turn++) usleep(200), reach_core();
    is_done = true;
    join(threads[0]), join(threads[1]);
}

static atomic_bool has_spun;

static void *hold_a_core(void *unused) {
    reach_core();
    has_spun = true;
    spin_without_probes(&is_done);
    usleep(100);
    compute(100000);
    CHECK(!is_on_core());
    return NULL;
}

static void a_thread_that_has_held_a_core_goes_home(void) {
    pthread_t thread = start(hold_a_core, NULL);
    while (!has_spun) usleep(200);
    usleep(50000);
    reach_core();
    is_done = true;
    join(thread);
}

static void a_thread_without_probes_never_leaves_home(void) {
    become_threaded();
    CHECK(join(start(wait_without_probes, NULL)) == NULL);
}

static void *compute_until_on_core(void *unused) {
    for (int turn = 0; is_adopted && !is_on_core(); turn++) {
        CHECK(turn < 4);
        compute(100000);
    }
    return NULL;
}

/* A tight loop has few probes for its time. */
static void a_tight_loop_soon_leaves_home(void) {
    become_threaded();
    join(start(compute_until_on_core, NULL));
}

static void do_nothing(void) {}

static void *call_then_search(void *calls) {
    static void (*volatile callee)(void) = do_nothing;
    static char haystack[1 << 18];
    static char *volatile searched = haystack;
    for (long call = 0; call < (long)calls; call++) callee();
    for (int turn = 0; is_adopted && !is_on_core(); turn++) CHECK(turn < 100 && !memchr(searched, 1, sizeof haystack));
    return NULL;
}

static void sparse_probes_after_dense_ones_soon_leave_home(void) {
    become_threaded();
    for (long calls = 300; calls < 3000; calls *= 2) join(start(call_then_search, (void *)calls));
}

/* cpp-httplib does this for each request. */
static void writing_an_address_as_digits_needs_no_trip_home(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    char text[64];
    become_threaded();
    CHECK(getnameinfo((struct sockaddr *)&address, sizeof address, text, sizeof text, NULL, 0, NI_NUMERICHOST) == 0);
    CHECK(!strcmp(text, "127.0.0.1") && is_on_core() == is_adopted);
}

static void then_serve_until_killed(void) {
    start(never_wait, NULL), start(never_wait, NULL);
    while (true) usleep(200), compute(1000);
}

int main(int count, char **words) {
    static const scenario all[] = {
        SCENARIO(a_thread_that_computes_is_preempted),
        SCENARIO(a_thread_that_has_held_a_core_goes_home),
        SCENARIO(a_thread_without_probes_never_leaves_home),
        SCENARIO(a_tight_loop_soon_leaves_home),
        SCENARIO(sparse_probes_after_dense_ones_soon_leave_home),
        SCENARIO(writing_an_address_as_digits_needs_no_trip_home),
        SCENARIO(then_serve_until_killed),
    };
    return run_scenario(all, COUNT(all), words);
}
