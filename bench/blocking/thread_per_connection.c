/* Stands in for the library: serves a concord_app with a thread for each connection, over the native protocol, on a free
 * port of loopback. Nothing but the scheduling then differs from the real server. */
#include <arpa/inet.h>
#include <concord.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

enum { STATUS_OK = 1, STATUS_FAILED = 2, MAX_PAYLOAD = 4096 };

typedef struct {
    uint8_t magic, version, status, flags;
    uint32_t len;
    uint64_t id;
} header;

struct concord_response {
    header header;
    uint64_t queued_ns, service_ns;
    uint8_t payload[MAX_PAYLOAD];
};

static concord_app app;

void concord_respond(concord_response *response, const void *bytes, size_t len) {
    if (len > MAX_PAYLOAD - response->header.len)
        abort();
    memcpy(response->payload + response->header.len, bytes, len);
    response->header.len += len;
}

void concord_fail(concord_response *response, const char *message) {
    response->header.status = STATUS_FAILED;
    response->header.len = 0;
    concord_respond(response, message, strlen(message));
}

static void *serve(void *descriptor) {
    int client = (intptr_t)descriptor;
    void *local = app.setup_worker ? app.setup_worker(app.app) : NULL;
    /* Buffered, so that a request takes one system call to read. */
    FILE *input = fdopen(client, "r");
    uint8_t request[MAX_PAYLOAD];
    concord_response response;
    response.queued_ns = response.service_ns = 0;
    while (fread(&response.header, sizeof(header), 1, input) == 1) {
        size_t len = response.header.len;
        if (len > MAX_PAYLOAD || fread(request, 1, len, input) != len)
            break;
        response.header.status = STATUS_OK;
        response.header.len = 0;
        app.handle(app.app, local, request, len, &response);
        send(client, &response, offsetof(concord_response, payload) + response.header.len, MSG_NOSIGNAL);
    }
    fclose(input);
    return NULL;
}

int concord_main_sized(const concord_app *given, size_t size, int argc, char **argv) {
    app = *given;
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t len = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if ((app.setup && app.setup(&app.app)) || bind(listener, (void *)&address, len) || listen(listener, 4096))
        return 1;
    getsockname(listener, (void *)&address, &len);
    fprintf(stderr, "listening on tcp://127.0.0.1:%d\n", ntohs(address.sin_port));
    for (intptr_t client; (client = accept(listener, NULL, NULL)) >= 0;) {
        pthread_t thread;
        setsockopt(client, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        if (pthread_create(&thread, NULL, serve, (void *)client) || pthread_detach(thread))
            break;
    }
    return 1;
}
