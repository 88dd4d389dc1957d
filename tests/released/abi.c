/* The released C API and ABI. Add to this file when they grow, and never change what is in it: if it stops compiling or
 * linking, so do users' programs. */

#include <concord.h>

#define SAME(a, b) _Static_assert(__builtin_types_compatible_p(__typeof__(a), __typeof__(b)), #a)
#define FIELD(owner, offset, name, type) \
    SAME(((owner *)0)->name, type);      \
    _Static_assert(offsetof(owner, name) == offset, #name)
#define FUNCTION(name, type) \
    SAME(name, type);        \
    void (*uses_##name)(void) = (void (*)(void))name
#define VALUE(name, value) _Static_assert(name == value, #name)

typedef const uint8_t *bytes;
typedef const char *text;

FIELD(concord_app, 0, setup, int (*)(void **));
FIELD(concord_app, 8, setup_worker, void *(*)(void *));
FIELD(concord_app, 16, handle, void (*)(void *, void *, bytes, size_t, concord_response *));
FIELD(concord_app, 24, app, void *);
FIELD(concord_app, 32, frame, concord_frame (*)(bytes, size_t, size_t *, size_t *));
FIELD(concord_app, 40, refuse, size_t (*)(const concord_refusal *, char *, size_t));
FIELD(concord_app, 48, out_of_order, int);
FIELD(concord_app, 56, may_shed, int (*)(bytes, size_t));
FIELD(concord_app, 64, describe, void (*)(void *, bytes, size_t, concord_fields *));
FIELD(concord_app, 72, fast_path, concord_fast_path *);

FIELD(concord_refusal, 0, reason, concord_reason);
FIELD(concord_refusal, 8, message, text);
FIELD(concord_refusal, 16, request, bytes);
FIELD(concord_refusal, 24, request_len, size_t);

FIELD(concord_config, 0, threads, size_t);
FIELD(concord_config, 8, quantum_ns, uint64_t);
FIELD(concord_config, 16, contexts, size_t);
FIELD(concord_config, 24, queue, size_t);
FIELD(concord_config, 32, stack_size, size_t);
FIELD(concord_config, 40, max_request, size_t);
FIELD(concord_config, 48, max_response, size_t);
FIELD(concord_config, 56, flags, text);

FIELD(concord_stats, 0, requests, uint64_t);
FIELD(concord_stats, 8, exceptions, uint64_t);
FIELD(concord_stats, 16, stuck, uint64_t);
FIELD(concord_stats, 24, preemptions, uint64_t);

/* It is passed by value, and so can never grow. */
VALUE(sizeof(concord_verdict), 24);
FIELD(concord_verdict, 0, kind, concord_verdict_kind);
FIELD(concord_verdict, 8, answer, const void *);
FIELD(concord_verdict, 16, answer_len, size_t);

FIELD(concord_rule, 0, port, uint16_t);
FIELD(concord_rule, 2, offset, uint16_t);
FIELD(concord_rule, 8, pattern, const void *);
FIELD(concord_rule, 16, pattern_len, size_t);
FIELD(concord_rule, 24, verdict, concord_verdict);
FIELD(concord_rule, 48, map, concord_map *);
FIELD(concord_rule, 56, key_offset, uint16_t);
FIELD(concord_rule, 58, key_len, uint16_t);
FIELD(concord_rule, 60, key_delimiter, int);
FIELD(concord_rule, 64, function, concord_verdict (*)(void *, bytes, size_t, concord_call *));
FIELD(concord_rule, 72, user, void *);

FIELD(concord_hits, 0, answered, uint64_t);
FIELD(concord_hits, 8, dropped, uint64_t);
FIELD(concord_hits, 16, passed, uint64_t);
FIELD(concord_hits, 24, reset, uint64_t);
FIELD(concord_hits, 32, in_kernel, uint64_t);

VALUE(CONCORD_FRAME_PARTIAL, 0);
VALUE(CONCORD_FRAME_REQUEST, 1);
VALUE(CONCORD_FRAME_SKIP, 2);
VALUE(CONCORD_FRAME_INVALID, 3);
VALUE(CONCORD_REASON_FAILED, 0);
VALUE(CONCORD_REASON_OVERLOADED, 1);
VALUE(CONCORD_REASON_TOO_LARGE, 2);
VALUE(CONCORD_REASON_INVALID, 3);
VALUE(CONCORD_REASON_TOO_MANY_CONNECTIONS, 4);
VALUE(CONCORD_OK, 0);
VALUE(CONCORD_FAILED, 1);
VALUE(CONCORD_QUEUE_FULL, 2);
VALUE(CONCORD_TOO_LARGE, 3);
VALUE(CONCORD_PASS, 0);
VALUE(CONCORD_ANSWER, 1);
VALUE(CONCORD_DROP, 2);
VALUE(CONCORD_RESET, 3);
VALUE(CONCORD_QUANTUM_OFF, UINT64_MAX);
VALUE(CONCORD_MAX_ANSWER, 16384);

SAME(concord_completion, void (*)(void *, concord_status, bytes, size_t));

FUNCTION(concord_field_kind, void(concord_fields *, text, text));
FUNCTION(concord_field_number, void(concord_fields *, text, uint64_t));
FUNCTION(concord_respond, void(concord_response *, const void *, size_t));
FUNCTION(concord_fail, void(concord_response *, text));
FUNCTION(concord_close_connection, void(concord_response *));
FUNCTION(concord_connection, uint64_t(const concord_response *, size_t *));
FUNCTION(concord_defer, void(concord_response *));
FUNCTION(concord_finish, void(concord_response *));
FUNCTION(concord_preempt_disable, void(void));
FUNCTION(concord_preempt_enable, void(void));
FUNCTION(concord_hint_service_time, void(uint64_t));
FUNCTION(concord_blocking, void(void (*)(void *), void *));
FUNCTION(concord_main, int(const concord_app *, int, char **));
FUNCTION(concord_main_sized, int(const concord_app *, size_t, int, char **));
FUNCTION(concord_start, concord_runtime *(const concord_app *, const concord_config *));
FUNCTION(concord_start_sized, concord_runtime *(const concord_app *, size_t, const concord_config *, size_t));
FUNCTION(concord_last_error, text(void));
FUNCTION(concord_submit, concord_status(concord_runtime *, const void *, size_t, concord_completion, void *));
FUNCTION(concord_get_stats, void(concord_runtime *, concord_stats *));
FUNCTION(concord_get_stats_sized, void(concord_runtime *, concord_stats *, size_t));
FUNCTION(concord_stop, void(concord_runtime *));
FUNCTION(concord_fast_path_new, concord_fast_path *(void));
FUNCTION(concord_rule_set, int(concord_fast_path *, text, const concord_rule *));
FUNCTION(concord_rule_set_sized, int(concord_fast_path *, text, const concord_rule *, size_t));
FUNCTION(concord_rule_remove, int(concord_fast_path *, text));
FUNCTION(concord_rule_hits, int(concord_fast_path *, text, concord_hits *));
FUNCTION(concord_rule_hits_sized, int(concord_fast_path *, text, concord_hits *, size_t));
FUNCTION(concord_map_new, concord_map *(concord_fast_path *, size_t));
FUNCTION(concord_map_insert, int(concord_map *, const void *, size_t, concord_verdict));
FUNCTION(concord_map_remove, int(concord_map *, const void *, size_t));
FUNCTION(concord_map_hits, int64_t(concord_map *, const void *, size_t));
FUNCTION(concord_call_look_up, int(concord_call *, concord_map *, const void *, size_t, concord_verdict *));
FUNCTION(concord_call_room, uint8_t *(concord_call *));

CONCORD_NO_PROBES int main(void) { return 0; }
