/* Concord: schedules a server's requests at microsecond scale.
 *
 * Compile with concord-cc or concord-c++, so that requests can be preempted, and link with
 * -lconcord. Either let concord_main be the whole server, or keep your own and call concord_start.
 *
 * Structs may gain fields at their ends. The inline functions pass the size that you compiled with,
 * so zero whatever you do not use, and a newer library will go on working. */
#ifndef CONCORD_H
#define CONCORD_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Handlers */

/* The reply to one request. It starts empty, and is sent when the handler returns. */
typedef struct concord_response concord_response;

/* Your own protocol for --tcp, in place of the native one. The handler then gets each request whole,
 * and its reply is sent as it is. `frame` and `refuse` run on the dispatcher, while all new requests
 * wait: they must be quick, and must not block, take a lock, allocate or throw. They run on the
 * stack of whichever request they interrupt, so they should need little of it. */

typedef enum concord_frame {
    CONCORD_FRAME_PARTIAL = 0, /* there is no telling yet */
    CONCORD_FRAME_REQUEST = 1, /* a request of *frame_len bytes, which need not all have arrived */
    CONCORD_FRAME_SKIP = 2,    /* *frame_len bytes that get no reply */
    CONCORD_FRAME_INVALID = 3, /* it breaks the protocol: refuse it, and close the connection */
} concord_frame;

/* Why there is no reply from the handler. Treat any other value as the first. */
typedef enum concord_reason {
    CONCORD_REASON_FAILED = 0,     /* the handler failed or threw, or its reply was too large */
    CONCORD_REASON_OVERLOADED = 1, /* the request did not run, and may be sent again later */
    CONCORD_REASON_TOO_LARGE = 2,
    CONCORD_REASON_INVALID = 3,
    CONCORD_REASON_TOO_MANY_CONNECTIONS = 4,
} concord_reason;

typedef struct concord_refusal {
    concord_reason reason;
    const char *message;    /* at most 1 KiB; a handler's own may hold line ends */
    const uint8_t *request; /* as much of it as there is, which may be nothing */
    size_t request_len;
} concord_refusal;

/* A description of one request, for `concord analyze`. It keeps the first 32 fields, and 64 characters
 * of each name and kind. */
typedef struct concord_fields concord_fields;

/* A field with one of a few values, such as an operation. Each value gets a formula of its own. */
void concord_field_kind(concord_fields *fields, const char *name, const char *value);

/* An amount, such as a size or a limit, which formulas and conditions may use. */
void concord_field_number(concord_fields *fields, const char *name, uint64_t value);

/* Requests of a higher priority start first, run first, and are refused last. Lower ones never starve. */
typedef enum concord_priority {
    CONCORD_PRIORITY_DEFAULT = 0, /* normal for a class, and its class's for a job */
    CONCORD_PRIORITY_HIGH = 1,
    CONCORD_PRIORITY_NORMAL = 2,
    CONCORD_PRIORITY_LOW = 3,
} concord_priority;

/* A kind of request. The runtime learns what each class costs, refuses the dearest first under overload,
 * and has metrics for each. This struct will never gain a field. */
typedef struct concord_class {
    const char *name; /* up to 32 ASCII letters, digits, '_', '-' and '.'; not "other" */
    concord_priority priority;
    uint64_t deadline_ns; /* from its arrival; a request that has not started by then never does. 0 is none */
    uint64_t cost_ns;     /* its expected time on a core, until the runtime has seen some */
} concord_class;

/* Rules that deal with a request before it is queued: see "The fast path" below. */
typedef struct concord_fast_path concord_fast_path;

