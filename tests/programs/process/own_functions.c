/* A program with functions of its own, under names that the runtime replaces. */
#include "job.h"

static int calls;

int pause(void) { return ++calls; }
int fsync(int file) { return ++calls; }

static void job(void) { pause(), fsync(0); }

int main(void) {
    concord_stop(start_job(job, "--workers 0"));
    printf("%d", calls);
}
