/* Makes calls on sockets and pipes, drawn from a seed, and prints what came of each. A second job plays the peer. What is
 * printed does not depend on which of the two is quicker, so it must be the same on threads and as requests.
 *
 * Usage: descriptors HOW SEED STEPS */
#include "jobs.h"
#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>

ssize_t __read_chk(int, void *, size_t, size_t);
ssize_t __recv_chk(int, void *, size_t, size_t, int);
int __poll_chk(struct pollfd *, nfds_t, int, size_t);

enum kind { TCP, UNIX, DATAGRAM, PIPE, FIFO, KINDS };
enum operation { RECEIVE, SEND, POLL, ACCEPT, OPERATIONS };
/* What ends the call. */
enum event { DATA, END, RESET, SHUTDOWN, CLOSE_THEN_DATA, SIGNAL, RESTARTING_SIGNAL, TIMEOUT, NONBLOCKING, EVENTS };

enum { LARGE = 3 << 20, UNTOUCHED = 4242 };

static struct {
    enum kind kind;
    enum operation operation;
    enum event event;
    int form, flags, len, delay_us;
} step;
/* The caller's end, a copy that stays open, and the peer's end. */
static int near, kept, far;
static struct sockaddr_in listening;
static _Atomic pthread_t caller;
static _Atomic int has_returned, signals, pipe_signals;
static unsigned char sent[LARGE], received[LARGE];
static long result, error, arrived;
static char detail[100];

static int draw(int count) { return random() % count; }
static void count_signal(int number) { number == SIGPIPE ? pipe_signals++ : signals++; }
static int is_socket(void) { return step.kind <= DATAGRAM; }

static void choose(void) {
    step.operation = draw(OPERATIONS);
    step.kind = step.operation == ACCEPT ? TCP : draw(KINDS);
    step.event = draw(EVENTS);
    step.form = draw(7);
    step.len = 2 + draw(2000);
    step.delay_us = draw(3) * 700;
    step.flags = step.operation == RECEIVE && is_socket() ? (int[]){0, 0, MSG_PEEK, MSG_WAITALL}[draw(4)] : 0;
    if (step.operation == SEND && step.kind == DATAGRAM)
        step.kind = UNIX;
    int is_pointless = (step.event == RESET && step.kind != TCP) || (step.event == SHUTDOWN && !is_socket()) ||
                       (step.event == TIMEOUT && !is_socket() && step.operation != POLL) ||
                       (step.event == END && step.kind == DATAGRAM) ||
                       (step.operation == ACCEPT && (step.event == END || step.event == RESET)) ||
                       (step.operation == POLL && step.event == CLOSE_THEN_DATA);
    if (is_pointless)
        step.event = DATA;
}

static void connect_far(void) {
    far = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(!setsockopt(far, SOL_SOCKET, SO_RCVBUF, &(int){1 << 16}, sizeof(int)));
    CHECK(!connect(far, (void *)&listening, sizeof listening));
}

