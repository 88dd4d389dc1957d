// An ordinary server: a thread reads each connection, and a pool answers its lines. A line is a number, and
// its answer the number and how many primes are below it. docs/porting.md turns pool.cpp into ported.cpp.
//
//     ./server 9000 &
//     printf '20000000\n100\n' | nc -N localhost 9000

#include <arpa/inet.h>
#include <unistd.h>

#include <condition_variable>
#include <cstdio>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

struct Connection {
    const int socket;
    std::mutex sending;

    explicit Connection(int socket) : socket(socket) {}
    ~Connection() { close(socket); }

    // A client that does not read its answers is cut off, so that nothing waits for it.
    void send_line(const std::string &line) {
        std::lock_guard lock(sending);
        if (send(socket, line.data(), line.size(), MSG_DONTWAIT | MSG_NOSIGNAL) != ssize_t(line.size()))
            shutdown(socket, SHUT_RDWR);
    }
};

static std::string answer(unsigned limit) {
    unsigned primes = 0;
    for (unsigned number = 2; number < limit; number++) {
        unsigned divisor = 2;
        while (divisor <= number / divisor && number % divisor != 0) divisor++;
        primes += divisor > number / divisor;
    }
    return std::to_string(limit) + " " + std::to_string(primes) + "\n";
}

using Job = std::function<void()>;

class Pool {
    std::mutex mutex;
    std::condition_variable has_jobs;
    std::deque<Job> jobs;

    Job take() {
        std::unique_lock lock(mutex);
        has_jobs.wait(lock, [this] { return !jobs.empty(); });
        Job job = std::move(jobs.front());
        jobs.pop_front();
        return job;
    }

public:
    explicit Pool(size_t threads) {
        while (threads--) std::thread([this] { for (;;) take()(); }).detach();
    }

    bool submit(Job job) {
        std::lock_guard lock(mutex);
        if (jobs.size() == 4096) return false;
        jobs.push_back(std::move(job));
        has_jobs.notify_one();
        return true;
    }
};

static void read_requests(Pool &pool, std::shared_ptr<Connection> connection) {
    FILE *input = fdopen(dup(connection->socket), "r");
    if (!input) return;
    for (unsigned limit; fscanf(input, "%9u", &limit) == 1;) {
        if (!pool.submit([=] { connection->send_line(answer(limit)); }))
            connection->send_line(std::to_string(limit) + " busy\n");
    }
    fclose(input);
}

int main(int argc, char **argv) {
    sockaddr_in address = {AF_INET, htons(argc > 1 ? atoi(argv[1]) : 0), {htonl(INADDR_LOOPBACK)}, {}};
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (sockaddr *)&address, size) || listen(listener, 128) ||
        getsockname(listener, (sockaddr *)&address, &size))
        return perror("cannot listen"), 1;
    Pool pool(1);
    fprintf(stderr, "listening on tcp://127.0.0.1:%d\n", ntohs(address.sin_port));
    for (;;) {
        int socket = accept(listener, nullptr, nullptr);
        if (socket >= 0) std::thread(read_requests, std::ref(pool), std::make_shared<Connection>(socket)).detach();
    }
}
