/* A program that keeps its own main, and gives Concord the work: it counts the primes below each
 * argument. Small jobs finish first, even on one core.
 *
 *   concord-cc -O2 embedded.c -lconcord -o embedded && ./embedded 3000000 100 */
#include <concord.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void count_primes(void *app, void *local, const uint8_t *request, size_t len,
                         concord_response *response) {
    unsigned limit = atoi((const char *)request), count = 0;
    for (unsigned n = 2; n < limit; n++) {
        unsigned divisor = 2;
        while (divisor * divisor <= n && n % divisor)
            divisor++;
        count += divisor * divisor > n;
    }
    char text[16];
    concord_respond(response, text, sprintf(text, "%u", count));
}

static void print(void *limit, concord_status status, const uint8_t *reply, size_t len) {
    printf("%s: %.*s\n", (char *)limit, (int)len, reply);
}

int main(int argc, char **argv) {
    concord_runtime *runtime =
        concord_start(&(concord_app){.handle = count_primes}, &(concord_config){.threads = 1});
    if (!runtime) {
        fprintf(stderr, "cannot start: %s\n", concord_last_error());
        return 1;
    }
    for (int i = 1; i < argc; i++)
        if (concord_submit(runtime, argv[i], strlen(argv[i]) + 1, print, argv[i]) != CONCORD_OK)
            fprintf(stderr, "%s: refused\n", argv[i]);
    concord_stop(runtime);
}
