/* Fetches the request's key with hiredis from the port in BACK_END, and then computes for about 20 microseconds. */
#include <concord.h>
#include <hiredis/hiredis.h>
#include <stdlib.h>

enum { STEPS = 10000 };

static void *connect_to_back_end(void *app) { return redisConnect("127.0.0.1", atoi(getenv("BACK_END"))); }

static void fetch(void *app, void *back_end, const uint8_t *key, size_t len, concord_response *response) {
    redisReply *value = redisCommand(back_end, "GET %b", key, len);
    if (!value) {
        concord_fail(response, ((redisContext *)back_end)->errstr);
        return;
    }
    uint64_t state = value->len;
    for (int step = 0; step < STEPS; step++)
        state = (state ^ state >> 31) * 6364136223846793005u + step;
    volatile uint64_t kept = state;
    (void)kept;
    concord_respond(response, value->str, value->len);
    freeReplyObject(value);
}

int main(int argc, char **argv) {
    return concord_main(&(concord_app){.setup_worker = connect_to_back_end, .handle = fetch}, argc, argv);
}
