/* Every function of the fast path. The handler changes it, and reports on it. */

#include <assert.h>
#include <concord.h>
#include <stdio.h>
#include <string.h>

static concord_fast_path *path;
static concord_map *map;

/* Answers "twice KEY" with the key's answer, twice. */
static concord_verdict twice(void *user, const uint8_t *request, size_t len, concord_call *call) {
    concord_verdict found;
    if (!concord_call_look_up(call, user, request + 6, len - 6, &found)) return (concord_verdict){CONCORD_RESET};
    uint8_t *room = concord_call_room(call);
    memcpy(room, found.answer, found.answer_len);
    memcpy(room + found.answer_len, found.answer, found.answer_len);
    return (concord_verdict){CONCORD_ANSWER, room, 2 * found.answer_len};
}

static void handle(void *app, void *local, const uint8_t *request, size_t len, concord_response *response) {
    concord_hits hits;
    assert(concord_rule_hits(path, "get", &hits));
    long long key_hits = concord_map_hits(map, "a", 1);
    int had_key = concord_map_remove(map, "a", 1), had_rule = concord_rule_remove(path, "drop");
    char text[100];
    concord_respond(response, text, sprintf(text, "%d %d %lld %d %d", (int)hits.answered, (int)hits.passed, key_hits, had_key, had_rule));
}

int main(int argc, char **argv) {
    path = concord_fast_path_new();
    map = concord_map_new(path, 1);
    concord_rule get = {.pattern = "get ", .pattern_len = 4, .map = map, .key_offset = 4, .key_delimiter = ';'};
    concord_rule drop = {.offset = 1, .pattern = "drop", .pattern_len = 4, .verdict = {CONCORD_DROP}};
    concord_rule call = {.pattern = "twice ", .pattern_len = 6, .function = twice, .user = map};
    assert(!concord_rule_set(path, "get", &get) && !concord_rule_set(path, "drop", &drop));
    assert(!concord_rule_set(path, "twice", &call));
    assert(!concord_map_insert(map, "a", 1, (concord_verdict){CONCORD_ANSWER, "one", 3}));
    assert(concord_map_insert(map, "b", 1, (concord_verdict){CONCORD_DROP}) && strstr(concord_last_error(), "full"));
    assert(concord_rule_set(path, "odd", &(concord_rule){.verdict = {9}}) && strstr(concord_last_error(), "kind"));
    assert(concord_rule_set(path, "odd", &(concord_rule){.pattern = "a"}) && strstr(concord_last_error(), "pattern_len"));
    return concord_main(&(concord_app){.handle = handle, .fast_path = path}, argc, argv);
}
