/* Answers each Redis command with "hello", after a delay. A connection has one command at a time.
 *
 * Usage: slow_back_end MICROSECONDS */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

enum { MAX_WAITING = 1 << 14, EVENTS_AT_ONCE = 64, NANOS_PER_SECOND = 1000000000 };

/* Every delay is the same, so replies fall due in the order of their commands. */
static struct {
    int64_t due;
    int client;
} waiting[MAX_WAITING];
static size_t received, answered;

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * NANOS_PER_SECOND + time.tv_nsec;
}

/* Returns the time until the next reply is due, or -1 if none waits. */
static int64_t answer_those_due(void) {
    static const char reply[] = "$5\r\nhello\r\n";
    for (; answered < received; answered++) {
        int64_t left = waiting[answered % MAX_WAITING].due - now();
        if (left > 0)
            return left;
        send(waiting[answered % MAX_WAITING].client, reply, sizeof reply - 1, MSG_NOSIGNAL);
    }
    return -1;
}

static void watch(int epoll, int socket) {
    epoll_ctl(epoll, EPOLL_CTL_ADD, socket, &(struct epoll_event){.events = EPOLLIN, .data.fd = socket});
}

int main(int argc, char **argv) {
    int64_t delay = atol(argv[1]) * 1000;
    prctl(PR_SET_TIMERSLACK, 1);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){MAX_WAITING, MAX_WAITING});
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t len = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0), epoll = epoll_create1(0);
    if (bind(listener, (void *)&address, len) || listen(listener, 4096))
        return 1;
    getsockname(listener, (void *)&address, &len);
    fprintf(stderr, "listening on tcp://127.0.0.1:%d\n", ntohs(address.sin_port));
    watch(epoll, listener);
    for (;;) {
        int64_t left = answer_those_due();
        struct timespec timeout = {left / NANOS_PER_SECOND, left % NANOS_PER_SECOND};
        struct epoll_event events[EVENTS_AT_ONCE];
        int count = epoll_pwait2(epoll, events, EVENTS_AT_ONCE, left < 0 ? NULL : &timeout, NULL);
        for (int index = 0; index < count; index++) {
            int socket = events[index].data.fd;
            char command[1024];
            if (socket == listener) {
                watch(epoll, accept(listener, NULL, NULL));
            } else if (read(socket, command, sizeof command) > 0) {
                waiting[received % MAX_WAITING].due = now() + delay;
                waiting[received++ % MAX_WAITING].client = socket;
            } else {
                close(socket);
            }
        }
    }
}
