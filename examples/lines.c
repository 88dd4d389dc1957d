/* A protocol of its own: each line is answered with its connection's number and its length.
 *
 *   concord-cc -O2 lines.c -lconcord -o lines && ./lines --tcp 9000 */
#include <concord.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static concord_frame frame(const uint8_t *input, size_t len, size_t progress[2], size_t *frame_len) {
    const uint8_t *end = memchr(input + progress[0], '\n', len - progress[0]);
    progress[0] = len;
    if (!end)
        return CONCORD_FRAME_PARTIAL;
    *frame_len = end + 1 - input;
    return end == input ? CONCORD_FRAME_SKIP : CONCORD_FRAME_REQUEST;
}

static size_t refuse(const concord_refusal *refusal, char *reply, size_t room) {
    return snprintf(reply, room, "error %d: %s\n", refusal->reason, refusal->message);
}

static void handle(void *app, void *local, const uint8_t *request, size_t len,
                   concord_response *response) {
    char reply[64];
    uint64_t connection = concord_connection(response, NULL);
    concord_respond(response, reply, snprintf(reply, sizeof reply, "%" PRIu64 " %zu\n", connection, len));
    if (len == 5 && memcmp(request, "quit\n", len) == 0)
        concord_close_connection(response);
}

int main(int argc, char **argv) {
    return concord_main(&(concord_app){.handle = handle, .frame = frame, .refuse = refuse}, argc, argv);
}