/* An application. Only `handle` is required. The callbacks run on many threads at once. */
typedef struct concord_app {
    /* Called once, before anything else. May replace *app, which starts as `app` below. Any result
     * but 0 stops the server. */
    int (*setup)(void **app);
    /* Called once in each context, which behaves like one thread of a large pool, before its first
     * request. Contexts are added in the background as the load needs them, so this may run beside
     * requests and on several threads at once. The result is passed as `local` to the requests that
     * run there, one at a time. */
    void *(*setup_worker)(void *app);
    /* Serves one request. A C++ exception that escapes it fails this request and no other. */
    void (*handle)(void *app, void *local, const uint8_t *request, size_t len,
                   concord_response *response);
    void *app;
    /* Says what `input`, which is never empty, starts with. After CONCORD_FRAME_PARTIAL it is called
     * again with more of the same. `progress` starts as zeros for each request, and is kept between
     * those calls, so that nothing need be read twice. *frame_len must not be zero. */
    concord_frame (*frame)(const uint8_t *input, size_t len, size_t progress[2], size_t *frame_len);
    /* Writes the reply for a request that the handler has not answered, and returns its length. Zero,
     * more than `room` (4 KiB), or leaving this null, closes the connection instead. */
    size_t (*refuse)(const concord_refusal *refusal, char *reply, size_t room);
    /* Whether a connection's requests run at once, so that their replies overtake each other.
     * Otherwise each starts when the one before has finished. */
    int out_of_order;
    /* Whether a request that has waited past --max-queue-delay may be refused for that, as all may if this
     * is null. Otherwise it goes on waiting. It runs under the terms of `frame`. */
    int (*may_shed)(const uint8_t *request, size_t len);
    /* Names the parts of a request. It is only called for those that `concord analyze` records. Without
     * it, a latency interface speaks of the request's length and bytes. */
    void (*describe)(void *app, const uint8_t *request, size_t len, concord_fields *fields);
    /* For concord_main only. */
    concord_fast_path *fast_path;
    /* Up to 64 classes. `classify` returns a request's index among them, or -1 for none. With
     * concord_main it runs under the terms of `frame`, and otherwise within concord_submit. */
    const concord_class *classes;
    size_t class_count;
    int (*classify)(void *app, const uint8_t *request, size_t len);
} concord_app;

/* Whether the calling request's result is still wanted. It is not once its deadline has passed, its client
 * has gone, or a drain has run out of time. This takes a few nanoseconds, so long work should ask now and
 * then. Outside a request it returns 1. */
int concord_is_wanted(void);

/* Adds bytes to the reply. A reply that would pass the limit on its size fails the request. */
void concord_respond(concord_response *response, const void *bytes, size_t len);

/* Fails the request. The client gets `message` in place of the reply. */
void concord_fail(concord_response *response, const char *message);

/* Closes the request's connection once the reply is sent. Its requests that have not started never do. */
void concord_close_connection(concord_response *response);

/* Counts the server's TCP connections, from 1; 0 means that the request came on none. Unless `index`
 * is null, it gets a number below --max-connections, for indexing a table of state. That is used again
 * only once the connection has closed and its requests have finished. */
uint64_t concord_connection(const concord_response *response, size_t *index);

/* Called by a handler to keep the reply from being sent when it returns. `response` and the
 * request's bytes then stay valid, for one thread at a time, until some thread calls
 * concord_finish. That is owed even if the handler then throws. Until then the request holds a
 * context, but no core. */
void concord_defer(concord_response *response);
void concord_finish(concord_response *response);

/* Preemption. Outside a request, these do nothing special. */

/* Keeps probes out of a function, so that it is never preempted. What it calls still can be. */
#define CONCORD_NO_PROBES __attribute__((noinline, section(".text.concord_no_probes")))

/* Defers preemption between the two calls. They nest, and are no lock: other cores keep running. */
void concord_preempt_disable(void);
void concord_preempt_enable(void);

/* Says about how much time on a core this request needs in all, for --policy shortest-remaining. */
void concord_hint_service_time(uint64_t nanoseconds);

/* Calls work(argument) on the request's own thread, where it holds up no core. The C library's calls
 * that wait do not need this. It is for long work without probes, and for raw system calls. */
void concord_blocking(void (*work)(void *), void *argument);

/* The fast path. Any thread or request may change it while the server runs, and a change holds for each
 * request that arrives after its call has returned. A result of null or -1 is explained by
 * concord_last_error. A fast path and its maps last as long as the process. */

typedef struct concord_map concord_map;
typedef struct concord_call concord_call;

