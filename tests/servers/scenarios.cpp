// Handlers for the system tests. A request is a scenario's name and a number. Requests numbered from
// 1 up get, between them, each of those numbers as an answer.
#include <concord.h>

#include <atomic>
#include <cerrno>
#include <cfenv>
#include <condition_variable>
#include <csignal>
#include <cstdio>
#include <dlfcn.h>
#include <future>
#include <map>
#include <mutex>
#include <semaphore.h>
#include <shared_mutex>
#include <sstream>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <thread>
#include <threads.h>
#include <unistd.h>

using namespace std::chrono_literals;

#define CHECK(condition) ((condition) ? void() : (fputs("failed: " #condition "\n", stderr), abort()))

static long fibonacci(long n) {
    asm volatile("" : "+r"(n) : : "memory");
    return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}

// Passes a few dozen probes.
static void dawdle() { fibonacci(8); }

// Loses updates unless its callers exclude each other. Giving up the core in the middle makes the
// others wait, which a deferred preemption alone would not.
static long increment(bool sleeps = true) {
    static std::atomic<long> counter;
    long value = counter + 1;
    dawdle();
    if (sleeps)
        usleep(50);
    return counter = value;
}

template <class Mutex> static long under(long) {
    static Mutex mutex;
    std::lock_guard<Mutex> lock(mutex);
    return increment();
}

struct Spin {
    pthread_spinlock_t spin;
    Spin() { pthread_spin_init(&spin, 0); }
    void lock() { pthread_spin_lock(&spin); }
    void unlock() { pthread_spin_unlock(&spin); }
};

struct Semaphore {
    sem_t semaphore;
    Semaphore() { sem_init(&semaphore, 0, 1); }
    void lock() { CHECK(sem_wait(&semaphore) == 0); }
    void unlock() { sem_post(&semaphore); }
};

struct C11 {
    mtx_t mutex;
    C11() { mtx_init(&mutex, mtx_plain); }
    void lock() { CHECK(mtx_lock(&mutex) == thrd_success); }
    void unlock() { mtx_unlock(&mutex); }
};

struct File {
    void lock() { flockfile(stdout); }
    void unlock() { funlockfile(stdout); }
};

struct ErrorChecking {
    pthread_mutex_t mutex = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
    void lock() { CHECK(pthread_mutex_lock(&mutex) == 0 && pthread_mutex_lock(&mutex) == EDEADLK); }
    void unlock() { CHECK(pthread_mutex_unlock(&mutex) == 0); }
};

// Recursive, and knows its owner by the kernel's number for it.
struct ThreadIdLock {
    std::atomic<long> owner;
    int depth;
    void lock() {
        CHECK(gettid() == syscall(SYS_gettid));
        for (long nobody = 0; owner != gettid() && !owner.compare_exchange_weak(nobody, gettid());)
            nobody = 0, usleep(50);
        depth++;
    }
    void unlock() {
        CHECK(owner == gettid());
        if (--depth == 0)
            owner = 0;
    }
};

// The thread that runs this code at the moment. `gettid` gives the request's own.
static long kernel_thread() {
    long result = SYS_gettid;
    asm volatile("syscall" : "+a"(result) : : "rcx", "r11");
    return result;
}

// Request 1 and a thread race for `outer`, which needs `middle`. Request 2 is running that, and needs `inner`.
static long nest_once(long n) {
    const int ROUNDS = 300;
    static std::once_flag outer[ROUNDS], middle[ROUNDS], inner[ROUNDS];
    static std::atomic<int> in_middle, racers;
    auto need_middle = [](int round) {
        std::call_once(middle[round], [&] {
            for (in_middle++; racers < 2 * (round + 1);)
                usleep(20);
            usleep(50);
            std::call_once(inner[round], [] {});
        });
    };
    auto race = [&] {
        for (int round = 0; round < ROUNDS; round++) {
            while (in_middle <= round)
                usleep(20);
            concord_preempt_disable();
            racers++;
            for (int spins = 0; racers % 2 && spins < 100'000; spins++)
                ;
            std::call_once(outer[round], need_middle, round);
            concord_preempt_enable();
        }
    };
    if (n == 1) {
        std::thread rival(race);
        race();
        rival.join();
    }
    for (int round = 0; n == 2 && round < ROUNDS; round++)
        need_middle(round);
    return dawdle(), n;
}

struct SlowDestructor {
    ~SlowDestructor() {
        dawdle();
        CHECK(std::uncaught_exceptions() == 1);
    }
};

// They are sent in falling order, so each waits for one that is queued behind it.
static long take_turns(long n, int sharing) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static pthread_cond_t changed;
    static long turn;
    static int once = [&] {
        pthread_condattr_t attributes;
        pthread_condattr_init(&attributes);
        pthread_condattr_setpshared(&attributes, sharing);
        return pthread_cond_init(&changed, &attributes);
    }();
    pthread_mutex_lock(&mutex);
    while (turn != n - 1 + once)
        pthread_cond_wait(&changed, &mutex);
    turn = n;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&mutex);
    return n;
}

