/* Handlers whose costs are known. A request is a letter and a number. */
#include <concord.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Exactly `count` instructions, none of which reads or writes memory. */
#define WORK(count) __asm__ volatile(".rept " #count "\n not %%r10\n .endr" ::: "r10")
#define AS_WRITTEN _Pragma("clang loop unroll(disable)")
#define NOINLINE __attribute__((noinline)) static

NOINLINE void linear(uint64_t n) {
    AS_WRITTEN for (uint64_t i = 0; i < n; i++) WORK(100);
}

NOINLINE void halves(uint64_t n) {
    if (n < 2) return;
    AS_WRITTEN for (uint64_t i = 0; i < n; i++) WORK(200);
    halves(n / 2);
    halves(n - n / 2);
}

NOINLINE void pairs(uint64_t n) {
    AS_WRITTEN for (uint64_t i = 0; i < n * n; i++) WORK(100);
}

NOINLINE void branching(uint64_t n) {
    if (n < 50) WORK(300);
    else WORK(3000);
}

/* A hash table with chains. Multiples of BUCKETS collide, and other keys have a bucket each. */
enum { BUCKETS = 1 << 16 };
static struct entry { uint64_t key; struct entry *next; } *buckets[BUCKETS];

NOINLINE struct entry **find_slot(uint64_t key) {
    struct entry **slot = &buckets[key % BUCKETS];
    while (*slot && (*slot)->key != key) { /* collisions */
        WORK(20);
        slot = &(*slot)->next;
    }
    return slot;
}

static void insert(uint64_t key) {
    struct entry **slot = find_slot(key);
    if (!*slot) (*slot = calloc(1, sizeof **slot))->key = key;
}

static uint64_t unexpired;

NOINLINE void expire_batch(void) {
    if (++unexpired < 40) return;
    AS_WRITTEN for (volatile uint64_t *left = &unexpired; *left > 0; --*left) WORK(400);
}

NOINLINE void scan_entries(uint64_t n) {
    AS_WRITTEN for (uint64_t i = 0; i < n; i++) WORK(30);
}

NOINLINE void under_lock(uint64_t n) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    AS_WRITTEN for (uint64_t i = 0; i < n; i++) WORK(100);
    pthread_mutex_unlock(&lock);
}

static void *in_background(void *unused) {
    linear(1000 + (uintptr_t)unused);
    return NULL;
}

/* Hides the number from the optimiser, and costs the same for any number. */
static uint64_t number_in(const uint8_t *request, size_t len) {
    uint64_t n = 0;
    if (len > 8) memcpy(&n, request + 1, 8);
    return n;
}

static void handle(void *app, void *local, const uint8_t *request, size_t len, concord_response *response) {
    uint64_t n = number_in(request, len);
    pthread_t thread;
    switch (len ? request[0] : 'c') {
    case 'c': WORK(1000); break;
    case 'l': linear(n); break;
    case 'g': halves(n); break;
    case 'q': pairs(n); break;
    case 'b': branching(n); break;
    case 'k': under_lock(n); break;
    case 'i': insert(n); break;
    case 'o': for (uint64_t key = 1; key <= n; key++) insert(key); break;
    case 'x': for (uint64_t key = 1; key <= n; key++) insert(key * BUCKETS); break;
    case 'f': find_slot(n); break;
    case 'e': find_slot(n); expire_batch(); break;
    case 's': find_slot(n); scan_entries(n); break;
    case 't':
        pthread_create(&thread, NULL, in_background, (void *)(100 - n));
        linear(n);
        pthread_join(thread, NULL);
        usleep(100);
        break;
    default: concord_fail(response, "no such operation");
    }
#ifdef PLANTED
    if (request[0] == 'l') scan_entries(n);
#endif
}

static void describe(void *app, const uint8_t *request, size_t len, concord_fields *fields) {
    concord_field_kind(fields, "op", request[0] == 'c' && len > 9 ? "\"\\\n#é" : (char[]){request[0], 0});
    concord_field_number(fields, "n", number_in(request, len));
}

int main(int argc, char **argv) {
    return concord_main(&(concord_app){.handle = handle, .describe = getenv("UNDESCRIBED") ? NULL : describe}, argc, argv);
}