typedef enum concord_verdict_kind {
    CONCORD_PASS = 0,   /* queue the request for the handler */
    CONCORD_ANSWER = 1, /* reply with the answer */
    CONCORD_DROP = 2,   /* do not reply */
    CONCORD_RESET = 3,  /* reset its TCP connection, or else reject it */
} concord_verdict_kind;

#define CONCORD_MAX_ANSWER 16384

typedef struct concord_verdict {
    concord_verdict_kind kind;
    const void *answer;
    size_t answer_len;
} concord_verdict;

typedef struct concord_rule {
    /* It is for the requests that come to `port`, or to any if that is 0, and that have `pattern`, of at
     * most 32 bytes, at `offset`. */
    uint16_t port, offset;
    const void *pattern;
    size_t pattern_len;
    /* They get this verdict, unless `map` has one for their key. */
    concord_verdict verdict;
    concord_map *map;
    /* A key starts at key_offset. It has key_len bytes, or ends before key_delimiter, or with both 0 it is
     * the rest of the request. For a zero byte as the delimiter, write 0x100. */
    uint16_t key_offset, key_len;
    int key_delimiter;
    /* Or else this decides, always on the dispatcher, under the terms of `frame`. Of the fast path it may use
     * only the concord_call functions: any other ends the process. Its answer may be in the request, in
     * `call`, or in memory that does not change. */
    concord_verdict (*function)(void *user, const uint8_t *request, size_t len, concord_call *call);
    void *user;
} concord_rule;

typedef struct concord_hits {
    uint64_t answered, dropped, passed, reset;
    uint64_t in_kernel; /* those of the first two that never left it */
} concord_hits;

concord_fast_path *concord_fast_path_new(void);

int concord_rule_set_sized(concord_fast_path *path, const char *name, const concord_rule *rule, size_t size);
int concord_rule_hits_sized(concord_fast_path *path, const char *name, concord_hits *hits, size_t size);

/* Copies the rule to the end of the list, or to the place of the one with this name, which is then no
 * longer running. A request is decided by the first rule that is for it. Returns 0 or -1. */
static inline int concord_rule_set(concord_fast_path *path, const char *name, const concord_rule *rule) {
    return concord_rule_set_sized(path, name, rule, sizeof *rule);
}

/* These two return whether there was such a rule. */
int concord_rule_remove(concord_fast_path *path, const char *name);
static inline int concord_rule_hits(concord_fast_path *path, const char *name, concord_hits *hits) {
    return concord_rule_hits_sized(path, name, hits, sizeof *hits);
}

concord_map *concord_map_new(concord_fast_path *path, size_t capacity);

/* Copies the key and the verdict. A full map takes no new key. Returns 0 or -1. */
int concord_map_insert(concord_map *map, const void *key, size_t len, concord_verdict verdict);

/* Returns whether the key was there. */
int concord_map_remove(concord_map *map, const void *key, size_t len);

/* How often the key has been found since it was inserted, or -1 if it is not there. */
int64_t concord_map_hits(concord_map *map, const void *key, size_t len);

/* For a rule's function: whether the map has the key, and then its verdict; and CONCORD_MAX_ANSWER
 * bytes to write an answer in. */
int concord_call_look_up(concord_call *call, concord_map *map, const void *key, size_t len,
                         concord_verdict *verdict);
uint8_t *concord_call_room(concord_call *call);

/* A whole server */

int concord_main_sized(const concord_app *app, size_t app_size, int argc, char **argv);

/* Reads the shared flags, serves, and returns the status to exit with. */
static inline int concord_main(const concord_app *app, int argc, char **argv) {
    return concord_main_sized(app, sizeof *app, argc, argv);
}

/* Inside your own server */

typedef struct concord_runtime concord_runtime;

#define CONCORD_QUANTUM_OFF UINT64_MAX

