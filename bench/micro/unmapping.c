/* For `scripts/bench unmapping`: each request maps 64 KiB, writes to every page, and unmaps it. At the end it
 * writes how long that `munmap` took on average, in nanoseconds, to the file that UNMAP_TIME names. */

#include <concord.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

enum { SIZE = 64 << 10, PAGE = 4096 };

static _Atomic uint64_t total_ns, calls;

static uint64_t now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

static void handle(void *app, void *local, const uint8_t *request, size_t len, concord_response *response) {
    volatile char *memory = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) return concord_fail(response, "out of memory");
    for (size_t offset = 0; offset < SIZE; offset += PAGE) memory[offset] = 1;

    /* So that no other request's turn is counted. */
    concord_preempt_disable();
    uint64_t start = now_ns();
    munmap((void *)memory, SIZE);
    total_ns += now_ns() - start;
    calls++;
    concord_preempt_enable();
}

int main(int argc, char **argv) {
    int status = concord_main(&(concord_app){.handle = handle}, argc, argv);
    const char *path = getenv("UNMAP_TIME");
    FILE *file = path && calls ? fopen(path, "w") : NULL;
    if (file) fprintf(file, "%llu\n", (unsigned long long)(total_ns / calls));
    return status;
}
