#include <concord.h>
static void handle(void *app, void *local, const uint8_t *request, size_t len, concord_response *response) {
    for (volatile size_t turn = 0; turn < 100 * len; turn++) {}
    concord_respond(response, request, len);
}
int main(int argc, char **argv) { return concord_main(&(concord_app){.handle = handle}, argc, argv); }
