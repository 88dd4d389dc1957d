/* A request waits on a condition variable. While it does, `main` finds a function to signal that with, in the
 * way that the argument names. Prints how often the wait returned before that. */
#define _GNU_SOURCE
#include "job.h"
#include <dlfcn.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static _Atomic int waits, is_done;

static void wait_until_done(void) {
    pthread_mutex_lock(&mutex);
    while (!is_done)
        waits++, pthread_cond_wait(&changed, &mutex);
    pthread_mutex_unlock(&mutex);
}

int main(int argc, char **argv) {
    concord_runtime *runtime = start_job(wait_until_done, "--workers 0");
    while (!waits)
        usleep(1000);
    usleep(250000);
    printf("%d", waits - 1);
    int (*notify)(pthread_cond_t *) = pthread_cond_signal;
    if (strcmp(argv[1], "dlsym") == 0)
        notify = dlsym(dlopen("libc.so.6", RTLD_NOW), "pthread_cond_signal");
    if (strcmp(argv[1], "dlvsym") == 0)
        notify = dlvsym(RTLD_DEFAULT, "pthread_cond_signal", "GLIBC_2.3.2");
    if (strcmp(argv[1], "deepbind") == 0)
        notify = dlsym(dlopen("./plugin.so", RTLD_NOW | RTLD_DEEPBIND), "notify");
    if (strcmp(argv[1], "dlmopen") == 0)
        notify = dlsym(dlmopen(LM_ID_NEWLM, "./plugin.so", RTLD_NOW), "notify");
    usleep(50000);
    pthread_mutex_lock(&mutex);
    is_done = 1;
    notify(&changed);
    pthread_mutex_unlock(&mutex);
    concord_stop(runtime);
}
