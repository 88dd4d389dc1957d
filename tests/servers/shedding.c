/* Requests of one byte, each of which sleeps. Only an 's' may be shed. */
#include <concord.h>
#include <unistd.h>

static concord_frame frame(const uint8_t *input, size_t len, size_t progress[2], size_t *frame_len) {
    *frame_len = 1;
    return CONCORD_FRAME_REQUEST;
}

static size_t refuse(const concord_refusal *refusal, char *reply, size_t room) {
    *reply = '!';
    return 1;
}

static int may_shed(const uint8_t *request, size_t len) { return *request == 's'; }

static void handle(void *app, void *local, const uint8_t *request, size_t len, concord_response *response) {
    usleep(10000);
    concord_respond(response, request, len);
}

int main(int argc, char **argv) {
    concord_app app = {.handle = handle, .frame = frame, .refuse = refuse, .may_shed = may_shed};
    return concord_main(&app, argc, argv);
}
