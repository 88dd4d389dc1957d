/* Answers "fibonacci N" with the sum of the first N Fibonacci numbers, and how often the kernel
 * thread changed meanwhile. "until-moved N" works that out again and again, until some request has seen
 * such a change. Nothing here yields. */
#define _GNU_SOURCE
#include <concord.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>

/* The thread that runs this code at the moment. `gettid` gives the request's own. */
static long kernel_thread(void) {
    long result = SYS_gettid;
    __asm__ volatile("syscall" : "+a"(result) : : "rcx", "r11");
    return result;
}

static long fibonacci(long n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

static void handle(void *app, void *local, const uint8_t *request, size_t len,
                   concord_response *response) {
    char text[64] = {0};
    memcpy(text, request, len < sizeof text ? len : sizeof text - 1);
    long count = atol(strchr(text, ' ')), sum = 0, moves = 0;
    concord_hint_service_time(1000 * count);
    long last = kernel_thread();
    static _Atomic long all_moves;
    do {
        sum = 0;
        for (long n = 0; n < count; n++) {
            sum += fibonacci(n);
            long thread = kernel_thread();
            moves += thread != last;
            last = thread;
        }
    } while ((all_moves += moves) == 0 && text[0] == 'u');
    concord_respond(response, text, sprintf(text, "%ld %ld", sum, moves));
}

int main(int argc, char **argv) { return concord_main(&(concord_app){.handle = handle}, argc, argv); }