static void open_ends(void) {
    int ends[2] = {-1, -1};
    if (step.kind == TCP) {
        socklen_t len = sizeof listening;
        listening = (struct sockaddr_in){AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
        int listener = ends[0] = socket(AF_INET, SOCK_STREAM, 0);
        CHECK(!setsockopt(listener, SOL_SOCKET, SO_SNDBUF, &(int){1 << 16}, sizeof(int)));
        CHECK(!bind(listener, (void *)&listening, len) && !listen(listener, 4));
        CHECK(!getsockname(listener, (void *)&listening, &len));
        if (step.operation != ACCEPT) {
            connect_far();
            ends[0] = accept(listener, NULL, NULL), ends[1] = far;
            close(listener);
        }
    } else if (is_socket()) {
        CHECK(!socketpair(AF_UNIX, step.kind == UNIX ? SOCK_STREAM : SOCK_DGRAM, 0, ends));
    } else if (step.kind == PIPE) {
        CHECK(!pipe(ends));
    } else {
        CHECK(!mkfifo("fifo", 0600));
        ends[0] = open("fifo", O_RDONLY | O_NONBLOCK), ends[1] = open("fifo", O_WRONLY);
        CHECK(!fcntl(ends[0], F_SETFL, 0) && !unlink("fifo"));
    }
    int is_reversed = step.operation == SEND && !is_socket();
    near = ends[is_reversed], far = ends[!is_reversed], kept = dup(near);
    if (step.event == NONBLOCKING)
        CHECK(!fcntl(near, F_SETFL, O_NONBLOCK));
    int limit = step.operation == SEND ? SO_SNDTIMEO : SO_RCVTIMEO;
    if (step.event == TIMEOUT && is_socket())
        CHECK(!setsockopt(near, SOL_SOCKET, limit, &(struct timeval){0, 3000}, sizeof(struct timeval)));
}

static long receive(void) {
    struct iovec halves[] = {{received, step.len / 2}, {received + step.len / 2, step.len - step.len / 2}};
    struct sockaddr_storage from;
    switch (step.flags ? 3 + step.form % 4 : is_socket() ? step.form : step.form % 3) {
    case 0: return read(near, received, step.len);
    case 1: return readv(near, halves, 2);
    case 2: return __read_chk(near, received, step.len, LARGE);
    case 3: return recv(near, received, step.len, step.flags);
    case 4: return __recv_chk(near, received, step.len, LARGE, step.flags);
    case 5: return recvfrom(near, received, step.len, step.flags, (void *)&from, &(socklen_t){sizeof from});
    default: return recvmsg(near, &(struct msghdr){.msg_iov = halves, .msg_iovlen = 2}, step.flags);
    }
}

static long send_large(void) {
    struct iovec parts[] = {{sent, step.len}, {NULL, 0}, {sent + step.len, LARGE - step.len}};
    switch (is_socket() ? step.form % 5 : step.form % 2) {
    case 0: return write(near, sent, LARGE);
    case 1: return writev(near, parts, 3);
    case 2: return send(near, sent, LARGE, 0);
    case 3: return sendto(near, sent, LARGE, 0, NULL, 0);
    default: return sendmsg(near, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 3}, 0);
    }
}

static long wait_until_readable(void) {
    int millis = step.event == TIMEOUT ? 3 : step.event == NONBLOCKING ? 0 : -1, count, quiet[2];
    struct timespec span = {0, millis * 1000000}, *limit = millis < 0 ? NULL : &span;
    struct timeval left = {millis < 0 ? 1000 : 0, millis < 0 ? 0 : millis * 1000};
    CHECK(!pipe(quiet));
    struct pollfd entries[] = {{quiet[0], POLLIN}, {-1, POLLIN}, {near, POLLIN}};
    struct epoll_event event = {EPOLLIN, {.u32 = 7}};
    int epoll = epoll_create1(0);
    CHECK(!epoll_ctl(epoll, EPOLL_CTL_ADD, near, &event));
    fd_set set;
    FD_ZERO(&set);
    FD_SET(quiet[0], &set);
    FD_SET(near, &set);
    errno = UNTOUCHED;
    switch (step.form) {
    case 0: count = poll(entries, 3, millis); break;
    case 1: count = __poll_chk(entries, 3, millis, sizeof entries); break;
    case 2: count = ppoll(entries, 3, limit, NULL); break;
    case 3: count = select(FD_SETSIZE, &set, NULL, NULL, &left); break;
    case 4: count = pselect(100, &set, NULL, NULL, limit, NULL); break;
    case 5: count = epoll_wait(epoll, &event, 1, millis); break;
    default: count = epoll_pwait(epoll, &event, 1, millis, NULL);
    }
    int after = errno;
    /* A reset sets its bits one after another. */
    int events = step.event == RESET ? 0 : entries[2].revents << 16 | event.events;
    sprintf(detail, "%x %d %d%d %d", events, entries[0].revents, FD_ISSET(near, &set), FD_ISSET(quiet[0], &set),
            left.tv_sec == 1000 ? 2 : left.tv_sec || left.tv_usec);
    close(epoll), close(quiet[0]), close(quiet[1]);
    errno = after;
    return count;
}

static long accept_one(void) {
    int accepted = step.form % 2 ? accept(near, NULL, NULL) : accept4(near, NULL, NULL, SOCK_NONBLOCK);
    if (accepted < 0)
        return -1;
    sprintf(detail, "%x", fcntl(accepted, F_GETFL));
    return close(accepted);
}