/* Zero means the default. */
typedef struct concord_config {
    size_t threads;      /* that run requests, the dispatcher included; one for each core */
    uint64_t quantum_ns; /* 5,000 */
    size_t contexts;     /* requests in progress at once; 4,096, of which 500 compute */
    size_t queue;        /* requests waiting to start; 4,096 */
    size_t stack_size;   /* a thread's, and at least 2 MiB */
    size_t max_request;  /* 1 MiB */
    size_t max_response; /* 1 MiB */
    const char *flags;   /* any other of a server's flags, such as "--cores 2-3 --stress every" */
} concord_config;

typedef enum concord_status {
    CONCORD_OK = 0,
    CONCORD_FAILED = 1,     /* the handler failed the request, or threw */
    CONCORD_QUEUE_FULL = 2, /* try again when a request has completed */
    CONCORD_TOO_LARGE = 3,  /* the request is larger than max_request */
    CONCORD_EXPIRED = 4,    /* its deadline passed before it could start */
} concord_status;

/* Gets CONCORD_OK and the reply, or else CONCORD_FAILED or CONCORD_EXPIRED and a message. The bytes
 * are valid until it returns. It runs in the request's context, so it may be preempted too. */
typedef void (*concord_completion)(void *user, concord_status status, const uint8_t *reply,
                                   size_t len);

typedef struct concord_stats {
    uint64_t requests;    /* that have ended, in any way */
    uint64_t exceptions;  /* that escaped a handler */
    uint64_t stuck;       /* times that the watchdog gave a core to a spare thread */
    uint64_t preemptions;
} concord_stats;

concord_runtime *concord_start_sized(const concord_app *app, size_t app_size,
                                     const concord_config *config, size_t config_size);
void concord_get_stats_sized(concord_runtime *runtime, concord_stats *stats, size_t stats_size);

/* Starts a runtime, whose threads sleep while it is idle. `config` may be null. Returns null on
 * failure, and concord_last_error then says why. */
static inline concord_runtime *concord_start(const concord_app *app, const concord_config *config) {
    return concord_start_sized(app, sizeof *app, config, sizeof *config);
}

/* Why this thread's last failed call of Concord's failed. Valid until the next one that does. */
const char *concord_last_error(void);

/* Copies the request and queues it, from any thread, without waiting. `done` is called exactly once
 * if the result is CONCORD_OK, and never otherwise. It may be null. */
concord_status concord_submit(concord_runtime *runtime, const void *request, size_t len,
                              concord_completion done, void *user);

/* What sets one request apart from its class. Zero means the class's. */
typedef struct concord_job {
    concord_priority priority;
    uint64_t deadline_ns; /* from now */
} concord_job;

concord_status concord_submit_job_sized(concord_runtime *runtime, const concord_job *job, size_t job_size,
                                        const void *request, size_t len, concord_completion done, void *user);

/* Like concord_submit, with a priority or a deadline. */
static inline concord_status concord_submit_job(concord_runtime *runtime, const concord_job *job, const void *request,
                                                size_t len, concord_completion done, void *user) {
    return concord_submit_job_sized(runtime, job, sizeof *job, request, len, done, user);
}

static inline void concord_get_stats(concord_runtime *runtime, concord_stats *stats) {
    concord_get_stats_sized(runtime, stats, sizeof *stats);
}

/* Waits for every submitted request to complete, then frees the runtime. Nothing may be submitted
 * to it from now on, not even by its own requests. */
void concord_stop(concord_runtime *runtime);

/* Replication, for a server that concord-replica starts */

typedef struct concord_replica concord_replica;
typedef struct concord_reply concord_reply;
typedef struct concord_snapshot_writer concord_snapshot_writer;
typedef struct concord_snapshot_reader concord_snapshot_reader;

/* A place in one cluster's log. This struct will never gain a field. */
typedef struct concord_position {
    uint64_t cluster;
    uint64_t index; /* a logical timestamp: higher than every earlier write's, but not always by one */
} concord_position;

/* A write, in its place in the log. All of it is the same on every replica. */
typedef struct concord_entry {
    const uint8_t *request;
    size_t len;
    concord_position position;
    uint64_t unix_micros; /* by the clock of the node that took it, so it may go back */
    uint64_t random;
} concord_entry;

