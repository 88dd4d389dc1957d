/* Checks memcpy, memmove and memset around the size of a piece and far beyond it, against plain loops. Prints how often
 * each of the three took a probe's slow path for a mebibyte. */
#include <concord.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PIECE = 8192, LARGE = 1 << 20, ROOM = 2 * LARGE + 4 * PIECE };
static unsigned char actual[ROOM], expected[ROOM], source[ROOM];
static volatile long slow_paths;

CONCORD_NO_PROBES __attribute__((preserve_most)) static void slow_path(void) { slow_paths++; }

__attribute__((noinline)) void *copy(size_t to, size_t from, size_t size) { return memcpy(actual + to, source + from, size); }
__attribute__((noinline)) void *move(size_t to, size_t from, size_t size) { return memmove(actual + to, actual + from, size); }
__attribute__((noinline)) void *set(size_t to, size_t from, size_t size) { return memset(actual + to, from - 3, size); }

/* Returns the number of slow paths. */
CONCORD_NO_PROBES static long check(void *(*operation)(size_t, size_t, size_t), size_t to, size_t from, size_t size) {
    size_t used = to + from + size + 64;
    for (size_t i = 0; i < used; i++)
        actual[i] = expected[i] = source[i] = i * 2654435761u >> 11;
    if (operation == copy)
        for (size_t i = 0; i < used; i++)
            actual[i] = expected[i] = 0;
    for (size_t i = 0; i < size; i++)
        expected[to + i] = operation == set ? from - 3 : source[from + i];
    slow_paths = 0;
    __asm__ volatile("mov %0, %%fs:0x68\n movw $-1, %%fs:0x60" : : "r"(slow_path) : "memory");
    void *result = operation(to, from, size);
    __asm__ volatile("movw $0, %%fs:0x60\n movl $0, %%fs:0x64" : : : "memory");
    if (result != actual + to || memcmp(actual, expected, used)) {
        fprintf(stderr, "wrong for %zu bytes from %zu to %zu\n", size, from, to);
        exit(1);
    }
    return slow_paths;
}

int main(void) {
    void *(*const operations[])(size_t, size_t, size_t) = {copy, move, set};
    const size_t sizes[] = {0, 1, PIECE - 1, PIECE, PIECE + 1, 2 * PIECE, 3 * PIECE + 7};
    const size_t places[] = {0, 1, PIECE, PIECE + 1, 4 * PIECE};
    for (int operation = 0; operation < 3; operation++) {
        for (int size = 0; size < 7; size++)
            for (int place = 0; place < 25; place++)
                check(operations[operation], places[place / 5], places[place % 5], sizes[size]);
        printf("%ld\n", check(operations[operation], 5, 0, LARGE));
    }
}
