/* Each request passes probes that are nanoseconds apart, and then ones that are tens of microseconds apart. */
#include <concord.h>

static void do_nothing(void) {}

CONCORD_NO_PROBES static void compute(void) {
    for (volatile int step = 0; step < 20000; step++) continue;
}

static void handle(void *app, void *local, const uint8_t *request, size_t len, concord_response *response) {
    static void (*volatile callee)(void);
    for (int call = 0; call < 102000; call++) {
        callee = call < 100000 ? do_nothing : compute;
        callee();
    }
    concord_respond(response, "done", 4);
}

int main(int argc, char **argv) { return concord_main(&(concord_app){.handle = handle}, argc, argv); }
