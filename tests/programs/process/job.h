/* Runs one function as a request of an embedded runtime. */
#include <concord.h>
#include <stdio.h>
#include <stdlib.h>

static void call_job(void *job, void *local, const uint8_t *request, size_t len,
                     concord_response *response) {
    ((void (*)(void))job)();
}

static concord_runtime *start_job(void (*job)(void), const char *flags) {
    concord_runtime *runtime = concord_start(&(concord_app){.handle = call_job, .app = job},
                                             &(concord_config){.contexts = 2, .flags = flags});
    if (!runtime || concord_submit(runtime, "", 0, NULL, NULL) != CONCORD_OK) {
        fprintf(stderr, "%s\n", concord_last_error());
        exit(2);
    }
    return runtime;
}
