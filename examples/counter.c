/* A replicated counter. The request "add" adds one, and any other only reads. Both get the count. */
#include <concord.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

/* Reads run beside `apply`, so it is atomic. */
static _Atomic uint64_t count;
static concord_replica *replica;

static int apply(void *state, const concord_entry *entry, concord_reply *reply) {
    char text[24];
    concord_reply_append(reply, text, sprintf(text, "%" PRIu64, ++count));
    return 0;
}

static int save(void *state, concord_snapshot_writer *snapshot) {
    uint64_t value = count;
    return concord_snapshot_write(snapshot, &value, sizeof value);
}

static int restore(void *state, concord_position position, concord_snapshot_reader *snapshot) {
    uint64_t value;
    if (concord_snapshot_read(snapshot, &value, sizeof value) != sizeof value) return -1;
    count = value;
    return 0;
}

static void send_reply(void *response, const uint8_t *reply, size_t len) { concord_respond(response, reply, len); }

static void send_count(void *state, void *response) {
    char text[24];
    concord_respond(response, text, sprintf(text, "%" PRIu64, count));
}

static void handle(void *app, void *local, const uint8_t *request, size_t len, concord_response *response) {
    concord_outcome outcome = len == 3 && memcmp(request, "add", 3) == 0
                                  ? concord_replica_write(replica, request, len, send_reply, response)
                                  : concord_replica_read(replica, send_count, response);
    if (outcome != CONCORD_DONE) concord_fail(response, concord_last_error());
}

static int setup(void **app) {
    replica = concord_replica_join(&(concord_state_machine){.apply = apply, .save = save, .restore = restore});
    if (!replica) fprintf(stderr, "error: %s\n", concord_last_error());
    return !replica;
}

int main(int argc, char **argv) {
    int status = concord_main(&(concord_app){.setup = setup, .handle = handle}, argc, argv);
    concord_replica_leave(replica);
    return status;
}
