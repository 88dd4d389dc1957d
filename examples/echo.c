/* Answers every request with its own bytes.
 *
 *   concord-cc -O2 echo.c -lconcord -o echo */
#include <concord.h>

static void handle(void *app, void *local, const uint8_t *request, size_t len,
                   concord_response *response) {
    concord_respond(response, request, len);
}

int main(int argc, char **argv) { return concord_main(&(concord_app){.handle = handle}, argc, argv); }
