/* Stands in for a host's stalls or a daemon: ten times a second on average, at random, it computes for a millisecond. That
 * is 1% of the core that it is confined to. It runs until it is killed. */
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { BURST_NS = 1000000, MEAN_PAUSE_US = 100000 };

static int64_t nanoseconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

int main(void) {
    srand48(getpid());
    while (1) {
        usleep(MEAN_PAUSE_US * log(1 / (1 - drand48())));
        int64_t began = nanoseconds();
        while (nanoseconds() - began < BURST_NS)
            continue;
    }
}
