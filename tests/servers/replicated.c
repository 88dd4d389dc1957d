/* A replica whose data is a digest of every entry. An empty request reads it, and "fail" cannot be applied.
 * A save hangs if the file that HANG_IF names exists. */
#include <concord.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static _Atomic uint64_t digest;
/* What has been applied, and may not have been flushed. */
static uint64_t latest;
static concord_replica *replica;

static int apply(void *state, const concord_entry *entry, concord_reply *reply) {
    if (entry->len == 4 && memcmp(entry->request, "fail", 4) == 0) return 7;
    uint64_t parts[] = {entry->len, entry->position.cluster, entry->position.index, entry->unix_micros, entry->random};
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) latest = latest * 31 + parts[i];
    char text[32];
    concord_reply_append(reply, text, sprintf(text, "%lu", latest));
    return 0;
}

static int flush(void *state) {
    digest = latest;
    return 0;
}

/* The snapshot is many copies, so that it has several pieces. */
enum { COPIES = 20000 };

static int save(void *state, concord_snapshot_writer *snapshot) {
    uint64_t view = digest;
    concord_snapshot_resume_writes(snapshot);
    if (getenv("HANG_IF") && access(getenv("HANG_IF"), F_OK) == 0) pause();
    for (int i = 0; i < COPIES; i++)
        if (concord_snapshot_write(snapshot, &view, sizeof view) != 0) return -1;
    return 0;
}

static int restore(void *state, concord_position position, concord_snapshot_reader *snapshot) {
    static uint64_t copies[COPIES + 1];
    if (concord_snapshot_read(snapshot, copies, sizeof copies) != COPIES * sizeof *copies) return -1;
    digest = latest = copies[COPIES - 1];
    return copies[0] != latest;
}

static void respond(void *response, const uint8_t *reply, size_t len) { concord_respond(response, reply, len); }

static void read_digest(void *state, void *response) {
    char text[32];
    concord_respond(response, text, sprintf(text, "%lu", digest));
}

static void handle(void *app, void *local, const uint8_t *request, size_t len, concord_response *response) {
    concord_outcome outcome = len ? concord_replica_write(replica, request, len, respond, response)
                                  : concord_replica_read(replica, read_digest, response);
    if (outcome != CONCORD_DONE) concord_fail(response, concord_last_error());
}

static int setup(void **app) {
    replica = concord_replica_join(&(concord_state_machine){.apply = apply, .flush = flush, .save = save, .restore = restore});
    return !concord_has_sidecar() || !replica;
}

int main(int argc, char **argv) {
    int status = concord_main(&(concord_app){.setup = setup, .handle = handle}, argc, argv);
    concord_replica_leave(replica);
    return status;
}