static long time_out(long n, clockid_t clock) {
    pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_condattr_t attributes;
    pthread_cond_t never;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, clock);
    pthread_cond_init(&never, &attributes);
    timespec limit, now;
    clock_gettime(clock, &limit);
    limit.tv_sec += (limit.tv_nsec + 2'000'000) / 1'000'000'000;
    limit.tv_nsec = (limit.tv_nsec + 2'000'000) % 1'000'000'000;
    pthread_mutex_lock(&mutex);
    CHECK(pthread_cond_timedwait(&never, &mutex, &limit) == ETIMEDOUT);
    clock_gettime(clock, &now);
    CHECK(std::tie(now.tv_sec, now.tv_nsec) >= std::tie(limit.tv_sec, limit.tv_nsec));
    CHECK(pthread_mutex_timedlock(&mutex, &limit) == ETIMEDOUT);
    pthread_mutex_unlock(&mutex);
    return n;
}

static const std::map<std::string, long (*)(long)> scenarios = {
    {"errno", [](long n) { return errno = n, dawdle(), long(errno); }},
    {"printf", [](long n) {
         flockfile(stdout);
         printf("%ld", n), dawdle(), printf(" %ld", n), usleep(10), printf(" %ld\n", n);
         funlockfile(stdout);
         return n;
     }},
    {"rounding", [](long n) {
         fesetround(n % 2 ? FE_UPWARD : FE_DOWNWARD);
         dawdle();
         volatile double third = 1;
         volatile long double wide_third = 1;
         third = third / 3, wide_third = wide_third / 3;
         fesetround(FE_TOWARDZERO);
         CHECK((third > 1.0 / 3) == n % 2 && (wide_third < 1.0L / 3) != n % 2);
         return n;
     }},
    {"exception", [](long n) {
         try {
             try {
                 SlowDestructor slow;
                 throw n;
             } catch (...) {
                 dawdle();
                 throw;
             }
         } catch (long thrown) {
             return thrown;
         }
     }},
    {"signal", [](long n) {
         static thread_local volatile bool has_stayed;
         signal(SIGUSR1, [](int) {
             static std::atomic<int> last_to_enter[1 << 22];
             int thread = kernel_thread(), entry = ++last_to_enter[thread];
             dawdle();
             has_stayed = kernel_thread() == thread && last_to_enter[thread] == entry;
         });
         has_stayed = false;
         raise(SIGUSR1);
         return has_stayed ? n : 0;
     }},
    {"tgkill", [](long n) {
         static thread_local volatile int signals;
         signal(SIGUSR1, [](int) { signals = signals + 1; });
         signals = 0;
         tgkill(getpid(), gettid(), SIGUSR1);
         syscall(SYS_tgkill, getpid(), syscall(SYS_gettid), SIGUSR1);
         return dawdle(), signals == 2 ? n : 0;
     }},
    {"thread-id-lock", under<ThreadIdLock>},
    {"mutex", under<std::mutex>},
    {"recursive-mutex", under<std::recursive_mutex>},
    {"error-checking-mutex", under<ErrorChecking>},
    {"c11-mutex", under<C11>},
    {"spin-lock", under<Spin>},
    {"semaphore", under<Semaphore>},
    {"file-lock", under<File>},
    {"shared-mutex", [](long) {
         static std::shared_mutex mutex;
         mutex.lock_shared(), usleep(50), mutex.unlock_shared();
         std::lock_guard<std::shared_mutex> lock(mutex);
         return increment();
     }},
    // On one core, deferring preemption is as good as sharing the lock.
    {"own-mutex", [](long) {
         std::mutex mutex;
         std::lock_guard<std::mutex> lock(mutex);
         return increment(false);
     }},
    {"guard", [](long) {
         concord_preempt_disable();
         long value = increment(false);
         concord_preempt_enable();
         return value;
     }},
    {"static", [](long n) {
         static long first = increment();
         return n * first;
     }},
    {"call-once", [](long n) {
         static std::once_flag flag;
         static long first;
         std::call_once(flag, [] { first = increment(); });
         return n * first;
     }},
    // Two cores keep reaching a new flag together. A loser that slept in the kernel would hang its core.
    {"call-once-race", [](long n) {
         static std::once_flag flags[20000];
         for (auto &flag : flags)
             if (n <= 2)
                 std::call_once(flag, [] { sched_yield(); });
         return dawdle(), n;
     }},
    {"call-once-nested", nest_once},
    // Each caller gets a try of its own, one at a time.
    {"call-once-throws", [](long) -> long {
         static std::once_flag flag;
         try {
             std::call_once(flag, [] { throw increment(); });
         } catch (long attempt) {
             return attempt;
         }
         return 0;
     }},
    // The thread that is running the routine is not in the child, which must run it again.
    {"call-once-fork", [](long n) {
         static pthread_once_t once;
         static std::atomic<int> started, forked;
         if (n != 1)
             return dawdle(), n;
         std::thread thread(pthread_once, &once, [] {
             for (started = 1; !forked;)
                 usleep(100);
         });
         while (!started)
             usleep(100);
         pid_t child = fork();
         if (child == 0)
             pthread_once(&once, [] { _exit(1); }), _exit(0);
         forked = 1;
         thread.join();
         int status;
         while (waitpid(child, &status, WNOHANG) == 0)
             usleep(100);
         return long(WEXITSTATUS(status));
     }},
    {"condvar-by-request", [](long n) { return take_turns(n, PTHREAD_PROCESS_PRIVATE); }},
    {"shared-condvar", [](long n) { return take_turns(n, PTHREAD_PROCESS_SHARED); }},
    {"condvar-timeout", [](long n) { return time_out(n, n % 2 ? CLOCK_MONOTONIC : CLOCK_REALTIME); }},
    {"condvar-by-thread", [](long n) {
         std::mutex mutex;
         std::condition_variable changed;
         long value = 0;
         std::unique_lock<std::mutex> lock(mutex);
         // No thread goes on until the last request has had a core, so the others must give theirs up.
         static std::atomic<bool> last_has_come;
         if (n == 1)
             last_has_come = true;
         // The thread waits for the request, and then the request for the thread.
         std::thread thread([&] {
             while (!last_has_come)
                 usleep(200);
             std::unique_lock<std::mutex> lock(mutex);
             value = -1;
             changed.notify_one();
             changed.wait(lock, [&] { return value == -2; });
             value = n;
             changed.notify_one();
         });
         changed.wait(lock, [&] { return value == -1; });
         value = -2;
         changed.notify_one();
         changed.wait_for(lock, 1min, [&] { return value > 0; });
         lock.unlock();
         thread.join();
         return value;
     }},
    {"future", [](long n) { return std::async([n] { return usleep(500), n; }).get(); }},
    {"throw", [](long n) -> long {
         CHECK(std::uncaught_exceptions() == 0 && !std::current_exception());
         SlowDestructor slow;
         throw std::out_of_range("uncaught");
     }},
    {"spin-under-mutex", [](long n) {
         static std::mutex shards[2];
         static std::atomic<bool> is_taken;
         std::unique_lock<std::mutex> shard(shards[n % 2], std::defer_lock);
         if (n % 3)
             shard.lock();
         while (is_taken.exchange(true))
             ;
         long value = increment(false);
         return is_taken = false, value;
     }},
    {"fork", [](long n) {
         pid_t child = n % 2 ? fork() : vfork();
         if (child == 0)
             dawdle(), _exit(n);
         static thread_local int status;
         concord_blocking([](void *child) { waitpid(*(pid_t *)child, &status, 0); }, &child);
         return long(WEXITSTATUS(status));
     }},
    {"join", [](long n) {
         static std::atomic<long> turn;
         std::thread([n] {
             while (turn != n - 1)
                 usleep(100);
             turn = n;
         }).join();
         return n;
     }},
    {"inherited-rounding", [](long n) { return dawdle(), fegetround() == FE_TOWARDZERO ? n : 0; }},
    {"first-lock", [](long n) {
         static std::shared_mutex mutex;
         dlopen("/nowhere.so", RTLD_NOW);
         mutex.lock_shared(), mutex.unlock_shared();
         return dlerror() ? n : 0;
     }},
    {"large-frame", [](long n) -> long {
         char frame[1 << 20];
         asm volatile("movb $1, (%0)" : : "r"(frame) : "memory");
         return n;
     }},
    {"descend", [](long n) { return fibonacci(n); }},
    {"trap", [](long n) -> long { __builtin_trap(); }},
};

static void handle(void *, void *, const uint8_t *request, size_t len, concord_response *response) {
    std::string name;
    long number;
    std::istringstream(std::string(request, request + len)) >> name >> number;
    auto respond = [response](long answer) {
        std::string text = std::to_string(answer);
        concord_respond(response, text.data(), text.size());
    };
    if (name != "deferred")
        return respond(scenarios.at(name)(number));
    concord_defer(response);
    std::thread([=] { usleep(1000), respond(number), concord_finish(response); }).detach();
}

int main(int argc, char **argv) {
    fesetround(FE_TOWARDZERO);
    concord_app app{};
    app.handle = handle;
    return concord_main(&app, argc, argv);
}
