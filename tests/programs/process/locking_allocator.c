/* An allocator that takes a mutex, as jemalloc does. A request and `main` use it while the libraries in the
 * arguments are loaded. Each has a thread-local, so the loader must enlarge every thread's table of them. */
#include "job.h"
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>

void *__libc_malloc(size_t), *__libc_realloc(void *, size_t);

static pthread_mutex_t heap = PTHREAD_MUTEX_INITIALIZER;
static _Atomic int is_loaded;

void *realloc(void *block, size_t size) {
    pthread_mutex_lock(&heap);
    block = block ? __libc_realloc(block, size) : __libc_malloc(size);
    pthread_mutex_unlock(&heap);
    return block;
}

void *malloc(size_t size) { return realloc(NULL, size); }

static void allocate(void) {
    for (int is_last = 0; !is_last; sched_yield()) {
        is_last = is_loaded;
        void *volatile block = malloc(1);
        free(block);
    }
}

int main(int argc, char **argv) {
    concord_runtime *runtime = start_job(allocate, "--workers 0");
    for (int i = 1; i < argc; i++)
        if (!dlopen(argv[i], RTLD_NOW))
            return puts(dlerror());
    is_loaded = 1;
    allocate();
    concord_stop(runtime);
}
