/* Jobs that wait for each other, in ways that would hang if a wait kept its core or its thread had a limit. */
#include "jobs.h"
#include <fcntl.h>
#include <netdb.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>

enum { MANY = 100 };

static _Atomic int inside, flag, finished;
static long counter;
static int ends[2];

static void count_alone(long steps) {
    CHECK(inside++ == 0);
    long seen = counter;
    compute(steps);
    counter = seen + 1;
    inside--;
}

static void read_or_feed(long number) {
    char bytes[MANY] = {0};
    CHECK(number == MANY ? write(ends[1], bytes, MANY) == MANY : read(ends[0], bytes, 1) == 1);
}

static void one_pipe(void) {
    CHECK(!pipe(ends));
    run_jobs(read_or_feed, MANY + 1);
}

static void read_or_write_line(long number) {
    char line[10];
    FILE *stream = fdopen(ends[number], number ? "w" : "r");
    CHECK(number ? fputs("hello\n", stream) > 0 : fgets(line, sizeof line, stream) && !strcmp(line, "hello\n"));
    CHECK(!fclose(stream));
}

static void stream_on_a_pipe(void) {
    CHECK(!pipe(ends));
    run_jobs(read_or_write_line, 2);
}

static struct sockaddr_un logger = {AF_UNIX, "logger"};

/* The receiver's queue is far shorter than this. */
static void send_or_receive_datagrams(long number) {
    char byte = 0;
    for (int count = 0; count < 2000; count++)
        CHECK((number ? recv(ends[1], &byte, 1, 0) : sendto(ends[0], &byte, 1, 0, (void *)&logger, sizeof logger)) == 1);
}

static void unconnected_datagrams(void) {
    for (int end = 0; end < 2; end++)
        ends[end] = socket(AF_UNIX, SOCK_DGRAM, 0);
    unlink(logger.sun_path);
    CHECK(!bind(ends[1], (void *)&logger, sizeof logger));
    run_jobs(send_or_receive_datagrams, 2);
}

static void take_or_give_event(long number) {
    uint64_t value = 7;
    CHECK((number ? write(ends[0], &value, 8) : read(ends[0], &value, 8)) == 8 && value == 7);
}

static void event_counter(void) {
    ends[0] = eventfd(0, 0);
    run_jobs(take_or_give_event, 2);
}

static void count_under_file_lock(long number) {
    int file = open("lock", O_CREAT | O_RDWR, 0600);
    CHECK(!(flag ? fcntl(file, F_OFD_SETLKW, &(struct flock){.l_type = F_WRLCK}) : flock(file, LOCK_EX)));
    usleep(10);
    count_alone(300);
    CHECK(!fsync(file) && !close(file));
}

static void file_locks(void) {
    for (flag = 0; flag < 2; flag++)
        run_jobs(count_under_file_lock, MANY);
    CHECK(counter == 2 * MANY);
}

static void read_file_that_is_partly_cached(long number) {
    static char bytes[64 << 10], copy[sizeof bytes + 100];
    memset(bytes, 'x', sizeof bytes);
    int file = open("data", O_CREAT | O_RDWR, 0600);
    CHECK(write(file, bytes, sizeof bytes) == sizeof bytes && !fdatasync(file));
    posix_fadvise(file, 0, 0, POSIX_FADV_RANDOM);
    for (int cached = 0; cached <= 8192; cached += 4096) {
        posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
        CHECK(pread(file, copy, cached, 0) == cached && lseek(file, 0, SEEK_SET) == 0);
        memset(copy, 0, sizeof copy);
        CHECK((cached == 4096 ? pread(file, copy, sizeof copy, 0) : read(file, copy, sizeof copy)) == sizeof bytes);
        CHECK(!memcmp(bytes, copy, sizeof bytes));
    }
    CHECK(read(file, copy, 1) == 0 && pread(file, copy, 1, -1) == -1 && errno == EINVAL && !close(file));
    CHECK(read(file, copy, 1) == -1 && errno == EBADF);
}

static void cold_file(void) { run_jobs(read_file_that_is_partly_cached, 1); }

static pthread_barrier_t barrier;

static void meet(long number) { finished += pthread_barrier_wait(&barrier) == PTHREAD_BARRIER_SERIAL_THREAD; }

/* More than the default number that may compute at once. */
static void large_barrier(void) {
    pthread_barrier_init(&barrier, NULL, 700);
    run_jobs(meet, 700);
    CHECK(finished == 1);
}

static pthread_rwlock_t rwlock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