static void call(long unused) {
    caller = pthread_self();
    errno = UNTOUCHED;
    result = (long (*[])(void)){receive, send_large, wait_until_readable, accept_one}[step.operation]();
    error = errno;
    has_returned = 1;
    /* The peer may still be signalling this thread. */
    while (has_returned == 1)
        usleep(200);
}

static void provide_data(void) {
    if (step.operation == ACCEPT) {
        connect_far();
    } else if (step.operation == SEND) {
        while (!has_returned || arrived < result)
            if (poll(&(struct pollfd){far, POLLIN}, 1, 1) == 1)
                arrived += read(far, received + arrived, LARGE - arrived);
    } else {
        int first = step.flags == MSG_WAITALL && step.kind != DATAGRAM ? step.len / 3 + 1 : step.len - 1;
        CHECK(write(far, sent, first) == first);
        usleep(step.delay_us);
        if (step.flags == MSG_WAITALL && step.kind != DATAGRAM)
            CHECK(write(far, sent + first, step.len - first) == step.len - first);
    }
}

static void play_peer(long unused) {
    while (!caller)
        usleep(100);
    /* A large write is known to have begun once some of it has arrived. */
    if (step.operation == SEND)
        CHECK(poll(&(struct pollfd){far, POLLIN}, 1, -1) == 1);
    usleep(step.delay_us);
    switch (step.event) {
    case RESET: CHECK(!setsockopt(far, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger))); /* On. */
    case END: close(far), far = -1; break;
    case SHUTDOWN: shutdown(near, SHUT_RDWR); break;
    case CLOSE_THEN_DATA:
        close(kept), kept = -1;
        CHECK(!(step.form % 2 ? close(near) : close_range(near, near, 0)));
        if (!has_returned)
            provide_data();
        break;
    case SIGNAL:
        while (!has_returned)
            pthread_kill(caller, SIGUSR1), usleep(1000);
        break;
    case RESTARTING_SIGNAL:
        /* The kernel restarts neither a poll, nor a write that has begun. */
        while (!has_returned && (signals < 2 || step.operation == POLL || step.operation == SEND))
            pthread_kill(caller, SIGUSR2), usleep(1000);
        if (!has_returned)
            provide_data();
        break;
    case DATA: provide_data(); break;
    default: break;
    }
    while (!has_returned)
        usleep(100);
    has_returned = 2;
}

static void run_step(void) {
    caller = has_returned = signals = pipe_signals = arrived = *detail = 0;
    memset(received, 0, step.operation == SEND ? LARGE : step.len);
    open_ends();
    submit(call, 0);
    submit(play_peer, 0);
    await_jobs();
}

int main(int argc, char **argv) {
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = count_signal}, NULL);
    sigaction(SIGUSR2, &(struct sigaction){.sa_handler = count_signal, .sa_flags = SA_RESTART}, NULL);
    signal(SIGPIPE, count_signal);
    for (int index = 0; index < LARGE; index++)
        sent[index] = index % 251 + 1;
    start_jobs(argv[1]);
    srandom(atoi(argv[2]));
    for (int number = 0; number < atoi(argv[3]); number++) {
        choose();
        if (step.event == CLOSE_THEN_DATA)
            step.delay_us = 5000, step.flags &= ~MSG_WAITALL;
        run_step();
        /* Only here does the order matter: the call must have begun before the close. */
        while (step.event == CLOSE_THEN_DATA && result < 0 && error == EBADF && step.delay_us < 1000000)
            close(far), step.delay_us *= 4, run_step();
        int is_short = step.operation == SEND && result > 0 && result < LARGE;
        long compared = step.operation == SEND ? arrived : step.operation == RECEIVE && result > 0 ? result : 0;
        printf("%d: operation %d, kind %d, event %d, form %d, flags %d: ", number, step.operation, step.kind, step.event,
               step.form, step.flags);
        printf("%ld, errno %ld, bytes %s, %d SIGPIPE, flags %x, %s\n", is_short ? 1 : result, error,
               memcmp(sent, received, compared) ? "wrong" : "right", pipe_signals, kept < 0 ? 0 : fcntl(kept, F_GETFL), detail);
        if (kept >= 0)
            close(near), close(kept);
        close(far);
    }
    concord_stop(runtime);
    printf("the lowest free descriptors are %s\n", dup(0) + dup(0) + dup(0) < 25 ? "low" : "high");
}