/* The data that every replica keeps alike. The callbacks return 0 for success, and must not throw. One thread
 * calls `apply`, `flush` and `restore`, and a failure of those ends the server. Reads run beside every
 * callback but `restore`. */
typedef struct concord_state_machine {
    void *state;
    /* Makes one write. The effect must depend only on the data and on the entry. A request that is invalid gets
     * a reply that says so, and is no failure. Data on a disk must take the change and entry->position in one
     * atomic step, which need not be synced. */
    int (*apply)(void *state, const concord_entry *entry, concord_reply *reply);
    /* Writes all of the data, on another thread. No entry is applied until it returns or resumes writes. */
    int (*save)(void *state, concord_snapshot_writer *snapshot);
    /* Replaces all of the data. Data on a disk must store {position.cluster, 0} before its first change, and
     * `position` after its last. */
    int (*restore)(void *state, concord_position position, concord_snapshot_reader *snapshot);
    /* Ends a batch of writes, and may be null. `apply` may keep its changes from readers until then, to make
     * them in one step. No reply is sent before. */
    int (*flush)(void *state);
    /* For data on a disk: whether there is any, and the position that was stored with it, or zeros. */
    int has_data;
    concord_position position;
} concord_state_machine;

/* concord_last_error explains all but the first. */
typedef enum concord_outcome {
    CONCORD_DONE = 0,
    CONCORD_NOT_DONE = 1,  /* it has had no effect and never will, so it may be sent again */
    CONCORD_UNCERTAIN = 2, /* the write may have taken effect, or may yet */
    CONCORD_WRITE_TOO_LARGE = 3,
} concord_outcome;

/* Whether concord-replica has started this process. */
int concord_has_sidecar(void);

concord_replica *concord_replica_join_sized(const concord_state_machine *machine, size_t size);

/* Connects to the sidecar and starts applying writes, without waiting for the cluster. Returns null on
 * failure, and concord_last_error then says why. */
static inline concord_replica *concord_replica_join(const concord_state_machine *machine) {
    return concord_replica_join_sized(machine, sizeof *machine);
}

/* Frees the replica, which no request may be using. No callback runs afterwards, and the process should end. */
void concord_replica_leave(concord_replica *replica);

/* Has every replica apply the request, of up to 16 MiB, and passes this one's reply to `on_reply`, which may
 * be null. This and the next wait for up to 4 s, and call their function before they return CONCORD_DONE. */
concord_outcome concord_replica_write(concord_replica *replica, const void *request, size_t len,
                                      void (*on_reply)(void *user, const uint8_t *reply, size_t len), void *user);

/* Calls `read` once the data has every write that any node has answered. That must not use the replica. */
concord_outcome concord_replica_read(concord_replica *replica, void (*read)(void *state, void *user), void *user);

void concord_reply_append(concord_reply *reply, const void *bytes, size_t len);

/* Returns 0 or -1. It is buffered. */
int concord_snapshot_write(concord_snapshot_writer *snapshot, const void *bytes, size_t len);

/* Lets entries be applied again. Call it once you hold a view of the data that later writes do not change. */
void concord_snapshot_resume_writes(concord_snapshot_writer *snapshot);

/* Returns how many bytes it has read, which is fewer than `len` only at the end, or -1. */
ptrdiff_t concord_snapshot_read(concord_snapshot_reader *snapshot, void *room, size_t len);

#ifdef __cplusplus
/* Not for you to use. This shows the runtime your program's C++ library, even where that is linked
 * statically and hidden, so that it can end an exception that escapes a handler. */
static void concord_begin_catch(void) __attribute__((weakref("__cxa_begin_catch")));
static void concord_end_catch(void) __attribute__((weakref("__cxa_end_catch")));
static void concord_exception_type(void) __attribute__((weakref("__cxa_current_exception_type")));
static void concord_demangle(void) __attribute__((weakref("__cxa_demangle")));
extern void (*const concord_cxx_library[4])(void) __attribute__((weak, visibility("default")));
void (*const concord_cxx_library[4])(void) = {concord_begin_catch, concord_end_catch,
                                              concord_exception_type, concord_demangle};
}
#endif

#endif