/* Each reader keeps the lock until another has it too, or is refused. So it is never free unless the writer is heeded. */
static void read_or_write(long number) {
    if (number == 2) {
        while (!inside)
            usleep(100);
        CHECK(!pthread_rwlock_wrlock(&rwlock));
        flag = 1;
        CHECK(!pthread_rwlock_unlock(&rwlock));
    }
    while (!flag) {
        CHECK(!pthread_rwlock_rdlock(&rwlock));
        int arrivals = ++inside;
        while (!flag && inside == arrivals && !pthread_rwlock_tryrdlock(&rwlock))
            pthread_rwlock_unlock(&rwlock), usleep(100);
        CHECK(!pthread_rwlock_unlock(&rwlock));
    }
}

static void writer_preferring_lock(void) { run_jobs(read_or_write, 3); }

static pthread_mutex_t mutex;

static void count_under_mutex(long number) {
    CHECK(!pthread_mutex_lock(&mutex));
    if (number % 10 == 0)
        usleep(100);
    count_alone(300);
    CHECK(!pthread_mutex_unlock(&mutex));
}

static void count_beside_a_thread(int protocol, int robustness) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setprotocol(&attributes, protocol);
    pthread_mutexattr_setrobust(&attributes, robustness);
    CHECK(!pthread_mutex_init(&mutex, &attributes));
    counter = 0;
    for (long number = 0; number < MANY; number++)
        submit(count_under_mutex, number), count_under_mutex(number);
    await_jobs();
    CHECK(counter == 2 * MANY);
}

static void special_mutexes(void) {
    count_beside_a_thread(PTHREAD_PRIO_INHERIT, PTHREAD_MUTEX_STALLED);
    count_beside_a_thread(PTHREAD_PRIO_INHERIT, PTHREAD_MUTEX_ROBUST);
    count_beside_a_thread(PTHREAD_PRIO_NONE, PTHREAD_MUTEX_ROBUST);
}

static FILE *stream;

static ssize_t count_line(void *cookie, const char *bytes, size_t len) {
    CHECK(cookie == &counter);
    count_alone(5000);
    return len;
}

static int note_close(void *cookie) { return flag = 1, 0; }

static void print_line(long number) {
    if (number % 2)
        flockfile(stream), compute(5000);
    fprintf(stream, "%ld\n", number);
    if (number % 2)
        funlockfile(stream);
}

static void stream_with_callbacks(void) {
    stream = fopencookie(&counter, "w", (cookie_io_functions_t){.write = count_line, .close = note_close});
    setvbuf(stream, NULL, _IOLBF, 0);
    run_jobs(print_line, MANY);
    CHECK(counter == MANY && !fclose(stream) && flag);
}

static void await_or_release_child(long number) {
    char command[100];
    if (number == 2) {
        CHECK(write(ends[1], "\n\n", 2) == 2);
    } else if (number == 1) {
        sprintf(command, "head -c1 /dev/fd/%d >/dev/null; exit 3", ends[0]);
        CHECK(WEXITSTATUS(system(command)) == 3);
    } else {
        int status, child = fork();
        if (child == 0)
            _exit(read(ends[0], command, 1) + 4);
        CHECK(waitpid(child, &status, 0) == child && WEXITSTATUS(status) == 5);
    }
}

static void children(void) {
    CHECK(!pipe(ends));
    run_jobs(await_or_release_child, 3);
}

static void look_up(long number) {
    struct addrinfo *found;
    char service[20];
    CHECK(!getaddrinfo("localhost", "80", NULL, &found));
    CHECK(!getnameinfo(found->ai_addr, found->ai_addrlen, NULL, 0, service, sizeof service, NI_NUMERICSERV));
    CHECK(!strcmp(service, "80"));
    freeaddrinfo(found);
}

static void name_lookups(void) { run_jobs(look_up, 8); }

int main(int argc, char **argv) {
    static const scenario all[] = {
        {"one-pipe", one_pipe},
        {"stream-on-a-pipe", stream_on_a_pipe},
        {"unconnected-datagrams", unconnected_datagrams},
        {"event-counter", event_counter},
        {"file-locks", file_locks},
        {"cold-file", cold_file},
        {"large-barrier", large_barrier},
        {"writer-preferring-lock", writer_preferring_lock},
        {"special-mutexes", special_mutexes},
        {"stream-with-callbacks", stream_with_callbacks},
        {"children", children},
        {"name-lookups", name_lookups},
    };
    return run_scenario(all, COUNT(all), argc, argv);
}
