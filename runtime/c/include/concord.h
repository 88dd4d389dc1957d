/* Concord: schedules a server's requests at microsecond scale.
 *
 * Compile with concord-cc or concord-c++, so that requests can be preempted, and link with
 * -lconcord. */
#ifndef CONCORD_H
#define CONCORD_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Keeps probes out of a function, so that it is never preempted. What it calls still can be. */
#define CONCORD_NO_PROBES __attribute__((noinline, section(".text.concord_no_probes")))

/* The reply to one request. It starts empty, and is sent when the handler returns. */
typedef struct concord_response concord_response;

/* An application. Zero what you do not use: only `handle` is required, and fields may be added. */
typedef struct concord_app {
    /* Called once, before anything else. May replace *app, which starts as `app` below. Any result
     * but 0 stops the server. */
    int (*setup)(void **app);
    /* Called once for each context, which behaves like one thread of a large pool. The result is
     * passed as `local` to the requests that run there, one at a time. */
    void *(*setup_worker)(void *app);
    /* Serves one request. `request` is valid until this returns. */
    void (*handle)(void *app, void *local, const uint8_t *request, size_t len,
                   concord_response *response);
    void *app;
} concord_app;

/* Adds bytes to the reply. A reply that would pass --max-response fails the request. */
void concord_respond(concord_response *response, const void *bytes, size_t len);

/* Fails the request. The client gets `message` in place of the reply. */
void concord_fail(concord_response *response, const char *message);

int concord_main_sized(const concord_app *app, size_t app_size, int argc, char **argv);

/* A whole server's main: reads the shared flags, serves, and returns the status to exit with. */
static inline int concord_main(const concord_app *app, int argc, char **argv) {
    return concord_main_sized(app, sizeof *app, argc, argv);
}

#ifdef __cplusplus
}
#endif

#endif
