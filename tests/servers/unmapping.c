/* Ways to be hurt by lazy unmapping. A request names one, and gets "ok" unless an assertion fails. */

#define _GNU_SOURCE
#include <assert.h>
#include <concord.h>
#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PAGE = 4096, SIZE = 16 * PAGE, PRIVATE = MAP_PRIVATE | MAP_ANONYMOUS, WRITABLE = PROT_READ | PROT_WRITE };

static char *map(void *at, size_t size, int flags, int file) {
    char *start = mmap(at, size, WRITABLE, flags, file, 0);
    assert(start != MAP_FAILED);
    return start;
}

static char *released(void) {
    char *start = memset(map(NULL, SIZE, PRIVATE, -1), 1, SIZE);
    assert(munmap(start, SIZE) == 0);
    return start;
}

static int is_mapped(char *page) { return mincore(page, PAGE, &(unsigned char){0}) == 0; }

/* Memory that has taken the place of some that was released is fresh, and outlives the next batch. */
static void assert_lasts(volatile char *page) {
    assert(page != MAP_FAILED && *page == 0);
    *page = 7;
    for (char *later = released(); is_mapped(later);) usleep(1000);
    assert(*page == 7);
}

static void in_place(void) {
    assert_lasts(map(released() + PAGE, PAGE, PRIVATE | MAP_FIXED, -1));
    assert_lasts(map(released(), SIZE, PRIVATE | MAP_FIXED_NOREPLACE, -1));
    assert_lasts((char *)syscall(SYS_mmap, released(), PAGE, WRITABLE, PRIVATE | MAP_FIXED, -1, 0));
    char *source = map(NULL, PAGE, PRIVATE, -1);
    assert_lasts(mremap(source, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, released()));
    int segment = shmget(IPC_PRIVATE, PAGE, 0600);
    char *attached = shmat(segment, released(), SHM_REMAP);
    shmctl(segment, IPC_RMID, NULL);
    assert_lasts(attached);
}

/* Each leaves a hole, which the next mapping may fill. */
static void holes(void) {
    char *twice = released();
    assert(munmap(twice, SIZE) == 0);
    assert_lasts(map(NULL, SIZE, PRIVATE, -1));
    char *cut = map(NULL, SIZE, PRIVATE, -1);
    assert(munmap(cut + PAGE, PAGE) == 0 && !is_mapped(cut + PAGE));
    assert(munmap(cut, SIZE) == 0 && !is_mapped(cut));
}

static void at_once(void) {
    int file = memfd_create("", 0);
    assert(ftruncate(file, SIZE) == 0);
    char *mappings[] = {map(NULL, SIZE, MAP_PRIVATE, file), map(NULL, SIZE, MAP_SHARED | MAP_ANONYMOUS, -1)};
    for (int index = 0; index < 2; index++) assert(munmap(mappings[index], SIZE) == 0 && !is_mapped(mappings[index]));
    char *locked = map(NULL, PAGE, PRIVATE, -1);
    assert(mlock(locked, PAGE) == 0 && munmap(locked, PAGE) == 0 && !is_mapped(locked));
    char *large = map(NULL, 1 << 24, PRIVATE, -1);
    assert(munmap(large, 1 << 24) == 0 && !is_mapped(large));
    assert(munmap(large + 1, PAGE) == -1 && errno == EINVAL);
    assert(mmap(NULL, 0, WRITABLE, PRIVATE, -1, 0) == MAP_FAILED && errno == EINVAL);
}

static void child(void) {
    int status = 1;
    if (fork() == 0) _exit(is_mapped(released()));
    assert(wait(&status) > 0 && status == 0);
}

/* Many of these run at once. */
static void churn(void) {
    for (int round = 0; round < 100; round++) {
        size_t size = (round % 5 + 1) * PAGE;
        char *start = map(NULL, size, PRIVATE, -1);
        assert(start[0] == 0 && start[size - 1] == 0);
        start[0] = start[size - 1] = 1;
        usleep(round % 7 ? 0 : 100);
        assert(start[0] == 1 && start[size - 1] == 1 && munmap(start, size) == 0);
    }
}

static void handle(void *app, void *local, const uint8_t *request, size_t len, concord_response *response) {
    switch (request[0]) {
    case 'i': in_place(); break;
    case 'h': holes(); break;
    case 'a': at_once(); break;
    case 'f': child(); break;
    default: churn();
    }
    concord_respond(response, "ok", 2);
}

int main(int argc, char **argv) { return concord_main(&(concord_app){.handle = handle}, argc, argv); }
